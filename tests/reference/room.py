"""Where there is room for a request, beside what runs and what is kept for others."""

from math import inf

from tests.reference import tenants
from tests.reference.model import Run, held_by

RECLAIMED = 10**7  # The rank of room that a guarantee is taking back.


def fits(cell, request, running, beside_own=False):
    """Whether its next instance, or its whole gang, could be placed beside these."""
    rank = tenants.rank(cell, request, beside_own)
    for _ in range(request.size):
        if not (nodes := open_nodes(cell, request, running, rank, beside_own)):
            return False
        running = [*running, Run(request, -1, nodes[0], inf, inf)]
    return True


def open_nodes(cell, request, running, rank, beside_own):
    kept = [each for each in cell.kept if binds(cell, each, request, rank, beside_own)]
    for name, most, members in tenants.limits(cell, request):
        own = [each for each in running if each.request.tenant in members]
        own_kept = [each for each in kept if cell.requests[each.request].tenant in members]
        if not has_room(cell, request, name, most, own, own_kept):
            return []
    if not all(has_room(cell, request, n, cell.pools[n], running, kept) for n in request.pools):
        return []
    found = []
    for node in usable_nodes(cell, request):
        here = [each for each in running if each.node == node]
        held = [each for each in kept if each.node == node and not lends(cell, each, request)]
        offers = cell.nodes[node]["resources"]
        if all(has_room(cell, request, n, offers[n], here, held) for n in request.resources):
            found.append(node)
    return found


def usable_nodes(cell, request):
    """Those that it would fit if they were empty."""
    return [
        name
        for name, node in cell.nodes.items()
        if name not in cell.cordoned and request.zone in (None, node["labels"]["zone"])
        if all(node["resources"].get(k, 0) >= n for k, n in request.resources.items())
    ]


def has_room(cell, request, name, capacity, running, kept):
    """There must be room now, and at the start of all kept room that it would run into."""
    kept = [each for each in kept if name in each.amounts | each.pools]
    ends_at = cell.now + request.run_for
    moments = [each.start for each in kept if not each.is_hold or each.start < ends_at]
    taken = [held_by(running)[name]]
    for moment in moments:
        then = held_by([each for each in running if each.leaves_at > moment])[name]
        active = [each for each in kept if each.start <= moment < each.end]
        taken.append(then + sum((each.amounts | each.pools)[name] for each in active))
    return max(taken) + request.asks[name] <= capacity


def rank_of(cell, kept):
    priority = cell.requests[kept.request].priority
    if not kept.is_guaranteed:
        return priority
    return priority + tenants.WITHIN_GUARANTEE if kept.is_hold else RECLAIMED


def binds(cell, kept, request, rank, beside_own):
    """Kept room binds all but a higher rank. Holds with no promise have an order."""
    if kept.request == request.id:
        return beside_own and not kept.is_hold
    own, holder = cell.kept_for(request), cell.requests[kept.request]
    if cell.awaited(request) and not beside_own:
        rank = max(rank, rank_of(cell, own[0]))
    if rank_of(cell, kept) == rank and kept.is_hold and not kept.is_promise:
        turn = cell.shares[request.tenant], request.arrival if own else inf
        is_promised = bool(own) and own[0].is_promise
        return not is_promised and turn >= (cell.shares[holder.tenant], holder.arrival)
    return rank_of(cell, kept) >= rank


def lends(cell, kept, request):
    """Work that the holder could evict in time may run on the held nodes."""
    holder = cell.requests[kept.request]
    first = cell.kept_for(holder)[0]
    reclaims = first.is_guaranteed and holder.tenant != request.tenant
    is_exposed = request.preemptible and not tenants.could_be_covered(cell, request)
    may_evict = holder.preempt and is_exposed and (reclaims or holder.priority > request.priority)
    is_in_time = not first.is_promise or cell.now + request.grace + 1 <= first.start
    return kept.is_hold and may_evict and is_in_time
