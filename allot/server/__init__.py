"""`allot serve`: the loop that reads input, decides, commits to Redis and publishes."""
