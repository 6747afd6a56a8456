"""The JSON that crosses Kafka, as typed structs, and the quantities and names inside it."""
