"""Filters on whether the items that are left still go together.

A hold may keep one GPU, and a drain may be planned for one NIC. That leaves enough of each, but
perhaps no GPU and NIC that match. Scoped limits and pools can have the same effect.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
from msgspec.structs import replace

from scheduler.events.durations import show_time
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node
from scheduler.model.table import Ints, Mask
from scheduler.model.timeline import Owner
from scheduler.policy import grants, items, pools, reservations, scopes
from scheduler.policy.availability import least_free
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, Refusal, Remedy, Retry
from scheduler.policy.filters.mismatches import Mismatch, MismatchFilter
from scheduler.policy.filters.reserved import about_drain
from scheduler.policy.rules import Dependency
from scheduler.policy.shortfall import JointShortfall, OfResource, Shortfall, of_claim
from scheduler.resources import matching
from scheduler.resources.items import ItemState
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim
from scheduler.specs.nodes import CordonState
from scheduler.specs.quotas import Limit
from scheduler.specs.requests import Requirements


class JointFit(Filter):
    """Fails the nodes on which no grants can be chosen, unless another filter says why."""

    depends_on = Dependency.HOLD | Dependency.QUOTA
    evictions_help = judges_grants = True

    def __init__(self, cell: Cell, demand: Demand) -> None:
        super().__init__(cell)
        demand = replace(demand, avoids_bookings=False)  # The other items may not go together.
        self._demand, self._wanted = demand, (wanted := demand.requirements)
        self.is_shared = bool(wanted.matched_pools)
        self._claims, on_node = wanted.all_claims, len(wanted.claims)
        self._short = [scopes.binding(cell, demand, each) for each in wanted.claims]
        self._pools: list[ResourceState | None] = [None] * len(wanted.pools)
        for number, claim in enumerate(wanted.pools):
            if claim in wanted.matched_pools and claim.resource in cell.pools.resources:
                self._pools[number] = pools.usable(cell, demand, claim).copy()
        self._has_pools = any(i >= on_node for ms in wanted.ties for m in ms for i in m.members)

    @property
    def key(self) -> Hashable:
        cell, demand = self.cell, self._demand
        times = reservations.ends_at(cell, demand), reservations.uninterrupted_until(cell, demand)
        held = [(tuple(each.held.items()), each.offer) for each in self._pools if each]
        return self._terms(), reservations.ReservationScope.of(cell, demand), times, *held

    def passes(self, node: Node) -> bool:
        cell, demand, found = self.cell, self._demand, self._left(node)
        if found is None:
            return True
        clear = [r and items.clear_of_drains(cell, demand, node.id, r) for r in found]
        return self._passes(node, found, clear)

    def mask(self) -> Mask:
        cell, table, timelines = self.cell, self.table, self.cell.timelines
        found = np.ones(table.size, np.bool_)
        if self._wanted.ties and (self._has_pools or any(self._short)):
            found &= table.column(self._terms(), table.changes, self._passes_unreserved, False)
        kept = chain(*timelines.held.values(), *timelines.booked.values())
        nodes = [each.node.id for each in (kept if self._wanted.ties else ())]
        for name in {*nodes, *[each.node for each in cell.items.planned]}:
            if node := cell.nodes.get(name):
                found[node.row] = self.passes(node)
        return found

    def mask_when_empty(self) -> Mask:
        wanted, limits = self._wanted, tuple(scopes.of(self.cell, self._wanted))
        if not (self._has_pools or (limits and wanted.ties)):
            return np.ones(self.table.size, np.bool_)
        live = [(self.cell.pools.resources.get(c.resource), c) for c in wanted.pools]
        empty = [_emptied(each, ("pool", claim.resource), claim, limits) for each, claim in live]
        key = "together when empty", self._claims, wanted.matches, limits, self._viable(empty)
        compute = partial(_passes_when_empty, wanted, limits, empty)
        return self.table.column(key, self.table.layout, compute, False)

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        return Retry({})  # What it lacks is room on a node, in a pool or in a limit.

    def shortfalls(self, node: Node) -> Sequence[Shortfall]:
        cell, demand, on_node = self.cell, self._demand, len(self._wanted.claims)
        parts: list[OfResource] = []
        spans: dict[int, slice] = {}  # By claim, its parts: as it is now, and when reserved.
        for number, live in enumerate(grants.live(cell, self._wanted, node)):
            if isinstance(live, ItemState) and (number < on_node or self._pools[number - on_node]):
                claim, at = self._claims[number], node if number < on_node else None
                owner: Owner = at or ("pool", claim.resource)
                clear = items.clear_of_drains(cell, demand, at.id if at else "", live)
                own: list[OfResource] = [scopes.ScopedShortfall(cell, demand, owner, clear, claim)]
                if step := reservations.in_the_way(cell, demand, owner, claim):
                    own.append(of_claim(step.ahead, claim, at, step.cause.start))
                spans[number] = slice(len(parts), len(parts) + len(own))
                parts += own

        def is_enough(freed: list[ResourceState]) -> bool:
            found: list[ResourceState | None] = [None] * len(self._claims)
            for number, span in spans.items():
                found[number] = _on_terms_of(freed[span.start], least_free(freed[span]))
            return self._can_meet(found)

        found = JointShortfall(parts, is_enough)
        return () if found.is_covered else (found,)

    def holders(self, demand: Demand, rows: Mask) -> Iterator[Allocation]:
        for claim in self._wanted.matched_pools:
            yield from reversed([*self.cell.pools.holders.get(claim.resource, ())])

    def _left(self, node: Node) -> list[ResourceState | None] | None:
        """What reservations and scoped limits leave of the node, if it has all the resources."""
        found: list[ResourceState | None] = []
        for claim, short in zip(self._wanted.claims, self._short, strict=True):
            if (live := node.resources.get(claim.resource)) is None:
                return None
            left = reservations.usable(self.cell, self._demand, node, live, claim)
            found.append(scopes.narrowed(left, node, claim, short))
        return found

    def _passes_unreserved(self, node: Node) -> bool:
        live = [node.resources.get(claim.resource) for claim in self._wanted.claims]
        parts = zip(live, self._wanted.claims, self._short, strict=True)
        left = [each and scopes.narrowed(each, node, claim, short) for each, claim, short in parts]
        return not all(live) or self._passes(node, left, left)

    def _passes(self, node: Node, left: matching.Resources, clear: matching.Resources) -> bool:
        if self._can_meet([*clear, *self._pools]) or not self._each_fits([*left, *self._pools]):
            return True
        live = [node.resources.get(claim.resource) for claim in self._wanted.claims]
        return not matching.can_meet(
            self._wanted.ties, self._claims, live + [None] * len(self._pools)
        )

    def _can_meet(self, resources: matching.Resources) -> bool:
        ties = self._wanted.ties
        return self._each_fits(resources) and matching.can_meet(ties, self._claims, resources)

    def _each_fits(self, resources: matching.Resources) -> bool:
        return all(r is None or r.fits(c) for r, c in zip(resources, self._claims, strict=True))

    def _terms(self) -> Hashable:
        short = tuple([tuple(each.items()) for each in self._short])
        return "together", self._claims, self._wanted.matches, short, self._viable(self._pools)

    def _viable(self, states: matching.Resources) -> Hashable:
        """A cache key for the pools. A node's verdict depends only on the values they can serve."""
        found: list[Hashable] = []
        for number, pool in enumerate(states, len(self._wanted.claims)):
            labels = [m.label for ms in self._wanted.ties for m in ms if number in m.members]
            claim = self._claims[number]
            found.append(pool and pool.fits(claim))
            if isinstance(pool, ItemState) and len(labels) > 1:
                found += pool.offer, tuple(pool.held.items()), pool.open, pool.terms
            elif pool and labels:
                values = matching.values(label := labels[0], [pool])
                found.append(
                    tuple([v for v in values if matching.with_value(pool, label, v).fits(claim)])
                )
        return tuple(found)


