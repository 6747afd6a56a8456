"""Kafka in: the scheduler's reader, and the subscriber that clients and agents use."""
