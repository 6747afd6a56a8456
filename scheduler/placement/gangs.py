"""Planning all instances of a gang, or none."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec import structs

from scheduler.filters.pipeline import Demand
from scheduler.model.entities import Allocation
from scheduler.placement import pools, quotas
from scheduler.placement.picker import Picker
from scheduler.placement.planner import Slot, find_slot, slot_in_place
from scheduler.placement.preemption import cost_of, could_preempt, find_victims, spare
from scheduler.placement.ranking import domains
from scheduler.placement.victims import Victim, members

_DOMAINS_TRIED = 16


class GangPlan(NamedTuple):
    slots: dict[int, Slot]  # By instance.
    victims: list[Victim]


def plan_in_place(picker: Picker, demand: Demand) -> GangPlan | None:
    """Every running member stays where it is, and the waiting ones join them."""
    request = demand.request
    with _Trial(picker) as trial:
        for old in [request.allocations[index] for index in sorted(request.allocations)]:
            trial.remove(old)
            slot = slot_in_place(picker, demand, old)
            if slot is None:
                return None
            trial.add(demand, old.index, slot)
        joining = sorted(request.waiting)
        rest = _plan(picker, demand, dict.fromkeys(joining), False) if joining else GangPlan({}, [])
        return rest and GangPlan(trial.slots | rest.slots, [])


def plan_afresh(picker: Picker, demand: Demand, preempt: bool) -> GangPlan | None:
    """As if the running members were gone. They keep their pool grants."""
    request = demand.request
    instances: dict[int, Allocation | None] = dict(sorted(request.allocations.items()))
    instances |= dict.fromkeys(sorted(request.waiting))
    with picker.cell.without(request.allocations.values()):
        return _plan(picker, demand, instances, preempt)


def room_for(picker: Picker, demand: Demand, *, empty: bool = False) -> int:
    """The most instances that the nodes could take together, `max_skew` aside."""
    unskewed = structs.replace(demand, placement=structs.replace(demand.placement, spread=()))
    return int(picker.slots_in_domain(demand, picker.slots(unskewed, empty=empty)).max())


def _plan(
    picker: Picker, demand: Demand, instances: dict[int, Allocation | None], preempt: bool
) -> GangPlan | None:
    demand = structs.replace(demand, instances=len(instances))
    if _has_room(picker, demand, instances):
        for within in _domains(picker, demand, empty=False):
            if plan := _attempt(picker, within, instances, preempt=False):
                return plan
    if not (preempt and could_preempt(picker.cell, demand)):
        return None
    options = (_attempt(picker, each, instances, True) for each in _domains(picker, demand, True))
    plans = [_with_fewer_victims(picker, demand, instances, plan) for plan in options if plan]
    return min(plans, key=lambda plan: cost_of(plan.victims), default=None)


def _has_room(picker: Picker, demand: Demand, instances: dict[int, Allocation | None]) -> bool:
    """Counts slots, so that a gang that cannot fit is not tried member by member."""
    cell, count = picker.cell, len(instances)
    olds = [old for old in instances.values() if old]
    if quotas.excess(cell, demand.placement, count, olds) or pools.lacking(
        cell, demand, count, olds
    ):
        return False
    return room_for(picker, demand) >= count


def _domains(picker: Picker, demand: Demand, empty: bool) -> Iterator[Demand]:
    """The demand, confined in turn to each value of its `same` labels that is large enough."""
    unskewed = structs.replace(demand, placement=structs.replace(demand.placement, spread=()))
    large = picker.slots_in_domain(demand, picker.slots(unskewed, empty=empty)) >= demand.instances
    if not demand.placement.same:
        yield from [demand] * bool(large.any())
        return
    codes = domains(picker.cell.table, demand.placement.same)
    if not empty:
        yield structs.replace(demand, within=large)  # The usual ranking chooses among them.
    free = picker.slots_in_domain(demand, picker.slots(unskewed))
    rows = np.flatnonzero(large)
    freest_first = dict.fromkeys(codes[rows[np.argsort(-free[rows], kind="stable")]].tolist())
    for code in islice(freest_first, _DOMAINS_TRIED):
        yield structs.replace(demand, within=codes == code)


def _attempt(
    picker: Picker, demand: Demand, instances: dict[int, Allocation | None], preempt: bool
) -> GangPlan | None:
    victims: list[Victim] = []
    with _Trial(picker) as trial:
        for running in filter(None, instances.values()):
            trial.reserve_pools(running)
        for index, old in instances.items():
            if old:
                trial.return_pools(old)
            slot = find_slot(picker, demand, old)
            if slot is None and preempt and (more := find_victims(picker, demand, old)):
                victims += more
                for allocation in [each for victim in more for each in members(victim)]:
                    trial.remove(allocation)
                slot = find_slot(picker, demand, old)
            if slot is None:
                return None
            trial.add(demand, index, slot)
        return GangPlan(trial.slots, victims)


def _with_fewer_victims(
    picker: Picker, demand: Demand, instances: dict[int, Allocation | None], plan: GangPlan
) -> GangPlan:
    """Victims chosen for early members may be needless once later ones have made room."""
    needed = spare(picker.cell, plan.victims, lambda: _has_room(picker, demand, instances))
    if needed is None or len(needed) == len(plan.victims):
        return plan
    with picker.cell.without(each for victim in needed for each in members(victim)):
        lighter = _plan(picker, demand, instances, preempt=False)
    return GangPlan(lighter.slots, needed) if lighter else plan


class _Trial:
    """Changes to the cell that are all undone on leaving."""

    def __init__(self, picker: Picker) -> None:
        self.slots: dict[int, Slot] = {}
        self._cell = picker.cell
        self._added: list[Allocation] = []
        self._removed: list[Allocation] = []
        self._reserved: dict[Allocation, None] = {}

    def __enter__(self) -> "_Trial":
        return self

    def __exit__(self, *_: object) -> None:
        for old in list(self._reserved):
            self.return_pools(old)
        for allocation in self._added:
            self._cell.vacate(allocation)
        for allocation in self._removed:
            self._cell.occupy(allocation)

    def add(self, demand: Demand, index: int, slot: Slot) -> None:
        request = demand.request
        trial = Allocation(f"trial {index}", request, index, *slot, request.meta, request.revision)
        self._cell.occupy(trial)
        self._added.append(trial)
        self.slots[index] = slot

    def remove(self, allocation: Allocation) -> None:
        self._cell.vacate(allocation)
        self._removed.append(allocation)

    def reserve_pools(self, old: Allocation) -> None:
        """Keeps a member's pool grants from those that are planned before it."""
        self._reserved[old] = None
        for grant in old.pools:
            self._cell.pools[grant.resource].stock.take(grant)

    def return_pools(self, old: Allocation) -> None:
        del self._reserved[old]
        for grant in old.pools:
            self._cell.pools[grant.resource].stock.give(grant)
