"""Which records of history are wanted."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import ClassVar

from scheduler.events import outbound
from scheduler.events.errors import InvalidEvent, nearest, quote
from scheduler.model.history import MOST_ALLOCATIONS
from scheduler.store.history import PastAllocation, PastRequest

REASONS = (
    *("finished", "failed", "released", "expired", "time_limit", "preempted", "reclaimed"),
    *("timed_out", "dependency_failed", "node_lost", "drained", "replaced", "scaled_down"),
    *("rebalanced", "idle", "gang_broken", "booked", "item_lost", "avoided", "resized"),
    "suspended",
)


@dataclass(frozen=True, kw_only=True)
class BaseSearch:
    """The filters that a search of history and a search of the audit log share."""

    LARGEST_LIMIT: ClassVar[int]

    tenant: str | None = None
    user: str | None = None
    since: float = -inf
    until: float = inf
    limit: int = 100

    def __post_init__(self) -> None:
        if self.since > self.until:
            raise InvalidEvent("until", "is before since; give a later time")
        if not 1 <= self.limit <= self.LARGEST_LIMIT:
            raise InvalidEvent("limit", f"is out of range; give from 1 to {self.LARGEST_LIMIT:,}")


@dataclass(frozen=True, kw_only=True)
class Search(BaseSearch):
    """A record matches if it has all that is given, and any of its time is in the window."""

    LARGEST_LIMIT = MOST_ALLOCATIONS

    id: str | None = None  # Of a request, or of one of its instances, as in "sweep/7".
    name: str | None = None  # A part of such an id, in any letter case.
    node: str | None = None
    item: str | None = None
    reason: str | None = None  # How it ended.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reason not in (None, *REASONS):
            cure = nearest(str(self.reason), REASONS)
            raise InvalidEvent("reason", f"{quote(self.reason)} is no way to end; {cure}")

    @cached_property
    def name_part(self) -> str:
        return searchable((self.name or "").strip())

    @cached_property
    def requests(self) -> set[str] | None:
        """The ids of the requests that `id` could stand for."""
        if self.id is None:
            return None
        request, _, index = self.id.rpartition("/")
        return {self.id, request} if index.isdecimal() else {self.id}

    @property
    def is_of_places(self) -> bool:
        """Whether it asks for a node or an item, which only allocations have."""
        return self.node is not None or self.item is not None

    @cached_property
    def texts(self) -> list[bytes]:
        """What the JSON of any matching record contains."""
        wanted = self.tenant, self.user, self.node, self.item, self.reason
        found = [as_json(each) for each in wanted if each is not None]
        if self.requests:  # The shorter id begins the longer one.
            found.append(as_json(min(self.requests, key=len)).removesuffix(b'"'))
        return found

    def matches(self, record: PastRequest | PastAllocation) -> bool:
        if self.reason not in (None, record.reason) or self.tenant not in (None, record.tenant):
            return False
        if self.user not in (None, record.user):
            return False
        if isinstance(record, PastRequest):
            is_in_time = (record.opened_at or 0.0) <= self.until and record.closed_at >= self.since
            return is_in_time and not self.is_of_places and self.is_named(record.request, None)
        grants = *record.grants.values(), *record.pools.values()
        return (
            (record.placed_at or 0.0) <= self.until
            and record.ended_at >= self.since
            and self.is_named(record.request, record.index)
            and self.is_on(record.node, (i for each in grants for i in each.get("items", ())))
        )

    def is_named(self, request: str, index: int | None) -> bool:
        name = full_name(request, index)
        return self.id in (None, request, name) and self.name_part in searchable(name)

    def is_on(self, node: str, items: Iterable[str]) -> bool:
        return self.node in (None, node) and (self.item is None or self.item in items)


def full_name(request: str, index: int | None) -> str:
    return request if index is None else f"{request}/{index}"


def searchable(name: str) -> str:
    """The name as it is compared: in one letter case, and on one line."""
    return name.casefold().replace("\n", " ")


def as_json(text: str) -> bytes:
    # An argument may have bytes that are not UTF-8, and no record does.
    return outbound.encode(text.encode(errors="replace").decode())
