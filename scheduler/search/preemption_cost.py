"""Working out what evicting a victim would cost now."""

from collections.abc import Iterable, Mapping
from math import fsum, inf

from scheduler.model.entities import Allocation, Node, Request, Victim
from scheduler.model.table import Ints
from scheduler.policy import capacity, eviction
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import PreemptionCost
from scheduler.policy.pipeline import Pipeline
from scheduler.search.budget import Budget

_LOOKS_ELSEWHERE = 128  # Kinds of victim in one search. Any more count as stranded.


class CostEstimator:
    """Assesses victims for one search, during which the cell does not change."""

    def __init__(self, pipeline: Pipeline, budget: Budget, scale: Mapping[str, int]) -> None:
        self.most_free: Mapping[str, float] = {}  # On any node, of some resources.
        self._pipeline, self._budget, self._scale = pipeline, budget, scale
        self._slots: dict[object, tuple[int, Ints]] = {}

    @property
    def has_looked_elsewhere(self) -> bool:
        return bool(self._slots)

    def total(self, victims: Iterable[Victim], node: Node | None = None) -> PreemptionCost:
        costs = [self.of(each, node) for each in victims if not eviction.is_leaving(each)]
        if len(costs) <= 1:
            return costs[0] if costs else PreemptionCost(-inf, 0, 0, 0)
        priority, *others = zip(*costs, strict=True)
        return PreemptionCost(max(priority), *map(fsum, others))

    def of(self, victim: Victim, node: Node | None = None) -> PreemptionCost:
        """One victim's cost, if its room on `node` is taken. With no node, it stays waiting."""
        owned = list(victim.allocations.values()) if isinstance(victim, Request) else [victim]
        now, rate = self._pipeline.cell.now, eviction.weight(owned[0], self._scale)
        work = fsum([rate * max(now - eviction.born_at(each), 0.0) for each in owned])
        stranded = 0 if node and self._fits_elsewhere(owned, node) else len(owned)
        return PreemptionCost(owned[0].request.priority, len(owned), stranded, work)

    def _fits_elsewhere(self, owned: list[Allocation], node: Node) -> bool:
        """Whether other nodes have room for those that are on this one, as things stand."""
        if any(g.amount > self.most_free.get(g.resource, inf) for g in owned[0].grants):
            return False
        pipeline, request = self._pipeline, owned[0].request
        requirements = owned[0].requirements
        is_alike = not (requirements.max_per_node or requirements.spread or requirements.same)
        key = requirements.key if is_alike and not request.failures else (request, requirements.key)
        if key not in self._slots:
            if len(self._slots) == _LOOKS_ELSEWHERE:
                return False
            demand = Demand(request, requirements, request)
            # The others' verdicts may change once the victim has left.
            filters = [each for each in pipeline.filters(demand) if not each.spans_nodes]
            slots = capacity.slots(pipeline.cell, demand, filters)
            self._slots[key] = int(slots.sum()), slots
            self._budget.left -= 4
        total, slots = self._slots[key]
        return total - int(slots[node.row]) >= sum([each.node is node for each in owned])
