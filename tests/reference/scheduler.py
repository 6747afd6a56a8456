"""The scheduling rules as plain loops over lists. They import nothing of Allot.

docs/decisions.md says the same in words. `follow` is given an input and all that the engine did
about it, and fails unless that is exactly what the rules say, event for event.

Where several nodes or sets of victims are equally right, it checks the engine's choice and adopts
it. It also adopts the room that the engine keeps for holders and evictors, and checks who has any.

This module has the cycle. Read model.py first, and then the modules in the order of their use here.
"""

from collections import deque

from tests.reference import ending, holds, inputs, placing, preemption, tenants
from tests.reference.model import Review


def follow(cell, now, event, engine):
    """`engine` lists the events that it published, and before each turn all that it kept."""
    cell.now, cell.engine = now, deque(engine)
    if event:
        inputs.HANDLERS[event["type"]](cell, event)
    ending.fire_timers(cell)
    while take_turn(cell):
        pass
    assert not cell.engine, ("the rules publish nothing more", cell.engine[0])
    for request in cell.requests.values():
        request.since = (request.since or now) if request.waiting else None
    holds.check_holders(cell)


def take_turn(cell):
    """The first request that can be placed, with evictions if need be, has its turn."""
    while cell.engine and isinstance(cell.engine[0], list):
        cell.kept = cell.engine.popleft()
        cell.is_review = isinstance(cell.kept, Review)
    names = {each.tenant for each in cell.requests.values()}
    cell.shares = {each: tenants.share(cell, each) for each in names}
    if cell.is_review and cell.engine:
        holds.give_notice_for_a_promise(cell)
        return True
    waiting = [each for each in cell.requests.values() if each.waiting]
    for request in sorted(waiting, key=lambda each: place_in_queue(cell, each)):
        if cell.outcomes.get(request.after, "finished") != "finished":
            ending.close(cell, request, "dependency_failed")
            return True
        if not cell.is_ready(request):
            continue
        if placing.allocate(cell, request) or preemption.preempt(cell, request):
            return True
    return False


def place_in_queue(cell, request):
    """Those that await their victims go before holders, and holders before the rest."""
    standing = 0 if cell.awaited(request) else 1 if cell.kept_for(request) else 2
    return -tenants.rank(cell, request), cell.shares[request.tenant], standing, request.arrival
