"""Pages of what ended last. They need no copy of the cell, so its size does not slow them."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from allot.views.archive import Archive, R, kept, past_allocations, past_requests
from allot.views.history import closed_request, ended
from allot.views.types.records import AllocationRecord, HistoryPage, RequestRecord
from scheduler.events import outbound
from scheduler.store.keys import StoredFields

T = TypeVar("T")
MOST_READ = 10_000  # For one page.


async def recent(
    store: StoredFields, of_requests: bool, wanted: Mapping[str, str], before: int, limit: int
) -> HistoryPage[RequestRecord] | HistoryPage[AllocationRecord]:
    """The latest records that have the `wanted` fields, from before the one numbered `before`."""
    span, keep = await kept(store)
    if of_requests:
        return await _page(past_requests(store, span), closed_request, wanted, before, limit, keep)
    return await _page(past_allocations(store, span), ended, wanted, before, limit, keep)


async def _page(
    archive: Archive[R],
    record: Callable[[R], T],
    wanted: Mapping[str, str],
    before: int,
    limit: int,
    keep: float,
) -> HistoryPage[T]:
    left = range(archive.numbers.start, min(archive.numbers.stop, before))
    read, items = left[-MOST_READ:], list[T]()
    last = read.start
    async for number, each in archive.numbered(read, [*map(outbound.encode, wanted.values())]):
        if all(getattr(each, name) == value for name, value in wanted.items()):
            items.append(record(each))
            if len(items) == limit:
                last = number
                break
    return HistoryPage(items=items, next=str(last) if last > left.start else None, kept_for=keep)
