"""How much `disk` to offer: what is free, and what the node's own work may have filled."""

from contextlib import suppress
from pathlib import Path

from allot.agent.files import read_or_empty
from scheduler.events.quantities import MIB

_LEAST_CHANGE = 16 * MIB


class DiskOffer:
    """Follows the free space, except where the space that was granted explains a fall.

    The agent cannot tell who wrote a file. So the offer does not change while it lies between the
    free space and the free space plus the grants.
    """

    def __init__(self) -> None:
        self._offered: int | None = None
        self._path: Path | None = None

    def remember_in(self, path: Path) -> None:
        """Keeps the offer in a file, so that a restart does not count granted space twice."""
        self._path = path
        if (text := read_or_empty(path)).isdecimal():
            self._offered = int(text)

    def update(self, free: int, granted: int) -> int:
        """Returns the bytes to offer. A change of under 1% is not worth a new fingerprint."""
        before = self._offered
        offer = free if before is None else min(max(before, free), free + granted)
        if before is not None and abs(offer - before) < max(before // 100, _LEAST_CHANGE):
            return before
        self._offered = offer
        if self._path is not None:
            with suppress(OSError):
                self._path.write_text(str(offer))
        return offer
