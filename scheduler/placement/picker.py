"""Filters, then ranks, then the strategy: the choice of one node."""

from collections.abc import Iterator
from math import inf

import numpy as np

from scheduler.filters.base import Filter
from scheduler.filters.pipeline import (
    Demand,
    all_of,
    anchor,
    fixed_filters,
    situational_filters,
)
from scheduler.filters.resources import Resource
from scheduler.model.cache import Cache
from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.paths import PathFinder
from scheduler.model.table import Floats, Ints, Table
from scheduler.placement.board import Board
from scheduler.placement.ranking import Rank, domains, ranks
from scheduler.placement.strategies import Fullness, Strategy
from scheduler.placement.tight import Tight
from scheduler.placement.workload import Workload
from scheduler.specs.asks import Ask
from scheduler.specs.network import Need
from scheduler.specs.requests import Placement

ONLY_FIT = "only fit"
_RARE_BOARDS = 4
_MANY = 2**31  # More slots than any request wants, and safe to add up.


class Picker:
    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.finder = PathFinder(cell)
        self.effort = 0  # Allocations weighed as victims.
        self._workload = Workload(cell)
        self._boards: Cache[Board] = Cache()
        self._rare_boards: Cache[Board] = Cache()
        self._seen: Cache[bool] = Cache()
        self._fixed: Cache[list[Filter]] = Cache()

    def board(self, placement: Placement) -> Board:
        return self._boards.get(placement.shape) or self._rare_board(placement)

    def learn(self, placement: Placement, instances: int) -> None:
        """Tells `tight` what is being asked for."""
        if self._workload.note(placement, instances):
            self._boards, self._rare_boards = Cache(), Cache()

    def _rare_board(self, placement: Placement) -> Board:
        """A shape is kept for long only once it comes back, so that one-offs push out no other."""
        table, shape = self.cell.table, placement.shape
        limit = table.cache_limit
        if (board := self._rare_boards.get(shape)) is not None:
            self._rare_boards.discard(shape)
            return self._boards.put(shape, board, limit)
        rules = (placement.tolerations, placement.constraints)
        fixed = self._fixed.get(rules)
        fixed = fixed or self._fixed.put(rules, fixed_filters(table, placement), limit)
        resources = [Resource(table, ask) for ask in placement.asks]
        board = Board(table, resources, fixed, self._strategy(placement))
        if self._seen.get(shape):
            return self._boards.put(shape, board, limit)
        self._seen.put(shape, True, limit)
        return self._rare_boards.put(shape, board, _RARE_BOARDS)

    def _strategy(self, placement: Placement) -> Strategy:
        name = placement.strategy or self.cell.strategy
        if name == "tight":
            return Tight(self.cell.table, placement, self._workload)
        return Fullness(self.cell.table, placement, name)

    def filters(self, demand: Demand) -> list[Filter]:
        local = self.board(demand.placement).filters
        return [*local, *situational_filters(self.cell, self.finder, demand, local)]

    def pick(self, demand: Demand, board: Board) -> tuple[Node | None, str]:
        """The best node, and the ranks that set it apart from others that fit."""
        if self.is_plain(demand):
            best = board.best()
            if best is None or self.cell.hold is None or best not in self.cell.hold.nodes:
                return best, board.strategy.name
        costs = board.costs()
        rows, deciding = self.narrow(demand, self._fitting(demand, board, costs))
        if len(rows) > 1:
            deciding.append(board.strategy.name)
        node = self.cell.table.nodes[rows[costs[rows].argmin()]] if len(rows) else None
        return node, ", then ".join(deciding) or ONLY_FIT

    def pick_near(self, need: Need, board: Board) -> tuple[Node | None, str]:
        """`pick`, when the board and this one need decide alone."""
        rows = self.finder.rows_meeting(need)
        costs = board.costs().take(rows)
        if not len(rows) or costs[first := costs.argmin()] == inf:
            return None, ONLY_FIT
        costs[first] = inf
        has_rival = costs[costs.argmin()] < inf
        return self.cell.table.nodes[rows[first]], board.strategy.name if has_rival else ONLY_FIT

    def _fitting(self, demand: Demand, board: Board, costs: Floats) -> Ints:
        fitting = costs < inf
        for each in situational_filters(self.cell, self.finder, demand, board.filters):
            fitting &= each.mask()
        return (fitting if demand.within is None else fitting & demand.within).nonzero()[0]

    @staticmethod
    def is_plain(demand: Demand) -> bool:
        """Whether the board alone decides, holds aside."""
        return (
            demand.placement.is_solitary
            and demand.request.history is None
            and demand.caller is None
            and demand.within is None
        )

    def narrow(self, demand: Demand, rows: Ints) -> tuple[Ints, list[str]]:
        """The rows that rank first, and the ranks that left some behind."""
        deciding = []
        for name, values in self.ranks(demand) if len(rows) > 1 else ():
            own = values[rows]
            if len(best := rows[own == own.min()]) < len(rows):
                rows = best
                deciding.append(name)
        return rows, deciding

    def ranks(self, demand: Demand) -> Iterator[Rank]:
        if demand.placement.same and demand.instances > 1 and anchor(demand.request) is None:
            # The first instance chooses for them all, so it looks for room for them all.
            room = self.slots_in_domain(demand, self.slots(demand))
            yield "room for all instances", -np.minimum(room, demand.instances)
        yield from ranks(self.cell, self.finder, demand)

    def slots(self, demand: Demand, *, empty: bool = False) -> Ints:
        """How many more instances each node could take, now or with no other request on it."""
        cell, placement = self.cell, demand.placement
        filters = self.filters(demand)
        passing = all_of(cell.table, (f.mask_when_empty() if empty else f.mask() for f in filters))
        if demand.within is not None:
            passing &= demand.within
        slots: Ints = passing.astype(np.int64) * _MANY
        for ask in placement.asks:
            np.minimum(slots, _slots_for(cell.table, ask, empty), out=slots)
        most = placement.max_per_node
        if empty:
            slots = np.minimum(slots, most or _MANY) - cell.count_by_node([demand.request])
        elif most is not None:
            slots = np.minimum(slots, most - cell.census(demand.request.group))
        return np.maximum(slots, 0)

    def slots_in_domain(self, demand: Demand, slots: Ints) -> Ints:
        """For each row, the slots of all nodes that share its `same` labels."""
        codes = domains(self.cell.table, demand.placement.same)
        return np.bincount(codes, slots).astype(np.int64)[codes]


def _slots_for(table: Table, ask: Ask, empty: bool) -> Ints:
    def slots(node: Node) -> int:
        stock = node.stocks.get(ask.resource)
        return 0 if stock is None else (stock.emptied() if empty else stock).slots(ask)

    log = table.layout if empty else table.changes
    return table.column(("slots", ask, empty), log, slots, 0).read()
