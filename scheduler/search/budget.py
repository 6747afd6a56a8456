"""The work left in a step, which bounds its commit and how long it holds up other events.

Work is counted, and not timed, so that a step decides the same on any machine. The unit is one
placement, which takes about 25 microseconds.
"""

from collections.abc import Iterator
from contextlib import contextmanager

UNLIMITED = 2**62


class Interrupted(Exception):
    """The budget ran out in a search. It has kept its progress, and goes on when it is repeated."""


class Budget:
    def __init__(self) -> None:
        self.left = UNLIMITED
        self.owed = 0  # For the finished parts of a turn, to be charged when it ends.

    def weigh(self, allocations: int) -> None:
        """Charges for looking at a node's or a quota's allocations as victims."""
        self.left -= 1 + allocations // 8

    def check(self) -> None:
        """Raises Interrupted if nothing is left."""
        if self.left <= 0:
            raise Interrupted

    @contextmanager
    def part(self) -> Iterator[None]:
        """One of several parts of a turn, each of which may use all that is left.

        An interrupted turn starts again from its first part. If that could use up the budget, the
        later ones would never be reached.
        """
        before = self.left
        yield
        self.defer_since(before)

    def defer_since(self, before: int) -> None:
        """Charges what was used since `left` had this value only when the turn ends."""
        self.owed += before - self.left
        self.left = before

    @contextmanager
    def overdrawn(self) -> Iterator[None]:
        """Lets work that cannot be resumed run to its end. It is still charged."""
        self.left += UNLIMITED
        try:
            yield
        finally:
            self.left -= UNLIMITED
