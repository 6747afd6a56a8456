"""Timers. One that waits to hear from a client counts only time in which it could be heard.

Every other is a moment on the clock, which no outage or new leader moves. One that is set with `at`
follows from the cell, and one that is started with a duration is stored.
"""

from collections.abc import Hashable, Iterator
from enum import IntEnum, auto
from heapq import heapify, heappop, heappush
from math import inf
from typing import Any

from scheduler.model.transaction import Transaction


class Timer(IntEnum):
    NODE_TTL = auto()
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
    CORDON = auto()
    CLEANUP = auto()
    MIN_RUN = auto()  # After which an allocation may be reclaimed.
    AFTER_WAITING = auto()  # After which another alternative counts.
    OVERDUE = auto()  # After which nobody counts on the room of an allocation that is stopping.
    HOLDER_TTL = auto()  # After which a client that has not confirmed is taken to have stopped.
    HEALTH = auto()  # The end of a suspect node's pause, or when work there has run long enough.


Key = tuple[Timer, Any]
_Turn = tuple[bool, Timer, int, str]
Outage = tuple[float, float]  # Its start and end.
_LISTENING = (
    Timer.NODE_TTL,
    Timer.LINK_TTL,
    Timer.REQUEST_TTL,
    Timer.LOST_AFTER,
    Timer.CLEANUP,
    Timer.HOLDER_TTL,
)


class Timers:
    def __init__(self, tx: Transaction) -> None:
        self._tx, self._stored = tx, tx.cell.timers
        self.now = tx.cell.now
        self.heard_until = 0.0  # Everything sent before this has been read.
        self._running: dict[Key, tuple[float, float]] = {}  # The deadline, and the start.
        self._heap: list[tuple[float, _Turn, Key]] = []  # May hold entries that are early or dead.

    def start(self, kind: Timer, subject: Hashable, seconds: float) -> None:
        if kind in _LISTENING:
            self._start((kind, subject), self.now + seconds, self.now)
        else:
            self.at(kind, subject, self.now + seconds)
            self._stored[kind.name, subject] = self.now + seconds
            self._tx.changes.timers.add((kind.name, subject))

    def resume(self, kind: Timer, subject: Hashable) -> bool:
        """Takes up a stored timer. Returns whether there is one."""
        if (moment := self._stored.get((kind.name, subject))) is not None:
            self.at(kind, subject, moment)
        return moment is not None

    def drop_orphans(self) -> None:
        """Drops the stored timers that were not resumed, since their subjects are gone."""
        running = {(kind.name, subject) for kind, subject in self._running}
        for key in self._stored.keys() - running:
            del self._stored[key]
            self._tx.changes.timers.add(key)

    def at(self, kind: Timer, subject: Hashable, moment: float) -> None:
        self._start((kind, subject), moment, inf)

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
        if self._running.pop((kind, subject), None) and (kind.name, subject) in self._stored:
            del self._stored[kind.name, subject]
            self._tx.changes.timers.add((kind.name, subject))

    def is_running(self, kind: Timer, subject: Hashable) -> bool:
        return (kind, subject) in self._running

    @property
    def next_due(self) -> float:
        """The earliest time at which a timer may be due."""
        return self._heap[0][0] if self._heap else inf

    def postpone(self, outage: Outage) -> None:
        """Makes each timer that waits for a client late by as much of it as it ran through."""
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
                self.cancel(*key)
                yield key

    def _turn(self, key: Key) -> _Turn:
        """The order of timers that are due together, which is the same for any leader.

        Starts come last, as they may need the room, and go by arrival. The other kinds go by their
        subjects, and the ids of allocations by their numbers.
        """
        kind, text = key[0], str(key[1])
        if kind is Timer.START:
            return True, kind, self._tx.cell.requests[key[1]].arrival, text
        return False, kind, len(text), text

    def _rebuild(self) -> None:
        self._heap = [(due, self._turn(key), key) for key, (due, _) in self._running.items()]
        heapify(self._heap)


def _postponed(since: float, deadline: float, outage: Outage) -> float:
    start, end = outage
    return deadline + max(end - max(start, since), 0) if start < deadline else deadline
