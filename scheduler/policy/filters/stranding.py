"""The filter on what borrowed work that is not preemptible would strand."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cached_property, partial
from typing import Self

import numpy as np
from msgspec.structs import replace

from scheduler.model import covers
from scheduler.model.cell import Cell
from scheduler.model.cover import level_of
from scheduler.model.entities import Node
from scheduler.model.stranded import Stranded, amounts_of, stranded_on
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy import capacity, guarantees, non_preemptible, reservations, sizes, stranding
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import Evictor
from scheduler.policy.filter import Filter, MaskFilter, Refusal, Remedy, Retry
from scheduler.policy.footprints import kinds_of_nodes
from scheduler.policy.rules import Dependency
from scheduler.specs.claims import Claim
from scheduler.specs.quotas import Part
from scheduler.specs.requests import Requirements

_ROUNDING = 1 + 1e-13  # A gang's charges are added up as floats.


class StrandsLittleEnough(MaskFilter):
    """Refuses the nodes where a demand would strand more of a resource than its budget allows."""

    depends_on = Dependency.QUOTA

    def __init__(
        self, cell: Cell, demand: Demand, resource: str, left: Fraction, others: Sequence[Filter]
    ) -> None:
        super().__init__(cell)
        self.name = f"strands:{resource}"
        self.resource, self.left = resource, max(left, Fraction(0))
        self.members = _members(demand)
        self.charges = charges_of(cell, demand.requirements.claims, resource)
        # The instance is not charged on the nodes where a scoped guarantee covers it.
        for rows in kinds_of_nodes(cell, demand.requirements) if self.members == 1 else ():
            if _is_covered(cell, demand, rows):
                self.charges = np.where(rows, 0.0, self.charges)
        self._demand, self._others = demand, others

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return not requirements.preemptible

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        wanted = demand.requirements
        # A booking is charged by the search for its window, and is not judged again afterwards.
        if not cell.guaranteed or (wanted.start_at or 0.0) > cell.now:
            return ()
        most = {
            name: charges_of(cell, wanted.claims, name).max() for name in sorted(cell.guaranteed)
        }
        if not any(most.values()):
            return ()
        if _is_covered(cell, demand, demand.within):
            return ()
        budget = stranding.StrandingBudget.of(cell, demand)
        members, usage, kept = (
            _members(demand),
            sizes.most(cell, wanted),
            _charge_of_replaced(cell, demand),
        )
        found = []
        for name in filter(most.__getitem__, most):
            left = budget.left(name, usage.get(name, 0) * members)
            left -= _by_earlier_members(cell, demand, name)
            if most[name] * members > float(left := max(left, kept.get(name, left))):
                found.append(cls(cell, demand, name, left, filters))
        return found

    def mask(self) -> Mask:
        return self._mask

    @cached_property
    def _mask(self) -> Mask:
        could_evict = self.members > 1 and Evictor(self.cell, self._demand).could_evict
        return self._within(self.left, empty=could_evict)

    def mask_when_empty(self) -> Mask:
        cell, wanted = self.cell, self._demand.requirements
        usage = {k: n * self.members for k, n in sizes.least(cell, wanted).items()}
        part, most = Part(self.resource), non_preemptible.most_when_empty
        own = [(g.tenant, usage[g.resource] <= g.amount) for g in guarantees.of(cell, wanted)]
        if {name for name, _ in own} - {name for name, fits in own if not fits}:
            return self.table.present()  # A guarantee could cover the instance.
        spare = non_preemptible.unguaranteed(cell, part)
        left = min(most(cell, wanted.tenant, part) - usage.get(self.resource, 0), spare)
        return self._within(max(Fraction(left), self.left), empty=True)

    def mask_for_any_members(self) -> Mask:
        """The rows over which a gang could be spread in any way, and stay within what is left."""
        return self.charges * self.members <= float(self.left) * _ROUNDING

    def _within(self, left: Fraction, *, empty: bool) -> Mask:
        """The rows whose charge leaves enough for the other members on the cheapest nodes."""
        if self.members == 1:
            return self.charges <= float(left)
        slots = capacity.slots(
            self.cell, self._demand, capacity.in_any_order(self._others), empty=empty
        )
        order = np.argsort(self.charges, kind="stable")
        counts = np.diff(np.minimum(slots[order].cumsum(), self.members), prepend=0)
        cheapest = np.repeat(self.charges[order], counts)
        if len(cheapest) < self.members:  # The gang lacks room, whatever it would strand.
            return self.charges <= float(left)
        total = np.maximum(self.charges, cheapest[-1]) + cheapest[:-1].sum()
        found: Mask = total <= float(left) * _ROUNDING
        return found

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        # The waiter lacks capacity that is guaranteed to nobody, which a retry condition follows.
        return Retry({}, self.mask_when_empty())

    def refusal(self, rows: Ints) -> Refusal:
        return Refusal(f"have guaranteed {self.resource} that it would strand")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        return Remedy("make it preemptible")


def among(filters: Sequence[Filter]) -> list[StrandsLittleEnough]:
    """The stranding filters among a demand's filters."""
    return [each for each in filters if isinstance(each, StrandsLittleEnough)]


