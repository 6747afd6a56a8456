"""Resource-hours as a table, or as the rows of a CSV."""

from datetime import datetime

from allot.cli.output import table
from allot.views.types.records import TenantUsage, Usage
from scheduler.model.history import USAGE_DAYS

_GIB = 2**30


def usage(found: Usage) -> list[str]:
    title = f"From {found.since:%Y-%m-%d %H:%M} to {found.until:%Y-%m-%d %H:%M} UTC"
    if not found.items:
        return [f"{title}, nothing was used"]
    shown = [
        (e.tenant, e.resource, _hours(e, e.hours), _hours(e, e.running_hours)) for e in found.items
    ]
    return [title, *table(("TENANT", "RESOURCE", "HOURS", "OF WHICH STILL RUNNING"), shown)]


def rows(found: Usage) -> list[tuple[object, ...]]:
    window = [f"{each:%Y-%m-%dT%H:%M:%SZ}" for each in (found.since, found.until)]
    header = ("tenant", "resource", "hours", "running_hours", "unit", "since", "until")
    items = [(e.tenant, e.resource, e.hours, e.running_hours, e.unit, *window) for e in found.items]
    return [header, *items]


def remarks(found: Usage, since: datetime | None) -> list[str]:
    """What the answer leaves out."""
    if not found.kept_for:
        return ["history is off (allot serve --keep-history), so only what still runs is counted"]
    if since and since < found.since:
        return [f"use is kept for {USAGE_DAYS} days, so this begins on {found.since:%Y-%m-%d}"]
    return []


def _hours(of: TenantUsage, hours: float) -> str:
    if not hours:
        return "-"
    number, unit = (hours / _GIB, " GiB-hours") if of.unit == "bytes" else (hours, "")
    return (f"{number:,.2f}" if number >= 0.01 else "<0.01") + unit
