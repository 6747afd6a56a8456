"""Running one command for as long as a lease lasts."""
