"""GitHub, GitLab and Gitea, behind one interface. Connecting to one needs the [forges] extra."""
