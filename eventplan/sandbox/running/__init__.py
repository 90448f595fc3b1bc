"""Running a command in a sandbox, and owning all that it starts."""
