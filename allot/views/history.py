"""What ran, where and when: the records of history, with the work that still runs."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from heapq import nlargest
from math import inf
from typing import Any, TypeVar

import msgspec

from allot.views import stopping
from allot.views.archive import Archive, past_allocations, past_requests
from allot.views.types.records import AllocationRecord, History, RequestRecord
from scheduler.events import outbound
from scheduler.events.durations import milliseconds
from scheduler.events.errors import InvalidEvent
from scheduler.events.outbound import Grant
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.model.history import MOST_ALLOCATIONS
from scheduler.store.history import PastAllocation, PastRequest
from scheduler.store.keys import StoredFields

T = TypeVar("T")


@dataclass(frozen=True)
class Search:
    """Which records are wanted. One matches if any of its time is from `since` to `until`."""

    id: str | None = None
    tenant: str | None = None
    node: str | None = None
    item: str | None = None
    since: float = -inf
    until: float = inf
    limit: int = 100

    def __post_init__(self) -> None:
        if self.since > self.until:
            raise InvalidEvent("until", "is before since; give a later time")
        if not 1 <= self.limit <= MOST_ALLOCATIONS:
            raise InvalidEvent("limit", f"is out of range; give from 1 to {MOST_ALLOCATIONS:,}")

    @property
    def texts(self) -> list[bytes]:
        """What the JSON of any matching record contains."""
        names = self.id, self.tenant, self.node, self.item
        return [outbound.encode(_storable(each)) for each in names if each is not None]

    def matches(self, request: str, tenant: str, began: float | None) -> bool:
        is_named = self.id in (None, request) and self.tenant in (None, tenant)
        return is_named and (began or 0.0) <= self.until

    def is_on(self, node: str, items: Iterable[str]) -> bool:
        return self.node in (None, node) and (self.item is None or self.item in items)


async def history(store: StoredFields, cell: Cell, search: Search) -> History:
    """Returns the records that match, with the allocations that still run in `cell`.

    The cell must be a copy from this store. A search by node or item finds no requests.
    """
    span, most = cell.history.span, search.limit + 1
    requests, allocations = past_requests(store, span), past_allocations(store, span)
    held = [*map(running, nlargest(most, _live(cell, search), key=lambda each: each.serial))]
    held += await _first(most - len(held), _ended(allocations, search))
    is_of_places = search.node is not None or search.item is not None
    closed = await _first(0 if is_of_places else most, _closed(requests, search))
    dropped = await _dropped_before(cell, allocations)
    if not is_of_places:
        dropped = max(dropped, await _dropped_before(cell, requests))
    return History(
        requests=closed[: search.limit],
        allocations=held[: search.limit],
        more=most in (len(closed), len(held)),
        kept_for=cell.history.keep,
        dropped_before=as_datetime(dropped) if dropped > search.since else None,
    )


def _live(cell: Cell, search: Search) -> list[Allocation]:
    return [
        each
        for each in stopping.running(cell.allocations.values())
        if search.matches(
            each.request.id, each.request.requirements.tenant, each.resized_at or each.placed_at
        )
        and search.is_on(each.node.id, (i for g in each.grants + each.pools for i in g.items))
        and search.since <= cell.now
    ]


async def _ended(
    archive: Archive[PastAllocation], search: Search
) -> AsyncIterator[AllocationRecord]:
    async for each in archive.newest_first(search.since, having=search.texts):
        grants = *each.grants.values(), *each.pools.values()
        items = (item for grant in grants for item in grant.get("items", ()))
        if search.matches(each.request, each.tenant, each.placed_at) and search.is_on(
            each.node, items
        ):
            yield ended(each)


async def _closed(archive: Archive[PastRequest], search: Search) -> AsyncIterator[RequestRecord]:
    async for each in archive.newest_first(search.since, having=search.texts):
        if search.matches(each.request, each.tenant, each.opened_at):
            yield closed_request(each)


async def _first(count: int, records: AsyncIterator[T]) -> list[T]:
    found: list[T] = []
    while len(found) < count and (each := await anext(records, None)):
        found.append(each)
    return found


async def _dropped_before(cell: Cell, archive: Archive[Any]) -> float:
    """The time from which no record of this kind is missing."""
    if archive.numbers.start == 1:
        return -inf
    by_age = max(cell.now - cell.history.keep, 0.0)
    oldest = await archive.oldest_end()
    is_full = len(archive.numbers) >= archive.most
    return by_age if oldest is None else oldest if is_full else min(oldest, by_age)


def running(each: Allocation) -> AllocationRecord:
    return AllocationRecord(
        allocation=each.id,
        request=each.request.id,
        index=each.index,
        tenant=each.request.requirements.tenant,
        node=each.node.id,
        grants={g.resource: msgspec.structs.replace(g.published, labels=None) for g in each.grants},
        pools={g.resource: msgspec.structs.replace(g.published, labels=None) for g in each.pools},
        placed_at=as_datetime(each.resized_at or each.placed_at),
        started_at=as_datetime(each.started_at),
        ended_at=None,
        reason=None,
        by=None,
        code=None,
        message=None,
    )


def ended(each: PastAllocation) -> AllocationRecord:
    fields = msgspec.structs.asdict(each)
    for name in ("placed_at", "started_at", "ended_at"):
        fields[name] = as_datetime(fields[name])
    for name in ("grants", "pools"):
        fields[name] = msgspec.convert(fields[name], dict[str, Grant])
    return AllocationRecord(**fields)


def closed_request(each: PastRequest) -> RequestRecord:
    return RequestRecord(
        request=each.request,
        tenant=each.tenant,
        reason=each.reason,
        count=each.count,
        finished=each.finished,
        failed=each.failed,
        opened_at=as_datetime(each.opened_at),
        closed_at=as_datetime(each.closed_at),
        meta=each.meta,
    )


def as_datetime(seconds: float | None) -> datetime | None:
    """Converts to a time in UTC, to the millisecond as a published time has it."""
    if seconds is None:
        return None
    return datetime.fromtimestamp(milliseconds(seconds) / 1000, UTC)


def _storable(text: str) -> str:
    """Replaces bytes that are not UTF-8, which an argument may have and no record does."""
    return text.encode(errors="replace").decode()
