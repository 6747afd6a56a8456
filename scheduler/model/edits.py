"""A transaction's changes to nodes, quotas, requests and so on. Each notes what to store."""

from collections.abc import Sequence

from msgspec.structs import replace

from scheduler.model import accounting
from scheduler.model.change_set import (
    CallerLeft,
    LimitChanged,
    NodeChanged,
    Reserved,
    StoppedWaiting,
)
from scheduler.model.entities import (
    Allocation,
    ClosedRequest,
    Health,
    Listing,
    Node,
    Request,
    Resolve,
    Service,
    Waiter,
)
from scheduler.model.history import EndedRequest
from scheduler.model.instances import Instances
from scheduler.model.item_status import Cleanup, ItemStatus
from scheduler.model.links import LinkKey
from scheduler.model.tenants import NO_TENANT
from scheduler.model.timeline import Reservation
from scheduler.model.transaction import Transaction
from scheduler.specs.catalog import PoolSpec, Query, ServiceSpec
from scheduler.specs.network import Measurement, PathGrant
from scheduler.specs.nodes import CordonState, ItemKey, NodeSpec, Subject
from scheduler.specs.quotas import QuotaSpec
from scheduler.specs.requests import SERVICE_PREFIX, Upsert


def set_node(tx: Transaction, spec: NodeSpec) -> Node:
    tx.changes.nodes.add(spec.fingerprint.id)
    tx.changes.quotas.update(tx.cell.scoped)  # The sums for scoped limits depend on labels.
    node = tx.cell.set_node(spec)
    node.is_row_stored = True
    tx.record(NodeChanged(node))
    return node


def set_down(tx: Transaction, node: Node, down: bool) -> None:
    tx.changes.nodes.add(node.id)
    node.down = down
    tx.record(NodeChanged(node))
    tx.cell.table.redefine(node)


def set_health(tx: Transaction, node: Node, health: Health | None) -> None:
    tx.changes.nodes.add(node.id)
    was_suspect = node.id in tx.cell.suspects
    tx.cell.set_health(node, health)
    if was_suspect or node.id in tx.cell.suspects:
        tx.record(NodeChanged(node))
        tx.cell.table.redefine(node)


def remove_node(tx: Transaction, node: Node) -> None:
    tx.changes.nodes.add(node.id)
    tx.cell.remove_node(node)
    tx.record(NodeChanged(node))


def set_cordons(
    tx: Transaction, name: Subject, in_effect: CordonState | None, planned: list[CordonState]
) -> None:
    """Sets the cordon or drain in effect on a node or an item, and the planned ones."""
    cell = tx.cell
    if isinstance(name, ItemKey):
        _set_item(tx, name, ItemStatus(in_effect, planned, cell.items.of(name).dirty))
        if node := cell.nodes.get(name.node):
            cell.table.redefine(node)
        for each in cell.holders(name):
            each.has_draining_item = cell.has_draining_item(each)
        return
    tx.changes.cordons.add(name)
    cell.cordons.pop(name, None)
    cell.planned.pop(name, None)
    if in_effect:
        cell.cordons[name] = in_effect
    if planned:
        cell.planned[name] = planned
    if node := cell.nodes.get(name):
        tx.changes.nodes.add(name)
        node.mode = in_effect.mode if in_effect else "ready"
        node.is_moving = in_effect is not None and in_effect.moves_work
        cell.table.redefine(node)


def set_cleanup(tx: Transaction, allocation: str, cleanup: Cleanup | None) -> None:
    """Sets which items are still to be cleaned after an allocation."""
    items = tx.cell.items
    tx.changes.cleanups.add(allocation)
    before = items.cleanups.pop(allocation, None)
    dirty = dict(cleanup.items if cleanup else ())
    if cleanup:
        items.cleanups[allocation] = cleanup
    for key in dict(before.items if before else ()) | dirty:
        status = items.of(key)
        after = {*status.dirty, allocation} if key in dirty else {*status.dirty} - {allocation}
        _set_item(tx, key, replace(status, dirty=sorted(after)))


def _set_item(tx: Transaction, key: ItemKey, status: ItemStatus) -> None:
    cell = tx.cell
    tx.changes.items.add(key)
    cell.items.put(key, status, cell.resource_of(key))
    cell.timelines.memo.clear()
    if node := cell.nodes.get(key.node):
        cell.table.changes.record_gain(node.row)


def set_quota(tx: Transaction, name: str, quota: QuotaSpec | None) -> None:
    cell = tx.cell
    above = set(cell.tree.lineage(name)[1:])
    accounting.set_quota(cell, name, quota)
    tx.changes.quotas.add(name)
    # A subtree that moves leaves the sums of its old ancestors, and enters those of the new.
    changed = [name, *sorted(above ^ set(cell.tree.lineage(name)[1:]))]
    tx.changes.quotas.update(cell.scoped.intersection(changed))
    if cell.usage.by_owner and cell.tenants.get(name, NO_TENANT).instances:
        tx.changes.usage.update(changed[1:])
    for each in changed:
        tx.record(LimitChanged("tenant", each))


