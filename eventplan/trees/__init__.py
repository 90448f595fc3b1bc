"""Snapshots of files as git objects, and their diffs and merges."""
