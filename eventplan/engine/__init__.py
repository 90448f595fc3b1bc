"""Commits what the core decides, then performs its effects."""
