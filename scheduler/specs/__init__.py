"""Events after validation: exact, immutable, and shared between all who ask for the same thing."""
