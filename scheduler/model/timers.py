"""Timers.

A timer that waits to hear from a client counts only the time in which the client could be heard.
Every other timer is a moment on the clock, which no outage or new leader moves. Such a timer is
stored if it is started with a duration. A timer that is set with `at` is not stored, because a new
leader works it out from the cell.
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
    END = auto()  # An allocation's end, or the notice of that end.
    START = auto()  # A request's `start_at`, and then the end of its window.
    MAKE_WAY = auto()  # When a booking's victims must get notice.
    CORDON = auto()
    CLEANUP = auto()
    MIN_RUN = auto()  # When an allocation has run long enough to be reclaimed.
    AFTER_WAITING = auto()  # When another alternative becomes eligible.
    OVERDUE = auto()  # When searches stop counting on the room of a stopping allocation.
    HOLDER_TTL = auto()  # When a client that has not confirmed is taken to have stopped.
    HEALTH = auto()  # The end of a suspect node's pause, or when work there has run long enough.


Key = tuple[Timer, Any]
_Order = tuple[bool, Timer, int, str]
Outage = tuple[float, float]  # Its start and end.
_WAIT_FOR_CLIENTS = (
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
        self._heap: list[tuple[float, _Order, Key]] = []  # May hold entries that are early or dead.

    def start(self, kind: Timer, subject: Hashable, seconds: float) -> None:
        if kind in _WAIT_FOR_CLIENTS:
            self._start((kind, subject), self.now + seconds, self.now)
        else:
            self.at(kind, subject, self.now + seconds)
            self._stored[kind.name, subject] = self.now + seconds
            self._tx.changes.timers.add((kind.name, subject))

    def resume(self, kind: Timer, subject: Hashable) -> bool:
        """Restarts a stored timer at its stored moment. Returns whether one was stored."""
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
        # A heartbeat only moves a deadline later, so `due` requeues the old entry when it comes up.
        if before is None or deadline < before[0]:
            heappush(self._heap, (deadline, self._order_of(key), key))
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
        """Extends each timer that waits for a client, by its overlap with an outage."""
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
                heappush(self._heap, (running[0], self._order_of(key), key))
            else:
                self.cancel(*key)
                yield key

    def _order_of(self, key: Key) -> _Order:
        """The order of timers that are due together, which is the same for any leader.

        Starts come last, since they may need the room that other timers free, and go by arrival.
        Other timers go by their subjects, with shorter names first, so that allocation ids sort by
        number.
        """
        kind, text = key[0], str(key[1])
        if kind is Timer.START:
            return True, kind, self._tx.cell.requests[key[1]].arrival, text
        return False, kind, len(text), text

    def _rebuild(self) -> None:
        self._heap = [(due, self._order_of(key), key) for key, (due, _) in self._running.items()]
        heapify(self._heap)


def _postponed(since: float, deadline: float, outage: Outage) -> float:
    start, end = outage
    return deadline + max(end - max(start, since), 0) if start < deadline else deadline
