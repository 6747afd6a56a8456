"""`Client`, `SyncClient`, leases and the pytest plugin."""
