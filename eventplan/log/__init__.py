"""The append-only event log, its projections and its subscribers."""
