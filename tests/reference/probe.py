"""The one place where the histories look inside the engine.

No event says which room is kept for whom, so it is read from the engine's cell before each turn.
"""

from datetime import datetime
from fractions import Fraction
from unittest.mock import patch

from scheduler.actions.holds import Holds
from scheduler.cycle.loop import Cycle
from scheduler.events.quantities import ONE
from scheduler.model.timeline import HOLD
from tests.reference.model import Kept, Review

TURN = Cycle, "_serve"  # Makes one decision for one request.
REVIEW = Holds, "_give_notice"  # Gives notice to the work that a promised start needs gone.


def events_so_far(rig):
    return rig.cell.seq + rig.engine._ctx.tx.event_count


def send(rig, event):
    """Returns the engine's events, with what it kept before each turn and at the end."""
    trace = []

    def noting(owner, name, kind):
        original = getattr(owner, name)

        def noted(*arguments):
            trace.append((events_so_far(rig) + 0.5, kind(kept_by(rig.cell))))
            return original(*arguments)

        return patch.object(owner, name, noted)

    with noting(*TURN, list), noting(*REVIEW, Review):
        published = rig.send(*[event] if event else [])
    for each in published:
        if each["type"] == "evicting":
            each["deadline"] = datetime.fromisoformat(each["deadline"]).timestamp()
        if each["type"] != "pending":
            trace.append((each["seq"], each))
    return [each for _, each in sorted(trace, key=lambda each: each[0])] + [kept_by(rig.cell)]


def kept_by(cell):
    def amounts(grants, count):
        return {each.resource: Fraction(each.amount * count, ONE) for each in grants}

    return [
        Kept(
            waiter.id,
            each.purpose is HOLD,
            each.node.id if each.keeps_node else None,
            amounts(each.grants, each.count),
            amounts(each.pools, each.count),
            *(each.count, each.start, each.end, each.is_sure, each.is_guaranteed),
        )
        for waiter, kept in cell.timelines.held.items()
        for each in kept
    ]
