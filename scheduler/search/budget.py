"""Bounds on the work of a step and of a turn.

Work is counted, and not timed, so that a step decides the same on any machine. The unit is one
placement, which takes about 25 microseconds. A step's bound only says between which two turns the
step stops. Every turn has the same allowance, so no decision depends on what is left of the step.
"""

from collections.abc import Iterator
from contextlib import contextmanager

UNLIMITED = 2**62
TURN = 1000  # The allowance of one turn.


class Interrupted(Exception):
    """The turn is over. The search has kept its progress, and resumes in the waiter's next turn."""


class Budget:
    def __init__(self) -> None:
        self.left = UNLIMITED  # What is left of the turn, or between turns of the step.
        self.owed = 0  # Work that counts for the step, and not against the turn's allowance.
        self.has_decided = False  # Whether the turn has placed or ended work, or awaits room.
        self._left_of_step = 0

    def begin_step(self, work: int) -> None:
        self.left, self.owed = work, 0

    def begin_turn(self) -> None:
        self._left_of_step, self.left, self.has_decided = self.left, TURN, False

    def end_turn(self) -> None:
        used = TURN - self.left + self.owed
        self.left, self.owed, self.has_decided = self._left_of_step - (used or 1), 0, False

    def weigh(self, allocations: int) -> None:
        """Charges for looking at a node's or a quota's allocations as victims."""
        self.left -= 1 + allocations // 8

    def check(self) -> None:
        """Raises Interrupted if the turn has made its decision, or has used up its allowance."""
        self.end_if_decided()
        if self.left <= 0:
            raise Interrupted

    def end_if_decided(self) -> None:
        """Raises Interrupted if the turn has made its decision."""
        if self.has_decided:
            raise Interrupted

    @contextmanager
    def part(self) -> Iterator[None]:
        """Runs one of several parts of a turn, each of which may use all that is left.

        An interrupted turn starts again from its first part. If that part could use up the
        allowance, the later parts would never be reached.
        """
        before = self.left
        yield
        self.defer_since(before)

    def defer_since(self, before: int) -> None:
        """Moves what was used since `left` was `before` from the turn's bill to the step's."""
        self.owed += before - self.left
        self.left = before

    @contextmanager
    def overdrawn(self) -> Iterator[None]:
        """Lets work that cannot be resumed run to its end. It is still charged."""
        self.left += UNLIMITED
        has_decided, self.has_decided = self.has_decided, False
        try:
            yield
        finally:
            self.left -= UNLIMITED
            self.has_decided = has_decided
