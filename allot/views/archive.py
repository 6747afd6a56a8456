"""The numbered records of what has ended."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from itertools import islice
from math import inf, isinf, nextafter
from typing import Generic, Protocol, TypeVar

import msgspec

from allot.views.history_index import IndexedMirror
from allot.views.history_search import Search
from scheduler.events.durations import show_duration
from scheduler.events.errors import quote
from scheduler.model.history import (
    MOST_ALLOCATIONS,
    MOST_AUDIT_ENTRIES,
    MOST_REQUESTS,
    AuditEntry,
    History,
    Outcome,
    Span,
)
from scheduler.specs.requests import parse_body
from scheduler.store.documents import ClosedDocument
from scheduler.store.history import PastAllocation, PastRequest
from scheduler.store.keys import AUDIT_LOG, PAST_ALLOCATIONS, PAST_REQUESTS, StoredFields

R = TypeVar("R", PastRequest, PastAllocation, AuditEntry)
R_contra = TypeVar("R_contra", contravariant=True)
_FIRST_SLICE, _LARGEST_SLICE = 64, 1024


class Filter(Protocol[R_contra]):
    """Which records are wanted. The JSON of each wanted record contains all the `texts`."""

    @property
    def since(self) -> float: ...
    @property
    def texts(self) -> list[bytes]: ...
    def matches(self, record: R_contra) -> bool: ...


@dataclass
class Archive(Generic[R]):
    """The records of one kind, in the order of ending. A dropped or damaged record is skipped."""

    store: StoredFields
    key: str
    kind: type[R]
    numbers: range
    most: int  # The most records of this kind that are ever kept.
    end_of: Callable[[R], float]

    async def find(
        self, search: Filter[R], *, ended_by: float = inf, before: int | None = None
    ) -> AsyncIterator[tuple[int, R]]:
        """The matching records and their numbers, the newest first.

        A replica's index says which to read. From Redis, all that ended in the window are read.
        """
        first = await self._count_until(nextafter(search.since, -inf))
        numbers = self.numbers[first : await self._count_until(ended_by)]
        numbers = range(
            numbers.start, numbers.stop if before is None else min(numbers.stop, before)
        )
        if isinstance(self.store, IndexedMirror) and isinstance(search, Search):
            candidates = self.store.candidates(self.key, numbers, search)
        else:
            candidates = reversed(numbers)
        size: int = _FIRST_SLICE
        texts: list[bytes] = search.texts
        part: list[int]
        while part := list(islice(candidates, size)):
            values = await self.store.fields(self.key, [*map(str, part)])
            for number, value in zip(part, values, strict=True):
                if value and all(map(value.__contains__, texts)):
                    found = self._read(value)
                    if found and search.matches(found):
                        yield number, found
            size = min(2 * size, _LARGEST_SLICE)

    async def get(self, number: int) -> R | None:
        return self._read(await self.store.field(self.key, str(number)))

    async def oldest_end(self) -> float | None:
        """Returns when the oldest kept record ended, or None if no record is kept."""
        for first in range(0, len(self.numbers), _LARGEST_SLICE):  # Some may just have expired.
            if found := await self.get(self.numbers[first]):
                return self.end_of(found)
        return None

    async def _count_until(self, moment: float) -> int:
        """How many records ended by then."""
        low, high = 0, len(self.numbers)
        if isinf(moment):
            return high if moment > 0 else low
        while low < high:
            found = await self.get(self.numbers[middle := (low + high) // 2])
            if found and self.end_of(found) > moment:
                high = middle
            else:
                low = middle + 1
        return low

    def _read(self, value: bytes | None) -> R | None:
        try:
            return msgspec.json.decode(value, type=self.kind) if value else None
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None


async def kept(store: StoredFields) -> tuple[Span, float]:
    """Which records are kept, and for how many seconds."""
    span, keep = await store.fields("meta", ["history", "keep_history"])
    return msgspec.json.decode(span or b"{}", type=Span), float(keep or History().keep)


def past_requests(store: StoredFields, span: Span) -> Archive[PastRequest]:
    numbers = range(span.dropped.requests + 1, span.last.requests + 1)
    return Archive(
        store, PAST_REQUESTS, PastRequest, numbers, MOST_REQUESTS, lambda each: each.closed_at
    )


def past_allocations(store: StoredFields, span: Span) -> Archive[PastAllocation]:
    numbers = range(span.dropped.allocations + 1, span.last.allocations + 1)
    return Archive(
        store,
        PAST_ALLOCATIONS,
        PastAllocation,
        numbers,
        MOST_ALLOCATIONS,
        lambda each: each.ended_at,
    )


def audit_log(store: StoredFields, span: Span) -> Archive[AuditEntry]:
    numbers = range(span.dropped.audit_entries + 1, span.last.audit_entries + 1)
    return Archive(store, AUDIT_LOG, AuditEntry, numbers, MOST_AUDIT_ENTRIES, lambda each: each.at)


async def last_close(store: StoredFields, id: str) -> PastRequest | None:
    """How an id last closed. With history off, a recent result is known, with `closed_at` 0."""
    if outcome := await store.field("outcomes", id):
        number = msgspec.json.decode(outcome, type=Outcome).number
        if record := await store.field(PAST_REQUESTS, str(number)):
            return msgspec.json.decode(record, type=PastRequest)
    if stored := await store.field("ended", id):
        recent = msgspec.json.decode(stored, type=ClosedDocument)
        spec = parse_body(bytes(recent.body)).spec
        about = id, spec.requirements.tenant, recent.reason, 0.0, spec.count
        user = spec.requirements.user or None
        return PastRequest(*about, *recent.results, None, recent.meta, recent.body, user)
    return None


async def not_found(store: StoredFields, name: str) -> str:
    """Says that an id is unknown, and whether it could have been forgotten."""
    text, (span, keep) = f"there is no open request {quote(name)}", await kept(store)
    if keep and "/" in name and name.rpartition("/")[2].isdecimal():
        return f"{text}; for one task, use allot history, or ask about its whole request"
    if not keep:
        return f"{text}, and history is off (allot serve --keep-history)"
    if span.dropped.requests:
        return f"{text}, and none in history, which keeps {show_duration(keep)} at most"
    return f"{text}, and none in history"