def set_pool(tx: Transaction, name: str, spec: PoolSpec | None) -> None:
    tx.changes.pools.add(name)
    tx.changes.quotas.update(tx.cell.scoped)
    tx.cell.set_pool(name, spec)
    tx.record(LimitChanged("pool", name))


def set_link(tx: Transaction, key: LinkKey, measurement: Measurement | None) -> None:
    cell = tx.cell
    tx.changes.links.add(key)
    cell.bandwidth.follow(cell.links.set(key, measurement))
    if measurement:
        cell.links.measured_at[key] = tx.now


def set_reservations(tx: Transaction, waiter: Waiter, reservations: Sequence[Reservation]) -> None:
    """Replaces all of a waiter's reservations."""
    standing, before = waiter.standing, tx.cell.timelines.kept_for(waiter)
    if list(reservations) == list(before):
        return
    tx.changes.reservations.add(waiter.id)
    changed = tx.cell.timelines.replace(waiter, reservations)
    for each in changed:
        tx.cell.table.changes.record_gain(each.node.row)
    if changed:
        gone = set(before).intersection(changed)
        tx.record(Reserved(waiter, changed, gone, waiter.standing != standing))


def stop_waiting(tx: Transaction, waiter: Waiter) -> None:
    """Records that a waiter has all that it wants, or is closed."""
    if waiter.since is not None:
        tx.edit(waiter).since = None
        tx.set_pending(waiter, None)
        tx.record(StoppedWaiting(waiter))


def set_listings(tx: Transaction, listings: list[Listing]) -> None:
    tx.changes.listings = True
    tx.cell.listings = listings


def add_request(tx: Transaction, command: Upsert) -> Request:
    """Opens a request, as the latest arrival, with all of its instances pending."""
    cell = tx.cell
    tx.changes.requests.add(command.id)
    cell.arrivals += 1
    count = command.body.spec.count
    request = Request(
        id=command.id,
        arrival=cell.arrivals,
        priority=command.body.spec.requirements.priority,
        token=command.token,
        body=command.body,
        meta=command.meta,
        instances=Instances.pending(count, tx.now) if count else Instances(),
        opened_at=tx.now,
        tokens=(command.token,),
        is_locked=command.create_only and command.token is not None,
    )
    cell.add_request(request)
    tx.learn_from(request)
    return request


def remove_request(tx: Transaction, request: Request) -> None:
    tx.cell.remove_request(tx.edit(request))


def add_to_history(
    tx: Transaction, request: Request, reason: str, results: tuple[int, int]
) -> None:
    if tx.cell.history.keep:
        tx.changes.ended_requests.append(EndedRequest(request, tx.now, reason, results))
        tx.cell.history.add_request(request.id, reason, tx.now)


def set_closed(tx: Transaction, name: str, closed: ClosedRequest | None) -> None:
    tx.changes.closed.add(name)
    if closed is None:
        del tx.cell.closed[name]
    else:
        tx.cell.closed[name] = closed


def add_resolve(tx: Transaction, name: str, query: Query) -> Resolve:
    """Opens a resolve, as the latest arrival."""
    cell = tx.cell
    resolve = tx.edit(Resolve(id=name, arrival=cell.arrivals + 1, query=query, ttl=None))
    cell.arrivals += 1
    cell.resolves[name] = resolve
    if service := cell.services.get(query.service):
        tx.learn_from(service.request)
    return resolve


def bind(
    tx: Transaction,
    resolve: Resolve,
    instance: Allocation | None,
    paths: tuple[PathGrant, ...] = (),
) -> None:
    """Makes a resolve a caller of one instance, or of none, with this reserved bandwidth."""
    if resolve.instance:
        tx.record(CallerLeft(resolve.instance, resolve.paths))
    tx.edit(resolve).bind(instance)
    if resolve.paths:
        tx.cell.bandwidth.take(resolve.paths, -1)
    if paths:
        tx.cell.bandwidth.take(paths, 1)
    resolve.paths = paths


def remove_resolve(tx: Transaction, resolve: Resolve) -> None:
    del tx.cell.resolves[tx.edit(resolve).id]


def set_service(tx: Transaction, spec: ServiceSpec) -> Service:
    """Adds a service, with the request that owns its instances, or changes both."""
    tx.changes.services.add(spec.name)
    service = tx.cell.services.get(spec.name)
    if service is None:
        request = add_request(tx, Upsert(SERVICE_PREFIX + spec.name, spec.body, spec.meta, None))
        request.instances = Instances()  # A service's instances exist only while they run.
        service = request.service = tx.cell.services[spec.name] = Service(spec, request)
    else:
        if spec.requirements.revision_key != service.spec.requirements.revision_key:
            service.changed_at = tx.cell.serial
        service.spec, service.request.meta = spec, spec.meta
        tx.set_body(service.request, spec.body)
        service.table.version += 1
        for instance in service.request.placed():
            service.table.remove(instance)
            service.enter(instance)
    return service


def remove_service(tx: Transaction, service: Service) -> None:
    tx.changes.services.add(service.spec.name)
    del tx.cell.services[service.spec.name]
