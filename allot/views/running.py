"""The requests that hold something, and how much."""

from collections import Counter

from allot.views.drains import drained_at
from allot.views.types.requests import HeldAmount, RunningRequest
from allot.views.values import moment, shown_unit
from scheduler.events.quantities import to_number
from scheduler.model.cell import Cell
from scheduler.model.covers import is_borrowed
from scheduler.model.entities import Request


def running(
    cell: Cell, tenant: str | None, resource: str | None, *, only_borrowed: bool = False
) -> list[str]:
    """Returns the ids of the running requests, in `tenant`'s subtree and holding `resource`."""
    return [
        name
        for name, each in cell.requests.items()
        if each.allocations
        and (tenant is None or tenant in cell.tree.lineage(each.requirements.tenant))
        and (resource is None or _holds(each, resource))
        and (not only_borrowed or any(is_borrowed(cell, a) for a in each.allocations.values()))
    ]


def _holds(request: Request, resource: str) -> bool:
    held = request.allocations.values()
    return any(grant.resource == resource for each in held for grant in each.grants + each.pools)


def holding(cell: Cell, request: Request) -> RunningRequest:
    """Sums what a request's instances hold, which is what counts against its tenant's quota."""
    held, totals = request.allocations.values(), Counter[str]()
    for each in held:
        for grant in each.grants + each.pools:
            totals[grant.resource] += grant.amount
    return RunningRequest(
        id=request.id,
        tenant=request.requirements.tenant,
        user=request.requirements.user or None,
        suspended=request.body.spec.suspended,
        priority=request.priority,
        placed=len(held),
        unplaced=request.unplaced,
        borrowed=sum([is_borrowed(cell, each) for each in held]),
        placed_at=moment(min([a.placed_at for a in held if a.placed_at], default=None)),
        ends_at=moment(max([each.leaves_at for each in held])),
        drained_at=drained_at(cell, held),
        held={
            name: HeldAmount(amount=to_number(total), unit=shown_unit(name, cell.unit_of(name)))
            for name, total in sorted(totals.items())
        },
    )
