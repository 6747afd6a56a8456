"""Running instances that have to change: updates, and moves off what is drained."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from tests.reference import alternatives, closures, ending, handover, placing, preemption, room
from tests.reference.model import by_resource, resource_of
from tests.reference.room import Demand
from tests.reference.unavailable import may_go_out


def unsettled(cell, request):
    runs = [each for each in cell.runs_of(request) if not each.notice]
    return [each for each in runs if each.is_outdated or closures.is_drained(cell, each)]


@contextmanager
def replacing(cell, request, olds, beside_own=False):
    """Yields the demand that replaces the runs in `olds`, which leave the cell within the block."""
    waiting = request.waiting
    request.waiting = sorted([*waiting, *[each.index for each in olds]])
    try:
        with cell.without(olds):
            yield Demand.of(cell, request, beside_own, tuple(olds))
    finally:
        request.waiting = waiting


def resettle(cell, request):
    """Updates or moves the first instance that can be, or the whole gang."""
    found = unsettled(cell, request)
    if request.gang:
        olds = cell.runs_of(request)
        if any(each.notice for each in olds) or not (found or (olds and request.waiting)):
            return False
        if request.waiting or any(each.is_outdated for each in olds):
            return update(cell, request, olds)
        return alternatives.first(request, partial(move, cell, request, olds))
    for old in sorted(found, key=lambda each: each.revision):
        if old.is_outdated and update(cell, request, [old]):
            return True
        may_move = not old.is_outdated and may_go_out(old)
        if may_move and alternatives.first(request, partial(move, cell, request, [old])):
            return True
    return False


def awaits_successors(cell, request):
    """Whether `max_unavailable` stops all the moves and replacements that a request has to make."""
    found = unsettled(cell, request)
    return bool(found) and not any(map(may_go_out, found))


def move(cell, request, olds):
    """Moves these runs if they fit elsewhere, without evicting. Runs with a grace get notice."""
    beside_own = bool(cell.awaited(request)) and not request.gang
    with replacing(cell, request, olds, beside_own) as demand:
        if not room.fits(cell, demand):
            return False
    cell.seen["moved"] += 1
    if request.grace:
        ending.evict(cell, olds, "drained", None)
    else:
        start_again(cell, demand)
    return True


def start_again(cell, demand, has_evicted=False):
    is_drained = any(closures.is_drained(cell, each) for each in demand.replaces)
    for old in demand.replaces:
        ending.release(cell, old, "drained" if is_drained else "replaced", None)
        ending.wait_again(old)
    if not handover.is_awaited(cell, demand.request, demand.replaces):
        placing.place(cell, demand, has_evicted)


def update(cell, request, olds):
    """Updates these runs in place under their own alternative, if that is possible.

    Otherwise the request chooses an alternative as new work does.
    """
    own, must_stay = own_alternative(cell, request, olds[0]), not may_go_out(olds[0])
    if own and (request.gang or must_stay or not closures.is_drained(cell, olds[0])):
        with alternatives.taking(request, own):
            with replacing(cell, request, olds) as demand:
                stays, is_stuck = fits_in_place(cell, demand), is_only_longer(cell, demand)
            if stays:
                resize(cell, demand)
            if stays or is_stuck:
                return stays
    return not must_stay and any(
        alternatives.first(request, partial(update_to, cell, request, olds, may_evict))
        for may_evict in (False, True)
    )


def own_alternative(cell, request, old):
    """An alternative that a run meets as it is, or else the one that has the run's number."""
    counting = alternatives.counting(request)
    indexed = [each for each in counting if each.number == old.alternative.number]
    for each in indexed + counting:
        with alternatives.taking(request, each):
            if is_met_by(cell, request, old):
                return each
    return indexed[0] if indexed else None


def is_met_by(cell, request, old):
    return old.asks == request.asks and request.accepts(cell.nodes[old.node])


def update_to(cell, request, olds, may_evict):
    """Updates these runs under the present alternative: in place if possible, or else elsewhere."""
    with replacing(cell, request, olds) as demand:
        found = None
        if may_evict and not (cell.awaited(request) or is_only_longer(cell, demand)):
            found = preemption.choose_victims(cell, demand, can_update)
        if not (found if may_evict else can_update(cell, demand)):
            return False
    if found and not preemption.carry_out(cell, demand, found, can_update):
        return True
    with replacing(cell, request, olds):
        stays = not request.gang and fits_in_place(cell, demand)
        if stays and closures.is_drained(cell, olds[0]):
            stays = not room.fits(cell, demand)
    if stays:
        resize(cell, demand)
    else:
        cell.seen["replaced"] += 1
        start_again(cell, demand, has_evicted=bool(found))
    return True


