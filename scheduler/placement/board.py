"""The cost of every node for one shape of request, kept from one placement to the next."""

from collections.abc import Callable, Iterable
from math import inf
from typing import Any

import numpy as np

from scheduler.filters.base import Filter
from scheduler.filters.resources import Resource
from scheduler.model.entities import Node
from scheduler.model.table import Floats, Table
from scheduler.placement.strategies import Strategy

_FEW = 48
_UNSCORED: Floats = np.empty(0)


class Board:
    """A node that fails a local filter costs infinity."""

    def __init__(
        self, table: Table, resources: list[Resource], others: list[Filter], strategy: Strategy
    ) -> None:
        self.filters = [*resources, *others]
        self.strategy = strategy
        self._asks = [each.ask for each in resources]
        self._others = others
        self._table = table
        self._costs = _UNSCORED
        self._cells: Any = None  # The same memory, which a view reads faster one by one.
        self._position = self._chosen_at = -1  # In the table's log of changes.
        self._best: int | None = None

    def best(self) -> Node | None:
        table, best, chosen_at = self._table, self._best, self._chosen_at
        log = table.changes
        self._chosen_at = end = log.start + len(log.rows)
        # If all that has happened is one more placement there, the node can only have improved.
        if (
            end == chosen_at + 1
            and self.strategy.favours_full
            and table.last_gain <= chosen_at
            and log.rows[-1] == best
            and self._cells[best] != inf
            and self._has_room(node := table.node(best))
        ):
            return node
        costs = self.costs()
        if (best := self._best) is None:
            best = self._best = int(costs.argmin())
        return None if self._cells[best] == inf else table.nodes[best]

    def costs(self) -> Floats:
        table, position = self._table, self._position
        log = table.changes
        if (end := log.start + len(log.rows)) != position:
            changed, cost = log.since(position), self.strategy.cost
            rows = None if changed is None else set(changed)
            # A few nodes are rescored faster one by one than all are by NumPy.
            if cost is None or rows is None or len(rows) > _FEW + len(self._cells) // 256:
                self._rescore_all()
            else:
                self._rescore(rows, cost, table.last_gain > position)
            self._position = end
        return self._costs

    def _has_room(self, node: Node) -> bool:
        stocks = node.stocks
        for ask in self._asks:
            if (stock := stocks.get(ask.resource)) is None:
                return False
            if (offer := stock.offer).items is None and offer.capacity and not ask.needs_items:
                if offer.capacity - stock.used < ask.amount:  # What `room` would say, sooner.
                    return False
            elif stock.room(ask) < ask.amount:
                return False
        return True

    def _rescore(self, rows: Iterable[int], cost_of: Callable[[Node], float], gained: bool) -> None:
        """Unless some node has `gained`, all have only filled up, and only room needs a look."""
        cells, nodes, best = self._cells, self._table.nodes, self._best
        for row in rows:
            if (before := cells[row]) == inf and not gained:
                continue
            node, cost = nodes[row], inf
            if node is not None and self._has_room(node) and not (gained and self._is_barred(node)):
                cost = cost_of(node)
            if best is not None and (cost > before if row == best else cost <= cells[best]):
                best = self._best = None
            cells[row] = cost

    def _is_barred(self, node: Node) -> bool:
        return not all(each.passes(node) for each in self._others)

    def _rescore_all(self) -> None:
        fitting = self.filters[0].mask() & self.filters[1].mask()
        for each in self.filters[2:]:
            fitting &= each.mask()
        self._costs = np.where(fitting, self.strategy.costs(fitting), inf)
        self._cells, self._best = self._costs.data, None
