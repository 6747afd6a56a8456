"""The structs that views are. They import neither numpy nor the scheduler's model."""
