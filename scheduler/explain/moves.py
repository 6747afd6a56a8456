"""The fewest moves of preemptible work that would admit a request where room is only fragmented.

Each move goes straight to free room. No gang, service or item that needs cleaning is moved.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np
from msgspec.structs import replace

from scheduler.model.entities import Allocation, Node, Request, Waiter
from scheduler.model.instances import RUNNING
from scheduler.model.transaction import Transaction
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter
from scheduler.policy.pipeline import Pipeline
from scheduler.search.budget import Budget
from scheduler.search.demands import demand_of, demands_of, is_ready_to_start
from scheduler.search.planner import Planner

MOST_TRIES = 2000  # A search for a node is one try.
MOST_MOVES = 6  # For one instance.
_TRIES_PER_SET = 0.05  # What it costs to check whether one set of allocations frees enough.
_MOST_NODES = 64
_MOST_MEMBERS = 16

Move = tuple[Allocation, Node]


def fewest_moves(tx: Transaction, pipeline: Pipeline, waiter: Waiter, tries: int) -> list[Move]:
    """Moves after which its next instance, or its whole gang, fits and all that was moved runs.

    It is empty if the search found none within its bounds. For a gang, it finds the fewest moves
    for each member in turn. It takes the first alternative that moves would admit. The cell is left
    as it was.
    """
    if (
        not isinstance(waiter, Request)
        or not is_ready_to_start(tx.cell, waiter)
        or waiter.unsettled
    ):
        return []
    members = waiter.startable if waiter.is_gang else 1
    if members > _MOST_MEMBERS or (waiter.is_gang and waiter.allocations):
        return []
    indexes, demands = list(islice(waiter.pending, max(members, 1))), demands_of(waiter)
    for demand in demands:
        search = _Search(tx, pipeline, tries // len(demands))
        if moves := search.admit_all(replace(demand, may_evict=False), indexes):
            return moves
    return []


class _Search:
    def __init__(self, tx: Transaction, pipeline: Pipeline, tries: int) -> None:
        self._tx, self._pipeline, self._tries = tx, pipeline, float(tries)
        self._planner, self._serial = Planner(tx, pipeline, Budget()), tx.cell.serial

    def admit_all(self, demand: Demand, indexes: list[int]) -> list[Move]:
        moves: list[Move] = []
        with self._tx.trial():
            for index in indexes:
                if (found := self._admit(demand, index)) is None:
                    return []
                moves += found
        return moves

    def _admit(self, demand: Demand, index: int) -> list[Move] | None:
        """Places one instance in the open trial, with the moves that this takes."""
        if self._place(demand, index):
            return []
        filters = self._pipeline.filters(demand)
        movable = {node: self._movable(node) for node in self._candidates(filters)}
        for size in range(1, MOST_MOVES + 1):
            for node, allocations in movable.items():
                for chosen in self._enough(filters, node, allocations, size):
                    with self._tx.trial():
                        is_found = self._move(demand, index, node, chosen)
                    if is_found:
                        return self._move(demand, index, node, chosen)
        return None

    def _candidates(self, filters: Sequence[Filter]) -> list[Node]:
        """The nodes that lack only room, those that lack the least first."""
        table = self._tx.cell.table
        masks = [each.mask_when_empty() if each.evictions_help else each.mask() for each in filters]
        rows = np.flatnonzero(table.all_of(masks))
        near = [part.closeness() for each in filters for part in each.parts()]
        closeness = sum([each[rows] for each in near if each is not None], np.zeros(len(rows)))
        return [
            table.node(row) for row in rows[np.argsort(-closeness, kind="stable")[:_MOST_NODES]]
        ]

    def _movable(self, node: Node) -> list[Allocation]:
        """The work that may move, the largest first, since that is the hardest to place again."""
        found = [
            each
            for each in node.allocations
            if each.request.requirements.preemptible
            and each.state is RUNNING
            and each.serial <= self._serial
            and not (each.request.is_gang or each.request.service or self._tx.cell.to_clean(each))
        ]
        return sorted(found, key=lambda each: -_size(each))

    def _enough(
        self, filters: Sequence[Filter], node: Node, allocations: list[Allocation], size: int
    ) -> Iterator[Sequence[Allocation]]:
        """The sets of this size that free enough. Of sets that are alike, only the first."""
        shortfalls = [shortfall for each in filters for shortfall in each.shortfalls(node)]
        kinds: dict[object, list[Allocation]] = {}
        for each in allocations:
            if any(shortfall.freed_by([each]) for shortfall in shortfalls):
                kinds.setdefault(
                    (each.requirements.key, *[g.items for g in each.grants]), []
                ).append(each)
        for chosen in combinations(
            [each for alike in kinds.values() for each in alike[:size]], size
        ):
            self._tries -= _TRIES_PER_SET
            if self._tries <= 0:
                return
            parts = [(shortfall, shortfall.freed_by(chosen)) for shortfall in shortfalls]
            for shortfall, part in parts:
                shortfall.free(part, 1)
            is_enough = all(shortfall.is_covered for shortfall in shortfalls)
            for shortfall, part in parts:
                shortfall.free(part, -1)
            if is_enough:
                yield chosen

    def _move(
        self, demand: Demand, index: int, node: Node, chosen: Sequence[Allocation]
    ) -> list[Move] | None:
        self._tx.evict(chosen)
        there = np.arange(self._tx.cell.table.size) == node.row
        if not self._place(replace(demand, within=there), index):
            return None
        moves = []
        for old in chosen:
            moved = replace(
                demand_of(old.request, old.requirements),
                instances=1,
                may_evict=False,
                within=~there,
            )
            if (to := self._place(moved, old.index)) is None:
                return None
            moves.append((old, to))
        return moves

    def _place(self, demand: Demand, index: int) -> Node | None:
        self._tries -= 1
        if (plan := self._planner.plan(demand)) is None:
            return None
        self._tx.allocate(demand.request, [index], plan.placement, announce=False)
        return plan.placement.node


def _size(allocation: Allocation) -> float:
    """The largest fraction that an allocation holds of any resource of its node."""
    resources = allocation.node.resources
    parts = [g.amount / (resources[g.resource].offer.capacity or 1) for g in allocation.grants]
    return max(parts, default=0.0)
