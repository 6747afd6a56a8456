"""A request's token as its owner's key, and as the mark of a run that must not be repeated."""

from scheduler.actions.context import Context
from scheduler.events.errors import InvalidEvent, quote
from scheduler.model import edits
from scheduler.model.entities import ClosedRequest, Request
from scheduler.model.timers import Timer
from scheduler.specs.requests import Upsert

REMEMBERED_FOR = 600.0
MOST_REMEMBERED = 100_000


def check_owner(request: Request, token: str | None, *, force: bool) -> None:
    """A request that was opened with `create_only` and a token obeys only that token."""
    if request.is_locked and token not in request.tokens and not force:
        problem = f"{quote(request.id)} was opened with create_only and another token"
        raise InvalidEvent("token", f'{problem}; send its own token, or add "force": true')


def remember(ctx: Context, request: Request, reason: str, results: tuple[int, int]) -> None:
    """Keeps a closed request for a while, if a late copy of its `allocate` could be told by it."""
    tokens = tuple(filter(None, request.tokens))
    if not (tokens or reason in ("finished", "failed")):
        return
    now, cell = ctx.tx.now, ctx.cell
    closed = ClosedRequest(request.body, request.meta, reason, results, tokens, now)
    edits.set_closed(ctx.tx, request.id, closed)
    ctx.timers.at(Timer.FORGET, request.id, now + REMEMBERED_FOR)
    if len(cell.closed) > MOST_REMEMBERED:
        forget(ctx, next(iter(cell.closed)))


def forget(ctx: Context, name: str) -> None:
    if name in ctx.cell.closed:
        edits.set_closed(ctx.tx, name, None)
        ctx.timers.cancel(Timer.FORGET, name)


def is_a_repeat(command: Upsert, closed: ClosedRequest) -> bool:
    """Whether it has a token of the closed request, or else neither has one and the body is equal.

    With no token, `create_only` is the next holder of a lock.
    """
    if command.body.spec.requirements.tenant != closed.body.spec.requirements.tenant:
        return False
    if command.token or closed.tokens or command.create_only:
        return command.token in closed.tokens
    return (closed.body.spec, closed.meta) == (command.body.spec, command.meta)
