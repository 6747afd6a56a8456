"""The queue, whose turn is next, and which changes earn a waiter another turn."""
