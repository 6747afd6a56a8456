"""Resource-hours by tenant: the totals by day, and what the running work has added."""

import math
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import msgspec

from allot.views import stopping
from allot.views.reading import Copy
from allot.views.types.records import TenantUsage, Usage
from scheduler.events.errors import InvalidEvent
from scheduler.events.quantities import BYTE_RESOURCES, ONE
from scheduler.model.cell import Cell
from scheduler.model.history import DAY, USAGE_DAYS
from scheduler.store.history import by_day, day_ledger
from scheduler.store.keys import ledger_key

_PER_HOUR = ONE * 3_600_000  # Use is summed in thousandths of a resource, times milliseconds.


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


def keys_of(days: range) -> list[str]:
    """The hashes that `usage` needs to have been read with the cell."""
    return [ledger_key(day_ledger(day)) for day in days]


def usage(copy: Copy, days: range, tenant: str | None = None) -> Usage:
    cell, used, running = copy.cell, Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for key in keys_of(days):
        for field, value in copy.stored.others.get(key, {}).items():
            subject = msgspec.json.decode(field, type=tuple[str, str])
            used[subject] += int(Decimal(value.decode()) * ONE * 1000)
    for each in stopping.running(cell.allocations.values()):
        length = sum([length for day, length in by_day(each, cell.now) if day in days])
        for grant in each.grants + each.pools:
            running[each.request.requirements.tenant, grant.resource] += grant.amount * length
    items = [
        TenantUsage(*of, _hours(total), _hours(running[of]), _unit(cell, of[1]))
        for of, total in sorted((used + running).items())
        if tenant in (None, of[0])
    ]
    since, until = days.start * DAY, min(days.stop * DAY, round(cell.now, 3))
    return Usage(
        since=datetime.fromtimestamp(since, UTC),
        until=datetime.fromtimestamp(max(since, until), UTC),
        kept_for=cell.history.keep,
        items=items,
    )


def _unit(cell: Cell, resource: str) -> str:
    return "bytes" if resource in BYTE_RESOURCES else cell.unit_of(resource)


def _hours(total: int) -> float:
    return round(float(total / _PER_HOUR), 6)  # The total of a share by size is a Fraction.
