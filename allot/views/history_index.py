"""An index of a replica's history, which tells which records a search has to read."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from allot.views.history_search import Search, full_name, searchable
from scheduler.model.history import Span
from scheduler.store.keys import HISTORY, PAST_ALLOCATIONS, PAST_REQUESTS

if TYPE_CHECKING:
    from scheduler.store.mirror import Mirror

BLOCK = 1024  # Records in one block of the index. A block is indexed once it is full.


class _Indexed(msgspec.Struct, gc=False):
    """The fields of either kind of record that are indexed."""

    request: str = ""
    index: int | None = None
    tenant: str = ""
    user: str = ""
    node: str = ""
    reason: str = ""
    opened_at: float | None = None
    placed_at: float | None = None


_decode = msgspec.json.Decoder(_Indexed).decode


class _Block:
    """A column for each field. A text is kept as its hash, so a row may match by chance."""

    def __init__(self, records: Sequence[_Indexed]) -> None:
        self._names = "\n".join([searchable(full_name(e.request, e.index)) for e in records])
        self._began = np.array([each.placed_at or each.opened_at or 0.0 for each in records])
        self._hashes = {
            field: np.array([hash(getattr(each, field)) for each in records])
            for field in ("request", "tenant", "user", "node", "reason")
        }

    def rows(self, search: Search) -> list[int]:
        if search.name_part not in self._names:
            return []
        mask = self._began <= search.until
        for field in ("tenant", "user", "node", "reason"):
            if (wanted := getattr(search, field)) is not None:
                mask &= self._hashes[field] == hash(wanted)
        if search.requests:
            requests = self._hashes["request"]
            mask &= np.logical_or.reduce([requests == hash(each) for each in search.requests])
        rows: list[int] = np.flatnonzero(mask).tolist()
        names = self._names.split("\n") if search.name_part and rows else None
        return [row for row in rows if search.name_part in names[row]] if names else rows


class IndexedMirror:
    """A mirror's stored fields, with an index of its history."""

    def __init__(self, mirror: "Mirror") -> None:
        self.mirror = mirror
        self.field, self.fields = mirror.field, mirror.fields
        self._blocks: dict[str, dict[int, _Block]] = {key: {} for key in HISTORY}

    def index_more(self) -> bool:
        """Indexes one more block, and forgets those that have expired. False if none was left."""
        span: Span = self.mirror.cell().history.span
        for key, dropped, last in (
            (PAST_REQUESTS, span.dropped.requests, span.last.requests),
            (PAST_ALLOCATIONS, span.dropped.allocations, span.last.allocations),
        ):
            blocks, whole = self._blocks[key], range((dropped + 1) // BLOCK, (last + 1) // BLOCK)
            for expired in blocks.keys() - whole:
                del blocks[expired]
            if (block := max(set(whole) - blocks.keys(), default=None)) is not None:
                records = self.mirror.keys.get(key, {})
                numbers = range(block * BLOCK, (block + 1) * BLOCK)
                blocks[block] = _Block([_read(records.get(b"%d" % each)) for each in numbers])
                return True
        return False

    def candidates(self, key: str, numbers: range, search: Search) -> Iterator[int]:
        """Yields the numbers whose records may match, the newest first."""
        for block in reversed(range(numbers.start // BLOCK, -(-numbers.stop // BLOCK))):
            indexed = self._blocks[key].get(block)
            for row in reversed(indexed.rows(search) if indexed else range(BLOCK)):
                if (number := block * BLOCK + row) in numbers:
                    yield number


def _read(value: bytes | None) -> _Indexed:
    try:
        return _decode(value) if value else _Indexed()
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _Indexed()
