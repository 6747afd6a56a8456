"""`allot serve --http`: health checks, metrics, a JSON API, the gateway and a live page."""
