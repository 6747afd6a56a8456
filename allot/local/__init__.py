"""Real Kafka and Redis on loopback, with no root and no Docker, for `dev`, `demo` and tests."""
