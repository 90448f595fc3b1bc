"""Making a folder hold a tree, and reading back what changed in it."""
