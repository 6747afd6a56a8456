"""A tenant's use over time, from what it runs and from history."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from allot.views.archive import kept, past_allocations
from allot.views.history_search import Search
from allot.views.types.tenants import Series, TrendView
from allot.views.values import moment, shown_unit
from scheduler.events.durations import timestamp
from scheduler.events.quantities import ONE, to_number
from scheduler.model.cell import Cell
from scheduler.store.keys import StoredFields

STEPS = 60
MOST_READ = 20_000


class Trend:
    """A subtree's use over a span of time that ends now. History must be as of the same commit."""

    def __init__(self, cell: Cell, tenant: str, span: float, now: float) -> None:
        self._tenant, self._since, self._now = tenant, now - span, now
        self._changes = defaultdict[str, Counter[float]](Counter)  # By resource and time.
        self._subtree = set(cell.tree.subtree(tenant))
        for request in cell.requests.values():
            if request.requirements.tenant in self._subtree:
                for each in request.allocations.values():
                    began = min(each.resized_at or each.placed_at or 0.0, now)
                    for grant in each.grants + each.pools:
                        self._changes[grant.resource][began] += grant.amount
        found = cell.tenants.get(tenant)
        quota = found.quota if found else None
        own = {p.resource: n for p, n in quota.promised.items() if not p.where} if quota else {}
        self._guaranteed = {name: own.get(name, 0) for name in cell.guaranteed}
        self._units = {name: cell.unit_of(name) for name in (*cell.offered, *cell.pools.specs)}

    async def view(self, store: StoredFields) -> TrendView:
        known_from = await self._add_history(store)
        names = {*self._changes, *[name for name, own in self._guaranteed.items() if own]}
        return TrendView(
            tenant=self._tenant,
            since=timestamp(self._since),
            until=timestamp(self._now),
            known_from=moment(known_from) if known_from > self._since else None,
            resources={name: self._resource(name) for name in sorted(names)},
        )

    async def _add_history(self, store: StoredFields) -> float:
        """Returns the time from which no ended allocation is missing."""
        span, keep = await kept(store)
        archive = past_allocations(store, span)
        archive.numbers = archive.numbers[-MOST_READ:]
        only = self._tenant if len(self._subtree) == 1 else None
        async for _, each in archive.find(Search(tenant=only, since=self._since)):
            if each.tenant not in self._subtree:
                continue
            for name, grant in (*each.grants.items(), *each.pools.items()):
                self._changes[name][each.placed_at or 0.0] += _amount(grant)
                self._changes[name][each.ended_at] -= _amount(grant)
        if not keep:
            return self._now
        if archive.numbers.start == 1:
            return 0.0
        oldest = await archive.oldest_end() or self._now
        is_full = len(archive.numbers) >= min(MOST_READ, archive.most)
        return oldest if is_full else min(oldest, self._now - keep)

    def _resource(self, name: str) -> Series:
        peaks, own = self._peaks(self._changes[name]), self._guaranteed.get(name)
        return Series(
            used=[*map(to_number, peaks)],
            borrowed=[to_number(0 if own is None else max(peak - own, 0)) for peak in peaks],
            guaranteed=None if own is None else to_number(own),
            unit=shown_unit(name, self._units.get(name, "")),
        )

    def _peaks(self, changes: Counter[float]) -> list[int]:
        """The most that was held at once, in each step."""
        times, step = sorted(changes, reverse=True), (self._now - self._since) / STEPS
        peaks, level = [], 0
        for number in range(STEPS, 0, -1):
            while times and times[-1] <= self._now - number * step:
                level += changes[times.pop()]
            peak = level
            while times and times[-1] <= self._now - (number - 1) * step:
                level += changes[times.pop()]
                peak = max(peak, level)
            peaks.append(peak)
        return peaks


def _amount(grant: Mapping[str, Any]) -> int:
    items = grant.get("items")
    size = len(items) * (grant.get("share") or 1) if items else grant.get("amount") or 0
    return round(size * ONE)
