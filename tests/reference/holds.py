"""Who has a hold. promises.py says what a hold with a start promises."""

from dataclasses import replace
from functools import partial
from math import inf

from tests.reference import alternatives, moving, room, services, stranding, tenants
from tests.reference.model import BOOKING, HOLD, Closure


def lacks(cell, request):
    """How many instances a request, a service or a caller still waits for."""
    if request.calls:
        return 0 if request.is_answered else 1
    if request.service:
        return services.wanted(cell, request)
    outdated = [each for each in cell.runs_of(request) if each.is_outdated]
    return len(request.waiting) + len(request.backoff) + len(outdated)


def lacks_only_room(cell, request):
    if request.service or cell.awaited(request) or cell.kept_for(request, BOOKING):
        return False
    if request.calls:
        return not request.instance and services.may_start(cell, request.calls)
    if request.gang and (request.backoff or any(each.notice for each in cell.runs_of(request))):
        return False
    if not request.waiting and moving.awaits_successors(cell, request):
        return False
    return cell.is_due(request) and lacks(cell, request) > len(request.backoff)


def check_holders(cell):
    """Checks that each request that has waited long enough has a hold, and that no other has.

    A request may go without a hold if it competes with a holder, or could never fit.
    """
    for request in cell.requests.values():
        if cell.kept_for(request, HOLD):
            assert has_waited(cell, request), ("it may not hold", request.id)
            cell.seen["held"] += 1
        elif has_waited(cell, request):
            ranks = alternatives.every(request, partial(moving.rank, cell, request))
            alternatives.every(request, partial(check_it_cannot_hold, cell, request, ranks))


def check_it_cannot_hold(cell, request, ranks):
    if is_behind_a_holder(cell, request, min(ranks)):
        return
    if not could_ever_fit(cell, request):
        request.unfit_at = cell.now
    else:  # A caller for which no hold could be planned tries again within a minute.
        is_pausing = request.calls and cell.now < request.unfit_at + 60
        assert is_pausing, ("no hold", request.id)


def has_waited(cell, request):
    if request.since is None or not lacks_only_room(cell, request):
        return False
    return max(request.since, request.start_at) + cell.hold_after <= cell.now


def is_behind_a_holder(cell, request, rank):
    if not (holds := [each for each in cell.kept if each.kind == HOLD]):
        return False
    above = [each for each in holds if room.rank_of(cell, each) >= rank]
    is_full = len({each.request for each in above}) >= cell.max_holds
    return is_full or any(competes(cell, request, each) for each in above)


def could_ever_fit(cell, request):
    """Whether a request could start beside its own instances, if all other unlimited work ended."""
    with moving.replacing(cell, request, moving.next_replaced(cell, request)) as demand:
        if demand.replaces and moving.is_only_longer(cell, demand):
            return False
        together = len(cell.runs_of(request.owner)) + request.size
        if any(
            together * request.asks[n] > most for n, most, *_ in room.limits(cell, request, [], [])
        ):
            return False
        staying = [r for r in cell.running if r.leaves_at < inf and r.request is not request.owner]
        staying += [replace(each, leaves_at=inf) for each in cell.runs_of(request.owner)]
        closed = cell.closures + not_held(cell, demand)
        kept = [each for each in cell.kept if each.kind != HOLD]
        with cell.supposing(running=staying, kept=kept, closures=closed):
            return earliest_start(cell, demand, cell.now) < inf


def not_held(cell, demand):
    """Made-up cordons for the nodes that a request may not hold.

    Those are the nodes that are set aside for it, or on which it would strand too much.
    """
    nodes = [each for each in cell.nodes if room.is_too_costly(cell, demand, each)]
    nodes += room.set_aside(cell, demand)
    return [Closure(each, None, False, -inf, inf, inf, moves_work=False) for each in nodes]


def earliest_start(cell, demand, first):
    """When a demand first fits, as time limits, cordons, drains and reservations end.

    The work may start a second after that moment.
    """
    request = demand.request
    ends = [each.leaves_at for each in cell.running] + [each.end for each in cell.kept]
    ends += [each.ends for each in cell.closures]
    for moment in sorted({first, *[each for each in ends if first < each < inf]}):
        staying = [each for each in cell.running if each.leaves_at > moment]
        kept = [replace(k, start=max(k.start, moment)) for k in cell.kept if k.end > moment]
        late = replace(demand, ends_at=request.ends_at(moment + 1), lateness=1, replaces=())
        with cell.supposing(now=moment, running=staying, kept=kept):
            if moment < late.ends_at and room.fits(cell, late):
                return moment
    return inf


def competes(cell, request, kept):
    with alternatives.kept_by(cell, kept) as holder:
        if request.pools.keys() & holder.pools:
            return True
        if any(each in tenants.limits(cell, holder) for each in tenants.limits(cell, request)):
            return True
        if stranding.share_a_limit(cell, request, holder):
            return True
        shares_a_resource = bool(request.resources.keys() & holder.resources)
    return shares_a_resource and kept.node in room.usable_nodes(cell, request)
