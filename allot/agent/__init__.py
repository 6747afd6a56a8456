"""`allot agent`: a machine as a node. It needs only Kafka, or only a gateway."""
