"""A cell in Redis. No other package knows Redis; docs/reference/redis.md describes the keys."""
