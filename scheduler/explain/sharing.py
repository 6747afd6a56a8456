"""What fair share has to do with a wait: whether it would be borrowing, and who is ahead."""

from collections.abc import Iterable, Iterator
from itertools import islice

from scheduler.events.durations import show_duration
from scheduler.model.cell import Cell
from scheduler.model.entities import Waiter
from scheduler.policy import guarantees, order
from scheduler.policy.order import FairPosition
from scheduler.specs.requests import Requirements

_NAMED = 2
_LACK_OF_ROOM = ("no_fit", "gang", "pool", "booking_conflict")  # Causes that a reclaim can end.
_LOOKED_AT = 128  # From the front of the queue.


def about_the_queue(cell: Cell, waiter: Waiter, queue: Iterable[Waiter]) -> str:
    """Who is ahead, in a cell that shares fairly. The `queue` is in order."""
    if not cell.fair_quotas:
        return ""
    own = order.fair_position(cell, waiter)
    ahead = list(islice(_ahead(cell, waiter, own, queue), _NAMED))
    return f"Ahead of it: {'; '.join(ahead)}" if ahead else "No other tenant is ahead of it"


def about_the_guarantee(cell: Cell, waiter: Waiter, wanted: Requirements, cause: str) -> str:
    """It is empty if nobody is guaranteed anything that the waiter asks for."""
    if not cell.guaranteed:
        return ""
    request = cell.requests[waiter.owner]
    tenant, excess = wanted.tenant, guarantees.beyond(cell, request, waiter, wanted)
    if over := {name: amount for name, amount in excess.items() if amount > 0}:
        if guarantees.entitlement(cell, request, waiter, wanted).is_covered:
            standing = _standing(cell, tenant, over)
            return (
                f"Its guarantee would cover it, though not all its tenant's other work: {standing}"
            )
        return f"It would be borrowing: {_standing(cell, tenant, over)}"
    if excess:
        but = f", but {_why_no_reclaim(cell, wanted)}" if cause in _LACK_OF_ROOM else ""
        return f"It is within its guarantee ({_standing(cell, tenant, excess)}){but}"
    if lent := [name for name in wanted.usage if name in cell.guaranteed]:
        names = " or ".join(lent[:_NAMED])
        return f"It would be borrowing: tenant {tenant} has no guarantee of {names}"
    return ""


def _standing(cell: Cell, tenant: str, excess: dict[str, int]) -> str:
    parts = []
    for name in islice(excess, _NAMED):
        whole = cell.tenants[tenant].guaranteed[name]
        then = cell.show(name, whole + excess[name])
        parts.append(f"{then} {name}, against a guarantee of {cell.show(name, whole)}")
    return f"tenant {tenant} would have {', and '.join(parts)}"


def _why_no_reclaim(cell: Cell, wanted: Requirements) -> str:
    if not wanted.preempt:
        return "it reclaims nothing, since preempt is false"
    found = "nothing that it could reclaim would place it"
    if cell.min_run:
        found += f", and work under {show_duration(cell.min_run)} old is not reclaimed"
    for name in wanted.usage:
        if (promised := cell.guaranteed.get(name, 0)) > (total := cell.total(name)):
            sums = f"{cell.show(name, promised)}, and the cell has {cell.show(name, total)}"
            return f"{found}. The guarantees of {name} add up to {sums}"
    return found


def _ahead(cell: Cell, waiter: Waiter, own: FairPosition, queue: Iterable[Waiter]) -> Iterator[str]:
    """The first waiter of each other tenant that wants any of the same resources, and why."""
    wanted = cell.requests[waiter.owner].body.spec
    seen = {wanted.requirements.tenant}
    for other in islice(queue, _LOOKED_AT):
        request = cell.requests.get(other.owner)
        if request is None or other.since is None or request.requirements.tenant in seen:
            continue
        is_hopeless = other.last_pending is not None and not other.last_pending.possible
        is_apart = wanted.resource_names.isdisjoint(request.body.spec.resource_names)
        if is_hopeless or is_apart or not other.placeable:
            continue
        if (place := order.fair_position(cell, other)) >= own:
            return
        seen.add(tenant := request.requirements.tenant)
        yield f"{other.id} of tenant {tenant}, {_why_ahead(place, own)}"


def _why_ahead(place: FairPosition, own: FairPosition) -> str:
    if place[0] - place[2][0] < own[0] - own[2][0]:
        return "which is within its guarantee"
    if place[0] < own[0]:
        return f"at priority {-place[2][0]}"
    if place[1] < own[1]:
        digits = next((n for n in range(3, 7) if f"{place[1]:.{n}g}" != f"{own[1]:.{n}g}"), None)
        if digits is None:
            return "whose share is a little lower"
        return f"whose share is {place[1]:.{digits}g} against {own[1]:.{digits}g}"
    return "which has the same share, and is earlier in the queue"
