"""Plans as users write them: the schema, loading, expansion and the graph."""
