"""Figures that take a look at all of a node's allocations, and are kept until the node changes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler.model.cache import LruCache
from scheduler.model.change_log import Cursor
from scheduler.model.entities import Node
from scheduler.model.table import NodeTable
from scheduler.search.budget import Budget

_KEPT = 128
_NODES_PER_UNIT = 2  # Of the budget.


class _Facts:
    def __init__(self, table: NodeTable) -> None:
        self.cursor = Cursor(table.changes)
        self.values: NDArray[Any] = np.empty(0)


class NodeFacts:
    """Like the table's columns, but with several figures for a node."""

    def __init__(self, table: NodeTable, budget: Budget) -> None:
        self._table, self._budget = table, budget
        self._facts: LruCache[_Facts] = LruCache()

    def read(
        self, key: Hashable, compute: Callable[[Node], Sequence[Any]], blank: Sequence[Any]
    ) -> NDArray[Any]:
        """A line for each figure, with an entry for each row."""
        table = self._table
        facts = self._facts.get(key) or self._facts.put(key, _Facts(table), _KEPT)
        changed, _ = facts.cursor.advance()
        if changed is None:
            facts.values = np.array(blank)[:, None].repeat(table.size, axis=1)
        rows = range(table.size) if changed is None else set(changed)
        for row in rows:
            node = table.nodes[row]
            facts.values[:, row] = blank if node is None else compute(node)
        # A turn's allowance must not depend on what happens to be cached.
        self._budget.owed += len(rows) // _NODES_PER_UNIT
        return facts.values

    def forget(self) -> None:
        self._facts = LruCache()
