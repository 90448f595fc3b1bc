"""Landing a result: in the user's files or on a branch."""
