"""The real engine with no servers, for `allot simulate` and `allot plan`."""
