"""Which request the engine is working on, so that a crash or a hang can be traced to it."""

from collections.abc import Callable


class Focus:
    def __init__(self) -> None:
        self.request: str | None = None  # Whose turn or explanation is in progress.
        self.on_change: Callable[[], None] | None = None

    def move_to(self, request: str | None) -> None:
        self.request = request
        if self.on_change:
            self.on_change()
