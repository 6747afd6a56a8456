"""Planning all instances of a gang, or none."""

from collections.abc import Hashable

from msgspec import Struct
from msgspec.structs import replace

from scheduler.policy.demand import Demand
from scheduler.policy.eviction import Evictor, lateness, members
from scheduler.policy.reservations import for_trials
from scheduler.search.gang_members import GangPlan, place_members
from scheduler.search.gang_room import Gang, domains, gang_of, is_within_limits
from scheduler.search.gang_victims import Attempt, with_victims
from scheduler.search.planner import Planner


class GangSearch(Struct):
    """What an interrupted search remembers, so that it can go on in a later step.

    It remembers victims but no placements, so the cell may change in between.
    """

    # By alternative, the domains in which the gang does not fit without victims.
    too_full: dict[int | None, set[int]] = {}
    # By kind of search for victims, the progress in each domain.
    attempts: dict[Hashable, dict[int, Attempt]] = {}


def plan_in_place(planner: Planner, demand: Demand) -> GangPlan | None:
    """A plan in which every running member stays where it is, and the waiting ones join them."""
    tx, request, found = planner.tx, demand.request, GangPlan([], [])
    with tx.trial():
        for old in request.placed():
            planner.budget.left -= 2
            tx.evict([old])
            plan = planner.in_place(replace(demand, replaces=old), old)
            if plan is None:
                return None
            until = old.ends_after_update(demand.requirements, tx.now)
            tx.allocate(request, [old.index], plan.placement, announce=False, until=until)
            found.placements.append(([old.index], plan.placement))
        if not request.pending:
            return found
        with planner.budget.overdrawn():
            rest = _without_victims(planner, demand, gang_of(request, []), set())
        return rest and GangPlan(found.placements + rest.placements, [])


def plan_afresh(
    planner: Planner, alternatives: list[Demand], search: GangSearch
) -> GangPlan | None:
    """A plan made as if the running members were gone. They keep their pool grants.

    The plan is for the first alternative that needs no victims, or else the first that fits with
    victims. Raises Interrupted, and resumes when it is given the same `search` again.
    """
    if not alternatives:
        return None
    request = alternatives[0].request
    gang = gang_of(request, request.placed())
    with planner.tx.trial(without=gang.replaced):
        demands = [for_trials(planner.tx.cell, each) for each in alternatives]
        for demand in demands:
            too_full = search.too_full.setdefault(demand.requirements.alternative, set())
            if plan := _without_victims(planner, demand, gang, too_full):
                return plan
        for demand in demands:
            if plan := _with_victims(planner, demand, gang, search):
                return plan
        return None


def _with_victims(
    planner: Planner, demand: Demand, gang: Gang, search: GangSearch
) -> GangPlan | None:
    for each in replace(demand, instances=gang.size).searches_for_victims(planner.tx.cell):
        if plan := _search_for_victims(planner, each, gang, search):
            return plan
    return None


def _search_for_victims(
    planner: Planner, demand: Demand, gang: Gang, search: GangSearch
) -> GangPlan | None:
    cell, before = planner.tx.cell, planner.budget.left
    if not Evictor(cell, demand).could_evict:
        return None
    notice, delay = demand.longest_notice, demand.lateness
    timing = notice > 0, delay > 0, notice >= delay
    rows = None if demand.within is None else demand.within.tobytes()
    kind = demand.requirements.alternative, demand.keeps_to_guarantee, timing, rows
    if (plan := with_victims(planner, demand, gang, search.attempts.setdefault(kind, {}))) is None:
        planner.budget.defer_since(before)
        return None
    late = replace(demand, lateness=lateness(cell, plan.victims))
    is_kept = cell.timelines.held or cell.timelines.booked or cell.planned or cell.items.planned
    if not (late.lateness and is_kept):
        return plan
    # No member starts before the last victim has left.
    with planner.budget.overdrawn(), planner.tx.trial(without=members(*plan.victims)):
        if found := _without_victims(planner, late, gang, set()):
            return GangPlan(found.placements, plan.victims)
    for each in demand.if_too_late(late.lateness):
        if found := _search_for_victims(planner, each, gang, search):
            return found
    return None


def _without_victims(
    planner: Planner, demand: Demand, gang: Gang, too_full: set[int]
) -> GangPlan | None:
    demand = replace(demand, instances=gang.size, may_evict=False)
    if not is_within_limits(planner, demand, gang):
        return None
    for code, confined in domains(planner, demand):
        if code not in too_full:
            if too_full:
                planner.budget.check()
            if plan := place_members(planner, confined, gang, []):
                return plan
            too_full.add(code)
            planner.budget.left -= 2 * gang.size
    return None
