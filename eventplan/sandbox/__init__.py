"""Private copies of a project's files, and the processes that run in them."""
