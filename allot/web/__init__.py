"""`allot serve --http`: health checks, metrics, a JSON API and a live page. All read-only."""
