"""The harm of making room on each node: exact where it is known, and else a lower bound."""

from collections.abc import Mapping
from functools import partial
from math import inf

import numpy as np

from scheduler.events.quantities import ONE
from scheduler.model.change_log import Cursor
from scheduler.model.entities import Allocation, Node, Victim
from scheduler.model.table import Floats, Ints, Mask, NodeTable
from scheduler.policy import eviction
from scheduler.policy.eviction import PreemptionCost
from scheduler.policy.filters.resources import Resource
from scheduler.policy.pipeline import Profile
from scheduler.search.node_facts import NodeFacts
from scheduler.search.preemption_cost import CostEstimator

_NO_WAY = PreemptionCost(inf, 0, 0, 0)
_TIES_TRIED = 32  # Nodes on which the same number of instances would go, to find the best.
_MOST_TRIED = 512  # Nodes that could do better in any way, once one will do.
_ROUNDING = 1 + 1e-6


class CostTable:
    """A figure for each node, for one profile and priority, that is kept until the node changes.

    The bounds look only at a node's lowest priority, since taking any other does more harm anyway.
    """

    def __init__(self, table: NodeTable, facts: NodeFacts, profile: Profile) -> None:
        self.tried = 0  # Nodes worked out since the last answer, in however many steps.
        self.figures: Floats = np.empty(0)  # Priority, instances, weight and mean time of birth.
        self.is_exact: Mask = np.empty(0, np.bool_)
        self._table, self._facts, self._profile = table, facts, profile
        self._parts = [part for each in profile.on_room for part in each.parts()]
        self._cursor = Cursor(table.changes)

    def catch_up(self, scale: Mapping[str, int]) -> None:
        """Gives the nodes that have changed their lower bounds."""
        size = self._table.size
        least = self._facts.read(
            "least victim", partial(_least_victim, scale), (inf, 0.0, 0.0, 0.0)
        )
        grants = [(part, self._grants(part)) for part in self._parts if isinstance(part, Resource)]
        if (changed := self._cursor.advance()[0]) is None:
            self.figures, self.is_exact = np.empty((4, size)), np.empty(size, np.bool_)
        rows = np.arange(size) if changed is None else np.array(list(set(changed)), np.int64)
        priority, instances, weight, _ = bounds = least[:, rows]
        priority[priority >= eviction.preempts_below(self._profile.requirements)] = inf
        has_room = np.ones(len(rows), np.bool_)
        for part, (largest, _) in grants:
            has_room &= (room := part.room()[rows]) >= part.claim.amount
            if not part.claim.is_share:
                lacking = part.claim.amount - np.maximum(room, 0)
                np.maximum(instances, np.ceil(lacking / largest[rows] - 1e-9), out=instances)
        # Then it may need no victim of its own.
        priority[has_room], instances[has_room] = -inf, 0
        weight *= instances
        self.figures[:, rows], self.is_exact[rows] = bounds, False

    def may_move(self) -> Mask:
        """The rows that have a victim which might fit elsewhere, to go by its size."""
        table = self._table
        conditions, found = np.zeros((2, table.size), np.bool_)
        is_ready = table.all_of(each.mask() for each in self._profile.on_node if each.admits_only)
        for part in self._parts:
            conditions |= (fails := ~part.mask())
            if isinstance(part, Resource):
                name = part.claim.resource
                free = table.column(("free", name), table.changes, partial(_free, name), 0.0)
                fails &= self._grants(part)[1] <= (free * is_ready).max()
            found |= fails
        return found | ~conditions

    def record(self, row: int, victims: list[Victim] | None, scale: Mapping[str, int]) -> None:
        self.tried += 1
        owned = eviction.members(*victims or ())
        weights = [eviction.weight(each, scale) for each in owned]
        total, births = sum(weights), map(eviction.born_at, owned)
        born = sum([w / total * at for w, at in zip(weights, births, strict=True)])
        priority = max(map(eviction.priority_of, victims or ()), default=-inf)
        self.figures[:, row] = inf if victims is None else priority, len(owned), total, born
        self.is_exact[row] = True

    def _grants(self, part: Resource) -> Floats:
        name = part.claim.resource
        return self._facts.read(("grants", name), partial(_grants, name), (1.0, inf))


