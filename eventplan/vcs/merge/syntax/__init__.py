"""Merging a file by its syntax. It needs the [merge] extra."""
