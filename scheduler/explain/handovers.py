"""Why a request waits for allocations that have ended, and have yet to stop."""

from collections.abc import Sequence
from itertools import chain, islice

from scheduler.events.durations import show_time
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.model.timeline import Reservation
from scheduler.model.transaction import Transaction
from scheduler.policy import pools, quotas
from scheduler.policy.demand import Demand
from scheduler.policy.pipeline import Pipeline
from scheduler.search.gang_room import room_for

_MOST_WEIGHED = 256


def stopping_in_the_way(tx: Transaction, pipeline: Pipeline, demand: Demand) -> list[Allocation]:
    """The stopping allocations that a demand waits for, if it would fit once they had stopped."""
    cell, wanted = tx.cell, demand.requirements
    if not cell.stopping or quotas.excess(cell, demand, demand.instances):
        return []
    usable = cell.table.all_of([each.mask_when_empty() for each in pipeline.filters(demand)])

    def is_wanted(each: Allocation) -> bool:
        held = each.grants + each.pools if usable[each.node.row] else each.pools
        return any(grant.resource in wanted.usage for grant in held)

    def fits() -> bool:
        has_pools = not pools.lacking(cell, demand, demand.instances)
        return has_pools and room_for(pipeline, demand, empty=False) >= demand.instances

    found = list(islice(filter(is_wanted, chain(*cell.stopping.values())), _MOST_WEIGHED))
    if not found or fits():
        return []
    with tx.trial(without=found):
        return found if fits() else []


def stopping_in(cell: Cell, rooms: Sequence[Reservation]) -> list[Allocation]:
    """The stopping allocations that hold a resource of these rooms, on their nodes or in a pool."""
    found: dict[Allocation, None] = {}
    for room in rooms if cell.stopping else ():
        names = {grant.resource for grant in room.grants}
        near = [a for a in room.node.allocations if any(g.resource in names for g in a.grants)]
        near += [a for grant in room.pools for a in cell.pools.holders.get(grant.resource, ())]
        found |= {each: None for each in near if each.handover}
    return list(found)


def about_handover(stopping: Sequence[Allocation], *, is_kept: bool) -> str:
    """Names the allocation that has been stopping longest, and what to do if it never confirms."""
    first = min(
        stopping, key=lambda each: (each.handover.since if each.handover else 0, each.serial)
    )
    terms, node = first.handover, first.node.id
    since = f" at {show_time(terms.since)}" if terms else ""
    whose = "its client" if terms and terms.holder == "client" else f"the node {node}"
    more = f", and for {len(stopping) - 1:,} more" if len(stopping) > 1 else ""
    waits = "its room is kept, and it waits" if is_kept else "it waits"
    return (
        f"{waits} for the allocation {first.id} of {first.request.id} to stop{more}. "
        f"That was released{since}, and {whose} has not confirmed yet. "
        f"If you are sure that it has stopped, run allot confirm {first.id}"
    )
