"""Where there is room for a request, beside what runs and what is kept for others."""

from dataclasses import dataclass, replace
from math import inf

from tests.reference import closures, stranding, suspects, tenants
from tests.reference.model import AWAITED, BOOKING, HOLD, Request, Run, resource_of

RECLAIMED = 10**7  # The rank of room that a guarantee is taking back.


@dataclass
class Demand:
    """A demand for room for a request's next instance, or for its whole gang."""

    request: Request
    rank: int  # As it was before any victim left.
    ends_at: float
    beside_own: bool = False  # Whether the room that it awaits is for its other instances.
    replaces: tuple = ()  # The instances that it moves or updates. They are gone already.
    size: int = 1
    is_in_place: bool = False
    lateness: float = 0  # By how much later than now it may start.

    @staticmethod
    def of(cell, request, beside_own=False, replaces=()):
        rank = tenants.rank(cell, request, beside_own)
        return Demand(request, rank, request.ends_at(cell.now), beside_own, replaces, request.size)

    def members(self):
        """A demand for each instance: first those that are replaced, and then those that wait."""
        found = [replace(self, replaces=(each,)) for each in self.replaces]
        return found + [replace(self, replaces=())] * (self.size - len(found))


def fits(cell, demand):
    """Whether its next instance, or its whole gang, could be placed now."""
    return all_fit(cell, demand, [])


def all_fit(cell, demand, placed):
    """Whether the rest of its members fit beside those that are `placed`, and running."""
    members = demand.members()
    if len(placed) == len(members):
        return strands_little(cell, demand, placed)
    member = members[len(placed)]
    for node, grants in open_nodes(cell, member).items():
        run = supposed(member, node, grants)
        run.leaves_at = inf  # The members count together against any room that they run into.
        with cell.supposing(running=[*cell.running, run]):
            if all_fit(cell, demand, [*placed, run]):
                return True
        if not stranding.applies(cell, run.request):
            break  # The members are alike, so another order would get no further.
    return False


def strands_little(cell, demand, runs):
    if not stranding.applies(cell, demand.request):
        return True
    kept = [each for each in cell.kept if binds(cell, each, demand)]
    return stranding.allows(cell, runs, kept, demand.replaces)


def supposed(demand, node, grants):
    ends_at = demand.ends_at
    return Run(demand.request.owner, -1, node, grants, ends_at=ends_at, leaves_at=ends_at)


def open_nodes(cell, demand):
    """The nodes that one instance may take, each with grants that it could have there."""
    request, found = demand.request, {}
    kept = [each for each in cell.kept if binds(cell, each, demand)]
    if not (is_within_limits(cell, demand, kept) and keeps_to_its_reclaim(cell, demand)):
        return {}
    for node in set(usable_nodes(cell, request)) - set_aside(cell, demand):
        is_closed = closures.is_closed(cell, node)
        if not is_closed and closures.next_drain(cell, node) >= undisturbed_until(cell, demand):
            grants = choose(request, free_on(cell, demand, node, kept))
            if grants is not None:
                found[node] = grants
    return dict(sorted(found.items()))


def keeps_to_its_reclaim(cell, demand):
    """Whether a demand is allowed while its request awaits reclaimed room.

    The request may then take only the alternative that the room was reclaimed for.
    """
    awaited = [] if demand.beside_own else cell.awaited(demand.request)
    is_reclaiming = any(each.is_guaranteed for each in awaited)
    numbers = [each.alternative for each in awaited]
    return not is_reclaiming or demand.request.alternative.number in numbers


def usable_nodes(cell, request):
    """The nodes that a request would fit if they were empty, and that are not closed for good."""
    found = []
    for name, node in cell.nodes.items():
        for_good = [
            c.item for c in cell.closures if c.node == name and c.begins <= cell.now < c.ends == inf
        ]
        offers = {key: n for key, n in node["offers"].items() if key not in for_good}
        is_suitable = None not in for_good and request.accepts(node)
        if is_suitable and choose(request, offers) is not None:
            found.append(name)
    return found


def set_aside(cell, demand):
    return failing_nodes(cell, demand) | suspects.paused(cell)


def failing_nodes(cell, demand):
    """The nodes on which a request has failed twice.

    There are none if the other nodes could not serve the request even when empty.
    """
    request = demand.request
    failing = {node for node, times in request.owner.failed_on.items() if times >= 2}
    others = set(usable_nodes(cell, request)) - failing - suspects.paused(cell) if failing else ()
    with cell.supposing(running=[], kept=[]):
        others = [each for each in others if not is_too_costly(cell, demand, each)]
    room = sum(slots(request, cell.nodes[each]["offers"]) for each in others)
    size = request.count - len(request.finished) if request.gang else 1
    return failing if room >= size else set()


def is_too_costly(cell, demand, node):
    """Whether a request would strand too much on a node, which waiting will not cure."""
    endless = replace(demand, ends_at=inf)
    runs = [supposed(endless, node, demand.request.asks) for _ in range(demand.size)]
    return not strands_little(cell, demand, runs)


# Grants


def choose(request, free):
    """Some grants for one instance out of what is free on a node, or None if that is too little."""
    grants = dict(request.pools)
    for name, asked in request.resources.items():
        if free.get(name, 0) >= asked:
            grants[name] = asked
            continue
        # Items are given whole, or else a share of one. Shares of two items never add up.
        share, count = (asked, 1) if asked < 1 else (1, asked)
        items = [key for key in free if key.startswith(f"{name}/") and free[key] >= share]
        if len(items) < count:
            return None
        grants |= dict.fromkeys(items[:count], share)
    return grants


def slots(request, free):
    """How many instances fit in what is free on a node."""
    count = 0
    while (grants := choose(request, free)) is not None:
        free, count = {key: n - grants.get(key, 0) for key, n in free.items()}, count + 1
    return count


