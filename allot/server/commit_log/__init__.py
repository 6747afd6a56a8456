"""The commit log: a Kafka topic from which a cell can be rebuilt, and which fences its leaders."""
