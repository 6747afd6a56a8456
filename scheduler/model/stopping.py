"""Allocations that have ended, but whose holder has yet to confirm that it has stopped.

Such an allocation stays in the cell, under its id and with its grants, as work that has had notice
and is due to leave. So every search counts on its room, and waits for it, as it does for a victim.
It belongs to no open request and to no tenant.
"""

from msgspec import Raw, structs

from scheduler.events import inbound
from scheduler.events.limits import PRIORITY
from scheduler.model.entities import Allocation, Handover, Notice, Request
from scheduler.specs.requests import NO_META, Body, RequestSpec, parse_requirements

NOBODY = ""  # The tenant of stopping allocations. No event can name it.
STOPPING = "stopping"  # The reason of their notice.

_WANTED = parse_requirements(inbound.Placement())
_BODY = Body(
    RequestSpec(structs.replace(_WANTED, tenant=NOBODY, priority=-PRIORITY - 1)), Raw(b"{}")
)


def stand_in(name: str) -> Request:
    """A request that stands in for the one with this id, to own one stopping allocation."""
    return Request(id=name, arrival=0, priority=-PRIORITY - 1, body=_BODY, meta=NO_META)


def of(ended: Allocation, handover: Handover) -> Allocation:
    """The stopping allocation that remains of an allocation that has just ended."""
    left = Allocation(
        ended.id,
        stand_in(ended.request.id),
        ended.index,
        ended.node,
        ended.grants,
        ended.pools,
        ended.ranked_by,
        NO_META,
        0,
        ended.serial,
        ended.placed_at,
    )
    # It is due to leave before any reservation that awaits it starts, so the two never count
    # together.
    left.leaves_at = ended.placed_at or 0.0
    left.notice = Notice(STOPPING, left.leaves_at)
    left.epoch, left.handover = ended.epoch, handover
    return left
