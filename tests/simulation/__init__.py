"""The real decider, merger and campaign pool, in a world that is all in memory."""
