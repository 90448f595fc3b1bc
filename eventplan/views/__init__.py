"""Status, the timeline, why, verify and reports. Nothing here appends to the log."""
