"""`allot agent`: a machine as a node. It needs Kafka only."""
