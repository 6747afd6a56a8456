"""When a request evicts, and which sets of victims are right."""

from tests.reference import ending, placing, room, tenants


def preempt(cell, request):
    """Evicts, if some legal set of victims makes room. None of them may be needless."""
    awaited = cell.awaited(request)
    if awaited and (request.gang or len(awaited) >= len(request.waiting)):
        return False
    beside_own, leaving = bool(awaited), []
    evictor = tenants.Evictor(cell, request, beside_own)
    instances = evictor.instances

    def makes_room(victims):
        gone = [run for each in victims for run in instances[each]] + leaving
        left = [each for each in cell.running if each not in gone]
        return victims and evictor.may_evict(victims) and room.fits(cell, request, left, beside_own)

    named = named_victims(cell, request)
    if not (any(map(makes_room, evictor.widest_sets())) or (request.gang and named)):
        return False
    victims = [each for each, runs in instances.items() if any(run in named for run in runs)]
    if request.gang and not makes_room(victims):
        # Some of its members may wait for work that has notice already.
        leaving += [each for each in cell.running if each.notice and each.request.preemptible]
    assert makes_room(victims), ("it should evict, and legally", request, cell.engine)
    for spared in () if leaving else victims:
        assert not makes_room([v for v in victims if v is not spared]), ("needless", spared)
    assert sorted(named, key=id) == sorted([r for v in victims for r in instances[v]], key=id)
    rank = tenants.rank(cell, request, beside_own)
    for run in named:
        reason = evictor.reason(victims, next(v for v in victims if run in instances[v]))
        ending.evict(cell, run, reason, request.id, cell.now + run.request.grace)
    if not (leaving or any(each.notice for each in named)):
        placing.place(cell, request, rank, beside_own, has_evicted=True)
    return True


def named_victims(cell, request):
    """The runs that the engine's next events evict for a request."""
    found = []
    for event in cell.engine:
        if isinstance(event, list) or event.get("by") != request.id:
            break
        found.append(cell.run_of(event))
    return found
