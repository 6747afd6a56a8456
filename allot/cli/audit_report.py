"""The audit log as a table."""

from allot.cli.output import table
from allot.cli.times import show_or_dash
from allot.views.types.records import AuditLog, AuditRecord, ChangedField
from scheduler.events.durations import show_duration
from scheduler.model.history import MOST_AUDIT_ENTRIES


def audit(found: AuditLog) -> list[str]:
    """Formats the entries as a table, with a row for each field that changed."""
    rows = []
    for each in found.items:
        first, *others = _details(each) or [""]
        what = " ".join(filter(None, (each.kind, each.name, each.item)))
        rows.append((show_or_dash(each.at.isoformat()), each.user or "-", each.action, what, first))
        rows += [("", "", "", "", line) for line in others]
    return (
        table(("TIME", "USER", "ACTION", "WHAT", "CHANGE"), rows) if rows else ["nothing matches"]
    )


def remarks(found: AuditLog, limit: int) -> list[str]:
    """Returns notes for standard error about entries that the answer leaves out."""
    if not found.kept_for:
        return ["history is off (allot serve --keep-history), so no change is recorded"]
    if found.next:
        return [f"only the latest {limit:,} are shown; raise --limit, or filter"]
    if found.dropped:
        kept = f"{show_duration(found.kept_for)} and {MOST_AUDIT_ENTRIES:,} entries"
        return [f"older entries have been dropped; the audit log keeps {kept} at most"]
    return []


def _details(record: AuditRecord) -> list[str]:
    lines = [_change(each) for each in record.fields]
    if record.more_fields:
        lines.append(f"and {record.more_fields:,} more")
    if record.owner and record.owner != record.user:
        lines.append(f"(the request of {record.owner})")
    return lines


def _change(change: ChangedField) -> str:
    if change.before is None:
        return f"{change.field}: {change.after}"
    after = "(not set)" if change.after is None else change.after
    return f"{change.field}: {change.before} -> {after}"
