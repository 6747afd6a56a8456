"""Who has a hold, and what a promised start entitles its holder to."""

from math import inf

from tests.reference import ending, room, tenants


def check_holders(cell):
    """All that have waited long enough hold, unless they compete with a holder."""
    holds = [each for each in cell.kept if each.is_hold]
    for request in cell.requests.values():
        has_waited = cell.is_ready(request) and request.since + cell.hold_after <= cell.now
        if any(each.request == request.id for each in holds):
            assert has_waited, ("it may not hold", request)
            cell.seen["held"] += 1
        elif has_waited and not cell.awaited(request) and could_ever_fit(cell, request):
            rank = tenants.rank(cell, request)
            above = [each for each in holds if room.rank_of(cell, each) >= rank]
            is_full = len({each.request for each in above}) >= cell.max_holds
            assert is_full or any(competes(cell, request, k) for k in above), ("no hold", request)


def could_ever_fit(cell, request):
    """Room that is kept for an evictor with no limit will never be free, as far as is known."""
    kept = cell.kept
    cell.kept = [each for each in kept if not each.is_hold and each.end == inf]
    found = room.fits(cell, request, cell.runs_of(request))
    cell.kept = kept
    return found


def competes(cell, request, kept):
    holder = cell.requests[kept.request]
    if request.pools.keys() & holder.pools:
        return True
    if any(each in tenants.limits(cell, holder) for each in tenants.limits(cell, request)):
        return True
    shares_a_resource = bool(request.resources.keys() & holder.resources)
    return shares_a_resource and kept.node in room.usable_nodes(cell, request)


def give_notice_for_a_promise(cell):
    """Work that a promise needs gone gets its notice as late as its grace allows."""
    event = cell.engine[0]
    holder, run = cell.requests[event["by"]], cell.run_of(event)
    first, evictor = cell.kept_for(holder)[0], tenants.Evictor(cell, holder)
    victim = next(each for each, runs in evictor.instances.items() if run in runs)
    assert evictor.may_evict([victim]), event
    assert first.is_promise, event
    assert first.start - run.request.grace <= cell.now < first.start, event
    cell.seen["notice for a promise"] += 1
    ending.give_notice(cell, run, event["reason"], holder.id, first.start)
