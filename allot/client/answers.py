"""Gathering the events that answer one body of a request."""

from typing import Literal, TypeVar

from msgspec import Struct

from scheduler.events.errors import InvalidEvent
from scheduler.events.outbound import (
    Booked,
    Closed,
    OutboundEvent,
    Pending,
    Placed,
    Rejected,
    Released,
    Resolved,
)

T = TypeVar("T")


class Answer(Struct, frozen=True):
    """The scheduler's answer to a request, a resolve or a release.

    `status` is `placed`, `booked`, `pending`, `resolved` or `closed`, and a field of each of those
    names has the events. `placed` lists the instances that have a node, and `booked` those that are
    promised a window. Both lists are by index, and are filled even while other instances are
    pending.
    """

    status: Literal["placed", "pending", "resolved", "closed", "booked"]
    placed: list[Placed] = []
    pending: Pending | None = None
    resolved: Resolved | None = None
    closed: Closed | None = None
    booked: list[Booked] = []


class AnswerCollector:
    """Builds an Answer from the published events that carry one token.

    With `through_pending`, a `pending` or a `booked` does not complete the answer.
    """

    def __init__(self, token: str, count: int, through_pending: bool) -> None:
        self.latest_wait: Pending | Booked | None = None  # Why the request is not placed yet.
        self.is_acknowledged = False  # Whether any event has had the token.
        self._token, self._count, self._through_pending = token, count, through_pending
        self._placed: dict[int, Placed] = {}
        self._booked: dict[int, Booked] = {}

    def add(self, event: OutboundEvent) -> Answer | None:
        """Takes an event, and returns the answer once it is complete.

        Raises InvalidEvent for a rejection.
        """
        if isinstance(event, Released):
            self._placed.pop(event.index, None)
            return None
        is_ours = getattr(event, "token", None) == self._token
        self.is_acknowledged |= is_ours
        if isinstance(event, Closed) and self.is_acknowledged:
            return Answer("closed", closed=event)
        return self._add_own(event) if is_ours else None

    def _add_own(self, event: OutboundEvent) -> Answer | None:
        if isinstance(event, Rejected):
            raise InvalidEvent("", event.error)
        if isinstance(event, Resolved):
            return Answer("resolved", resolved=event)
        if isinstance(event, Placed):
            self._placed[event.index] = event
            self._booked.pop(event.index, None)
            if len(self._placed) + event.done >= self._count:
                return Answer("placed", _in_order(self._placed))
        elif isinstance(event, Booked):
            self._booked[event.index] = self.latest_wait = event
            if len(self._booked) >= self._count and not self._through_pending:
                return Answer("booked", booked=_in_order(self._booked))
        elif isinstance(event, Pending):
            self.latest_wait = event
            if not (self._through_pending or event.cause == "starting"):
                placed, booked = _in_order(self._placed), _in_order(self._booked)
                return Answer("pending", placed, event, booked=booked)
        return None


def _in_order(by_index: dict[int, T]) -> list[T]:
    return [by_index[index] for index in sorted(by_index)]
