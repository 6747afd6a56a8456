"""The transport over HTTP, through the gateway that `allot serve --http` runs."""
