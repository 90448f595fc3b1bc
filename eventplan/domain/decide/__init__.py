"""Everything that is decided: commands go in, and events and effects come out."""
