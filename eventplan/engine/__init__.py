"""The one loop: it commits what the domain decides, and performs the effects."""
