"""A cell in Redis. No other package knows Redis; docs/redis.md describes the keys."""
