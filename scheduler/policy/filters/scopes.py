"""The filter on a tenant's scoped limits."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from math import inf
from typing import Self

import numpy as np

from scheduler.events.quantities import FINEST, ONE
from scheduler.model.accounting import counted
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node
from scheduler.model.table import Ints, Mask
from scheduler.model.tenants import NO_TENANT
from scheduler.policy import eviction, reservations, scopes, sizes
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, Refusal, Remedy, Retry
from scheduler.policy.rules import Dependency
from scheduler.policy.shortfall import Shortfall
from scheduler.specs.claims import Claim
from scheduler.specs.quotas import Limit

_OUTSIDE, _PARTLY, _WHOLLY = range(3)


class WithinScopedLimits(Filter):
    """Refuses the nodes on which a claim could be met only by exceeding a scoped limit."""

    depends_on = Dependency.QUOTA
    evictions_help = is_shared = judges_grants = True

    def __init__(self, cell: Cell, demand: Demand, claim: Claim, short: scopes.Headroom) -> None:
        super().__init__(cell)
        self.name = f"scoped_limit:{claim.resource}"
        self.claim, self.short, self._demand = claim, short, demand

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        claims = demand.requirements.claims if scopes.apply(cell, demand.requirements) else ()
        return [
            cls(cell, demand, claim, short)
            for claim in claims
            if (short := scopes.binding(cell, demand, claim))
        ]

    @property
    def key(self) -> Hashable:
        return self.name, tuple(self.short.items())

    def passes(self, node: Node) -> bool:
        claim = self.claim
        if (live := node.resources.get(claim.resource)) is None:
            return True
        left = reservations.usable(self.cell, self._demand, node, live, claim)
        if left.fits(claim):
            return scopes.narrowed(left, node, claim, self.short).fits(claim)
        return _passes_when_empty(claim, self.short, node)

    def mask(self) -> Mask:
        found = passing(self.cell, self.claim, self.short, empty=False)
        timelines = self.cell.timelines
        for kept in chain(*timelines.held.values(), *timelines.booked.values()):
            if found[row := kept.node.row] and self.table.nodes[row] is kept.node:
                found[row] = self.passes(kept.node)
        return found

    def mask_when_empty(self) -> Mask:
        return passing(
            self.cell, self.claim, {each: each.amount for each in self.short}, empty=True
        )

    def mask_after_evictions(self) -> Mask:
        if could_free(self.cell, self._demand):
            return self.mask_when_empty()
        return passing(self.cell, self.claim, self.short, empty=True)

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        return Retry({}, self.mask_after_evictions())  # Retry conditions follow the limits.

    def shortfalls(self, node: Node) -> Sequence[Shortfall]:
        live = node.resources[self.claim.resource]
        found = scopes.ScopedShortfall(self.cell, self._demand, node, live, self.claim)
        return () if found.is_covered else (found,)

    def holders(self, demand: Demand, rows: Mask) -> Iterator[Allocation]:
        cell, evictor = self.cell, eviction.Evictor(self.cell, demand)
        top = min([each.tenant for each in self.short], key=lambda t: len(cell.tree.lineage(t)))
        names, below = cell.tree.subtree(top), evictor.preempts_below_under(top)
        for level in sorted(each for each in cell.preemptible if each < below):
            for name in names:
                for each in reversed([*cell.preemptible[level].get(name, ())]):
                    if any(counted(cell, scope, each) for scope in self.short):
                        yield each

    def refusal(self, rows: Ints) -> Refusal:
        kind = "a scoped limit" if all(each.where for each in self.short) else "the tenant's limit"
        return Refusal(f"are past {kind} on {self.claim.resource}")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        scope, left = min(self.short.items(), key=lambda each: -_coverage(each[0], node))
        size = sizes.when_empty(self.claim, node.resources.get(scope.resource)) or self.claim.total
        enough = self.cell.show_at_least(scope.resource, scope.amount + size - left)
        return Remedy(scopes.raising(scope, demand.requirements, enough))


def but_scoped_limits(filters: Sequence[Filter]) -> list[Filter]:
    return [each for each in filters if not isinstance(each, WithinScopedLimits)]


def passing(cell: Cell, claim: Claim, short: scopes.Headroom, *, empty: bool) -> Mask:
    """The rows that these limits do not rule out, as a new array. It ignores reservations."""
    table = cell.table
    short = {scope: left for scope, left in short.items() if left < claim.most}
    covered = np.maximum.reduce([np.zeros(table.size), *[coverage(cell, each) for each in short]])
    if claim.most > claim.total:  # Even a node that is wholly covered may give little enough.
        covered = np.minimum(covered, _PARTLY)
    found: Mask = covered != _WHOLLY
    if (covered == _PARTLY).any():
        step = ONE if claim.is_simple else FINEST if claim.size else 1
        key = "scoped", claim, tuple([(each, left // step) for each, left in short.items()]), empty
        compute = partial(_passes_when_empty if empty else _passes, claim, short)
        found &= table.column(key, table.layout if empty else table.changes, compute, True)
    return found


def could_free(cell: Cell, demand: Demand) -> bool:
    """Whether the demand may evict work of its own or a related tenant, to free its limits."""
    wanted = demand.requirements
    top = cell.tree.lineage(wanted.tenant)[-1]
    if not cell.tree.has_children(top):
        holders = cell.tenants.get(top, NO_TENANT).preemptible
        lowest = min(holders.totals if holders else (), default=inf)
        return demand.may_evict and lowest < eviction.preempts_below(wanted)
    return eviction.Evictor(cell, demand).could_evict


def most_within(cell: Cell, demand: Demand, slots: Ints, *, empty: bool) -> int:
    """A bound on the instances that nodes with these slots can take within the scoped limits."""
    found = int(slots.sum())
    for claim in demand.requirements.claims:
        for scope, left in scopes.binding(cell, demand, claim, demand.instances).items():
            is_covered = coverage(cell, scope) == _WHOLLY
            inside = sizes.most_for(
                cell, claim, slots * is_covered, scope.amount if empty else left
            )
            found = min(found, int(slots[~is_covered].sum()) + inside)
    return found


def coverage(cell: Cell, scope: Limit) -> Ints:
    """For each row, whether the limit covers none, some or all of the node's resource."""
    key = "coverage", scope.part
    return cell.table.column(key, cell.table.layout, partial(_coverage, scope), _OUTSIDE)


def _coverage(scope: Limit, node: Node) -> int:
    labels = node.fingerprint.labels
    if (offer := node.fingerprint.offers.get(scope.resource)) is None:
        return _OUTSIDE
    if offer.items is None:
        return _WHOLLY if scope.part.has_amounts(labels) else _OUTSIDE
    count = scope.part.items(offer.items, labels).bit_count()
    return _OUTSIDE if not count else _WHOLLY if count == offer.items.size else _PARTLY


def _passes(claim: Claim, short: scopes.Headroom, node: Node) -> bool:
    live = node.resources.get(claim.resource)
    if live is not None and live.fits(claim):
        return scopes.narrowed(live, node, claim, short).fits(claim)
    return _passes_when_empty(claim, short, node)


def _passes_when_empty(claim: Claim, short: scopes.Headroom, node: Node) -> bool:
    if any(left < claim.least and _coverage(s, node) == _WHOLLY for s, left in short.items()):
        return False
    live = node.resources.get(claim.resource)
    if live is None or not (empty := live.emptied()).fits(claim):
        return True  # It fails the filter on resources anyway.
    return scopes.narrowed(empty, node, claim, short).fits(claim)
