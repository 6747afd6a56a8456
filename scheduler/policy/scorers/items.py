"""Scorers that rank nodes by the items that an instance would get there."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Self

import numpy as np

from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Ints
from scheduler.policy import grants, items
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter
from scheduler.policy.filters.matches import Matched
from scheduler.policy.rules import Dependency
from scheduler.policy.scorers.preferences import Scorer, Scores
from scheduler.resources import matching
from scheduler.resources.items import ItemState
from scheduler.specs.claims import Claim
from scheduler.specs.matches import Match, tied
from scheduler.specs.requests import Requirements

_WITH_POOLS = 256  # Nodes that are looked at, for a match that names a pool.


class PreferMatch(Scorer):
    """Prefers the nodes on which a match that is not required can be met."""

    depends_on = Dependency.LOCAL

    def __init__(self, cell: Cell, demand: Demand, match: Match) -> None:
        super().__init__(cell, demand)
        self.name = f"match on {match.label}"
        required = [each for each in demand.requirements.matches if each.is_required]
        self._matches = next(each for each in tied([*required, match]) if match in each)

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return not all(each.is_required for each in requirements.matches)

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        matches = demand.requirements.matches
        return [cls(cell, demand, each) for each in matches if not each.is_required]

    def scores(self, rows: Ints) -> Scores:
        wanted = self.demand.requirements
        found = ~Matched(self.cell, wanted, self._matches).mask()[rows]
        if max([max(each.members) for each in self._matches]) >= len(wanted.claims):
            hopeful, found = np.flatnonzero(~found)[:_WITH_POOLS], np.ones(len(rows), np.bool_)
            for at in hopeful.tolist():
                live = grants.live(self.cell, wanted, self.table.node(rows[at]))
                found[at] = not matching.can_meet([self._matches], wanted.all_claims, live)
        return found


class LeavesNeededItems(Scorer):
    """Prefers the nodes where a claim for any items takes none that waiting requests need."""

    name = "items that others wait for"
    depends_on = Dependency.QUEUE

    def __init__(self, cell: Cell, demand: Demand, pairs: list[tuple[Claim, Claim]]) -> None:
        super().__init__(cell, demand)
        self._pairs = pairs

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return not all(each.particular for each in requirements.claims)

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        own = [each for each in demand.requirements.claims if not each.particular]
        pairs = [(c, rival) for c in own for rival in cell.contention.rivals(c) if rival.amount]
        return [cls(cell, demand, pairs)] if pairs else []

    def scores(self, rows: Ints) -> Scores:
        found, table = np.zeros(len(rows), np.int64), self.table
        for claim, rival in self._pairs:
            compute = partial(_room_beside, claim, rival)
            room = table.column(("beside", claim.form, rival), table.changes, compute, 0)
            found += room[rows] < claim.amount
        return found


def _room_beside(claim: Claim, rival: Claim, node: Node) -> int:
    resource = node.resources.get(claim.resource)
    if isinstance(resource, ItemState):
        resource = resource.only(~items.only_for(resource, rival))
    return resource.room(claim) if resource else 0
