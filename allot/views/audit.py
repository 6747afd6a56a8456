"""Who changed what, and when: a search of the audit log."""

from dataclasses import dataclass
from math import inf

from allot.views.archive import audit_log, kept
from allot.views.history import as_datetime, first_page
from allot.views.history_search import BaseSearch, as_json
from allot.views.types.records import AUDIT_KINDS, AuditLog, AuditRecord, ChangedField
from scheduler.events.errors import InvalidEvent, nearest, quote
from scheduler.model.history import MOST_AUDIT_ENTRIES, AuditEntry
from scheduler.store.keys import StoredFields


@dataclass(frozen=True, kw_only=True)
class AuditSearch(BaseSearch):
    """An entry matches if it has all that is given."""

    LARGEST_LIMIT = MOST_AUDIT_ENTRIES

    name: str | None = None  # Of what was changed.
    kind: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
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
    page, following = await first_page(search.limit, matching)
    oldest = await archive.oldest_end() if span.dropped.audit_entries else -inf
    return AuditLog(
        items=[_record(number, each) for number, each in page],
        next=following,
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
