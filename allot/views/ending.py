"""How a closed request ended."""

from collections import Counter
from collections.abc import Mapping
from math import inf

import msgspec
from msgspec.structs import asdict

from allot.views import state, stopping
from allot.views.archive import kept, last_close, past_allocations
from allot.views.history import as_datetime, ended
from allot.views.types.allocations import StillStopping
from allot.views.types.records import AllocationRecord
from allot.views.types.why import (
    ClosedRequest,
    EndCount,
    EndedAllocation,
    PastDependency,
    StoppingOnly,
)
from scheduler.model.cell import Cell
from scheduler.model.history import Span
from scheduler.store.history import PastRequest
from scheduler.store.keys import StoredFields

_SHOWN = 20


def left_of(cell: Cell, name: str) -> StillStopping:
    """What is still stopping under the id of a request or of an allocation."""
    found = stopping.named(cell, name)
    return StillStopping(stopping=state.first_stopping(cell, found), stopping_total=len(found))


async def ending(
    store: StoredFields, name: str, left: StillStopping
) -> ClosedRequest | StoppingOnly | None:
    """Its record, how its allocations ended, and the last of those, with failures first.

    `left` is from `left_of`. Of an allocation, or with history off, it is all that is known.
    """
    past = await last_close(store, name)
    if past is None:
        return StoppingOnly(**asdict(left), id=name, status="stopping") if left.stopping else None
    span, keep = await kept(store)
    body = msgspec.json.decode(past.body) if past.body else None
    ends, allocations = await _allocations(store, span, past)
    after = None
    if past.reason == "dependency_failed":
        after = [await _dependency(store, each) for each in (body or {}).get("after", ())]
    return ClosedRequest(
        **asdict(left),
        id=name,
        type="allocate",
        status="closed",
        tenant=past.tenant,
        reason=past.reason,
        count=past.count,
        finished=past.finished,
        failed=past.failed,
        opened_at=as_datetime(past.opened_at),
        closed_at=as_datetime(past.closed_at or None),
        body=body,
        meta=past.meta,
        ends=ends,
        allocations=allocations,
        after=after,
        kept_for=keep,
    )


async def _allocations(
    store: StoredFields, span: Span, past: PastRequest
) -> tuple[list[EndCount], list[EndedAllocation]]:
    """Counts a request's allocations by how they ended, and returns the last of them."""
    ends = Counter[tuple[str, int | None]]()
    failures: list[AllocationRecord] = []
    others: list[AllocationRecord] = []
    archive, text = past_allocations(store, span), msgspec.json.encode(past.request)
    since = (past.opened_at or -inf) if past.closed_at else inf
    async for each in archive.newest_first(since, past.closed_at, [text]):
        # One that began before this opened belongs to an earlier request with the id.
        if each.request == past.request and (each.placed_at or inf) >= since:
            ends[each.reason, each.code] += each.reason != "resized"
            is_failure = each.code or each.reason in ("failed", "time_limit")
            if len(shown := failures if is_failure else others) < _SHOWN:
                shown.append(ended(each))
    counts = [
        EndCount(reason=reason, code=code, allocations=count)
        for (reason, code), count in (+ends).most_common()
    ]
    last = (failures + others)[:_SHOWN]
    return counts, msgspec.convert(last, list[EndedAllocation], from_attributes=True)


async def _dependency(store: StoredFields, after: Mapping[str, str]) -> PastDependency:
    past = await last_close(store, after["request"])
    return PastDependency(
        request=after["request"],
        on=after.get("on", "success"),
        closed_as=past.reason if past else None,
    )
