"""What a hold promises: its room is free in time, and its start is early and is never put off."""

from dataclasses import replace
from math import inf

from tests.reference import alternatives, ending, handover, holds, moving, room, tenants
from tests.reference.model import AWAITED, HOLD


def check_awaited(cell, kept):
    """Checks that newly awaited room will be free for its request once noticed work has left."""
    for request in cell.requests.values():
        before = cell.awaited(request)
        new = [k for k in kept if k.request == request.id and k.kind == AWAITED and k not in before]
        leaving = [each for each in cell.running if each.notice]
        leaving += [each for each in cell.runs_of(request) if each.is_outdated or request.gang]
        for each in new:
            with alternatives.kept_by(cell, each), cell.without(leaving), cell.supposing(kept=[]):
                demand = room.Demand(request, inf, request.ends_at(cell.now))
                free = room.free_on(cell, demand, each.node, is_held=True)
            for key in each.grants.keys() - cell.pools.keys():
                assert each.grants[key] <= free[key], ("not its room", each, free)
            cell.seen["awaited"] += 1


def check_promises(cell):
    """Judges the holds of a cell that has come to rest."""
    promised = {}
    for holder in cell.requests.values():
        kept = [each for each in cell.kept_for(holder, HOLD) if each.is_promise]
        start = min([each.start for each in kept], default=inf)
        if kept:
            with (
                alternatives.kept_by(cell, kept[0]),
                moving.replacing(cell, holder, moving.next_replaced(cell, holder)) as demand,
            ):
                promised[holder] = start, room.rank_of(cell, kept[0])
                check_it_can_be_had(cell, demand, [each for each in kept if each.start == start])
                check_it_is_the_earliest(cell, demand, start)
        before, rank = cell.promises.get(holder, (inf, 0))
        if start > before and holds.lacks_only_room(cell, holder):
            assert was_upset(cell, holder, rank), ("its start was put off", holder.id)
    cell.promises = promised
    cell.seen["promised"] += len(promised)


def check_it_can_be_had(cell, demand, own):
    """At its start there is room, once the work that the holder may evict has gone."""
    holder, start = demand.request, own[0].start
    assert start > cell.now, ("its start has passed", holder.id)
    evictor = tenants.Evictor(cell, holder)
    victims = [each for each, runs in evictor.instances.items() if runs]
    gone = [run for each in victims if evictor.may_evict([each]) for run in evictor.instances[each]]
    others = [k for k in cell.kept if k.is_promise and room.binds(cell, k, demand)]
    for each in own:
        here = [run for run in cell.running if run.node == each.node and run not in gone]
        kept = [k for k in own + others if k.node == each.node]
        for key in each.grants.keys() - holder.pools.keys():
            capacity = cell.nodes[each.node]["offers"][key]
            assert room.taken_at(key, here, kept, start) <= capacity, ("no room", holder.id, key)


def check_it_is_the_earliest(cell, demand, start):
    """Checks that time limits free no node before the promised start, allowing time for notice."""
    holder = demand.request
    if any(each.kind == HOLD and each.request != holder.id for each in cell.kept):
        return  # It keeps off the nodes of another holder, which holds.py judges.
    notice = max([each.request.grace for each in cell.running], default=0)
    own = [replace(each, leaves_at=inf) for each in cell.runs_of(holder.owner)]
    running = [each for each in cell.running if each.request is not holder.owner] + own
    with cell.supposing(running=running, closures=cell.closures + holds.not_held(cell, demand)):
        earliest = holds.earliest_start(cell, demand, cell.now + notice)
    assert start <= earliest, ("it could start sooner", holder.id, earliest)


def was_upset(cell, holder, rank):
    """Whether a promised start may be put off.

    Only lost room, an update, the holder's own placement or failure, or a change of rank allows
    that.
    """
    # Its tenant's other work may have taken it out of the guarantee.
    ranks = alternatives.every(holder, lambda: moving.rank(cell, holder))
    is_passed = any(r is holder.owner or its > rank for r, its in cell.takers)
    # A handover is awaited for one of a service's callers at a time.
    others = [each for each in cell.requests.values() if each.owner is holder.owner]
    is_passed |= any(map(cell.awaited, others)) and any(map(handover.is_stopping, cell.running))
    return cell.is_upset or is_passed or min(ranks, default=rank) < rank


def give_notice(cell):
    """Work that a promise needs gone gets its notice as late as its grace allows."""
    event = cell.engine[0]
    run = cell.run_of(event)
    holders = [r for r in cell.requests.values() if r.owner.id == event["by"]]
    (holder,) = [each for each in holders if cell.kept_for(each, HOLD)]
    with alternatives.kept_by(cell, first := cell.kept_for(holder)[0]):
        evictor = tenants.Evictor(cell, holder)
    victim = next(each for each, runs in evictor.instances.items() if run in runs)
    assert evictor.may_evict([victim]), event
    assert first.is_promise, event
    assert first.start - run.request.grace <= cell.now < first.start, event
    cell.seen["notice for a promise"] += 1
    ending.give_notice(cell, run, event["reason"], event["by"], first.start)