class MatchedBesideOthers(MismatchFilter, JointFit):
    def __init__(self, cell: Cell, demand: Demand) -> None:
        super().__init__(cell, demand)
        self._label = demand.requirements.ties[0][0].label
        self.name = f"match:{self._label}"

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return bool(requirements.ties)

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        wanted, timelines = demand.requirements, cell.timelines
        is_kept = timelines.held or timelines.booked or cell.items.planned
        return (
            [cls(cell, demand)]
            if is_kept or wanted.matched_pools or scopes.of(cell, wanted)
            else []
        )

    def _mismatch(self, node: Node) -> Mismatch:
        cell, wanted, left = self.cell, self._wanted, self._left(node) or [None] * len(self._short)
        found = [r and items.clear_of_drains(cell, self._demand, node.id, r) for r in left]
        found += self._pools
        unmet = (each for each in wanted.ties if not matching.can_meet([each], self._claims, found))
        matches = next(unmet, wanted.ties[0])
        return Mismatch(cell, wanted, matches, node, found, matches[0].label)


class NoItemDrainPlanned(JointFit):
    name = "planned_drain"

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return bool(requirements.claims) and not requirements.ties

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        usage = demand.requirements.usage
        is_concerned = any(each.node and each.resource in usage for each in cell.items.planned)
        return [cls(cell, demand)] if is_concerned else []

    def refusal(self, rows: Ints) -> Refusal:
        item, drain = self._first(self.table.node(rows[0]))
        return Refusal("have a drain of an item planned", about_drain(item, drain))

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        return Remedy(f"give a run_for that ends by {show_time(self._first(node)[1].begins)}")

    def _first(self, node: Node) -> tuple[str, CordonState]:
        names = [claim.resource for claim in self._wanted.claims]
        drains = chain(*[items.planned_drains(self.cell, node.id, name).items() for name in names])
        return min(drains, key=lambda each: each[1].begins)


def _on_terms_of(other: ResourceState, resource: ResourceState) -> ResourceState:
    if not (isinstance(other, ItemState) and isinstance(resource, ItemState)):
        return resource
    return resource.on_terms(within=other.terms.within, caps=other.terms.caps)


def _passes_when_empty(
    wanted: Requirements, limits: Sequence[Limit], pooled: matching.Resources, node: Node
) -> bool:
    own = [_emptied(node.resources.get(c.resource), node, c, limits) for c in wanted.claims]
    return matching.can_meet(wanted.ties, wanted.all_claims, [*own, *pooled])


def _emptied(
    resource: ResourceState | None, owner: Owner, claim: Claim, limits: Sequence[Limit]
) -> ResourceState | None:
    own = {each: each.amount for each in limits if each.resource == claim.resource}
    return resource and scopes.narrowed(resource.emptied(), owner, claim, own)
