"""Fingerprints, heartbeats, and nodes that are lost."""

from dataclasses import dataclass
from math import inf

from scheduler.actions.allocations import Allocations
from scheduler.actions.bookings import Bookings
from scheduler.actions.evictions import Evictions
from scheduler.actions.syncs import Syncs
from scheduler.events import inbound, limits
from scheduler.events.errors import InvalidEvent, quote
from scheduler.handlers import item_losses
from scheduler.handlers.cleanups import Cleanups
from scheduler.handlers.cordons import Cordons
from scheduler.handlers.resolves import Resolves
from scheduler.model import edits
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.policy.eviction import members, victim_of
from scheduler.queue.queue import Queue
from scheduler.queue.wakeups import Wakeups
from scheduler.specs.network import Endpoint
from scheduler.specs.nodes import NodeSpec


@dataclass
class Nodes:
    tx: Transaction
    queue: Queue
    wakeups: Wakeups
    timers: Timers
    allocations: Allocations
    resolves: Resolves
    syncs: Syncs
    cordons: Cordons
    bookings: Bookings
    evictions: Evictions
    cleanups: Cleanups

    def upsert(self, spec: NodeSpec) -> None:
        fingerprint = spec.fingerprint
        node = self.tx.cell.nodes.get(fingerprint.id)
        lost: item_losses.Losses = {}
        if node is None or node.fingerprint != fingerprint:
            check_resource_names(self.tx.cell, list(fingerprint.offers), "resources")
            if node is None or node.fingerprint.site != fingerprint.site:
                self.resolves.note_moved(Endpoint("node", fingerprint.id))
            if node:
                lost = item_losses.losses(node.id, node.resources.values(), fingerprint.offers)
            node = edits.set_node(self.tx, spec)
            self._changed(node)
        self._heard_from(node)
        if lost:
            item_losses.tell(self.allocations, node.allocations, lost)

    def heartbeat(self, event: inbound.Heartbeat) -> None:
        if (node := self.tx.cell.nodes.get(event.id)) is None:
            self.syncs.begin(event.id)
        else:
            self._heard_from(node)

    def sync(self, event: inbound.Sync) -> None:
        self.syncs.begin(event.id)

    def remove(self, event: inbound.RemoveNode) -> None:
        self.cordons.forget(event.id)
        if (node := self.tx.cell.nodes.get(event.id)) is None:
            return
        self.allocations.requeue(node.allocations, "node_lost")
        self.cleanups.forget(node.id)
        self.evictions.forget_node(node)
        edits.remove_node(self.tx, node)
        self._changed(node)
        self.timers.cancel(Timer.NODE_TTL, node.id)
        self.resolves.note_moved(Endpoint("node", node.id))

    def ttl_passed(self, node_id: str) -> None:
        node = self.tx.cell.nodes[node_id]
        self._set_down(node, True)
        for allocation in node.allocations:
            await_loss(self.timers, allocation)
        lost = [each for each in node.allocations if not each.request.requirements.lost_after]
        self.allocations.requeue(lost, "node_lost")

    def lost_after_passed(self, allocation_id: str) -> None:
        self.allocations.requeue([self.tx.cell.allocations[allocation_id]], "node_lost")

    def _changed(self, node: Node) -> None:
        self.wakeups.node_changed(node)
        if self.tx.cell.timelines.booked:
            self.bookings.recheck(node)

    def _heard_from(self, node: Node) -> None:
        self.timers.set(Timer.NODE_TTL, node.id, node.fingerprint.ttl)
        if node.down:
            self._set_down(node, False)
            for allocation in node.allocations:
                self.timers.cancel(Timer.LOST_AFTER, allocation.id)
            self.syncs.begin(node.id)

    def _set_down(self, node: Node, down: bool) -> None:
        edits.set_down(self.tx, node, down)
        self._changed(node)
        # These are pinned for as long as it is down.
        kept = [each for each in node.allocations if each.request.requirements.lost_after == inf]
        self.tx.reassess(kept)
        self.allocations.expose(members(*dict.fromkeys(map(victim_of, kept))))
        for request in dict.fromkeys([each.request for each in kept]):
            if request.needs_a_turn or request.since is not None:
                self.queue.push(request)


def await_loss(timers: Timers, allocation: Allocation) -> None:
    """Starts the `lost_after` of an allocation whose node is down."""
    grace = allocation.request.requirements.lost_after
    timers.set(Timer.LOST_AFTER, allocation.id, None if grace == inf else grace)


def check_resource_names(cell: Cell, names: list[str], field: str) -> None:
    """Raises InvalidEvent if these names would take the cell past its limit on them."""
    pools = cell.pools.resources
    new = [name for name in names if name not in cell.offered and name not in pools]
    if new and len(new) + len(cell.offered.keys() | pools.keys()) > limits.RESOURCE_NAMES:
        problem = (
            f"{quote(new[-1])} would take the cell past {limits.RESOURCE_NAMES:,} resource names"
        )
        raise InvalidEvent(field, f"{problem}; use items or labels in place of many names")
