"""A request's token proves who owns the request, and shows when an `allocate` is a late repeat."""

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
    """Keeps a closed request for a while, if a late copy of its `allocate` could be recognised."""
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
    """Whether an `allocate` repeats a closed request.

    It does if it has one of that request's tokens, or if neither has a token and the bodies are
    equal. With `create_only` and no token, it is the next holder of a lock, and no repeat.
    """
    if command.body.spec.requirements.tenant != closed.body.spec.requirements.tenant:
        return False
    if command.token or closed.tokens or command.create_only:
        return command.token in closed.tokens
    return (closed.body.spec, closed.meta) == (command.body.spec, command.meta)
