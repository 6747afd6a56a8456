"""What ran, where and when: the records of history, with the work that still runs."""

from collections.abc import AsyncIterator, Iterable
from datetime import UTC, datetime
from itertools import islice
from math import inf
from operator import attrgetter
from typing import Any, TypeVar, overload

import msgspec

from allot.views.archive import Archive, past_allocations, past_requests
from allot.views.history_search import Search, searchable
from allot.views.types.records import AllocationRecord, History, RequestRecord
from scheduler.events.durations import milliseconds
from scheduler.events.outbound import Grant
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.store.history import PastAllocation, PastRequest
from scheduler.store.keys import StoredFields

T = TypeVar("T")


async def history(store: StoredFields, cell: Cell, search: Search) -> History:
    """Returns the records that match, with the allocations that still run in `cell`.

    The cell must be a copy from this store. A search by node or item finds no requests.
    """
    span, most = cell.history.span, search.limit + 1
    requests, allocations = past_requests(store, span), past_allocations(store, span)
    held = [*map(running, islice(_live(cell, search), most))]
    held += [ended(each) for _, each in await first(most - len(held), allocations.find(search))]
    found = await first(0 if search.is_of_places else most, requests.find(search))
    closed = [closed_request(each) for _, each in found]
    dropped = await _dropped_before(cell, allocations)
    if not search.is_of_places:
        dropped = max(dropped, await _dropped_before(cell, requests))
    return History(
        requests=closed[: search.limit],
        allocations=held[: search.limit],
        more=most in (len(closed), len(held)),
        kept_for=cell.history.keep,
        dropped_before=as_datetime(dropped) if dropped > search.since else None,
    )


def _live(cell: Cell, search: Search) -> Iterable[Allocation]:
    """The allocations that match and still run, the latest first."""
    has_no_work = search.tenant is not None and search.tenant not in cell.tenants
    if search.reason is not None or search.since > cell.now or has_no_work:
        return ()
    found: Iterable[Allocation] = cell.allocations.values()
    start = search.name_part.partition("/")[0]
    if search.requests:
        requests = filter(None, map(cell.requests.get, search.requests))
        found = [each for request in requests for each in request.allocations.values()]
    elif search.node is not None:
        found = node.allocations if (node := cell.nodes.get(search.node)) else ()
    elif start and not start.isdecimal():  # Then it can only be in the id of a request.
        named = [each for name, each in cell.requests.items() if start in searchable(name)]
        found = [each for request in named for each in request.allocations.values()]
    latest = sorted(found, key=attrgetter("serial"), reverse=True)
    return (each for each in latest if not each.handover and _matches(each, search))


def _matches(each: Allocation, search: Search) -> bool:
    return (
        search.tenant in (None, each.request.requirements.tenant)
        and search.user in (None, each.request.requirements.user)
        and (each.resized_at or each.placed_at or 0.0) <= search.until
        and search.is_named(each.request.id, each.index)
        and search.is_on(each.node.id, (i for g in each.grants + each.pools for i in g.items))
    )


async def first(count: int, records: AsyncIterator[T]) -> list[T]:
    found: list[T] = []
    while len(found) < count and (each := await anext(records, None)):
        found.append(each)
    return found


async def first_page(
    limit: int, numbered: AsyncIterator[tuple[int, T]]
) -> tuple[list[tuple[int, T]], str | None]:
    """Returns up to `limit` records, and the page's `next` if there are more."""
    found = await first(limit + 1, numbered)
    page = found[:limit]
    return page, str(page[-1][0]) if len(found) > limit else None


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
        user=each.request.requirements.user or None,
        log=each.log,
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
        user=each.user,
    )


@overload
def as_datetime(seconds: float) -> datetime: ...
@overload
def as_datetime(seconds: None) -> None: ...
def as_datetime(seconds: float | None) -> datetime | None:
    """Converts to a time in UTC, to the millisecond as a published time has it."""
    if seconds is None:
        return None
    return datetime.fromtimestamp(milliseconds(seconds) / 1000, UTC)
