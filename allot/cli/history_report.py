"""History, and how a closed request ended, as lines of text."""

from collections.abc import Sequence
from datetime import UTC, datetime

from allot.cli import formatting
from allot.cli.output import View, indented, table
from allot.cli.times import show_or_dash
from allot.views.records import History
from scheduler.events.durations import show_duration

_MEANINGS = {
    "expired": "its ttl passed with no renewal",
    "timed_out": "its wait or its window passed before every instance had run",
    "dependency_failed": "a dependency can never hold",
}


def history(found: History) -> list[str]:
    view = formatting.as_view(found)
    header = ("REQUEST", "TENANT", "OPENED", "CLOSED", "OUTCOME")
    rows = [
        (
            e["request"],
            e["tenant"],
            show_or_dash(e["opened_at"]),
            show_or_dash(e["closed_at"]),
            _outcome(e),
        )
        for e in view["requests"]
    ]
    closed = table(header, rows) if rows else []
    held = _allocations(view["allocations"])
    return [*closed, *[""] * bool(closed and held), *held] or ["nothing matches"]


def remarks(found: History, limit: int) -> list[str]:
    """What the answer leaves out."""
    said = [f"only the latest {limit:,} are shown; raise --limit, or filter"] * found.more
    if not found.kept_for:
        return [*said, "history is off (allot serve --keep-history), so this is only what runs"]
    if found.dropped_before and not found.more:
        before, kept = show_or_dash(found.dropped_before.isoformat()), show_duration(found.kept_for)
        said.append(f"what ended before {before} has been dropped; history keeps {kept} at most")
    return said


def ending(view: View) -> list[str]:
    when = f" at {show_or_dash(view['closed_at'])}" if view["closed_at"] else " a moment ago"
    took = f", after {_length(view['opened_at'], view['closed_at'])}" if view["opened_at"] else ""
    meaning = f": {_MEANINGS[view['reason']]}" if view["reason"] in _MEANINGS else ""
    lines = [f"{view['id']} closed{when}{took}, as {_outcome(view)}{meaning}"]
    lines += indented(
        f"it needed {each['on']} of {each['request']}, which {_last_close(each)}"
        for each in view.get("after", ())
    )
    if not view["kept_for"]:
        return [*lines, "History is off (allot serve --keep-history), so no more is known"]
    if not view["allocations"]:
        return [*lines, "History has no allocation of it"]
    if (total := sum(each["allocations"] for each in view["ends"])) > 1:
        rows = [(f"{each['allocations']:,}", _end(each)) for each in view["ends"][:12]]
        lines += ["", "How its allocations ended", *indented(table((), rows))]
    more = total - len(view["allocations"])
    rest = [f"and {more:,} more, which allot history lists"] * (more > 0)
    return [*lines, "", *_allocations(view["allocations"]), *rest]


def _last_close(after: View) -> str:
    return f"last closed as {after['closed_as']}" if after["closed_as"] else "has no outcome"


def _outcome(view: View) -> str:
    counts = formatting.results(view) if view["count"] > 1 else ""
    return str(view["reason"]) + (f" ({counts}, of {view['count']:,})" if counts else "")


def _allocations(views: Sequence[View]) -> list[str]:
    now = datetime.now(UTC).isoformat()
    rows = [
        (
            f"{each['request']}/{each['index']}",
            each["tenant"],
            each["node"],
            show_or_dash(each["placed_at"]),
            show_or_dash(each["ended_at"]),
            _length(each["placed_at"], each["ended_at"] or now),
            formatting.granted(
                {of: formatting.with_units(each[of], {}) for of in ("grants", "pools")}
            ),
            _end(each) if each["reason"] else "still holds it",
        )
        for each in views
    ]
    header = ("INSTANCE", "TENANT", "NODE", "FROM", "UNTIL", "FOR", "HELD", "END")
    return table(header, rows) if rows else []


def _end(view: View) -> str:
    return formatting.reason(view) + formatting.exit_report(view)


def _length(start: str | None, end: str) -> str:
    if start is None:
        return "-"
    length = datetime.fromisoformat(end) - datetime.fromisoformat(start)
    return show_duration(max(length.total_seconds(), 0))
