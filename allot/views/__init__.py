"""Builds the views that the command line, the client and the HTTP API show, from a cell."""
