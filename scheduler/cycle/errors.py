"""The error that names the request whose turn made a step fail."""


class ServingFailed(Exception):
    """Serving or explaining a waiter raised, which is a fault in the engine."""

    def __init__(self, owner: str) -> None:
        super().__init__(owner)
        self.owner = owner  # The id of the request to park.
