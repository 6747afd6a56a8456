"""When a request evicts, and which sets of victims are right."""

from tests.reference import ending, placing, room, tenants


def choose_victims(cell, demand, fits=room.fits):
    """Each run that has to go with its reason, or None if no legal set of victims makes room.

    It adopts the engine's set, if that is legal, makes room and has no needless victim.
    """
    request = demand.request
    evictor = tenants.Evictor(cell, request, demand.beside_own)
    instances, leaving = evictor.instances, []

    def makes_room(victims):
        if not (victims and evictor.may_evict(victims)):
            return False
        with cell.without([run for each in victims for run in instances[each]] + leaving):
            return fits(cell, demand)

    named = [cell.run_of(each) for each in cell.upcoming(by=request.owner.id)]
    if not (any(map(makes_room, evictor.widest_sets())) or (request.gang and named)):
        return None
    victims = [each for each, runs in instances.items() if any(run in named for run in runs)]
    if request.gang and not makes_room(victims):
        # Some of its members may wait for work that has notice already.
        leaving += [each for each in cell.running if each.notice and each.request.preemptible]
    assert makes_room(victims), ("it should evict, and legally", request.id, cell.engine)
    for spared in () if leaving else victims:
        assert not makes_room([v for v in victims if v is not spared]), ("needless", spared)
    assert {*named} == {run for each in victims for run in instances[each]}, "a part of a gang"
    owners = {run: each for each in victims for run in instances[each]}
    return {run: evictor.reason(victims, owners[run]) for run in named}, bool(leaving)


def carry_out(cell, demand, reasons, awaits_others):
    """Evicts the victims. Returns whether their room is free at once."""
    for reason in ("reclaimed", "preempted"):
        victims = [each for each in reasons if reasons[each] == reason]
        ending.evict(cell, victims, reason, demand.request.owner.id)
    return not (awaits_others or any(each.notice for each in reasons))


def preempt(cell, request):
    """Evicts for the next instance that has no victims yet, or for the whole gang."""
    awaited = cell.awaited(request)
    if awaited and (request.gang or len(awaited) >= len(request.waiting)):
        return False
    demand = room.Demand.of(cell, request, beside_own=bool(awaited))
    if (found := choose_victims(cell, demand)) is None:
        return False
    if carry_out(cell, demand, *found):
        placing.place(cell, demand, has_evicted=True)
    return True
