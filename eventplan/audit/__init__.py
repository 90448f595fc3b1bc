"""Questions about past runs. Nothing here appends to the log."""
