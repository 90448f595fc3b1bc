"""The log, its projections and queries, the locks, and archives."""
