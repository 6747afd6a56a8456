"""Nodes as rows, and facts about them as NumPy columns that catch up when they are read.

A change to a node costs one append to a log. A column recomputes only the rows logged since it
was last read, so nothing is kept up to date for a question that nobody asks.
"""

from collections.abc import Callable, Hashable
from heapq import heappop, heappush
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler.model.cache import Cache
from scheduler.model.entities import Node

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_CACHE_BYTES = 96 * 2**20  # For each cache of per-node arrays.
_CACHE_ENTRIES = 2048


class Log:
    """The rows that changed, in order. A position counts every entry ever made."""

    __slots__ = ("rows", "start")

    def __init__(self) -> None:
        self.rows: list[int] = []
        self.start = 0

    @property
    def end(self) -> int:
        return self.start + len(self.rows)

    def since(self, position: int) -> list[int] | None:
        """None when that is too long ago to say."""
        return self.rows[position - self.start :] if position >= self.start else None

    def forget(self, keep: int) -> None:
        if len(self.rows) > 2 * keep:
            self.start += len(self.rows) - keep
            del self.rows[:-keep]

    def invalidate(self) -> None:
        self.start, self.rows = self.end + 1, []


class Column:
    __slots__ = ("_blank", "_compute", "_log", "_nodes", "_position", "_values")

    def __init__(
        self, nodes: list[Node | None], log: Log, compute: Callable[[Node], Any], blank: Any
    ) -> None:
        self._nodes, self._log, self._compute, self._blank = nodes, log, compute, blank
        self._values: NDArray[Any] = np.array([blank])  # `blank` also decides the type.
        self._position = -1

    def read(self) -> NDArray[Any]:
        log = self._log
        if self._position == log.start + len(log.rows):
            return self._values
        nodes, compute, blank = self._nodes, self._compute, self._blank
        changed = log.since(self._position)
        if changed is None:
            fresh = [blank if node is None else compute(node) for node in nodes]
            self._values = np.fromiter(fresh, self._values.dtype, len(fresh))
        else:
            values = self._values
            for row in set(changed):
                node = nodes[row]
                values[row] = blank if node is None else compute(node)
        self._position = log.start + len(log.rows)
        return self._values


class LabelColumn:
    """A label's value on each node, as a code. Code 0 is a missing label."""

    def __init__(self, table: "Table", label: str) -> None:
        self.values: list[str | None] = [None]
        self.codes: dict[str | None, int] = {None: 0}
        self._label = label
        self._column = Column(table.nodes, table.layout, self._code, 0)

    def read(self) -> Ints:
        return self._column.read()

    def _code(self, node: Node) -> int:
        value = node.fingerprint.labels.get(self._label)
        if value not in self.codes:
            self.codes[value] = len(self.values)
            self.values.append(value)
        return self.codes[value]


class Table:
    """Arrays have an entry for every row. A row without a node passes no filter that matters."""

    def __init__(self) -> None:
        self.nodes: list[Node | None] = []
        self.changes = Log()  # Of anything about a node.
        self.layout = Log()  # Of its fingerprint or status.
        self.last_gain = 0  # The end of `changes` at the last one that was not a placement.
        self._spare_rows: list[int] = []
        self._columns: Cache[Column] = Cache()
        self._labels: Cache[LabelColumn] = Cache()
        self._grow()

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def cache_limit(self) -> int:
        """How many per-node arrays one cache may keep."""
        return max(16, min(_CACHE_ENTRIES, _CACHE_BYTES // (8 * self.size)))

    def node(self, row: int | np.integer[Any]) -> Node:
        node = self.nodes[row]
        if node is None:
            raise LookupError(f"row {row} has no node")
        return node

    def add(self, node: Node) -> None:
        if not self._spare_rows:
            self._grow()
        node.row = heappop(self._spare_rows)
        self.nodes[node.row] = node
        self.redefine(node)

    def remove(self, node: Node) -> None:
        self.nodes[node.row] = None
        heappush(self._spare_rows, node.row)
        self.redefine(node)

    def redefine(self, node: Node) -> None:
        self.layout.rows.append(node.row)
        self.changes.rows.append(node.row)
        self.last_gain = self.changes.end

    def tidy(self) -> None:
        for log in (self.changes, self.layout):
            log.forget(keep=max(self.size, 8192))

    def column(self, key: Hashable, log: Log, compute: Callable[[Node], Any], blank: Any) -> Column:
        """The column named `key`. `compute` may depend only on what `log` records."""
        found = self._columns.get(key)
        if found is None:
            found = self._columns.put(
                key, Column(self.nodes, log, compute, blank), self.cache_limit
            )
        return found

    def private_column(self, compute: Callable[[Node], Any], blank: Any) -> Column:
        """A column that follows every change, and lives only as long as its owner."""
        return Column(self.nodes, self.changes, compute, blank)

    def label(self, label: str) -> LabelColumn:
        found = self._labels.get(label)
        if found is None or len(found.values) > 2 * self.size:  # Mostly values that are gone.
            found = self._labels.put(label, LabelColumn(self, label), self.cache_limit // 8)
        return found

    def present(self) -> Mask:
        return self.column("present", self.layout, lambda _: True, False).read()

    def _grow(self) -> None:
        first = self.size
        self.nodes.extend([None] * max(16, first // 8))
        self._spare_rows = list(range(first, self.size))
        self.changes.invalidate()
        self.layout.invalidate()
