"""Files as git objects: trees, snapshots, diffs and merges."""