class CostSearch:
    """One pass over the nodes, from the least harm up."""

    def __init__(self, costs: CostTable, estimator: CostEstimator, open_nodes: Mask) -> None:
        costs.catch_up(estimator.scale)
        self.may_move = costs.may_move()
        self._costs, self._estimator = costs, estimator
        priority, instances, weight, born = costs.figures
        self._figures = [  # As in Harm.
            np.where(open_nodes, priority, inf),
            instances.copy(),
            instances * ~self.may_move,
            weight * (estimator.now - born),
        ]
        self._best: tuple[PreemptionCost, Node, list[Victim]] | None = None
        self._ties = 0

    def least(self) -> Ints:
        """The rows that are still in the running and tie for the least harm, if any."""
        priorities, is_exact = self._figures[0], self._costs.is_exact
        if self._costs.tried >= _MOST_TRIED and (priorities[is_exact] < inf).any():
            priorities = np.where(is_exact, priorities, inf)
        if (lowest := priorities.min()) == inf:
            return np.empty(0, np.int64)
        rows: Ints = (priorities == lowest).nonzero()[0]
        for figures in self._figures[1:]:
            own = figures.take(rows)
            if not (is_least := own <= own.min() * _ROUNDING).all():
                rows = rows[is_least]
        return rows

    def confirm(self, node: Node, victims: list[Victim] | None) -> tuple[Node, list[Victim]] | None:
        """Records the victims for one of the `least` rows. Returns the best node, once it is known.

        That node is then out of the running.
        """
        row, estimator = node.row, self._estimator
        hoped = [figures[row] for figures in self._figures]
        hoped[-1] *= _ROUNDING
        self._costs.record(row, victims, estimator.scale)
        found = _NO_WAY
        if victims is not None:
            found = estimator.total(victims, node if self.may_move[row] else None)
            if self._best is None or found <= self._best[0] or found <= tuple(hoped):
                self._best = found, node, victims
        self._set(row, found)
        if (best := self._best) is None:
            return None
        self._ties += best[0][:2] <= tuple(hoped[:2])
        if best[0] > tuple(hoped) and self._ties < _TIES_TRIED:
            return None
        self._set(best[1].row, _NO_WAY)
        self._best, self._ties, self._costs.tried = None, 0, 0
        return best[1:]

    def _set(self, row: int, cost: PreemptionCost) -> None:
        for figures, value in zip(self._figures, cost, strict=True):
            figures[row] = value


def _lowest(node: Node) -> list[Allocation]:
    """The node's preemptible allocations of the lowest priority."""
    preemptible = eviction.below(inf, node.allocations.unordered())
    lowest = min([each.request.priority for each in preemptible], default=inf)
    return [each for each in preemptible if each.request.priority == lowest]


def _least_victim(scale: Mapping[str, int], node: Node) -> tuple[float, float, float, float]:
    if not (lowest := _lowest(node)):
        return inf, 0, 0, 0
    one_of_each = {(each.request, each.revision): each for each in lowest}.values()
    return (
        lowest[0].request.priority,
        min([eviction.size_of(eviction.victim_of(each)) for each in one_of_each]),
        min([eviction.weight(each, scale) for each in one_of_each]),
        max(map(eviction.born_at, lowest)),
    )


def _grants(resource: str, node: Node) -> tuple[float, float]:
    """The most of a resource that one instance's eviction frees, and the least that one holds."""
    grants = [g for each in _lowest(node) for g in each.grants if g.resource == resource]
    # The last share to leave an item frees all of it.
    freed = [len(grant.items) * ONE or grant.amount for grant in grants]
    return max(freed, default=1), min([grant.amount for grant in grants], default=inf)


def _free(resource: str, node: Node) -> float:
    found = node.resources.get(resource)
    return 0 if found is None else 1e30 if found.offer.kind == "ratio" else found.free
