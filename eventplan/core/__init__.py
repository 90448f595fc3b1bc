"""Plans, events, lifecycles and scheduling. Nothing here starts a process or writes a file."""
