"""When a request evicts, and which sets of victims are right."""

from dataclasses import replace

from tests.reference import ending, handover, placing, room, tenants
from tests.reference.model import HOLD


def choose_victims(cell, demand, fits=room.fits):
    """Each run that has to go with its reason, or None if no legal set of victims makes room.

    It adopts the engine's set, if that is legal, makes room and has no needless victim.
    """
    request = demand.request
    evictor = tenants.Evictor(cell, request, demand.beside_own)
    instances = evictor.instances

    def makes_room_after(wait, victims):
        """Whether the request fits after `wait`, without its victims and other leaving work."""
        gone = [run for each in victims for run in instances[each]]
        leaving = leaving_for(cell, request, evictor.is_reclaim(victims))
        gone += [each for each in leaving if time_to_leave(cell, each) <= wait]
        if not (gone and evictor.may_evict(victims)):
            return False
        with cell.without(gone):
            return fits(
                cell, replace(demand, ends_at=request.ends_at(cell.now + wait), lateness=wait)
            )

    def leaving_within(wait, victims):
        return [v for v in victims if all(time_to_leave(cell, run) <= wait for run in instances[v])]

    def makes_room(victims):
        return any(
            makes_room_after(w, victims) for w in waits if leaving_within(w, victims) == victims
        )

    widest = evictor.widest_sets() if request.preempt else [[]]
    waits = sorted({time_to_leave(cell, each) for each in cell.running})
    waits = [w for w in waits if any(makes_room_after(w, leaving_within(w, v)) for v in widest)]
    for each in [k for k in cell.kept_for(request, HOLD) if k.is_promise]:
        # Its victims must leave by its promised start. Once it is late, any will do.
        in_time = [wait for wait in waits if wait <= max(each.start - cell.now, 0) + 1]
        waits = in_time if in_time or each.start > cell.now else waits
    if not waits:
        return None
    named = [cell.run_of(each) for each in cell.upcoming(by=request.owner.id)]
    victims = [each for each, runs in instances.items() if any(run in named for run in runs)]
    assert victims, ("it should evict, or await the room", request.id)
    assert makes_room(victims), ("these are too few, or may not be evicted", request.id)
    for spared in victims:
        assert not makes_room([v for v in victims if v is not spared]), ("needless", spared)
    assert {*named} == {run for each in victims for run in instances[each]}, "a part of a gang"
    owners = {run: each for each in victims for run in instances[each]}
    return {run: evictor.reason(victims, owners[run]) for run in named}


def time_to_leave(cell, run):
    """The seconds that an evictor waits for a run. Any wait includes one second to start in."""
    if run.notice:
        return max(run.leaves_at - cell.now, 0) + 1
    if run.request.grace or cell.nodes[run.node].get("reports"):
        return run.request.grace + 1
    return 0


def leaving_for(cell, request, is_reclaim):
    """The runs with notice that a request may wait for: those that it could have evicted.

    It may also wait for any run that is stopping.
    """
    found = []
    for run in cell.running:
        is_reclaimed = is_reclaim and run.request.tenant != request.tenant
        is_lower = run.request.priority < request.priority
        is_exposed = request.preempt and run.request.preemptible and (is_reclaimed or is_lower)
        is_exposed = is_exposed or handover.is_stopping(run)
        together = cell.runs_of(run.request) if run.request.gang else [run]
        if is_exposed and run.notice and all(each.notice for each in together):
            found.append(run)
    return found


def carry_out(cell, demand, reasons, fits=room.fits):
    """Evicts the victims. Returns whether the room is free at once."""
    for reason in ("reclaimed", "preempted"):
        victims = [each for each in reasons if reasons[each] == reason]
        ending.evict(cell, victims, reason, demand.request.owner.id)
    if any(each.notice for each in reasons) or handover.is_awaited(cell, demand.request, reasons):
        return False
    with cell.without(demand.replaces):
        return fits(cell, demand)


def preempt(cell, request):
    """Evicts for the next instance that has no victims yet, or for the whole gang."""
    awaited = cell.awaited(request)
    if awaited and (request.gang or len(awaited) >= len(request.waiting)):
        return False
    demand = room.Demand.of(cell, request, beside_own=bool(awaited))
    if (found := choose_victims(cell, demand)) is None:
        return False
    if carry_out(cell, demand, found):
        placing.place(cell, demand, has_evicted=True)
    return True
