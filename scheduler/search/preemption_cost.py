"""Working out what evicting a victim would cost now."""

from collections.abc import Hashable, Iterable, Mapping
from math import fsum, inf

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Request, Victim
from scheduler.model.table import Ints, Mask
from scheduler.policy import capacity, eviction
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import PreemptionCost
from scheduler.policy.pipeline import Pipeline
from scheduler.search.budget import Budget

_LOOKS_ELSEWHERE = 128  # Kinds of victim in one search. Further kinds count as stranded.


class CostEstimator:
    """Assesses victims for one search, during which the cell does not change."""

    def __init__(self, pipeline: Pipeline, budget: Budget, scale: Mapping[str, int]) -> None:
        self.most_free: Mapping[str, float] = {}  # By resource, the most that any node has free.
        self.looks_elsewhere = 0  # How many answers have depended on other nodes.
        self._pipeline, self._budget, self._scale = pipeline, budget, scale
        self._slots: dict[object, tuple[int, Ints]] = {}

    @property
    def is_at_its_bound(self) -> bool:
        return len(self._slots) == _LOOKS_ELSEWHERE

    def total(self, victims: Iterable[Victim], node: Node | None = None) -> PreemptionCost:
        costs = [self.of(each, node) for each in victims if not eviction.is_leaving(each)]
        if len(costs) <= 1:
            return costs[0] if costs else PreemptionCost(-inf, 0, 0, 0)
        priority, *others = zip(*costs, strict=True)
        return PreemptionCost(max(priority), *map(fsum, others))

    def of(self, victim: Victim, node: Node | None = None) -> PreemptionCost:
        """One victim's cost, if its room on `node` is taken. With no node, it is stranded."""
        owned = list(victim.allocations.values()) if isinstance(victim, Request) else [victim]
        now, rate = self._pipeline.cell.now, eviction.weight(owned[0], self._scale)
        work = fsum([rate * max(now - eviction.born_at(each), 0.0) for each in owned])
        stranded = 0 if node and self._fits_elsewhere(owned, node) else len(owned)
        return PreemptionCost(owned[0].request.priority, len(owned), stranded, work)

    def _fits_elsewhere(self, owned: list[Allocation], node: Node) -> bool:
        """Whether other, unreserved nodes have room for the victim's instances on this node."""
        if any(g.amount > self.most_free.get(g.resource, inf) for g in owned[0].grants):
            return False
        self.looks_elsewhere += 1
        cell, request, wanted = self._pipeline.cell, owned[0].request, owned[0].requirements
        profile = self._pipeline.profile(wanted)
        is_particular = wanted.max_per_node or wanted.same or wanted.network or wanted.matches
        if is_particular or request.failures or wanted.tenant in cell.scoped:
            key: Hashable = request, wanted.key
        else:
            key = profile.key
        if key not in self._slots:
            if self.is_at_its_bound:
                return False
            demand = Demand(request, wanted, request, within=unreserved_rows(cell))
            others = profile.rules(demand)[0] if key is not profile.key else ()
            # The verdict of a filter that spans nodes may change once the victim has left.
            steady = [each for each in others if not (each.spans_nodes or each.is_timed)]
            slots = capacity.slots(cell, demand, profile.local + steady)
            self._slots[key] = int(slots.sum()), slots
            self._budget.left -= 4
        total, slots = self._slots[key]
        return total - int(slots[node.row]) >= sum([each.node is node for each in owned])


def unreserved_rows(cell: Cell) -> Mask:
    """The nodes on which no room is kept for anyone."""
    table, of = cell.table, cell.timelines.of
    return table.column("unreserved", table.changes, lambda n: not of(n).reservations, False)
