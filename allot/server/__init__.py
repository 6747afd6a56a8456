"""`allot serve`: the loop that reads, decides, commits and relays."""
