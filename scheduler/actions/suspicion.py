"""Suspecting a node on which all work fails at once, so that it cannot fail a whole backlog.

A start that was promised on a suspect node may move, but a window that was booked there is kept. An
`uncordon` that clears the node leaves its planned drains as they are.
"""

from math import ceil, inf

from msgspec.structs import replace

from scheduler.actions.context import Context
from scheduler.model import edits
from scheduler.model.entities import Allocation, Health, Node
from scheduler.model.timers import Timer

QUICKLY = 60.0  # Seconds. Work that runs for this long clears its node of suspicion.
_FAILURES = 3  # How many different requests must fail in a row to make a node suspect.
_FIRST_PAUSE, _LONGEST_PAUSE = 60.0, 3600.0
_ONE_IN = 10  # At most one node in this many may be suspect.


def failed(ctx: Context, allocation: Allocation) -> None:
    """Counts a failure that a node has reported, for an allocation that has just ended."""
    node, now = allocation.node, ctx.tx.now
    if now - (allocation.started_at or allocation.placed_at or -inf) >= QUICKLY:
        clear(ctx, node)
        return
    before = node.health or Health()
    requests = (*[r for r in before.requests if r != allocation.request.id], allocation.request.id)
    health = replace(before, requests=requests[-_FAILURES:], failed_at=now)
    if before.pause:
        # Work that was placed before the pause was over says nothing new.
        if before.serial is not None and allocation.serial > before.serial:
            health = _paused(health, min(2 * before.pause, _LONGEST_PAUSE), now)
    elif len(requests) >= _FAILURES and len(ctx.cell.suspects) < _most_suspects(ctx):
        health = _paused(health, _FIRST_PAUSE, now)
    edits.set_health(ctx.tx, node, health)
    set_timer(ctx, node)


def clear(ctx: Context, node: Node) -> None:
    if node.health:
        edits.set_health(ctx.tx, node, None)
        ctx.timers.cancel(Timer.HEALTH, node.id)


def keep_to_the_most(ctx: Context) -> None:
    """Clears the latest suspects, if the cell has too few nodes left for this many suspects."""
    suspects = sorted(ctx.cell.suspects.values(), key=lambda n: (n.health and n.health.since, n.id))
    for node in suspects[_most_suspects(ctx) :]:
        clear(ctx, node)


def follow_work(ctx: Context, node: Node) -> None:
    """Follows the start or the end of work on a node that has a `health`."""
    if node.id in ctx.cell.suspects:
        edits.set_health(ctx.tx, node, node.health)  # The node's trial may have begun or ended.
    set_timer(ctx, node)


def set_timer(ctx: Context, node: Node) -> None:
    if (health := node.health) and (due := min(_proven_at(node, health), health.opens_at)) < inf:
        ctx.timers.at(Timer.HEALTH, node.id, due)
    else:
        ctx.timers.cancel(Timer.HEALTH, node.id)


def time_passed(ctx: Context, name: str) -> None:
    node, now = ctx.cell.nodes[name], ctx.timers.heard_until
    if node.health and _proven_at(node, node.health) <= now:
        clear(ctx, node)
    elif node.health and node.health.opens_at <= now:
        edits.set_health(ctx.tx, node, replace(node.health, serial=ctx.cell.serial))
    set_timer(ctx, node)


def _most_suspects(ctx: Context) -> int:
    """How many nodes may be suspect. The requests may be at fault, so a lone node never is."""
    nodes = len(ctx.cell.nodes)
    return ceil(nodes / _ONE_IN) if nodes > 1 else 0


def _paused(health: Health, pause: float, now: float) -> Health:
    return replace(health, since=health.since or now, pause=pause, paused_at=now, serial=None)


def _proven_at(node: Node, health: Health) -> float:
    """When some work on the node will first have run for long enough, after the latest failure."""
    running = [each for each in node.allocations.unordered() if not each.handover]
    reports = node.fingerprint.reports
    starts = [each.started_at or (None if reports else each.placed_at) for each in running]
    moments = [start + QUICKLY for start in starts if start is not None]
    return min([each for each in moments if each > health.failed_at], default=inf)
