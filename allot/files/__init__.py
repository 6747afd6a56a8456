"""Files as people save them: events, an agent's configuration, latency matrices and traces."""
