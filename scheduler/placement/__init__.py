"""Finding where an instance could go. Every search leaves the cell as it found it."""
