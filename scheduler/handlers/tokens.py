"""A request's token proves who owns the request, and shows when an `allocate` is a late repeat."""

from scheduler.actions.context import Context
from scheduler.events.errors import InvalidEvent, quote
from scheduler.model import edits
from scheduler.model.cell import Cell
from scheduler.model.entities import ClosedRequest, ClosedRun, Request
from scheduler.model.timers import Timer
from scheduler.specs.requests import Upsert

REMEMBERED_FOR = 600.0
MOST_REMEMBERED = 100_000  # Ids.
MOST_RUNS = 16  # Of one id.
_HAS_RUN = "finished", "failed"


def check_owner(request: Request, token: str | None, *, force: bool) -> None:
    """A request that was opened with `create_only` and a token obeys only that token."""
    if request.is_locked and token not in request.tokens and not force:
        problem = f"{quote(request.id)} was opened with create_only and another token"
        raise InvalidEvent("token", f'{problem}; send its own token, or add "force": true')


def check_is_not_late(cell: Cell, request: Request, command: Upsert) -> None:
    """A late copy of a closed run's `allocate` must not change the id's present run.

    Only a forced update may carry that token, since it is meant for whichever run is open.
    """
    is_forced_update = command.update_only and command.force
    if is_forced_update or not command.token or command.token in request.tokens:
        return
    if repeated_run(cell, command):
        problem = f"its run has closed, and {quote(request.id)} is open again"
        raise InvalidEvent("token", f"{problem}; use a new token to change the open request")


def remember(ctx: Context, request: Request, reason: str, results: tuple[int, int]) -> None:
    """Keeps a closed request for a while, if a late copy of an `allocate` could be recognised."""
    now, cell = ctx.tx.now, ctx.cell
    tokens, earlier = tuple(filter(None, request.tokens)), tuple[ClosedRun, ...]()
    if closed := cell.closed.get(request.id):
        runs = [each for each in _runs(cell, closed, request.tenant) if each.tokens]
        earlier = tuple(runs[: MOST_RUNS - 1])
        forget(ctx, request.id)
    if not (tokens or earlier or reason in _HAS_RUN):
        return
    closed = ClosedRequest(request.body, request.meta, reason, results, tokens, now, earlier)
    edits.set_closed(ctx.tx, request.id, closed)
    ctx.timers.at(Timer.FORGET, request.id, now + REMEMBERED_FOR)
    if len(cell.closed) > MOST_REMEMBERED:
        forget(ctx, next(iter(cell.closed)))


def forget(ctx: Context, name: str) -> None:
    if name in ctx.cell.closed:
        edits.set_closed(ctx.tx, name, None)
        ctx.timers.cancel(Timer.FORGET, name)


def repeated_run(cell: Cell, command: Upsert) -> ClosedRun | None:
    """The closed run that an `allocate` repeats, if there is one.

    That is the run that had its token. With no token it is the latest run, if that had no token
    either, had an equal body, and finished or failed. With `create_only` and no token, the sender
    is the next holder of a lock, and repeats nothing.
    """
    if (closed := cell.closed.get(command.id)) is None:
        return None
    runs = _runs(cell, closed, command.body.spec.requirements.tenant)
    if command.token:
        return next((each for each in runs if command.token in each.tokens), None)
    if not runs or closed.tokens or command.create_only or closed.reason not in _HAS_RUN:
        return None
    is_equal = (closed.body.spec, closed.meta) == (command.body.spec, command.meta)
    return runs[0] if is_equal else None


def _runs(cell: Cell, closed: ClosedRequest, tenant: str) -> list[ClosedRun]:
    """The runs of an id that are remembered for a tenant, the latest first."""
    if closed.body.spec.requirements.tenant != tenant:
        return []
    latest = ClosedRun(closed.tokens, closed.reason, closed.results, closed.at or cell.now)
    return [latest, *[each for each in closed.earlier if cell.now < each.at + REMEMBERED_FOR]]
