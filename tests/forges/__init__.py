"""Forges on loopback: a real Gitea, and stand-ins for GitHub and GitLab."""
