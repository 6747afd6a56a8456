"""Who changed what, and when: a search of the audit log."""

from dataclasses import dataclass
from math import inf

from allot.views.archive import audit_log, kept
from allot.views.history import as_datetime, first
from allot.views.history_search import as_json
from allot.views.types.records import AUDIT_KINDS, AuditLog, AuditRecord, ChangedField
from scheduler.events.errors import InvalidEvent, nearest, quote
from scheduler.model.history import MOST_AUDIT_ENTRIES, AuditEntry
from scheduler.store.keys import StoredFields


@dataclass(frozen=True, kw_only=True)
class AuditSearch:
    """An entry matches if it has all that is given."""

    name: str | None = None  # Of what was changed.
    kind: str | None = None
    user: str | None = None
    tenant: str | None = None
    since: float = -inf
    until: float = inf
    limit: int = 100

    def __post_init__(self) -> None:
        if self.since > self.until:
            raise InvalidEvent("until", "is before since; give a later time")
        if not 1 <= self.limit <= MOST_AUDIT_ENTRIES:
            raise InvalidEvent("limit", f"is out of range; give from 1 to {MOST_AUDIT_ENTRIES:,}")
        if self.kind not in (None, *AUDIT_KINDS):
            cure = nearest(str(self.kind), AUDIT_KINDS)
            raise InvalidEvent("kind", f"the audit log has no {quote(self.kind)}; {cure}")

    @property
    def texts(self) -> list[bytes]:
        """What the JSON of any matching entry contains."""
        wanted = self.name, self.kind, self.user, self.tenant
        return [as_json(each) for each in wanted if each is not None]

    def matches(self, record: AuditEntry) -> bool:
        return (
            self.name in (None, record.name)
            and self.kind in (None, record.kind)
            and self.user in (None, record.user)
            and self.tenant in (None, record.tenant)
            and self.since <= record.at <= self.until
        )


async def audit(store: StoredFields, search: AuditSearch, before: int | None = None) -> AuditLog:
    """The latest entries that match, from before the one numbered `before`."""
    span, keep = await kept(store)
    archive = audit_log(store, span)
    matching = archive.find(search, ended_by=search.until, before=before)
    found = await first(search.limit + 1, matching)
    page = found[: search.limit]
    oldest = await archive.oldest_end() if span.dropped.audit_entries else -inf
    return AuditLog(
        items=[_record(number, each) for number, each in page],
        next=str(page[-1][0]) if len(found) > len(page) else None,
        kept_for=keep,
        dropped=oldest is None or search.since < oldest,
    )


def _record(number: int, each: AuditEntry) -> AuditRecord:
    return AuditRecord(
        number=number,
        at=as_datetime(each.at),
        user=each.user,
        action=each.action,
        kind=each.kind,
        name=each.name,
        item=each.item,
        tenant=each.tenant,
        owner=each.owner,
        fields=[ChangedField(*change) for change in each.fields],
        more_fields=each.more,
    )
