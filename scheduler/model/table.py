"""Nodes as rows, and facts about them as NumPy columns that catch up when they are read.

A change to a node costs one append to a log. A column recomputes only the rows logged since it
was last read, so nothing is kept up to date for a question that nobody asks.
"""

from collections.abc import Callable, Hashable, Iterable
from heapq import heappop, heappush
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler.model.cache import LruCache
from scheduler.model.change_log import ChangeLog, Cursor
from scheduler.model.entities import Node

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_CACHE_BYTES = 96 * 2**20  # For each cache of per-node arrays.
_CACHE_ENTRIES = 2048


class Column:
    """One value for each row. `blank` is the value of a row with no node, and sets the dtype."""

    __slots__ = ("_blank", "_compute", "_cursor", "_nodes", "_values")

    def __init__(
        self, nodes: list[Node | None], log: ChangeLog, compute: Callable[[Node], Any], blank: Any
    ) -> None:
        self._nodes, self._compute, self._blank = nodes, compute, blank
        self._cursor = Cursor(log)
        self._values: NDArray[Any] = np.array([blank])

    def read(self) -> NDArray[Any]:
        changed, _ = self._cursor.advance()
        if changed is None:
            blank, compute = self._blank, self._compute
            fresh = [blank if node is None else compute(node) for node in self._nodes]
            self._values = np.fromiter(fresh, self._values.dtype, len(fresh))
        elif changed:
            nodes, compute, values = self._nodes, self._compute, self._values
            for row in set(changed):
                node = nodes[row]
                values[row] = self._blank if node is None else compute(node)
        return self._values


class LabelColumn:
    """A label's value on each node, as a code. Code 0 is a missing label."""

    def __init__(self, table: "NodeTable", label: str) -> None:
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


class NodeTable:
    """The cell's nodes, by row. Arrays have an entry for every row, even one with no node."""

    def __init__(self) -> None:
        self.nodes: list[Node | None] = []
        self.changes = ChangeLog()  # Records any change to a node, including its allocations.
        self.layout = ChangeLog()  # Records only changes to a node's fingerprint or status.
        # A heap. It may also list rows that loaded nodes have taken.
        self._spare_rows: list[int] = []
        self._columns: LruCache[Column] = LruCache()
        self._labels: LruCache[LabelColumn] = LruCache()
        self._arrays: LruCache[tuple[int, NDArray[Any]]] = LruCache()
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

    def add(self, node: Node, row: int | None = None) -> None:
        """Gives a node the row that it had in the store, or else the lowest that is spare."""
        while row is not None and row >= self.size:
            self._grow()
        while row is None or self.nodes[row] is not None:
            if not self._spare_rows:
                self._grow()
            row = heappop(self._spare_rows)
        node.row, self.nodes[row] = row, node
        self.redefine(node)

    def remove(self, node: Node) -> None:
        self.nodes[node.row] = None
        heappush(self._spare_rows, node.row)
        self.redefine(node)

    def redefine(self, node: Node) -> None:
        """Records a change to the node's fingerprint or status."""
        self.layout.record_gain(node.row)
        self.changes.record_gain(node.row)

    def truncate_logs(self) -> None:
        for log in (self.changes, self.layout):
            log.truncate(keep=max(self.size, 8192))

    def column(
        self, key: Hashable, log: ChangeLog, compute: Callable[[Node], Any], blank: Any
    ) -> NDArray[Any]:
        """The values of the column named `key`. `compute` may read only what `log` records."""
        found = self._columns.get(key)
        if found is None:
            found = Column(self.nodes, log, compute, blank)
            self._columns.put(key, found, self.cache_limit)
        return found.read()

    def for_layout(self, key: Hashable, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """The cached array named `key`. It is computed again after any node is redefined."""
        found = self._arrays.get(key)
        if found is None or found[0] != self.layout.end:
            found = self._arrays.put(key, (self.layout.end, compute()), self.cache_limit)
            found[1].flags.writeable = False  # It is shared.
        return found[1]

    def label(self, label: str) -> LabelColumn:
        found = self._labels.get(label)
        if found is None or len(found.values) > 2 * self.size:  # Most of its values are out of use.
            found = self._labels.put(label, LabelColumn(self, label), self.cache_limit // 8)
        return found

    def domains(self, labels: tuple[str, ...]) -> Ints:
        """A small code for each row, equal for the nodes that agree on all these labels."""

        def combine() -> Ints:
            codes = np.zeros(self.size, np.int64)
            for label in labels:
                column = self.label(label)
                inner = column.read()
                codes = codes * len(column.values) + inner
                if codes.max() > 4 * self.size:
                    codes = np.unique(codes, return_inverse=True)[1]
            return codes

        return self.for_layout(("domains", labels), combine)

    def present(self) -> Mask:
        """The rows that have a node."""
        return self.column("present", self.layout, lambda _: True, False)

    def all_of(self, masks: Iterable[Mask]) -> Mask:
        """The rows that have a node and are in every mask, as a new array."""
        passing = self.present().copy()
        for mask in masks:
            passing &= mask
        return passing

    def _grow(self) -> None:
        first = self.size
        self.nodes.extend([None] * max(16, first // 8))
        self._spare_rows += range(first, self.size)
        self.changes.invalidate()
        self.layout.invalidate()
