"""Timers that only count time during which the scheduler could have heard from its clients.

Those set with `at` are moments on the clock, which no outage postpones.
"""

from collections.abc import Callable, Hashable, Iterator
from enum import IntEnum, auto
from heapq import heapify, heappop, heappush
from math import inf
from typing import Any


class Timer(IntEnum):
    NODE_TTL = auto()
    DRAIN_DEADLINE = auto()
    LOST_AFTER = auto()
    LINK_TTL = auto()
    REQUEST_TTL = auto()
    WAIT = auto()
    RETRY = auto()
    FORGIVE = auto()
    FORGET = auto()
    IDLE = auto()
    END = auto()  # Of an allocation, or its notice.
    START = auto()  # Of a request with `start_at`, and then the end of its window.
    MAKE_WAY = auto()  # The notices that a booking needs.
    REBOOK = auto()
    CORDON = auto()
    CLEANUP = auto()
    MIN_RUN = auto()  # After which an allocation may be reclaimed.


Key = tuple[Timer, Any]
_Turn = tuple[bool, Timer, int, str]
Outage = tuple[float, float]  # Its start and end.
_OUTAGES_KEPT = 64


class Timers:
    def __init__(self, now: float, arrival_of: Callable[[str], int]) -> None:
        self._arrival_of = arrival_of  # A request, by its id.
        self.now = self.loaded_at = now
        self.heard_until = 0.0  # Everything sent before this has been read.
        self._outages: list[Outage] = []
        self._running: dict[Key, tuple[float, float]] = {}  # The deadline, and the start.
        self._heap: list[tuple[float, _Turn, Key]] = []  # May hold entries that are early or dead.

    def start(self, kind: Timer, subject: Hashable, seconds: float) -> None:
        self._start((kind, subject), self.now + seconds, self.now)

    def at(self, kind: Timer, subject: Hashable, moment: float) -> None:
        self._start((kind, subject), moment, inf)

    def due_at(self, kind: Timer, subject: Hashable) -> float:
        return self._running.get((kind, subject), (inf,))[0]

    def _start(self, key: Key, deadline: float, since: float) -> None:
        before = self._running.get(key)
        self._running[key] = (deadline, since)
        # A heartbeat only moves a deadline later, which its old entry finds out when it is due.
        if before is None or deadline < before[0]:
            heappush(self._heap, (deadline, self._turn(key), key))
            if len(self._heap) > 2 * len(self._running) + 1024:
                self._rebuild()

    def set(self, kind: Timer, subject: Hashable, seconds: float | None) -> None:
        """Starts a timer, or with None cancels it."""
        if seconds is None:
            self.cancel(kind, subject)
        else:
            self.start(kind, subject, seconds)

    def cancel(self, kind: Timer, subject: Hashable) -> None:
        self._running.pop((kind, subject), None)

    def is_running(self, kind: Timer, subject: Hashable) -> bool:
        return (kind, subject) in self._running

    @property
    def next_due(self) -> float:
        """The earliest time at which a timer may be due."""
        return self._heap[0][0] if self._heap else inf

    def deadline(self, since: float, seconds: float) -> float:
        """When a timer that was started at `since` would run out."""
        since = max(since, self.loaded_at)
        deadline = since + seconds
        for outage in self._outages:
            deadline = _postponed(since, deadline, outage)
        return deadline

    def postpone(self, outage: Outage) -> None:
        """Makes every timer late by as much of the outage as it ran through."""
        outages = self._outages
        outages.append(outage)
        if len(outages) > _OUTAGES_KEPT:
            outages[:2] = [(outages[0][0], outages[1][1])]
        self._running = {
            key: (_postponed(since, deadline, outage), since)
            for key, (deadline, since) in self._running.items()
        }

    def due(self) -> Iterator[Key]:
        """Removes and yields the timers that have run out by `heard_until`."""
        until = self.heard_until
        while self._heap and self._heap[0][0] <= until:
            due, _, key = heappop(self._heap)
            if (running := self._running.get(key)) is None:
                continue
            if running[0] > due:
                heappush(self._heap, (running[0], self._turn(key), key))
            else:
                del self._running[key]
                yield key

    def _turn(self, key: Key) -> _Turn:
        """The order of timers that are due together, which is the same for any leader.

        Starts come last, as they may need the room, and go by arrival. The other kinds go by their
        subjects, and the ids of allocations by their numbers.
        """
        kind, text = key[0], str(key[1])
        if kind is Timer.START:
            return True, kind, self._arrival_of(key[1]), text
        return False, kind, len(text), text

    def _rebuild(self) -> None:
        self._heap = [(due, self._turn(key), key) for key, (due, _) in self._running.items()]
        heapify(self._heap)


def _postponed(since: float, deadline: float, outage: Outage) -> float:
    start, end = outage
    return deadline + max(end - max(start, since), 0) if start < deadline else deadline
