"""Fingerprints, heartbeats, cordons and drains."""

from math import inf

from scheduler.engine import allocations
from scheduler.engine.context import Context
from scheduler.engine.timers import Timer
from scheduler.events import inbound, limits, outbound
from scheduler.events.errors import InvalidEvent, quote
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node
from scheduler.specs.network import End
from scheduler.specs.nodes import Admission, Announce

_PAGE_BYTES = limits.EVENT_BYTES // 2


def announce(ctx: Context, command: Announce) -> None:
    fingerprint = command.fingerprint
    node = ctx.cell.nodes.get(fingerprint.id)
    if node is None or node.fingerprint != fingerprint:
        check_resource_names(ctx.cell, list(fingerprint.offers), "resources")
        before = node.fingerprint if node else None
        node = ctx.cell.set_node(command)
        if before is None or before.site != fingerprint.site:
            ctx.moved_ends.add(End("node", node.id))
        _changed(ctx, node)
    _heard_from(ctx, node)


def check_resource_names(cell: Cell, names: list[str], field: str) -> None:
    new = [name for name in names if name not in cell.offered and name not in cell.pools]
    if new and len(new) + len(cell.offered.keys() | cell.pools.keys()) > limits.RESOURCE_NAMES:
        problem = (
            f"{quote(new[-1])} would take the cell past {limits.RESOURCE_NAMES:,} resource names"
        )
        raise InvalidEvent(field, f"{problem}; use items or labels in place of many names")


def heartbeat(ctx: Context, event: inbound.Heartbeat) -> None:
    if (node := ctx.cell.nodes.get(event.id)) is None:
        _assign(ctx, event.id)
    else:
        _heard_from(ctx, node)


def sync(ctx: Context, event: inbound.Sync) -> None:
    _assign(ctx, event.id)


def admit(ctx: Context, admission: Admission) -> None:
    cell = ctx.cell
    if admission.mode == "ready":
        cell.admissions.pop(admission.id, None)
    else:
        cell.admissions[admission.id] = admission
    ctx.outcome.admissions.add(admission.id)
    ctx.timers.set(Timer.DRAIN_DEADLINE, admission.id, admission.deadline)
    node = cell.nodes.get(admission.id)
    if node and node.mode != admission.mode:
        node.mode = admission.mode
        mark_moving(ctx, node)
        _changed(ctx, node)


def remove(ctx: Context, event: inbound.RemoveNode) -> None:
    admit(ctx, Admission(event.id, "ready"))
    if (node := ctx.cell.nodes.get(event.id)) is None:
        return
    allocations.lose(ctx, node.allocations.values(), "node_lost")
    _changed(ctx, node)
    ctx.cell.remove_node(node)
    ctx.timers.cancel(Timer.NODE_TTL, node.id)
    ctx.moved_ends.add(End("node", node.id))
    if ctx.cell.hold:
        ctx.cell.hold.nodes.discard(node)
        ctx.outcome.hold = True


def ttl_passed(ctx: Context, node_id: str) -> None:
    node = ctx.cell.nodes[node_id]
    node.down = True
    _changed(ctx, node)
    held = list(node.allocations.values())
    for allocation in held:
        await_loss(ctx, allocation)
    allocations.lose(ctx, [a for a in held if not a.request.placement.lost_after], "node_lost")


def await_loss(ctx: Context, allocation: Allocation) -> None:
    """For an allocation on a node that is down."""
    grace = allocation.request.placement.lost_after
    ctx.timers.set(Timer.LOST_AFTER, allocation.id, None if grace == inf else grace)


def grace_passed(ctx: Context, allocation_id: str) -> None:
    allocations.lose(ctx, [ctx.cell.allocations[allocation_id]], "node_lost")


def deadline_passed(ctx: Context, node_id: str) -> None:
    if node := ctx.cell.nodes.get(node_id):
        allocations.lose(ctx, node.allocations.values(), "drained")


def mark_moving(ctx: Context, node: Node) -> None:
    for allocation in node.allocations.values():
        request = allocation.request
        if (node.mode == "draining") != (allocation.index in request.moving):
            if node.mode == "draining":
                request.moving[allocation.index] = None
            else:
                del request.moving[allocation.index]
            ctx.queue.push(request)


def _heard_from(ctx: Context, node: Node) -> None:
    ctx.timers.set(Timer.NODE_TTL, node.id, node.fingerprint.ttl)
    if node.down:
        node.down = False
        for allocation in node.allocations:
            ctx.timers.cancel(Timer.LOST_AFTER, allocation)
        _changed(ctx, node)
        _assign(ctx, node.id)


def _changed(ctx: Context, node: Node) -> None:
    ctx.cell.table.redefine(node)
    ctx.outcome.nodes.add(node.id)
    ctx.queue.gained(node)
    ctx.version += 1


def _assign(ctx: Context, node_id: str) -> None:
    node = ctx.cell.nodes.get(node_id)
    pages: list[list[outbound.Placed]] = [[]]
    size = 0
    for allocation in sorted(node.allocations.values(), key=lambda a: a.serial) if node else ():
        placed = allocations.as_placed(allocation)
        length = len(outbound.encode(placed))
        if pages[-1] and size + length > _PAGE_BYTES:
            pages.append([])
            size = 0
        pages[-1].append(placed)
        size += length
    for number, page in enumerate(pages):
        ctx.publish(outbound.Assigned(node_id, node is not None, page, number, page is pages[-1]))
