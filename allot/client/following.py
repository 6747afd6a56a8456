"""The stream that `Client.follow` yields."""

import warnings
from collections import deque
from typing import Self

from allot.common.errors import EventsMissed
from allot.common.transport import Subscription
from allot.views.types.records import Snapshot
from scheduler.events.outbound import OutboundEvent

_CURE = "follow(snapshot=True) gives the present state"


class EventStream:
    """The events of a `snapshot`, if there is one, and then each published event once.

    `snapshot` is the `Snapshot` that it began with, or None. If retention has removed the first
    events, or events are lost later, it warns with EventsMissed, sets `has_missed`, and goes on.
    """

    def __init__(
        self, subscription: Subscription, from_start: bool, snapshot: Snapshot | None
    ) -> None:
        """The subscription must have begun before the snapshot, so that no event is missed."""
        self.snapshot = snapshot
        self.has_missed = False
        self._subscription, self._breaks = subscription, subscription.breaks
        self._ready: deque[OutboundEvent] = deque(snapshot.events if snapshot else ())
        if from_start and subscription.lacks_start:
            self._warn(f"the topic's first records are past retention; {_CURE}")
        if snapshot and (snapshot.epoch, snapshot.seq) < subscription.last:
            self._warn("Redis is behind the topic; check that both are of the same cell")
        elif snapshot:
            subscription.skip_to((snapshot.epoch, snapshot.seq))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> OutboundEvent:
        await self._fill()
        return self._ready.popleft()

    async def batch(self) -> list[OutboundEvent]:
        """Returns the next events, as many as have come."""
        await self._fill()
        events, self._ready = list(self._ready), deque()
        return events

    async def _fill(self) -> None:
        while not self._ready:
            self._ready += await self._subscription.poll()
            if self._subscription.breaks != self._breaks:
                self._breaks = self._subscription.breaks
                self._warn(f"events were lost, to retention or with an epoch; {_CURE}")

    def _warn(self, message: str) -> None:
        self.has_missed = True
        warnings.warn(message, EventsMissed, stacklevel=2)
