"""The history of what has ended.

The scheduler writes records and never reads them, so a cell keeps only their numbers and how each
request closed.
"""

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
_MARKS = 1024  # How many marks span the time for which history is kept.
_DROPPED_AT_ONCE = 2000  # Records of each kind, in addition to as many as the commit adds.
_DAYS_AT_ONCE = 16


class EndedAllocation(Struct, gc=False):
    """An allocation as it was just before its release, or before a change of its grants."""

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
    """Who changed what. This struct is stored, so later versions must be able to read it."""

    at: float
    kind: str  # "quota", "pool", "service", "node" or "request"
    name: str
    action: str = ""
    user: str | None = None
    item: str | None = None  # Set if the cordon is of one item of the node or pool.
    tenant: str | None = None
    owner: str | None = None  # A request's user.
    fields: list[FieldChange] = []
    more: int = 0  # How many further changed fields are left out.


class Outcome(Struct, frozen=True, array_like=True, gc=False):
    """How an id last closed."""

    number: int  # The number of its record.
    reason: str


class Mark(NamedTuple):
    """A time by which the records up to these numbers had all been written."""

    at: float = 0.0
    requests: int = 0
    allocations: int = 0
    audit_entries: int = 0


class Span(Struct, frozen=True, omit_defaults=True):
    """The records that are kept: those after `dropped`, up to `last`."""

    dropped: Mark = Mark()
    last: Mark = Mark()
    days: tuple[int, int] | None = None  # The first and last day with any use, counted from 1970.


class Expired(NamedTuple):
    requests: range = range(0)
    allocations: range = range(0)
    audit_entries: range = range(0)
    days: range = range(0)
    outcomes: list[str] = []


class History:
    def __init__(self) -> None:
        self.keep = 7.0 * DAY
        self.usage_label = USAGE_LABEL  # Use is recorded for each value of this label.
        self.span = Span()
        self.marks: list[Mark] = []
        # The oldest first. A plain dict is slow to iterate after many deletions from its front.
        self.outcomes = OrderedDict[str, Outcome]()

    def add_request(self, name: str, reason: str, now: float) -> None:
        last = self._last_mark(now)
        mark = Mark(now, last.requests + 1, last.allocations, last.audit_entries)
        self.span = Span(self.span.dropped, mark, self.span.days)
        self.outcomes.pop(name, None)
        self.outcomes[name] = Outcome(last.requests + 1, reason)

    def add_allocations(self, count: int, since: float, now: float) -> None:
        """Numbers `count` records of allocations, whose use began no earlier than `since`."""
        last, today = self._last_mark(now), int(now // DAY)
        first, latest = self.span.days or (today, today)
        days = min(first, max(int(since // DAY), today - USAGE_DAYS)), max(latest, today)
        mark = Mark(now, last.requests, last.allocations + count, last.audit_entries)
        self.span = Span(self.span.dropped, mark, days)

    def add_audit_entry(self, now: float) -> None:
        last = self._last_mark(now)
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
        """Drops records that are too old or too many, up to a bound for one step."""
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

    def _last_mark(self, now: float) -> Mark:
        """The mark of the last record. It is added to `marks` once enough time has passed."""
        last, step = self.span.last, self.keep / _MARKS
        if now // step > last.at // step and last[1:] != self.span.dropped[1:]:
            self.marks = [*self.marks[-_MARKS - 1 :], last]
        return last
