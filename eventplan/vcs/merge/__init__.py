"""The merge strategies, and git's merge by lines."""
