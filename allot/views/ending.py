"""How a closed request ended."""

from collections import Counter
from math import inf

import msgspec

from allot.views import state, stopping
from allot.views.archive import kept, last_close, past_allocations
from allot.views.history import closed_request, ended
from allot.views.records import AllocationRecord
from allot.views.values import View
from scheduler.model.cell import Cell
from scheduler.model.history import Span
from scheduler.store.history import PastRequest
from scheduler.store.keys import StoredFields

_SHOWN = 20


def left_of(cell: Cell, name: str) -> View:
    """What is still stopping under the id of a request or of an allocation."""
    return state.still_stopping(cell, stopping.named(cell, name))


async def ending(store: StoredFields, name: str, left: View) -> View | None:
    """Its record, how its allocations ended, and the last of those, with failures first.

    `left` is from `left_of`. Of an allocation, or with history off, it is all that is known.
    """
    past = await last_close(store, name)
    if past is None:
        return {"id": name, "status": "stopping"} | left if left["stopping"] else None
    record, (span, keep) = closed_request(past), await kept(store)
    record.closed_at = record.closed_at if past.closed_at else None
    body = msgspec.json.decode(past.body) if past.body else None
    view = {"id": name, "type": "allocate", "status": "closed", "body": body}
    view |= msgspec.to_builtins(record) | await _allocations(store, span, past)
    del view["request"]
    if past.reason == "dependency_failed":
        view["after"] = [await _dependency(store, each) for each in (body or {}).get("after", ())]
    return view | left | {"kept_for": keep}


async def _allocations(store: StoredFields, span: Span, past: PastRequest) -> View:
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
    return {
        "ends": [{"reason": r, "code": c, "allocations": n} for (r, c), n in (+ends).most_common()],
        "allocations": msgspec.to_builtins((failures + others)[:_SHOWN]),
    }


async def _dependency(store: StoredFields, after: View) -> View:
    past = await last_close(store, after["request"])
    return {"on": "success"} | after | {"closed_as": past and past.reason}
