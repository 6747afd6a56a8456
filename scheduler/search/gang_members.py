"""Planning a gang's members one after another, in a trial."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.model.entities import Node, Placement, Victim
from scheduler.model.table import Mask
from scheduler.policy import capacity
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import members
from scheduler.policy.scorers.topology import best_rows
from scheduler.search.budget import Interrupted
from scheduler.search.gang_room import Gang
from scheduler.search.planner import Planner


class GangPlan(NamedTuple):
    placements: list[tuple[Sequence[int], Placement]]  # Each for the instances with these indexes.
    victims: list[Victim]


def place_members(
    planner: Planner,
    demand: Demand,
    gang: Gang,
    victims: list[Victim],
    full: dict[Node, int] | None = None,
) -> GangPlan | None:
    """Plans the members one after another, each beside those before it.

    The caller has evicted `victims` in a trial, and any further victims are added to that list. If
    the search is interrupted, the nodes that can take no more members are added to `full`.
    """
    tx, found = planner.tx, GangPlan([], victims)
    unplanned = len(gang.replaced) + sum(map(len, gang.waiting))
    if demand.requirements.prefer_same and not demand.may_evict:
        demand = replace(demand, preferred=_preferred(planner, demand, unplanned))

    def place(one: Demand, indexes: range) -> bool:
        nonlocal unplanned
        while indexes and (
            plan := planner.plan(_leaving_room_for(one, unplanned - 1), len(indexes))
        ):
            if plan.victims:
                tx.evict(members(*plan.victims))
                victims.extend(plan.victims)
            tx.allocate(demand.request, indexes[: plan.instances], plan.placement, announce=False)
            found.placements.append((indexes[: plan.instances], plan.placement))
            indexes, unplanned = indexes[plan.instances :], unplanned - plan.instances
        return not indexes

    with tx.trial():
        # No member may take the pool grants of one that is planned after it.
        tx.reserve(grant for old in gang.replaced for grant in old.pools)
        for old in gang.replaced:
            tx.reserve(old.pools, -1)
            if not place(replace(demand, replaces=old), range(old.index, old.index + 1)):
                return None
        try:
            return found if all(place(demand, indexes) for indexes in gang.waiting) else None
        except Interrupted:
            if full is not None and not gang.replaced:
                full.update(_full_nodes(planner, demand, found))
            raise


def _preferred(planner: Planner, demand: Demand, size: int) -> Mask:
    """The best domains for all members. Suspect nodes rank last, so their room does not count."""
    cell = planner.tx.cell
    slots = capacity.slots(cell, demand, capacity.in_any_order(planner.pipeline.filters(demand)))
    slots[[each.row for each in cell.suspects.values()]] = 0
    return best_rows(cell, demand, slots, size)


def _leaving_room_for(demand: Demand, others: int) -> Demand:
    """The demand for a member that must leave enough of each limit for `others` members.

    This matters only if a member's size varies from node to node.
    """
    is_sparing = demand.requirements.varies and not demand.may_evict
    return replace(demand, to_follow=others) if is_sparing else demand


def _full_nodes(planner: Planner, demand: Demand, so_far: GangPlan) -> Counter[Node]:
    """The nodes that can take no more members, each with how many it has."""
    filters, found = planner.pipeline.filters(demand), Counter[Node]()
    if not so_far.placements or any(each.spans_nodes and each.evictions_help for each in filters):
        return found
    is_open = planner.room.open_nodes(demand, filters)
    for indexes, placement in so_far.placements:
        if not is_open[placement.node.row]:
            found[placement.node] += len(indexes)
    return found