def mask_for_holds(cell: Cell, demand: Demand) -> Mask:
    """The rows on which a hold would not strand too much. Waiting does not lower a charge.

    A hold's start is not known yet, so it has to leave enough for all bookings and other holds. A
    promise keeps its nodes, whatever has been charged since it was made.
    """
    if demand.requirements.preemptible or (demand.requirements.start_at or 0.0) > cell.now:
        return cell.table.present()
    endless = replace(demand, requirements=replace(demand.requirements, run_for=None))
    filters = StrandsLittleEnough.for_demand(cell, endless, ())
    found = cell.table.all_of([each.mask_for_any_members() for each in filters])
    for each in cell.timelines.holds.get(demand.waiter, ()):
        found[each.node.row] |= each.is_sure and each.alternative == demand.requirements.alternative
    return found


def _is_covered(cell: Cell, demand: Demand, rows: Mask | None) -> bool:
    asked = cell, demand.request, demand.waiter, demand.requirements
    return stranding.is_covered(*asked, beside_own=demand.beside_own, rows=rows)


def _members(demand: Demand) -> int:
    """How many instances have yet to be placed together, this one included."""
    request = demand.request
    unplaced = request.body.spec.count - request.done - len(request.allocations)
    return max(unplaced, 1) if request.is_gang else 1


def _by_earlier_members(cell: Cell, demand: Demand, resource: str) -> Fraction:
    """What is stranded by the demand's own instances that a trial has placed."""
    found, claims = Fraction(0), demand.requirements.claims
    if rows := [each.node.row for each in stranding.on_trial(demand.request)]:
        charges = charges_of(cell, claims, resource)[rows]
        _, firsts, counts = np.unique(charges, return_index=True, return_counts=True)
        for first, count in zip(firsts.tolist(), counts.tolist(), strict=True):
            node = cell.table.node(rows[first])
            found += stranding.would_strand(cell, claims, node).get(resource, 0) * count
    return found


def charges_of(cell: Cell, claims: tuple[Claim, ...], resource: str) -> Floats:
    """For each row, how much of a guaranteed resource one instance would strand."""
    compute = partial(_charge, cell, claims, resource)
    return cell.table.column(("strands", claims, resource), cell.table.layout, compute, 0.0)


def _charge(cell: Cell, claims: tuple[Claim, ...], resource: str, node: Node) -> float:
    return float(stranding.would_strand(cell, claims, node).get(resource, 0))


def _charge_of_replaced(cell: Cell, demand: Demand) -> Stranded:
    """The charge of the instance that is replaced. A new charge that is no larger passes."""
    old, wanted = demand.replaces, demand.requirements
    # When instances are replaced together, an earlier one may have taken what this one gave back.
    if old is None or (not demand.is_in_place and (demand.request.is_gang or wanted.same)):
        return {}
    if reservations.is_longer(cell, demand, old) and stranding.later(cell, wanted):
        return {}
    held = amounts_of(old.grants + old.pools)
    if demand.request.is_gang:
        held = {name: n * (len(demand.request.allocations) + 1) for name, n in held.items()}
        running = [each for each in demand.request.allocations.values() if not each.is_supposed]
        if running and covers.is_covered(cell, running[0]):
            return {}
    if guarantees.has_room(cell, wanted, level_of(old.request.requirements), held):
        return {}  # The old instance was covered, and so was not charged.
    return stranded_on(old.node, amounts_of(old.grants), cell.guaranteed)
