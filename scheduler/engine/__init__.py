"""The engine: commands in, state changes and events out. See `engine.engine` for its rules."""
