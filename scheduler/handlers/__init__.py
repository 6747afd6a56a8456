"""What each input and each timer changes in the cell."""
