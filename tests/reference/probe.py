"""The one place where the histories look inside the engine.

No event says which room is kept for whom, so it is read from the engine's cell before each turn.
"""

from datetime import datetime
from math import inf
from unittest.mock import patch

from scheduler.actions.holds import Holds
from scheduler.cycle.loop import Cycle
from scheduler.events.durations import timestamp
from scheduler.events.quantities import ONE
from tests.reference.model import Kept, Review

TURN = Cycle, "_serve"  # Makes one decision for one request.
REVIEW = Holds, "_give_notice"  # Gives notice to the work that a promised start needs gone.


def events_so_far(rig):
    return rig.cell.seq + rig.engine._ctx.tx.event_count


def send(rig, event):
    """Returns the engine's events, with its reservations before each turn and at the end."""
    trace = []

    def noting(owner, name, kind):
        original = getattr(owner, name)

        def noted(*arguments):
            trace.append((events_so_far(rig) + 0.5, kind(kept_by(rig.cell))))
            return original(*arguments)

        return patch.object(owner, name, noted)

    with noting(*TURN, list), noting(*REVIEW, Review):
        published = rig.send(*[as_sent(event)] if event else [])
    trace += [(each["seq"], as_read(each)) for each in published if each["type"] != "pending"]
    return [each for _, each in sorted(trace, key=lambda each: each[0])] + [kept_by(rig.cell)]


def as_sent(event):
    """Converts an event's times from the reference's seconds to timestamps."""
    return event | {name: timestamp(event[name]) for name in ("start_at", "until") if name in event}


def as_read(event):
    for name in {"deadline", "ends_at"} & event.keys():
        event[name] = datetime.fromisoformat(event[name]).timestamp()
    if event["type"] not in ("placed", "booked"):
        return event
    grants = {}
    for name, each in (event["grants"] | event.get("pools", {})).items():
        if "items" in each:
            grants |= {f"{name}/{item}": each.get("share", 1) for item in each["items"]}
        else:
            grants[name] = each["amount"]
    return {"ends_at": inf} | event | {"grants": grants}


def kept_by(cell):
    found = []
    for waiter, reservations in (cell.timelines.held | cell.timelines.booked).items():
        for each in reservations:
            grants = {}
            for grant in each.grants + each.pools:
                keys = [f"{grant.resource}/{item}" for item in grant.items] or [grant.resource]
                grants |= dict.fromkeys(keys, grant.amount * each.count / ONE / len(keys))
            node = each.node.id if each.keeps_node else None
            is_guaranteed = each.is_guaranteed or each.is_overdue
            terms = each.count, each.start, each.end, each.is_sure, is_guaranteed, each.serial
            found.append(Kept(waiter.id, str(each.purpose), node, grants, *terms, each.alternative))
    return found
