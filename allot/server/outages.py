"""Finds outages, in which clients were cut off. A scheduler that is only busy has no outage."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from scheduler.model.timers import Outage

T = TypeVar("T")

_TICK = 0.25
_LONGEST_WAIT = 6  # In ticks. A blocked event loop does not tick, so its own delays do not count.
_LONGEST_RECONNECT = 10.0  # The longest pause between two attempts, by default, in librdkafka.


class _Wait(NamedTuple):
    began: float
    tick: int


class Outages:
    """Finds the intervals that timers leave out, and keeps timers from firing meanwhile.

    An outage is a long wait for a probe of Kafka, a commit or a publish, or a frozen process.
    An outage that begins and ends within one step is not seen.
    """

    def __init__(self, now: Callable[[], float], take_freeze: Callable[[], Outage | None]) -> None:
        self._now, self._take_freeze = now, take_freeze
        self._ticks = 0
        self._next_probe = _Wait(now(), 0)
        self._waits = [self._next_probe]  # The probe, and at most one commit and one publish.
        # The time before the term counts as an outage, so that liveness timers start afresh.
        self._ended: Outage | None = (0.0, now())
        self._counted_until = 0.0
        self._reconnecting = (0.0, 0.0)

    async def tick_forever(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self._ticks += 1

    async def timed(self, call: Awaitable[T]) -> T:
        """Awaits a commit or a publish. A slow one is an outage, since clients get no answers."""
        wait = self._begin()
        try:
            return await call
        finally:
            self._end(wait)

    def probed(self) -> None:
        """Notes that Kafka has answered a probe."""
        if self._end(wait := self._next_probe):
            # A sender that backs off may pause for about as long as it has been failing.
            now = self._now()
            self._reconnecting = (now, now + min(now - wait.began, _LONGEST_RECONNECT))
        self._next_probe = self._begin()

    def take(self) -> Outage | None:
        """Returns the outage that has ended since the last call. No two that it returns overlap."""
        if freeze := self._take_freeze():
            self._add(*freeze)
        self._counted_until = min(self._counted_until, self._now())  # The clock may be set back.
        if self._ended is None or any(map(self._is_long, self._waits)):
            return None
        (start, end), self._ended = self._ended, None
        start, self._counted_until = max(start, self._counted_until), max(end, self._counted_until)
        return (start, end) if start < end else None

    def timer_limit(self, heard_until: float) -> float:
        """The time up to which timers may fire.

        It is before any outage that `take` has not returned, and waits for senders to reconnect.
        """
        limits = [heard_until, self._now()]
        limits += [wait.began for wait in self._waits if self._is_long(wait)]
        if self._ended is not None:
            limits.append(self._ended[0])
        if heard_until < self._reconnecting[1]:
            limits.append(self._reconnecting[0])
        return min(limits)

    def _begin(self) -> _Wait:
        self._waits.append(wait := _Wait(self._now(), self._ticks))
        return wait

    def _end(self, wait: _Wait) -> bool:
        """Ends a wait, and returns whether it was an outage."""
        self._waits.remove(wait)
        if is_long := self._is_long(wait):
            self._add(wait.began, self._now())
        return is_long

    def _is_long(self, wait: _Wait) -> bool:
        return self._ticks - wait.tick > _LONGEST_WAIT

    def _add(self, start: float, end: float) -> None:
        earlier = self._ended or (start, end)
        self._ended = (min(earlier[0], start), max(earlier[1], end))