def can_update(cell, demand):
    """Whether an update fits in place or elsewhere.

    An instance is not restarted elsewhere only to get a longer time limit.
    """
    if demand.request.gang:
        return room.fits(cell, demand)
    if fits_in_place(cell, demand):
        return True
    is_drained = closures.is_drained(cell, demand.replaces[0])
    return (is_drained or not is_only_longer(cell, demand)) and room.fits(cell, demand)


def is_only_longer(cell, demand):
    old, request = demand.replaces[0], demand.request
    is_longer = in_place(cell, demand, old).ends_at > old.ends_at
    is_whole = demand.size == len(demand.replaces)
    return is_longer and is_whole and is_met_by(cell, request, old)


def in_place(cell, demand, old):
    """The demand for updating a run in place. Its time limit still counts from its placement."""
    ends_at = max(demand.request.ends_at(old.placed_at), cell.now)
    return replace(demand, ends_at=ends_at, replaces=(old,), is_in_place=True)


def fits_in_place(cell, demand):
    """Whether the replaced runs can stay on their nodes, and the rest of a gang can join them."""
    running, resized = list(cell.running), []
    with cell.supposing(running=running):
        for old in demand.replaces:
            member = in_place(cell, demand, old)
            grants = room.choose(demand.request, free_in_place(cell, member))
            if grants is None:
                return False
            resized.append(room.supposed(member, old.node, grants))
            running.append(resized[-1])
        return room.all_fit(cell, demand, resized)


def free_in_place(cell, demand):
    """What is free for a run that is updated in place.

    The run may keep any grant that gets no larger and lasts no longer. No grant grows on a cordoned
    or draining node.
    """
    (old,) = demand.replaces
    kept = [each for each in cell.kept if room.binds(cell, each, demand)]
    is_suitable = demand.request.accepts(cell.nodes[old.node])
    if not (is_suitable and room.is_within_limits(cell, demand, kept)):
        return {}
    free = room.free_on(cell, demand, old.node)
    is_drain_ahead = closures.next_drain(cell, old.node) < demand.ends_at
    is_longer = demand.ends_at > old.ends_at
    if is_longer and is_drain_ahead:
        return {}
    own, lasting = dict(old.grants), room.free_on(cell, demand, old.node, kept, is_held=True)
    for key, name in zip(own, map(resource_of, own), strict=True):
        if is_longer or demand.request.asks.get(name, 0) > old.asks[name]:
            own[key] = min(own[key], lasting.get(key, 0))
    is_set_aside = old.node in room.set_aside(cell, demand)
    if is_drain_ahead or is_set_aside or closures.is_closed(cell, old.node):
        return own
    if is_only_longer(cell, demand):  # Other items would restart its work.
        free = {key: amount for key, amount in free.items() if key in old.grants}
    return {key: max(own.get(key, 0), free.get(key, 0)) for key in own | free}


def resize(cell, demand):
    request = demand.request
    events = {each["index"]: each for each in cell.upcoming(type="placed", request=request.id)}
    for number, old in enumerate(demand.replaces):
        assert old.index in events, ("it should be updated in place", request.id, cell.engine)
        member, grants = in_place(cell, demand, old), events[old.index]["grants"]
        with cell.without(demand.replaces[number:]):
            room.check_grants(request, grants, free_in_place(cell, member))
        old.grants, old.asks, old.revision = grants, by_resource(grants), request.revision
        old.ends_at = old.leaves_at = member.ends_at
        old.alternative = request.alternative
    cell.seen["resized"] += 1
    joined = []
    if request.gang and request.waiting:
        joined = placing.take_nodes(cell, replace(demand, replaces=(), size=request.size))
    placing.announce(cell, [*demand.replaces, *joined])


def next_replaced(cell, request):
    """The instances that the next placement which a request waits for would replace."""
    runs = cell.runs_of(request)
    if request.gang:
        return runs
    return [] if request.waiting else [each for each in runs if each.is_outdated][:1]


def rank(cell, request):
    """A request's rank is that of the next placement that it waits for."""
    with replacing(cell, request, next_replaced(cell, request)) as demand:
        return demand.rank
