"""Finding the first published answer of each event in a call with `?wait`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from allot.web.feed import Feed, Key, Listener, Selection
from allot.web.published import Entry
from allot.web.query import BadQuery
from allot.web.replica import Replica
from consumers.subscriber import Number
from producers.publisher import Stored
from scheduler.events import inbound
from scheduler.events.outbound import (
    Assigned,
    Booked,
    Closed,
    OutboundEvent,
    Pending,
    Placed,
    Rejected,
    Resolved,
)

# What may answer each type of event, apart from `rejected`.
_ANSWERS: dict[type, tuple[type, ...]] = {
    inbound.Allocate: (Placed, Booked, Pending, Closed),
    inbound.Update: (Placed, Booked, Pending, Closed),
    inbound.Resolve: (Resolved, Pending, Closed),
    inbound.Release: (Closed,),
    inbound.Renew: (Closed,),
    inbound.Sync: (Assigned,),
}
_ALWAYS_ANSWERED = (inbound.Allocate, inbound.Resolve, inbound.Release, inbound.Sync)
_LOOK_EVERY = 0.01  # Seconds between looks at the replica, for events that may get no answer.


class Outcome(NamedTuple):
    answers: list[Entry]  # In the order of their events.
    unanswered: list[int]  # The events whose outcome was not known in time.


class Wait:
    """Matches published events to the events of one call.

    Listen for its `selection` before the events are sent, and then call `outcome`.
    """

    def __init__(self, events: list[inbound.InboundEvent], is_own: Callable[[Entry], bool]) -> None:
        self._events: list[Any] = events
        self._is_own = is_own
        self._by_key: dict[Key, list[int]] = {}
        event: Any
        for index, event in enumerate(events):
            # The `rejected` of an event that names no request has no `request` either.
            is_request = inbound.STREAM_OF[type(event)] == "requests"
            key = ("request", event.id if is_request else None)
            self._by_key.setdefault(key, [])
            if type(event) in _ANSWERS:
                own = ("node", event.id) if isinstance(event, inbound.Sync) else key
                self._by_key.setdefault(own, []).append(index)
        self.selection = Selection(frozenset(self._by_key))
        self._found: dict[int, Entry] = {}
        self._unanswered = set(range(len(events)))
        self._by_record: dict[Stored, int] = {}

    async def outcome(
        self, listener: Listener, stored: list[Stored], feed: Feed, replica: Replica, seconds: float
    ) -> Outcome:
        self._by_record = {record: index for index, record in enumerate(stored)}
        may_get_none = {
            i for i in self._unanswered if not isinstance(self._events[i], _ALWAYS_ANSWERED)
        }
        with suppress(TimeoutError, BadQuery):
            async with asyncio.timeout(seconds):
                if may_get_none:
                    read_by = await _until_read(replica, [stored[index] for index in may_get_none])
                    while (listener.batches or feed.last < read_by) and not listener.is_cut:
                        self._match(await listener.take(_LOOK_EVERY))
                    if not listener.is_cut:
                        self._unanswered -= may_get_none
                while self._unanswered and not listener.is_cut:
                    self._match(await listener.take(seconds))
        while listener.batches:
            self._match(listener.batches.popleft())
        return Outcome(
            [self._found[index] for index in sorted(self._found)], sorted(self._unanswered)
        )

    def _match(self, entries: list[Entry]) -> None:
        for entry in entries:
            if (index := self._index_answered_by(entry)) is not None:
                self._found[index] = entry
                self._unanswered.discard(index)

    def _index_answered_by(self, entry: Entry) -> int | None:
        answer = entry.event
        if isinstance(answer, Rejected):
            return self._by_record.get(Stored(answer.topic, answer.partition, answer.offset))
        key = ("node", entry.node) if isinstance(answer, Assigned) else ("request", entry.request)
        for index in self._by_key.get(key, ()) if self._is_own(entry) else ():
            if index in self._unanswered and _answers(answer, self._events[index]):
                return index
        return None


def _answers(answer: OutboundEvent, sent: Any) -> bool:
    """Whether an event about the same id can be the answer to the one that was sent."""
    if not isinstance(answer, _ANSWERS[type(sent)]):
        return False
    if isinstance(answer, Assigned):
        return answer.page == 0
    token = getattr(answer, "token", None)
    if sent.token is not None:
        return bool(token == sent.token)
    if isinstance(sent, inbound.Release | inbound.Update):
        return True  # An operator's event has no token, but its answer has the request's.
    if isinstance(answer, Closed) and not isinstance(sent, inbound.Renew):
        # A `closed` with one of these reasons is about an earlier run of the id.
        return token is None and answer.reason not in ("released", "expired")
    return token is None


async def _until_read(replica: Replica, records: list[Stored]) -> Number:
    """Waits until these records are applied. No answer has a higher number than the result."""
    while True:
        await replica.fresh()
        if not (records := [each for each in records if not replica.has_read(each)]):
            return replica.last_event
        await asyncio.sleep(_LOOK_EVERY)
