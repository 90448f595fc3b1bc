"""Publishing one result as many pull requests."""
