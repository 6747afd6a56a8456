"""The cost of every node for one shape of request, kept from one placement to the next."""

from collections.abc import Callable, Iterable, Sequence
from math import inf

import numpy as np

from scheduler.filters.base import Filter
from scheduler.filters.resources import Resource
from scheduler.model.entities import Node
from scheduler.model.table import Floats, Table
from scheduler.placement.strategies import Strategy

_FEW = 32


class Board:
    """A node that fails a local filter costs infinity."""

    __slots__ = ("_best", "_costs", "_position", "_resources", "_table", "filters", "strategy")

    def __init__(self, table: Table, filters: list[Filter], strategy: Strategy) -> None:
        self.filters = filters
        self.strategy = strategy
        self._resources = [each for each in filters if isinstance(each, Resource)]
        self._table = table
        self._costs: Floats = np.empty(0)
        self._position = -1
        self._best: int | None = None

    def best(self) -> Node | None:
        costs = self.costs()
        if self._best is None:
            self._best = int(costs.argmin())
        return None if costs[self._best] == inf else self._table.nodes[self._best]

    def costs(self) -> Floats:
        table = self._table
        log = table.changes
        end = log.start + len(log.rows)
        if self._position != end:
            changed, cost = log.since(self._position), self.strategy.cost
            rows = None if changed is None else set(changed)
            # A few nodes are rescored faster one by one than all are by NumPy.
            if cost is None or rows is None or len(rows) > _FEW + len(self._costs) // 256:
                self._rescore_all()
            elif table.last_gain > self._position:
                self._rescore(rows, self.filters, cost)
            else:  # Nodes have only filled up, so only a resource filter can change its verdict.
                costs = self._costs
                self._rescore([row for row in rows if costs[row] != inf], self._resources, cost)
            self._position = end
        return self._costs

    def _rescore(
        self, rows: Iterable[int], filters: Sequence[Filter], cost_of: Callable[[Node], float]
    ) -> None:
        costs, nodes, best = self._costs, self._table.nodes, self._best
        for row in rows:
            cost, node = inf, nodes[row]
            if node is not None:
                for each in filters:
                    if not each.passes(node):
                        break
                else:
                    cost = cost_of(node)
            if best is not None and (cost > costs[row] if row == best else cost <= costs[best]):
                best = self._best = None
            costs[row] = cost

    def _rescore_all(self) -> None:
        fitting = self.filters[0].mask().copy()
        for each in self.filters[1:]:
            fitting &= each.mask()
        self._costs = np.where(fitting, self.strategy.costs(fitting), inf)
        self._best = None
