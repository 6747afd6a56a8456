"""Pages of what ended last."""

from collections.abc import Callable
from typing import TypeVar

from allot.views.archive import Archive, kept, past_allocations, past_requests
from allot.views.history import closed_request, ended, first_page
from allot.views.history_search import Search
from allot.views.types.records import AllocationRecord, HistoryPage, RequestRecord
from scheduler.store.history import PastAllocation, PastRequest
from scheduler.store.keys import StoredFields

R = TypeVar("R", PastRequest, PastAllocation)
T = TypeVar("T")


async def recent(
    store: StoredFields, of_requests: bool, search: Search, before: int
) -> HistoryPage[RequestRecord] | HistoryPage[AllocationRecord]:
    """The latest records that match, from before the one numbered `before`."""
    span, keep = await kept(store)
    if of_requests:
        return await _page(past_requests(store, span), closed_request, search, before, keep)
    return await _page(past_allocations(store, span), ended, search, before, keep)


async def _page(
    archive: Archive[R], view: Callable[[R], T], search: Search, before: int, keep: float
) -> HistoryPage[T]:
    page, following = await first_page(search.limit, archive.find(search, before=before))
    return HistoryPage(items=[view(each) for _, each in page], next=following, kept_for=keep)