def check_grants(request, grants, free):
    """The grants must be what was asked for, in whole items or a share of one, and be free."""
    for name, asked in request.resources.items():
        given = {key: n for key, n in grants.items() if resource_of(key) == name}
        assert sum(given.values()) == asked, ("not what it asked for", grants)
        assert name in given or set(given.values()) == {min(asked, 1)}, ("split", grants)
        assert all(n <= free.get(key, 0) for key, n in given.items()), ("not free", grants, free)


# What is free


def free_on(cell, demand, node, kept=None, is_held=False):
    """What is free on a node for a demand, by resource and item.

    `is_held` is for room that the request holds or awaits already, so a cordon that has begun does
    not close an item.
    """
    request, found = demand.request, {}
    if kept is None:
        kept = [each for each in cell.kept if binds(cell, each, demand)]
    here = [each for each in cell.running if each.node == node]
    kept = [each for each in kept if each.node == node]
    if all(lends(cell, each, request) for each in kept if each.kind == HOLD):
        kept = [each for each in kept if each.kind != HOLD]
    until = undisturbed_until(cell, demand)
    for key, capacity in cell.nodes[node]["offers"].items():
        name = resource_of(key)
        if name in request.resources:
            found[key] = capacity - most_taken(key, here, kept, moments(cell, demand, name, kept))
            is_closed = closures.is_closed(cell, node, key) and not is_held
            if is_closed or closures.next_drain(cell, node, key) < until:
                found[key] = 0
    return found


def most_taken(key, running, kept, at):
    """The most of a resource or an item that is taken now, or at any of these moments."""
    taken = sum(amount_of(each, key) for each in running)
    return max([taken, *[taken_at(key, running, kept, each) for each in at]])


def taken_at(key, running, kept, moment):
    staying = [each for each in running if each.leaves_at > moment]
    active = [each for each in kept if each.start <= moment < each.end]
    return sum(amount_of(each, key) for each in staying + active)


def amount_of(holding, key):
    return holding.grants.get(key) or holding.asks.get(key, 0)


def moments(cell, demand, name, kept):
    """The starts of the kept room that an instance would run into, and must leave free."""
    crossed = [
        k for k in kept if name in k.asks and (k.kind == AWAITED or k.start < demand.ends_at)
    ]
    if all(each.kind == BOOKING for each in crossed):
        crossed = [each for each in crossed if each.start < undisturbed_until(cell, demand)]
    return [each.start for each in crossed]


def undisturbed_until(cell, demand):
    """Preemptible work may run into a booking or a planned drain, if its notice fits before."""
    if demand.request.preemptible and not demand.is_in_place:
        return min(demand.ends_at, cell.now + demand.lateness + demand.request.grace + 1)
    return demand.ends_at


def limits(cell, request, running, kept):
    """Each pool and limit that binds a request.

    Each has its resource, its amount, and the runs and reservations that count against it.
    """
    found = [(name, cell.pools[name], running, kept) for name in request.pools]
    for name, most, whose in tenants.limits(cell, request):
        own = [each for each in running if tenants.counts(whose, each.request)]
        own_kept = [each for each in kept if tenants.counts(whose, cell.requests[each.request])]
        found.append((name, most, own, own_kept))
    return found


def is_within_limits(cell, demand, kept):
    """Whether a demand fits its pools and limits.

    An instance that is moved or updated may keep the amount that it had, until the time at which it
    would have ended.
    """
    request = demand.request
    for name, most, running, reserved in limits(cell, request, cell.running, kept):
        asked, at = request.asks[name], moments(cell, demand, name, reserved)
        has_it = any(asked <= old.asks.get(name, 0) for old in demand.replaces)
        if has_it and (demand.ends_at <= demand.replaces[0].ends_at or not at):
            continue
        if most_taken(name, running, reserved, at) + asked > most:
            return False
    return True


# Which requests a reservation binds


def rank_of(cell, kept):
    priority = cell.requests[kept.request].priority
    if not kept.is_guaranteed:
        return priority
    return priority + tenants.WITHIN_GUARANTEE if kept.kind == HOLD else RECLAIMED


def binds(cell, kept, demand):
    """Whether a demand must leave a reservation's room free.

    A booking binds every other request. Any other reservation binds the requests that do not
    outrank it. At equal rank, a hold with no promised start binds by the order of the queue.
    """
    request, rank = demand.request, demand.rank
    if kept.kind == BOOKING:
        return kept.is_promise or kept.request != request.id
    if kept.request == request.id:
        return demand.beside_own and kept.kind == AWAITED
    own = [each for each in cell.kept_for(request) if each.kind != BOOKING]
    own = [each for each in own if each.alternative == request.alternative.number]
    if own and own[0].kind == AWAITED and not demand.beside_own:
        rank = max(rank, rank_of(cell, own[0]))
    if rank_of(cell, kept) == rank and not kept.is_promise:
        holder = cell.requests[kept.request]
        turn = cell.shares[request.account], request.arrival if own else inf
        is_promised = bool(own) and own[0].is_promise
        return not is_promised and turn >= (cell.shares[holder.account], holder.arrival)
    return rank_of(cell, kept) >= rank


def lends(cell, kept, request):
    """Whether a holder could evict a request in time, if that ran on its held node.

    The request may use the node only if this is true of every holder there.
    """
    if not request.preemptible or tenants.could_be_covered(cell, request):
        return False
    holder = cell.requests[kept.request]
    first = cell.kept_for(holder)[0]
    reclaims = first.is_guaranteed and holder.tenant != request.tenant
    may_evict = holder.preempt and (reclaims or holder.priority > request.priority)
    return may_evict and (not first.is_promise or cell.now + request.grace + 1 <= first.start)
