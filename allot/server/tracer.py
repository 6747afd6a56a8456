"""Stores each suspect before it is worked on, to find one that kills the process at once."""

from collections.abc import Callable


class Tracer:
    """Stores each suspect in Redis. That costs a write each time, so it stops after `notes`."""

    def __init__(self, note: Callable[[str], bool], notes: int) -> None:
        self._note, self._left = note, notes
        self._noted, self._has_given_up = "", False

    @property
    def is_on(self) -> bool:
        return self._left > 0

    def stop(self) -> None:
        self._left = 0

    def follow(self, suspect: str) -> None:
        """Stores the suspect if it has changed. After a failed write, the step stores no more."""
        if suspect != self._noted and not self._has_given_up:
            self._noted = suspect
            self._left -= 1
            if not (self.is_on and self._note(suspect)):
                self._has_given_up = True
                self._note("")

    def end_step(self) -> None:
        if self._noted:
            self._note("")
        self._noted, self._has_given_up = "", False
