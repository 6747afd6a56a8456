"""Suspending a request: it gives back all that it has, and keeps its place in the queue."""

from scheduler.actions import lifecycle, reserve
from scheduler.actions.context import Context
from scheduler.model.entities import Notice, Request

REASON = "suspended"


def suspend(ctx: Context, request: Request) -> None:
    """Gives notice to a request's running instances, which then wait."""
    reserve.give_up(ctx, request)
    for each in request.placed():
        # A pinned instance may still run, so it ends only once its node is back or removed.
        if each.is_pinned and not each.notice:
            deadline = ctx.tx.now + ctx.cell.grace_of(request)
            lifecycle.give_notice(ctx, each, Notice(REASON, deadline))
    lifecycle.end_with_notice(ctx, request.placed(), REASON)
