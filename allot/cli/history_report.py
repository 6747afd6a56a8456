"""History, and how a closed request ended, as lines of text."""

from collections.abc import Sequence
from datetime import UTC, datetime

from allot.cli import formatting, log_report
from allot.cli.output import indented, table
from allot.cli.times import show_or_dash
from allot.views.types.records import AllocationRecord, BaseAllocationRecord, History, RequestRecord
from allot.views.types.why import ClosedRequest, EndedAllocation, PastDependency, Tasks
from scheduler.events.durations import show_duration

_MEANINGS = {
    "expired": "its ttl passed with no renewal",
    "timed_out": "its wait or its window passed before every instance had run",
    "dependency_failed": "a dependency can never hold",
}


def history(found: History) -> list[str]:
    header = ("REQUEST", "TENANT", "OPENED", "CLOSED", "OUTCOME")
    rows = [
        (
            e.request,
            e.tenant,
            _when(e.opened_at),
            _when(e.closed_at),
            _outcome(e),
        )
        for e in found.requests
    ]
    closed = _with_users(header, rows, found.requests)
    held = _allocations(found.allocations) + log_report.failures(found.allocations)
    if closed and held:
        return [*closed, "", *held]
    return closed or held or ["nothing matches"]


def remarks(found: History, limit: int) -> list[str]:
    """Returns notes for standard error about records that the answer leaves out."""
    said = []
    if found.more:
        said.append(f"only the latest {limit:,} are shown; raise --limit, or filter")
    if not found.kept_for:
        return [*said, "history is off (allot serve --keep-history), so this is only what runs"]
    if found.dropped_before and not found.more:
        before, kept = _when(found.dropped_before), show_duration(found.kept_for)
        said.append(f"what ended before {before} has been dropped; history keeps {kept} at most")
    return said


def ending(view: ClosedRequest) -> list[str]:
    """Formats what `allot why` says of a closed request."""
    when = f" at {_when(view.closed_at)}" if view.closed_at else " a moment ago"
    took = ""
    if view.opened_at and view.closed_at:
        took = f", after {_length(view.opened_at, view.closed_at)}"
    meaning = f": {_MEANINGS[view.reason]}" if view.reason in _MEANINGS else ""
    lines = [f"{view.id} closed{when}{took}, as {_outcome(view)}{meaning}"]
    lines += indented(
        f"it needed {each.on} of {each.request}, which {_last_close(each)}"
        for each in view.after or ()
    )
    lines += whose(view.user, view.tenant)
    if not view.kept_for:
        return [*lines, "History is off (allot serve --keep-history), so no more is known"]
    if not view.allocations:
        return [*lines, "History has no allocation of it"]
    if (total := sum(each.allocations for each in view.ends)) > 1:
        rows = [
            (f"{each.allocations:,}", each.reason + formatting.exit_report(each.code))
            for each in view.ends[:12]
        ]
        lines += ["", "How its allocations ended", *indented(table((), rows))]
    lines += tasks(view.tasks)
    lines += ["", *_allocations(view.allocations)]
    if (more := total - len(view.allocations)) > 0:
        lines.append(f"and {more:,} more, which allot history lists")
    return lines + log_report.failures(view.allocations)


def whose(user: str | None, tenant: str | None) -> list[str]:
    """The line that names a request's user and tenant, or no line if it has no user."""
    return [f"Its user is {user}, and its tenant is {tenant}"] if user else []


def tasks(view: Tasks | None) -> list[str]:
    rows = []
    if view and view.failed:
        rows.append((f"{view.failed_total:,} failed:", _indexes(view.failed, view.failed_total)))
    if view and view.passed_on_retry:
        total = view.passed_on_retry_total
        rows.append((f"{total:,} passed on a retry:", _indexes(view.passed_on_retry, total)))
    return ["", "Tasks", *indented(f"{label} {listed}" for label, listed in rows)] if rows else []


def _indexes(indexes: list[int], total: int) -> str:
    more = f" and {total - len(indexes):,} more" if total > len(indexes) else ""
    return ", ".join(map(str, indexes)) + more


def _last_close(after: PastDependency) -> str:
    return f"last closed as {after.closed_as}" if after.closed_as else "has no outcome"


def _outcome(view: RequestRecord | ClosedRequest) -> str:
    counts = formatting.results(view) if view.count > 1 else ""
    return view.reason + (f" ({counts}, of {view.count:,})" if counts else "")


def _allocations(views: Sequence[AllocationRecord | EndedAllocation]) -> list[str]:
    now = datetime.now(UTC)
    rows = [
        (
            f"{each.request}/{each.index}",
            each.tenant,
            each.node,
            _when(each.placed_at),
            _when(each.ended_at),
            _length(each.placed_at, each.ended_at or now),
            formatting.granted(
                formatting.with_units(each.grants, {}), formatting.with_units(each.pools, {})
            ),
            _end(each) if each.reason else "still holds it",
        )
        for each in views
    ]
    header = ("INSTANCE", "TENANT", "NODE", "FROM", "UNTIL", "FOR", "HELD", "END")
    return _with_users(header, rows, views)


def _with_users(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    views: Sequence[RequestRecord | BaseAllocationRecord],
) -> list[str]:
    """A table, with a column of users after the tenants unless all its rows have the same user."""
    if len(set(users := [each.user or "-" for each in views])) > 1:
        header = [*header[:2], "USER", *header[2:]]
        rows = [[*row[:2], user, *row[2:]] for row, user in zip(rows, users, strict=True)]
    return table(header, rows) if rows else []


def _end(view: BaseAllocationRecord) -> str:
    retried = ", then retried" if isinstance(view, EndedAllocation) and view.retried else ""
    return formatting.reason(view) + formatting.exit_report(view.code, view.message) + retried


def _when(moment: datetime | None) -> str:
    return show_or_dash(moment.isoformat() if moment else None)


def _length(start: datetime | None, end: datetime) -> str:
    return "-" if start is None else show_duration(max((end - start).total_seconds(), 0))
