"""Resource-hours by tenant, user and model: what is stored by day, and what running work adds."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from allot.views import stopping
from allot.views.reading import Copy
from allot.views.types.records import USAGE_GROUPS, TenantUsage, Usage
from scheduler.events.errors import InvalidEvent, nearest, quote
from scheduler.events.quantities import BYTE_RESOURCES, ONE
from scheduler.model.cell import Cell
from scheduler.model.history import DAY, USAGE_DAYS
from scheduler.store import usage as stored
from scheduler.store.keys import ledger_key
from scheduler.store.usage import Use

_PER_HOUR = ONE * 3_600_000  # Use is summed in thousandths of a resource, times milliseconds.
_MILLION = 10**6  # And it is rounded to millionths of an hour.

_Row = tuple[str, str, str, str]  # A tenant, a user, a model and a resource. "" stands for none.


@dataclass(frozen=True)
class Question:
    """Whose use is wanted, on which days, and how it is grouped."""

    days: range
    by: tuple[str, ...] = ("tenant",)
    tenant: str | None = None  # With all the tenants below it.
    user: str | None = None

    @classmethod
    def of(cls, days: range, by: str | Iterable[str], tenant: str | None, user: str | None) -> Self:
        """Each text in `by` may have several names, with commas. Raises InvalidEvent."""
        texts = [by] if isinstance(by, str) else by
        names = [name.strip() for text in texts for name in str(text).split(",")]
        for name in names:
            if name not in USAGE_GROUPS:
                problem = f"use cannot be grouped by {quote(name)}"
                raise InvalidEvent("by", f"{problem}; {nearest(name, USAGE_GROUPS)}")
        groups = tuple([each for each in USAGE_GROUPS if each in names])
        return cls(days, groups or ("tenant",), tenant, user)

    @property
    def total_keys(self) -> list[str]:
        return [ledger_key(stored.day_ledgers(day)[0]) for day in self.days]

    @property
    def part_keys(self) -> list[str]:
        """The hashes of use by user and model, or none if the tenants' totals are enough."""
        if self.by == ("tenant",) and self.user is None:
            return []
        return [ledger_key(stored.day_ledgers(day)[1]) for day in self.days]

    @property
    def keys(self) -> list[str]:
        """The hashes that `usage` needs to have been read with the cell."""
        return self.total_keys + self.part_keys


def days_of(since: float | None, until: float | None, now: float) -> range:
    """The days that the window touches, of those that are kept. By default, the last 30."""
    if since is not None and since > (now if until is None else until):
        problem = "is in the future" if until is None else "is after until"
        raise InvalidEvent("since", f"{problem}; give an earlier time")
    end = now if until is None else min(until, now)
    first = max(
        int((end - 30 * DAY if since is None else since) // DAY), int(now // DAY) - USAGE_DAYS
    )
    return range(first, max(math.ceil(end / DAY), first))


def usage(copy: Copy, asked: Question) -> Usage:
    cell, days = copy.cell, asked.days
    totals, parts = (
        [copy.stored.others.get(key, {}) for key in keys]
        for keys in (asked.total_keys, asked.part_keys)
    )
    ended = _grouped(cell, asked, stored.summed(totals, parts))
    running = _grouped(cell, asked, _running(cell, days))
    own = Counter(ended)
    own.update(running)
    subtrees = _with_subtrees(cell, asked, own) if "tenant" in asked.by and cell.tree else None
    items = [
        TenantUsage(
            tenant=row[0] or None,
            resource=row[3],
            hours=own[row] / _MILLION,
            running_hours=running[row] / _MILLION,
            unit=_unit(cell, row[3]),
            user=row[1] or None,
            model=row[2] or None,
            parent=cell.tree.parent(row[0]),
            subtree_hours=subtrees[row] / _MILLION if subtrees else None,
        )
        for row in sorted(subtrees or own, key=lambda row: (cell.tree.lineage(row[0])[::-1], row))
    ]
    since, until = days.start * DAY, min(days.stop * DAY, round(cell.now, 3))
    return Usage(
        since=datetime.fromtimestamp(since, UTC),
        until=datetime.fromtimestamp(max(since, until), UTC),
        kept_for=cell.history.keep,
        by=list(asked.by),
        usage_label=cell.history.usage_label,
        full_days=sum([len(each) >= stored.MOST_PARTS for each in parts]),
        items=items,
    )


def _running(cell: Cell, days: range) -> Counter[Use]:
    found = Counter[Use]()
    for each in stopping.running(cell.allocations.values()):
        if length := sum([n for day, n in stored.days_held(each, cell.now) if day in days]):
            for use, amount in stored.held_by(cell, each):
                found[use] += amount * length
    return found


def _grouped(cell: Cell, asked: Question, used: Mapping[Use, int]) -> Counter[_Row]:
    """Sums use by row, in millionths of an hour.

    Each part makes up for the rounding of its tenant's earlier parts. So the parts add up to the
    tenant's rounded total, and so does any grouping of them.
    """
    found, so_far = Counter[_Row](), Counter[tuple[str, str]]()
    # A float has too few digits for fractions of a byte-hour.
    steps = {name: _MILLION if _unit(cell, name) == "bytes" else 1 for name in {e[1] for e in used}}
    for (tenant, resource, user, model), amount in sorted(used.items()):
        before = so_far[tenant, resource]
        so_far[tenant, resource] += amount
        if asked.tenant in (None, *cell.tree.lineage(tenant)) and asked.user in (None, user):
            row = (
                tenant if "tenant" in asked.by else "",
                user if "user" in asked.by else "",
                model if "model" in asked.by else "",
                resource,
            )
            step = steps[resource]
            found[row] += _rounded(before + amount, step) - _rounded(before, step)
    return found


def _with_subtrees(cell: Cell, asked: Question, own: Counter[_Row]) -> Counter[_Row]:
    """Adds each tenant's use to its ancestors, up to the tenant that was asked for."""
    found = Counter[_Row]()
    for (tenant, user, model, resource), amount in own.items():
        for name in cell.tree.lineage(tenant):
            found[name, user, model, resource] += amount
            if name == asked.tenant:
                break
    return found


def _rounded(amount: int, step: int) -> int:
    """In millionths of an hour, to the nearest step. A share by size makes `amount` a Fraction."""
    divisor = _PER_HOUR * step
    return (amount * _MILLION + divisor // 2) // divisor * step


def _unit(cell: Cell, resource: str) -> str:
    return "bytes" if resource in BYTE_RESOURCES else cell.unit_of(resource)
