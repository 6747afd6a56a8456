"""The state of a cell. Nothing here decides or publishes anything."""
