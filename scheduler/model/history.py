"""What has ended. Its records are only written, so a cell keeps just their numbers and outcomes."""

from collections import OrderedDict
from itertools import takewhile
from math import inf
from typing import NamedTuple

from msgspec import Struct

from scheduler.model.entities import Allocation, Request

MOST_REQUESTS = 100_000
MOST_ALLOCATIONS = 500_000
MOST_AUDIT_ENTRIES = 100_000
USAGE_LABEL = "model"
USAGE_DAYS = 400
DAY = 86_400
_MARKS = 1024  # In the time for which history is kept.
_DROPPED_AT_ONCE = 2000  # Of each kind, beyond as many as the same commit adds.
_DAYS_AT_ONCE = 16


class EndedAllocation(Struct, gc=False):
    """An allocation as it was, up to its release or a change of its grants."""

    allocation: Allocation
    at: float
    reason: str
    by: str | None = None
    code: int | None = None
    message: str | None = None
    output: str | None = None


class EndedRequest(Struct, gc=False):
    request: Request
    at: float
    reason: str
    results: tuple[int, int]


class FieldChange(NamedTuple):
    """A field's values as text. None stands for a field that is not set."""

    field: str
    before: str | None
    after: str | None


class AuditEntry(Struct, omit_defaults=True):
    """Who changed what. It is stored as it is, so later versions must go on reading it."""

    at: float
    kind: str  # "quota", "pool", "service", "node" or "request"
    name: str
    action: str = ""
    user: str | None = None
    item: str | None = None  # If a cordon is of one item of the node or the pool.
    tenant: str | None = None
    owner: str | None = None  # A request's user.
    fields: list[FieldChange] = []
    more: int = 0  # Fields that changed too, and are left out.


class Outcome(Struct, frozen=True, array_like=True, gc=False):
    """How an id last closed."""

    number: int  # Of its record.
    reason: str


class Mark(NamedTuple):
    """The records up to these numbers had all been written by a time."""

    at: float = 0.0
    requests: int = 0
    allocations: int = 0
    audit_entries: int = 0


class Span(Struct, frozen=True, omit_defaults=True):
    """The records that are kept: those after the `dropped` numbers, up to the `last`."""

    dropped: Mark = Mark()
    last: Mark = Mark()
    days: tuple[int, int] | None = None  # The first and last with any use, counted from 1970.


class Expired(NamedTuple):
    requests: range = range(0)
    allocations: range = range(0)
    audit_entries: range = range(0)
    days: range = range(0)
    outcomes: list[str] = []


class History:
    def __init__(self) -> None:
        self.keep = 7.0 * DAY
        self.usage_label = USAGE_LABEL  # Its values are the models by which use is kept.
        self.span = Span()
        self.marks: list[Mark] = []
        # The oldest first. A plain dict gets slow to enter once many have left its front.
        self.outcomes = OrderedDict[str, Outcome]()

    def add_request(self, name: str, reason: str, now: float) -> None:
        last = self._last(now)
        mark = Mark(now, last.requests + 1, last.allocations, last.audit_entries)
        self.span = Span(self.span.dropped, mark, self.span.days)
        self.outcomes.pop(name, None)
        self.outcomes[name] = Outcome(last.requests + 1, reason)

    def add_allocations(self, count: int, since: float, now: float) -> None:
        """Numbers so many records, whose use began no earlier than `since`."""
        last, today = self._last(now), int(now // DAY)
        first, latest = self.span.days or (today, today)
        days = min(first, max(int(since // DAY), today - USAGE_DAYS)), max(latest, today)
        mark = Mark(now, last.requests, last.allocations + count, last.audit_entries)
        self.span = Span(self.span.dropped, mark, days)

    def add_audit_entry(self, now: float) -> None:
        last = self._last(now)
        mark = Mark(now, last.requests, last.allocations, last.audit_entries + 1)
        self.span = Span(self.span.dropped, mark, self.span.days)

    @property
    def next_due(self) -> float:
        """When `expire` next has something to drop."""
        dropped, last, days = self.span.dropped, self.span.last, self.span.days
        is_over = (
            last.requests - dropped.requests > MOST_REQUESTS
            or last.allocations - dropped.allocations > MOST_ALLOCATIONS
            or last.audit_entries - dropped.audit_entries > MOST_AUDIT_ENTRIES
        )
        if is_over or (days and not self.keep):
            return -inf
        due = (self.marks[0] if self.marks else last).at + self.keep
        due = inf if last[1:] == dropped[1:] else due
        return min(due, (days[0] + USAGE_DAYS + 1) * DAY) if days else due

    def expire(self, now: float, added: int) -> Expired:
        """Drops a step's worth of what is too old, or too much."""
        before, last, most = self.span.dropped, self.span.last, _DROPPED_AT_ONCE + added
        old = [before, *takewhile(lambda each: each.at + self.keep <= now, [*self.marks, last])][-1]
        requests = max(before.requests, old.requests, last.requests - MOST_REQUESTS)
        allocations = max(before.allocations, old.allocations, last.allocations - MOST_ALLOCATIONS)
        entries = max(
            before.audit_entries, old.audit_entries, last.audit_entries - MOST_AUDIT_ENTRIES
        )
        dropped = Mark(
            0.0,
            min(requests, before.requests + most),
            min(allocations, before.allocations + most),
            min(entries, before.audit_entries + most),
        )
        self.marks = [
            each
            for each in self.marks
            if each.requests > dropped.requests
            or each.allocations > dropped.allocations
            or each.audit_entries > dropped.audit_entries
        ]
        gone = takewhile(lambda each: each[1].number <= dropped.requests, self.outcomes.items())
        names = [name for name, _ in gone]
        for name in names:
            del self.outcomes[name]
        first, latest = self.span.days or (0, -1)
        kept_from = int(now // DAY) - USAGE_DAYS if self.keep else latest + 1
        days = range(first, min(kept_from, first + _DAYS_AT_ONCE, latest + 1))
        first += len(days)
        self.span = Span(dropped, last, (first, latest) if first <= latest else None)
        return Expired(
            range(before.requests + 1, dropped.requests + 1),
            range(before.allocations + 1, dropped.allocations + 1),
            range(before.audit_entries + 1, dropped.audit_entries + 1),
            days,
            names,
        )

    def _last(self, now: float) -> Mark:
        """The last record's, which is kept as a mark once time has moved on enough."""
        last, step = self.span.last, self.keep / _MARKS
        if now // step > last.at // step and last[1:] != self.span.dropped[1:]:
            self.marks = [*self.marks[-_MARKS - 1 :], last]
        return last
