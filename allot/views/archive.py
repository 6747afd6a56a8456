"""The numbered records of what has ended, read from Redis in slices."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from scheduler.events.durations import show_duration
from scheduler.events.errors import quote
from scheduler.model.history import MOST_ALLOCATIONS, MOST_REQUESTS, History, Outcome, Span
from scheduler.specs.requests import parse_body
from scheduler.store.documents import ClosedDocument
from scheduler.store.history import PastAllocation, PastRequest
from scheduler.store.keys import PAST_ALLOCATIONS, PAST_REQUESTS, StoredFields

R = TypeVar("R", PastRequest, PastAllocation)
_FIRST_SLICE, _LARGEST_SLICE = 64, 512


@dataclass
class Archive(Generic[R]):
    """One kind of record, in the order of ending. One that is dropped or damaged is passed over."""

    store: StoredFields
    key: str
    kind: type[R]
    numbers: range
    most: int  # That are ever kept.
    end_of: Callable[[R], float]

    async def newest_first(
        self, since: float, ended_by: float | None = None, having: Sequence[bytes] = ()
    ) -> AsyncIterator[R]:
        """Those that ended from `since` on. Only JSON that has all of `having` is decoded."""
        left: range = self.numbers
        size: int = _FIRST_SLICE
        if ended_by is not None:
            left = left[: await self._count_until(ended_by)]
        while left:
            values = await self.store.fields(self.key, [*map(str, left[-size:])])
            for value in reversed(values):
                found = (
                    self._read(value) if value and all(map(value.__contains__, having)) else None
                )
                if found and self.end_of(found) >= since:
                    yield found
            oldest = self._read(values[0])
            if not any(values) or (oldest and self.end_of(oldest) < since):
                return
            left, size = left[:-size], min(2 * size, _LARGEST_SLICE)

    async def numbered(self, left: range, having: Sequence[bytes]) -> AsyncIterator[tuple[int, R]]:
        """Those with these numbers, newest first. Only JSON that has all of `having` is decoded."""
        size: int = _FIRST_SLICE
        while left:
            values = await self.store.fields(self.key, [*map(str, left[-size:])])
            for number, value in zip(reversed(left), reversed(values), strict=False):
                if value and all(map(value.__contains__, having)) and (found := self._read(value)):
                    yield number, found
            left, size = left[:-size], min(2 * size, _LARGEST_SLICE)

    async def get(self, number: int) -> R | None:
        return self._read(await self.store.field(self.key, str(number)))

    async def oldest_end(self) -> float | None:
        """When the oldest that is kept ended, or None if none is."""
        for first in range(0, len(self.numbers), _LARGEST_SLICE):  # More may just have gone.
            if found := await self.get(self.numbers[first]):
                return self.end_of(found)
        return None

    async def _count_until(self, moment: float) -> int:
        low, high = 0, len(self.numbers)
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
        return PastRequest(*about, *recent.results, None, recent.meta, recent.body)
    return None


async def not_found(store: StoredFields, name: str) -> str:
    """Says that an id is unknown, and whether it could have been forgotten."""
    text, (span, keep) = f"there is no open request {quote(name)}", await kept(store)
    if not keep:
        return f"{text}, and history is off (allot serve --keep-history)"
    if span.dropped.requests:
        return f"{text}, and none in history, which keeps {show_duration(keep)} at most"
    return f"{text}, and none in history"
