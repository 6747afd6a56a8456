"""What a bulk action touches, as JSON or as a table."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from allot.cli import formatting
from allot.cli.bodies import Change
from allot.cli.output import counted, listing, table
from scheduler.events.errors import clip
from scheduler.events.outbound import Rejected

_MOST_ROWS = 50
_MOST_NAMED = 10
_DONE = {"release": "Released", "update": "Updated", "suspend": "Suspended", "resume": "Resumed"}


class Touched(Struct):
    """A request or a resolve, as it was before the action."""

    id: str
    state: str
    placed: int  # How many of its instances have a node.
    tenant: str | None
    user: str | None
    changes: list[Change]


class Outcome(Struct):
    """What a bulk action did or would do. --json prints this."""

    action: str
    status: Literal["applied", "sent", "dry_run", "unconfirmed"]
    requests: list[Touched]
    rejected: list[Rejected] = []


def lines(outcome: Outcome) -> list[str]:
    if not outcome.requests:
        return []
    rejected = [formatting.event(each) for each in outcome.rejected[:_MOST_ROWS]]
    return [*_table(outcome), *rejected, _summary(outcome)]


def _table(outcome: Outcome) -> list[str]:
    has_changes = outcome.action == "update"
    header = ("REQUEST", "STATE", "PLACED", "TENANT", "USER", "CHANGES" if has_changes else "")
    rows = [
        (e.id, e.state, e.placed, e.tenant or "", e.user or "", _changes(e) if has_changes else "")
        for e in outcome.requests[:_MOST_ROWS]
    ]
    lines = table(header, rows)
    if (more := len(outcome.requests) - _MOST_ROWS) > 0:
        lines.append(f"and {more:,} more, which --json lists. In all:")
        lines.append(f"  states: {_tally(each.state for each in outcome.requests)}")
        lines.append(f"  tenants: {_tally(each.tenant for each in outcome.requests)}")
        lines.append(f"  users: {_tally(each.user for each in outcome.requests)}")
    return lines


def _changes(touched: Touched) -> str:
    return listing([clip(str(each), 80) for each in touched.changes]) or "none"


def _tally(names: Iterable[str | None]) -> str:
    """Counts equal names, as in "pending (40), placed (12)"."""
    counts = Counter(name or "(none)" for name in names).most_common()
    return listing([f"{name} ({count:,})" for name, count in counts], _MOST_NAMED)


def _summary(outcome: Outcome) -> str:
    refused = {each.request for each in outcome.rejected}
    touched = [each for each in outcome.requests if each.id not in refused]
    what = counted(len(touched), "request")
    if placed := sum(each.placed for each in touched):
        what += f" with {counted(placed, 'placed instance')}"
    if outcome.status == "sent":
        return f"Sent the {outcome.action} of {what}."
    if outcome.status != "applied":
        return f"This would {outcome.action} {what}. Nothing was changed."
    rejections = f" The scheduler rejected {len(refused):,}." if refused else ""
    return f"{_DONE[outcome.action]} {what}.{rejections}"
