"""Why something waits, and what would place it."""
