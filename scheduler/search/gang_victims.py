"""Finding the victims for a gang, over as many steps as that takes."""

from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model.accounting import counted
from scheduler.model.entities import Allocation, Node, Request, Victim
from scheduler.model.index_set import IndexSet
from scheduler.model.table import Ints
from scheduler.policy import capacity, quotas
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import Evictor, members
from scheduler.resources.resize import grant_of
from scheduler.search.gang_members import GangPlan, place_members
from scheduler.search.gang_room import Gang, as_ranges, domains, has_room
from scheduler.search.limits import may_be_cured, short_limits
from scheduler.search.planner import Planner
from scheduler.search.victims import in_sparing_order, spare
from scheduler.specs.quotas import Limit

_ONE_BY_ONE = 16  # A larger gang chooses the victims for its quota and pools all at once.


class Attempt(Struct):
    """How far the search for victims in one domain has come."""

    victims: list[Victim] = []
    # Nodes that could take no more members, each with how many it has. Later slices skip them.
    full: dict[Node, int] = {}
    unsure: list[Victim] | None = None  # Once the victims are enough, those that might be spared.
    is_over: bool = False
    has_failed: bool = False


def with_victims(
    planner: Planner, demand: Demand, gang: Gang, attempts: dict[int, Attempt]
) -> GangPlan | None:
    """The plan with the least costly victims in any domain. Raises Interrupted."""
    short = short_limits(planner.tx.cell, demand, gang.size, gang.replaced)
    if not may_be_cured(planner.tx.cell, short):
        return None
    found: list[tuple[Demand, Attempt, GangPlan | None]] = []
    for code, confined in domains(planner, demand):
        attempt = attempts.setdefault(code, Attempt())
        _forget_ended_victims(planner, demand, attempt)
        plan = None if attempt.is_over else _find_victims(planner, confined, gang, attempt)
        if not attempt.has_failed:
            found.append((confined, attempt, plan))
    if len(found) > 1:
        estimator = planner.preemptor.estimator()
        rank = Evictor(planner.tx.cell, demand).rank
        found.sort(
            key=lambda each: (
                [max(map(rank, v))] if (v := each[1].victims) else [],
                estimator.total(v),
            )
        )
    for confined, attempt, fresh in found:
        if fresh:
            return fresh
        planner.budget.check()
        # If other work has taken room since the victims were found, this finds more victims.
        with planner.budget.overdrawn(), planner.tx.trial(without=members(*attempt.victims)):
            if plan := place_members(planner, confined, gang, attempt.victims):
                return plan
        attempt.has_failed = True
        planner.budget.left -= 2 * gang.size
    return None


def _forget_ended_victims(planner: Planner, demand: Demand, attempt: Attempt) -> None:
    live = planner.tx.cell.allocations
    still_there = [each for each in members(*attempt.victims) if live.get(each.id) is each]
    attempt.victims = Evictor(planner.tx.cell, demand).candidates(still_there)
    if attempt.unsure:
        kept = set(attempt.victims)
        attempt.unsure = [each for each in attempt.unsure if each in kept]


def _find_victims(
    planner: Planner, demand: Demand, gang: Gang, attempt: Attempt
) -> GangPlan | None:
    """Finds enough victims, and then spares those that later victims have made needless.

    It returns a plan only if it has made one that needs exactly the remaining victims.
    """
    tx, budget, victims, plan = planner.tx, planner.budget, attempt.victims, None
    budget.check()
    if attempt.unsure is None:
        if gang.size > _ONE_BY_ONE and not (gang.replaced or victims):
            victims += planner.preemptor.for_limits(demand, gang.size) or ()
            budget.check()
        plan = _next_slice(planner, demand, gang, attempt)
        attempt.unsure = in_sparing_order(victims, Evictor(tx.cell, demand).rank) if plan else []
        attempt.has_failed = plan is None
        budget.left -= gang.size + len(victims)
    before = len(victims)
    if attempt.unsure:
        budget.check()
        room = _RoomLeft(planner, replace(demand, may_evict=False), gang)
        spare(tx, victims, attempt.unsure, room.is_enough, budget, room.depends_on)
        budget.left -= len(victims)
    attempt.is_over = True
    return plan if len(victims) == before and not attempt.full else None


def _next_slice(planner: Planner, demand: Demand, gang: Gang, attempt: Attempt) -> GangPlan | None:
    """Plans the members that are not on full nodes, with the victims that are known and more."""
    cell, table, full = planner.tx.cell, planner.tx.cell.table, attempt.full
    if full:
        others = table.all_of([] if demand.within is None else [demand.within])
        others[[node.row for node in full]] = False
        waiting = list(chain(*gang.waiting))[sum(full.values()) :]
        demand, gang = replace(demand, within=others), Gang([], as_ranges(IndexSet.of(waiting)), 0)
    wanted = demand.requirements
    has_limits = quotas.limits(cell, wanted) or wanted.pools or cell.guaranteed or cell.scoped
    known = [
        v for v in attempt.victims if has_limits or isinstance(v, Request) or v.node not in full
    ]
    planner.budget.left += len(known)  # So that redoing the known victims costs nothing.
    with planner.tx.trial(without=members(*known)):
        return place_members(planner, demand, gang, attempt.victims, full)


class _RoomLeft:
    """Whether a gang still fits, as one victim after another is put back."""

    def __init__(self, planner: Planner, demand: Demand, gang: Gang) -> None:
        self._planner, self._demand, self._gang = planner, demand, gang
        self._slots: Ints | None = None  # Set only if the gang needs every slot.
        self._beyond: dict[Limit, int] = {}  # The excess over each limit, negative if spare.

    def is_enough(self) -> bool:
        planner, demand, size = self._planner, self._demand, self._gang.size
        if not has_room(planner, demand, self._gang):
            return False
        slots = planner.room.slots(demand, capacity.in_any_order(planner.pipeline.filters(demand)))
        cell, requirements = planner.tx.cell, demand.requirements
        self._slots = slots if slots.sum() == size else None
        self._beyond = {
            limit: quotas.asked(requirements, limit) * size - quotas.left(cell, limit)
            for limit in quotas.limits(cell, requirements)
            if quotas.asked(requirements, limit) and not self._gang.replaced
        }
        return True

    def depends_on(self, evicted: list[Allocation]) -> bool:
        """True if it is plain without a trial that these allocations cannot be put back."""
        first, requirements = evicted[0], self._demand.requirements
        cell = self._planner.tx.cell
        if any(0 < counted(cell, limit, first) > -n for limit, n in self._beyond.items()):
            return True
        if self._slots is None:
            return False
        for claim in requirements.claims:
            if grant := grant_of(first.grants, claim.resource):
                (resource := first.node.resources[claim.resource].copy()).take(grant)
                if resource.slots(claim) < self._slots[first.node.row]:
                    return True
        return False
