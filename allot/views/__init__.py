"""A cell as plain JSON values in the user's units, for the command line and the HTTP API."""
