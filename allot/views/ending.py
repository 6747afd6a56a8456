"""How a closed request ended."""

from collections import Counter
from collections.abc import Mapping
from math import inf

import msgspec
from msgspec.structs import asdict

from allot.views import state, stopping
from allot.views.archive import kept, last_close, past_allocations
from allot.views.history import as_datetime, ended
from allot.views.history_search import Search
from allot.views.tasks import tasks
from allot.views.types.allocations import StillStopping
from allot.views.types.why import (
    ClosedRequest,
    EndCount,
    EndedAllocation,
    PastDependency,
    StoppingOnly,
)
from scheduler.model.cell import Cell
from scheduler.model.history import Span
from scheduler.store.history import PastAllocation, PastRequest
from scheduler.store.keys import StoredFields

_SHOWN = 20


def left_of(cell: Cell, name: str) -> StillStopping:
    """What is still stopping under the id of a request or of an allocation."""
    found = stopping.named(cell, name)
    return StillStopping(stopping=state.first_stopping(cell, found), stopping_total=len(found))


async def ending(
    store: StoredFields, name: str, left: StillStopping
) -> ClosedRequest | StoppingOnly | None:
    """Returns how a closed request and its allocations ended, or None if the id is unknown.

    `left` is from `left_of`. For an allocation's id, or with history off, nothing more is known.
    """
    past = await last_close(store, name)
    if past is None:
        return StoppingOnly(**asdict(left), id=name, status="stopping") if left.stopping else None
    span, keep = await kept(store)
    body = msgspec.json.decode(past.body) if past.body else None
    ends = await _read_ends(store, span, past)
    after = None
    if past.reason == "dependency_failed":
        after = [await _dependency(store, each) for each in (body or {}).get("after", ())]
    return ClosedRequest(
        **asdict(left),
        id=name,
        type="allocate",
        status="closed",
        tenant=past.tenant,
        user=past.user,
        reason=past.reason,
        count=past.count,
        finished=past.finished,
        failed=past.failed,
        opened_at=as_datetime(past.opened_at),
        closed_at=as_datetime(past.closed_at or None),
        body=body,
        meta=past.meta,
        ends=[
            EndCount(reason=reason, code=code, allocations=count)
            for (reason, code), count in ends.counts.most_common()
        ],
        tasks=tasks(ends.failed, ends.passed_on_retry) if past.count > 1 else None,
        allocations=ends.shown(),
        after=after,
        kept_for=keep,
    )


class _Ends:
    """Sums up how a request's allocations ended. Add them from the newest to the oldest."""

    def __init__(self) -> None:
        self.counts = Counter[tuple[str, int | None]]()
        self.failed: set[int] = set()  # The tasks whose last allocation failed.
        self.passed_on_retry: set[int] = set()
        self._last_reasons: dict[int, str] = {}  # By task.
        self._final_failures: list[EndedAllocation] = []
        self._retried: list[EndedAllocation] = []
        self._others: list[EndedAllocation] = []

    def add(self, each: PastAllocation) -> None:
        last_reason, shown = self._last_reasons.get(each.index), self._others
        if each.reason != "resized":
            self.counts[each.reason, each.code] += 1
            self._last_reasons.setdefault(each.index, each.reason)
        if _is_a_failure(each) and last_reason is None:
            self.failed.add(each.index)
            shown = self._final_failures
        elif _is_a_failure(each):
            shown = self._retried
            if last_reason == "finished":
                self.passed_on_retry.add(each.index)
        if len(shown) < _SHOWN:
            view = msgspec.convert(ended(each), EndedAllocation, from_attributes=True)
            view.retried = shown is self._retried
            shown.append(view)

    def shown(self) -> list[EndedAllocation]:
        return (self._final_failures + self._retried + self._others)[:_SHOWN]


def _is_a_failure(each: PastAllocation) -> bool:
    if each.reason == "node_lost":
        return each.started_at is not None
    return each.reason in ("failed", "time_limit")


async def _read_ends(store: StoredFields, span: Span, past: PastRequest) -> _Ends:
    ends = _Ends()
    if past.closed_at:
        search = Search(id=past.request, since=past.opened_at or -inf)
        async for _, each in past_allocations(store, span).find(search, ended_by=past.closed_at):
            # An allocation from before the request opened belongs to an earlier run of the id.
            if each.request == past.request and (each.placed_at or inf) >= search.since:
                ends.add(each)
    return ends


async def _dependency(store: StoredFields, after: Mapping[str, str]) -> PastDependency:
    past = await last_close(store, after["request"])
    return PastDependency(
        request=after["request"],
        on=after.get("on", "success"),
        closed_as=past.reason if past else None,
    )
