"""Resource-hours as a table, or as the rows of a CSV."""

from datetime import datetime

from allot.cli.output import table
from allot.views.types.records import TenantUsage, Usage
from scheduler.model.history import USAGE_DAYS
from scheduler.store.usage import MOST_PARTS

_GIB = 2**30


def usage(found: Usage) -> list[str]:
    title = f"From {found.since:%Y-%m-%d %H:%M} to {found.until:%Y-%m-%d %H:%M} UTC"
    if not found.items:
        return [f"{title}, nothing was used"]
    header = [*map(str.upper, found.by), "RESOURCE", "HOURS", "OF WHICH STILL RUNNING"]
    if has_tree := _has_tree(found):
        header.append("WITH TENANTS BELOW")
    depths: dict[str | None, int] = {}
    shown = []
    for each in found.items:  # A parent comes before its children.
        depths[each.tenant] = depths.get(each.parent, -1) + 1 if each.parent else 0
        row = [getattr(each, name) or "-" for name in found.by]
        row[0] = "  " * depths[each.tenant] + row[0]
        row += [each.resource, _hours(each, each.hours), _hours(each, each.running_hours)]
        if has_tree:
            row.append(_hours(each, each.subtree_hours))
        shown.append(row)
    return [title, *table(header, shown)]


def rows(found: Usage) -> list[list[object]]:
    window = [f"{each:%Y-%m-%dT%H:%M:%SZ}" for each in (found.since, found.until)]
    header: list[object] = [*found.by, "resource", "hours", "running_hours", "unit"]
    header += ["since", "until"]
    if has_tree := _has_tree(found):
        header += ["parent", "subtree_hours"]
    items = []
    for each in found.items:
        row: list[object] = [getattr(each, name) or "" for name in found.by]
        row += [each.resource, each.hours, each.running_hours, each.unit, *window]
        if has_tree:
            row += [each.parent or "", each.subtree_hours]
        items.append(row)
    return [header, *items]


def remarks(found: Usage, since: datetime | None) -> list[str]:
    """Returns notes for standard error about use that the answer leaves out."""
    said = []
    if not found.kept_for:
        said.append(
            "history is off (allot serve --keep-history), so only what still runs is counted"
        )
    elif since and since < found.since:
        said.append(f"use is kept for {USAGE_DAYS} days, so this begins on {found.since:%Y-%m-%d}")
    if found.full_days:
        problem = f"{found.full_days} of these days reached the most of {MOST_PARTS:,} parts"
        said.append(f"{problem}, so some of their use counts for no user and no model")
    if "model" in found.by and found.items and not any(each.model for each in found.items):
        problem = f'nothing that was used has the label "{found.usage_label}"'
        said.append(f"{problem}; label the items or nodes, or see allot serve --usage-label")
    return said


def _has_tree(found: Usage) -> bool:
    return any(each.subtree_hours is not None for each in found.items)


def _hours(of: TenantUsage, hours: float | None) -> str:
    if not hours:
        return "-"
    number, unit = (hours / _GIB, " GiB-hours") if of.unit == "bytes" else (hours, "")
    return (f"{number:,.2f}" if number >= 0.01 else "<0.01") + unit
