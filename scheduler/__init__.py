"""Everything that decides: events, the cell's model, the engine, and its store in Redis."""
