"""Who waits, whose turn is next, and which changes earn a waiter another turn."""
