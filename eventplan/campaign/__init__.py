"""One plan on many repositories: finding them, working through them, and showing how they stand."""
