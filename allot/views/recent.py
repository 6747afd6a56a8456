"""Pages of what ended last. They need no copy of the cell, so its size does not slow them."""

from collections.abc import Callable, Mapping

import msgspec

from allot.views.archive import Archive, R, kept, past_allocations, past_requests
from allot.views.history import closed_request, ended
from allot.views.values import View
from scheduler.events import outbound
from scheduler.store.keys import StoredFields

MOST_READ = 10_000  # For one page.


async def recent(
    store: StoredFields, of_requests: bool, wanted: Mapping[str, str], before: int, limit: int
) -> View:
    """The latest records that have the `wanted` fields, from before the one numbered `before`."""
    span, keep = await kept(store)
    if of_requests:
        page = await _page(past_requests(store, span), closed_request, wanted, before, limit)
    else:
        page = await _page(past_allocations(store, span), ended, wanted, before, limit)
    return page | {"kept_for": keep}


async def _page(
    archive: Archive[R],
    record: Callable[[R], object],
    wanted: Mapping[str, str],
    before: int,
    limit: int,
) -> View:
    left = range(archive.numbers.start, min(archive.numbers.stop, before))
    read, items = left[-MOST_READ:], list[object]()
    last = read.start
    async for number, each in archive.numbered(read, [*map(outbound.encode, wanted.values())]):
        if all(getattr(each, name) == value for name, value in wanted.items()):
            items.append(msgspec.to_builtins(record(each)))
            if len(items) == limit:
                last = number
                break
    return {"items": items, "next": str(last) if last > left.start else None}
