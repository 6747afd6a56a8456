"""The cost of every node under one set of local filters, kept from one placement to the next."""

from collections.abc import Callable, Collection, Hashable
from math import inf
from typing import Any

import numpy as np

from scheduler.model.change_log import Cursor
from scheduler.model.entities import Node
from scheduler.model.table import Floats, NodeTable
from scheduler.policy.filter import Filter
from scheduler.policy.pipeline import Profile
from scheduler.policy.scorers.strategies import Strategy

_FEW = 16
_UNSCORED: Floats = np.empty(0)


class ScoreCache:
    """Each node's cost by one strategy, or infinity if the node fails a local filter."""

    def __init__(self, table: NodeTable, profile: Profile, strategy: Strategy) -> None:
        self.strategy, self._favours_full = strategy, strategy.favours_full
        self._table, self._profile = table, profile
        self._passes, self._has_room = _all_pass(profile.local), _all_pass(profile.on_room)
        self._cursor = Cursor(table.changes)
        self._costs = _UNSCORED
        self._view: Any = None  # The same memory, which a view reads faster one by one.
        self._few = 0  # Up to so many changed nodes are rescored one by one. More go through NumPy.
        self._best: int | None = None
        self._deferred: int | None = None  # A row that has changed, and is still to be rescored.
        self._choice: tuple[list[Hashable], Node, str] | None = None
        self._since_choice = Cursor(table.changes)

    def best(self) -> Node | None:
        """The node that costs least, if any fits."""
        rows, has_gains = self._cursor.advance()
        best = self._best
        if rows and rows[0] == best and not has_gains and self._view[best] != inf:
            node = self._table.nodes[best]
            if node and self._has_only_improved(node, rows):
                self._deferred = best
                return node
        self._catch_up(rows, has_gains)
        if (best := self._best) is None:
            best = self._best = int(self._costs.argmin())
        return None if self._view[best] == inf else self._table.nodes[best]

    def costs(self) -> Floats:
        """The cost of each row. The caller must not change the array."""
        self._catch_up(*self._cursor.advance())
        return self._costs

    def remember(self, ranking: list[Hashable], node: Node, ranked_by: str) -> None:
        """Keeps the choice that was made with the scorers whose keys are `ranking`."""
        self._choice = ranking, node, ranked_by
        self._since_choice.advance()

    def recall(self, ranking: list[Hashable]) -> tuple[Node, str] | None:
        """The last choice, if the same nodes still fit and none has gained on it."""
        if self._choice is None or self._choice[0] != ranking:
            return None
        _, node, ranked_by = self._choice
        rows, has_gains = self._since_choice.advance()
        if rows is None or has_gains or (rows and not self._has_only_improved(node, rows)):
            self._choice = None
            return None
        return node, ranked_by

    def _has_only_improved(self, node: Node, filled: list[int]) -> bool:
        """Whether only this node has filled up, which made it better, and it still has room."""
        return self._favours_full and filled.count(node.row) == len(filled) and self._has_room(node)

    def _catch_up(self, changed: list[int] | None, has_gains: bool) -> None:
        if self._deferred is not None and changed is not None:
            changed.append(self._deferred)
        self._deferred = None
        if changed is None:
            self._rescore_all()
        elif has_gains:
            self._rescore(set(changed), self._passes)
        elif changed:
            # The nodes have only filled up, so only those that had room need a look.
            view = self._view
            self._rescore([row for row in set(changed) if view[row] < inf], self._has_room)

    def _rescore(self, rows: Collection[int], passes: Callable[[Node], bool]) -> None:
        view, nodes, best = self._view, self._table.nodes, self._best
        if len(rows) > self._few:
            self._rescore_all()
            return
        # No row that is unchanged beats what the best one cost, so a row that does is the best.
        least, best = (-inf, 0) if best is None else (view[best], best)
        fitting = []
        for row in rows:
            if (node := nodes[row]) is not None and passes(node):
                fitting.append(node)
            else:
                view[row] = inf
        for node, cost in zip(fitting, self.strategy.costs_of(fitting), strict=True):
            view[row := node.row] = cost
            if cost < least or (cost == least and row < best):
                least, best = cost, row
        self._best = best if view[best] == least else None

    def _rescore_all(self) -> None:
        fitting = self._profile.on_node_mask()
        for each in self._profile.on_room:
            fitting = fitting & each.mask()
        self._costs = np.where(fitting, self.strategy.costs(fitting), inf)
        self._view, self._best = self._costs.data, None
        self._few = _FEW + len(fitting) // 256


def _all_pass(filters: list[Filter]) -> Callable[[Node], bool]:
    if len(filters) == 1:
        return filters[0].passes
    tests = [each.passes for each in filters]

    def passes(node: Node) -> bool:
        for test in tests:  # noqa: SIM110 (A generator takes longer than most of the tests.)
            if not test(node):
                return False
        return True

    return passes
