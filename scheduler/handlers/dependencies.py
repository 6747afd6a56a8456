"""`after`: requests that wait for others to close."""

from scheduler.actions.context import Context
from scheduler.model.entities import Request
from scheduler.specs.requests import After


def judge(ctx: Context, request: Request, before: tuple[After, ...] = ()) -> None:
    """Works out which dependencies of a new or changed request are unmet.

    A dependency that was in `before`, and was met, stays met.
    """
    cell, unmet = ctx.cell, []
    request.unmeetable = False
    for each in request.body.spec.after:
        if each in before and each not in request.unmet:
            continue
        ended = cell.closed.get(each.request) or cell.history.outcomes.get(each.request)
        reason = ended.reason if ended and each.request not in cell.requests else None
        if reason is None or not each.is_met_by(reason):
            unmet.append(each)
            request.unmeetable |= reason is not None
    cell.set_unmet(ctx.tx.edit(request), tuple(unmet))
    ctx.cell.version += 1  # The request may complete a cycle, which other requests' reasons name.


def closed(ctx: Context, request: Request, reason: str) -> None:
    """Updates the dependents of a closed request.

    A dependent that can now never start is closed at its turn.
    """
    cell = ctx.cell
    cell.set_unmet(request, ())
    for other in sorted(cell.dependents.get(request.id, ()), key=lambda each: each.arrival):
        left = [d for d in other.unmet if d.request != request.id or not d.is_met_by(reason)]
        ctx.tx.edit(other).unmeetable |= len(left) == len(other.unmet)
        cell.set_unmet(other, tuple(left))
        ctx.cell.version += 1
        ctx.enqueue(other)
