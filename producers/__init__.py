"""Kafka out: the outbox relay, and the publisher that clients and agents use."""
