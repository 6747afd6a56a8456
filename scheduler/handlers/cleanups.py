"""The end of a cleanup: the node reports it, or it times out.

- An item that is no longer offered is still cleaned before it is given again.
- A failed cleanup does not end the item's drain.
- A request that could evict waits instead, if a cleanup that is under way would free enough. A
  gang, an update and a resolve do not wait for that.
"""

from collections.abc import Collection

from msgspec.structs import replace

from scheduler.actions import reserve
from scheduler.actions.context import Context
from scheduler.events import inbound
from scheduler.events.durations import show_duration
from scheduler.handlers import cordons
from scheduler.model import edits
from scheduler.model.timers import Timer
from scheduler.specs.nodes import ItemKey


def cleaned(ctx: Context, event: inbound.Cleaned) -> None:
    if ctx.cell.is_in_use_by_a_client(event.allocation):
        return  # The node is asked again once the client has stopped.
    if cleanup := ctx.cell.items.cleanups.get(event.allocation):
        problem = "failed" + (f": {event.reason}" if event.reason else "")
        _end(ctx, event.allocation, dict(cleanup.items), None if event.ok else problem)


def timed_out(ctx: Context, subject: tuple[str, float]) -> None:
    allocation, timeout = subject
    if ctx.cell.is_in_use_by_a_client(allocation):
        return  # The timeout starts again once the client has stopped.
    late = [key for key, own in ctx.cell.items.cleanups[allocation].items if own == timeout]
    _end(ctx, allocation, late, f"was not reported in {show_duration(timeout)}")


def forget(ctx: Context, node: str) -> None:
    """Stops waiting for the items of a node that is removed."""
    items = ctx.cell.items
    for allocation in sorted({name for _, status in items.on(node) for name in status.dirty}):
        own = [key for key, _ in items.cleanups[allocation].items if key.node]
        _end(ctx, allocation, own, None)


def _end(ctx: Context, allocation: str, keys: Collection[ItemKey], problem: str | None) -> None:
    """Stops waiting for these items to be cleaned. With a `problem`, they are cordoned."""
    cleanup = ctx.cell.items.cleanups[allocation]
    for key in keys if problem else ():
        reason = f"the cleanup after {cleanup.placed.request} {problem}"
        cordons.close_for_good(ctx, key, reason)
    rest = tuple([each for each in cleanup.items if each[0] not in keys])
    edits.set_cleanup(ctx.tx, allocation, replace(cleanup, items=rest) if rest else None)
    for timeout in {each[1] for each in cleanup.items} - {each[1] for each in rest}:
        ctx.timers.cancel(Timer.CLEANUP, (allocation, timeout))
    for key in {each[:2]: each for each in keys}.values():
        cordons.changed(ctx, key)
    reserve.victim_left(ctx, allocation)
