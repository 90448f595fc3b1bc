"""A team's plans in a git repository: git is the transport, the lock and the access control."""
