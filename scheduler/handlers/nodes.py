"""Fingerprints, heartbeats, and nodes that are lost."""

from math import inf

from scheduler.actions import bookings, handover, lifecycle, reserve, suspicion, syncs
from scheduler.actions.context import Context
from scheduler.events import inbound, limits
from scheduler.events.errors import InvalidEvent, quote
from scheduler.handlers import cleanups, cordons, exits, item_losses, resolves
from scheduler.model import edits
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Request, Victim
from scheduler.model.timers import Timer, Timers
from scheduler.policy.eviction import members, victim_of
from scheduler.specs.network import Endpoint
from scheduler.specs.nodes import CordonState, NodeSpec


def upsert(ctx: Context, spec: NodeSpec) -> None:
    fingerprint = spec.fingerprint
    node = ctx.cell.nodes.get(fingerprint.id)
    lost: item_losses.Losses = {}
    if node and (not node.down or _may_still_run_work(node)):
        _check_machine(node, fingerprint.machine)
    if node is None or node.fingerprint != fingerprint:
        check_resource_names(ctx.cell, list(fingerprint.offers), "resources")
        if node is None or node.fingerprint.site != fingerprint.site:
            resolves.note_moved(ctx, Endpoint("node", fingerprint.id))
        if node:
            lost = item_losses.losses(node.id, node.resources.values(), fingerprint.offers)
        node = edits.set_node(ctx.tx, spec)
        for each in () if fingerprint.reports else node.stopping:
            handover.confirm(ctx, each)
        _recheck_bookings(ctx, node)
    _heard_from(ctx, node)
    if lost:
        item_losses.tell(ctx, node.allocations, lost)


def heartbeat(ctx: Context, event: inbound.Heartbeat) -> None:
    if (node := ctx.cell.nodes.get(event.id)) is None:
        syncs.begin(ctx, event.id)
    else:
        _check_machine(node, event.machine)
        _heard_from(ctx, node)


def _may_still_run_work(node: Node) -> bool:
    """Whether a node has work that is not given up, which another machine could not stop."""
    return any(each.pools or not each.handover for each in node.allocations)


def _check_machine(node: Node, machine: str | None) -> None:
    if node.fingerprint.machine not in (None, machine):
        problem = (
            f"the node {quote(node.id)} is sent by the machine {quote(node.fingerprint.machine)}"
        )
        cure = "change it there, or use another id; if that machine is gone, send remove_node first"
        raise InvalidEvent("machine", f"{problem}; {cure}")


def set_cordon(ctx: Context, cordon: CordonState) -> None:
    """Sets a node's cordon.

    `uncordon` also clears a suspect node. If that node has no cordon in effect, its planned cordons
    stay.
    """
    node, closures = ctx.cell.suspects.get(cordon.id), ctx.cell.closures(cordon.id)
    if node and cordon.mode == "ready":
        suspicion.clear(ctx, node)
        if all(each.begins > ctx.tx.now for each in closures):
            return
    cordons.set_for(ctx, cordon)


def sync(ctx: Context, event: inbound.Sync) -> None:
    syncs.begin(ctx, event.id)


def remove(ctx: Context, event: inbound.RemoveNode) -> None:
    cordons.forget(ctx, event.id)
    if (node := ctx.cell.nodes.get(event.id)) is None:
        return
    exits.lost(ctx, running_on(node))
    for each in node.allocations:
        handover.confirm(ctx, each)
    cleanups.forget(ctx, node.id)
    reserve.forget_node(ctx, node)
    edits.remove_node(ctx.tx, node)
    _recheck_bookings(ctx, node)
    ctx.timers.cancel(Timer.NODE_TTL, node.id)
    ctx.timers.cancel(Timer.HEALTH, node.id)
    suspicion.keep_to_the_most(ctx)
    resolves.note_moved(ctx, Endpoint("node", node.id))


def ttl_passed(ctx: Context, node_id: str) -> None:
    node = ctx.cell.nodes[node_id]
    _set_down(ctx, node, True)
    handover.node_went_down(ctx, node)
    for allocation in (running := running_on(node)):
        await_loss(ctx.timers, allocation)
    exits.lost(ctx, [each for each in running if not each.request.requirements.lost_after])
    resolves.leave_down_node(ctx, node)


def lost_after_passed(ctx: Context, allocation_id: str) -> None:
    if (allocation := ctx.cell.allocations[allocation_id]).handover:
        handover.lose(ctx, allocation)
    else:
        exits.lost(ctx, [allocation])


def running_on(node: Node) -> list[Allocation]:
    return [each for each in node.allocations if not each.handover]


def _recheck_bookings(ctx: Context, node: Node) -> None:
    if ctx.cell.timelines.booked:
        bookings.recheck(ctx, node)


def _heard_from(ctx: Context, node: Node) -> None:
    ctx.timers.set(Timer.NODE_TTL, node.id, node.fingerprint.ttl)
    if node.down:
        _set_down(ctx, node, False)
        for allocation in node.allocations:
            ctx.timers.cancel(Timer.LOST_AFTER, allocation.id)
        syncs.begin(ctx, node.id)


def _set_down(ctx: Context, node: Node, down: bool) -> None:
    edits.set_down(ctx.tx, node, down)
    _recheck_bookings(ctx, node)
    # These allocations are pinned for as long as the node is down.
    never_lost = [each for each in node.allocations if each.request.requirements.lost_after == inf]
    ctx.tx.reassess(never_lost)
    victims = dict.fromkeys(map(victim_of, never_lost))
    lifecycle.weigh_again(ctx, members(*[v for v in victims if not _is_down_elsewhere(v, node)]))
    for request in dict.fromkeys([each.request for each in never_lost]):
        if request.needs_a_turn or request.since is not None:
            ctx.enqueue(request)


def _is_down_elsewhere(victim: Victim, node: Node) -> bool:
    """Whether a gang has a member on another node that is down, which protects it all the same."""
    running = victim.allocations.values() if isinstance(victim, Request) else ()
    return any(each.node.down and each.node is not node for each in running)


def await_loss(timers: Timers, allocation: Allocation) -> None:
    """Starts the `lost_after` of an allocation whose node is down."""
    grace = allocation.request.requirements.lost_after
    timers.set(Timer.LOST_AFTER, allocation.id, None if grace == inf else grace)


def check_resource_names(cell: Cell, names: list[str], field: str) -> None:
    """Raises InvalidEvent if these names would take the cell past its limit on resource names."""
    pools = cell.pools.resources
    new = [name for name in names if name not in cell.offered and name not in pools]
    if new and len(new) + len(cell.offered.keys() | pools.keys()) > limits.RESOURCE_NAMES:
        problem = (
            f"{quote(new[-1])} would take the cell past {limits.RESOURCE_NAMES:,} resource names"
        )
        raise InvalidEvent(field, f"{problem}; use items or labels in place of many names")
