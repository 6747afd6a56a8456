"""Strategies: the last word on which of several fitting nodes is best."""

from collections.abc import Callable
from typing import Protocol

from scheduler.events.limits import COUNT
from scheduler.model.entities import Node
from scheduler.model.table import Floats, Mask, Table
from scheduler.specs.asks import Grant
from scheduler.specs.requests import Placement

_STEPS = 2**20  # Of fullness, so that the tie-breaks below it fit in a float exactly.


class Strategy(Protocol):
    """Scores nodes for one shape of request. The lowest cost wins."""

    name: str
    favours_full: bool  # Whether a placement can only lower its node's cost.

    @property
    def cost(self) -> Callable[[Node], float] | None:
        """Scores one node that fits. None when only many at once are worth scoring."""

    def costs(self, fitting: Mask) -> Floats:
        """For at least the rows in `fitting`."""

    def grants(self, node: Node) -> tuple[Grant, ...]: ...

    def run(self, node: Node) -> int:
        """How many instances in a row the best node is sure to win, with the same grants."""


class Fullness:
    """`pack` and `spread`, by how full a node is of the resources that are asked for.

    Ties go by the number of allocations, then by size, and then to the node with the fewest
    other resources, which keeps special hardware free.
    """

    def __init__(self, table: Table, placement: Placement, name: str) -> None:
        self.name = name
        self._asks = placement.asks
        self._names = tuple(ask.resource for ask in placement.asks)
        self.favours_full = name == "pack"
        self._sign = -1 if self.favours_full else 1
        self._asked = len(self._names) or 1
        self._column = table.column((name, self._names), table.changes, self.cost, 0.0)

    def cost(self, node: Node) -> float:
        stocks, asked = node.stocks, self._asked
        full, size = 0.0, 0
        for name in self._names:
            stock = stocks.get(name)
            if stock is not None and (offer := stock.offer).capacity:
                full += (stock.items_used if offer.items else stock.used) / offer.capacity
                size += offer.magnitude
        count, kinds = len(node.allocations), len(stocks)
        load = int(full / asked * _STEPS) * 2**17 + (count if count < 2**17 else 2**17 - 1)
        return self._sign * (load * 2**14 - size // asked) + (kinds if kinds < 16 else 15) * 2.0**10

    def costs(self, fitting: Mask) -> Floats:
        return self._column.read()

    def grants(self, node: Node) -> tuple[Grant, ...]:
        stocks, grants = node.stocks, []
        for ask in self._asks:
            grants.append(stocks[ask.resource].choose(ask))
        return tuple(grants)

    def run(self, node: Node) -> int:
        most = COUNT if self.favours_full else 1
        for ask in self._asks:
            stock = node.stocks[ask.resource]
            most = 1 if stock.offer.items else min(most, stock.room(ask) // ask.amount)
        return most
