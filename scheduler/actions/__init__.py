"""What a turn can do: allocate, evict, reserve, move and resolve."""
