"""Reading each kind of stored entry into a cell."""

from collections.abc import Hashable, Iterable
from math import inf
from sys import intern
from typing import Annotated

import msgspec
from msgspec import Raw
from msgspec.json import Decoder

from scheduler.events import inbound, outbound
from scheduler.events.quantities import ONE
from scheduler.model import accounting, stopping
from scheduler.model.accounts import Account
from scheduler.model.cell import Cell
from scheduler.model.entities import (
    Allocation,
    ClosedRequest,
    Failures,
    Health,
    Listing,
    Request,
    Resolve,
    Service,
    Waiter,
)
from scheduler.model.history import Mark, Outcome, Span
from scheduler.model.instances import (
    BACKOFF,
    BOOKED,
    FAILED,
    FINISHED,
    PENDING,
    TIMED_OUT,
    Instance,
    InstanceState,
)
from scheduler.model.item_status import Cleanup, ItemStatus
from scheduler.model.timeline import BOOKING, Reservation
from scheduler.model.usage import Usage
from scheduler.model.workload import Workload
from scheduler.resources.allocator import set_offer
from scheduler.resources.rotation import Rotation
from scheduler.resources.state import ResourceState
from scheduler.specs import catalog, nodes, quotas
from scheduler.specs.claims import read_grants
from scheduler.specs.network import NO_PERF, Endpoint, Measurement, PathGrant, Perf
from scheduler.specs.offers import WITHDRAWN
from scheduler.specs.requests import NO_META, SERVICE_PREFIX, parse_body
from scheduler.store import documents
from scheduler.store.documents import from_ranges
from scheduler.store.snapshot import Hash, Snapshot

_LOADED = {state: Instance(state, 0.0) for state in InstanceState}
_Row = Annotated[int, msgspec.Meta(ge=0, le=2**22)]


class _RawAllocation(documents.AllocationDocument):
    grants: Raw  # Most allocations have the same grants as many others, so they are parsed once.
    pools: Raw = Raw()


class _RawReservation(documents.ReservationDocument):
    grants: Raw
    pools: Raw = Raw()


decode_request = Decoder(documents.RequestDocument).decode
_decode_allocation = Decoder(_RawAllocation).decode
_decode_resolve = Decoder(documents.ResolveDocument).decode
_decode_rotation = Decoder(tuple[int, tuple[int, ...]]).decode
_decode_timer_key = Decoder(tuple[str, str | tuple[str | int, ...]]).decode
_decode_outcome = Decoder(Outcome).decode


def load_counters(cell: Cell, snapshot: Snapshot) -> None:
    cell.incarnation = snapshot.hashes["meta"].get(b"incarnation", b"a").decode()
    cell.epoch = snapshot.counter("epoch", 1)
    cell.seq, cell.arrivals, cell.serial = map(snapshot.counter, ("seq", "arrivals", "serial"))


def load_cordon(cell: Cell, name: str, value: bytes) -> None:
    cell.cordons[name] = msgspec.json.decode(value, type=nodes.CordonState)


def load_planned(cell: Cell, name: str, value: bytes) -> None:
    cell.planned[name] = msgspec.json.decode(value, type=list[nodes.CordonState])


def load_item_cordons(cell: Cell, field: str, value: bytes) -> None:
    key = msgspec.json.decode(field, type=nodes.ItemKey)
    cell.items.put(key, msgspec.json.decode(value, type=ItemStatus), cell.resource_of(key))


def load_cleanup(cell: Cell, name: str, value: bytes) -> None:
    cell.items.cleanups[name] = cleanup = msgspec.json.decode(value, type=Cleanup)
    for key, _ in cleanup.items:
        (status := cell.items.of(key)).dirty.append(name)
        cell.items.put(key, status, cell.resource_of(key))


def load_node(cell: Cell, name: str, fields: Hash) -> None:
    written = msgspec.json.decode(fields[b"fingerprint"], type=inbound.Node)
    row = msgspec.json.decode(fields[b"row"], type=_Row) if b"row" in fields else None
    node = cell.set_node(nodes.parse_node(written), row)
    node.is_row_stored = row is not None
    node.down = fields.get(b"status") == b"down"
    health = fields.get(b"health")
    cell.set_health(node, msgspec.json.decode(health, type=Health) if health else None)
    for resource in node.resources.values():
        load_rotation(resource, fields)


def load_pool(cell: Cell, name: str, fields: Hash) -> None:
    written = fields.get(b"pool")
    spec = catalog.parse_pool(msgspec.json.decode(written, type=inbound.Pool)) if written else None
    cell.set_pool(name, spec)
    load_rotation(cell.pools.resources[name], fields)


def load_rotation(resource: ResourceState, fields: Hash) -> None:
    if resource.offer.items:
        stored = fields.get(f"rotation:{resource.name}".encode())
        resource.rotation = Rotation(*_decode_rotation(stored)) if stored else None


def load_tenant(cell: Cell, name: str, fields: Hash) -> None:
    if quota := quota_in(fields):
        accounting.set_quota(cell, name, quota)


def quota_in(fields: Hash) -> quotas.QuotaSpec | None:
    written = fields.get(b"quota")
    return quotas.parse_quota(msgspec.json.decode(written, type=inbound.Quota)) if written else None


def load_link(cell: Cell, field: str, value: bytes) -> None:
    key, link = link_key(field), msgspec.json.decode(value, type=documents.LinkDocument)
    cell.bandwidth.follow(cell.links.set(key, Measurement(*key, link.value, link.ttl)))
    cell.links.measured_at[key] = link.at


def link_key(field: str) -> tuple[str, Endpoint, Endpoint]:
    return msgspec.json.decode(field, type=tuple[str, Endpoint, Endpoint])


def load_request(cell: Cell, name: str, value: bytes) -> None:
    stored = decode_request(value)
    body = parse_body(bytes(stored.body))
    request = Request(
        id=name,
        arrival=stored.arrival,
        priority=body.spec.requirements.priority,
        body=body,
        meta=stored.meta or NO_META,
        revision=stored.revision,
    )
    for index, state in states_in(stored).items():
        request.instances.put(index, _LOADED[state])
    load_progress(cell, request, stored)
    cell.add_request(request)


def states_in(stored: documents.RequestDocument) -> dict[int, InstanceState]:
    """By index, the states of the instances that have no allocation and no window."""
    states = dict.fromkeys(from_ranges(stored.waiting), PENDING) if stored.waiting else {}
    if past := stored.history:
        states |= dict.fromkeys(from_ranges(past.finished), FINISHED)
        states |= dict.fromkeys(from_ranges(past.dropped), TIMED_OUT)
        states |= dict.fromkeys(from_ranges(past.delayed), BACKOFF)
        states |= dict.fromkeys(from_ranges(past.failed), FAILED)
    return states


def load_progress(cell: Cell, request: Request, stored: documents.RequestDocument) -> None:
    """Sets the fields that change while a request keeps its body. Load its instances first."""
    request.token, request.tokens = stored.token, stored.tokens or (stored.token,)
    request.is_locked, request.has_stopped = stored.locked, stored.stopped
    request.opened_at, request.since = stored.opened_at, stored.since
    request.attempt, request.is_broken = stored.attempt, stored.broken
    request.last_eviction = stored.last_eviction
    request.last_failure, request.attempts = stored.last_failure, stored.attempts
    if stored.out or request.out:  # An empty set of its own would cost each request 200 bytes.
        request.out = frozenset(stored.out)
    request.closing, request.results = stored.closing, stored.results
    request.is_announcing, request.is_rebalancing = stored.announcing, stored.rebalancing
    request.waited, request.lacks_room_since = stored.waited, stored.lacks_room_since
    request.hold_from, request.replan_at = stored.hold_from, stored.replan_at
    request.times_given_way, request.unmeetable = stored.gave_way, stored.unmeetable
    cell.set_unmet(request, stored.unmet)
    if request.body.spec.wait is not None and stored.waiting:
        request.instances.set_waits(stored.waits or ((0, stored.since or stored.opened_at or 0.0),))
    past, request.failures = stored.history, None
    if past and (past.failures or past.failing_nodes):
        request.failures = Failures(past.failures, past.failing_nodes)


def put_instances(request: Request, indexes: Iterable[int], state: InstanceState | None) -> None:
    for index in indexes:
        request.instances.put(index, _LOADED[state] if state else None)


def is_parked(waiter: Waiter) -> bool:
    return waiter.last_pending is not None and waiter.last_pending.cause == "parked"


def load_service(requests: Hash, cell: Cell, name: str, value: bytes) -> None:
    spec = catalog.parse_service(msgspec.json.decode(value, type=inbound.Service))
    request = cell.requests[SERVICE_PREFIX + name]
    request.body = spec.body
    stored = decode_request(requests[request.id.encode()])
    service = Service(spec, request, stored.changed_at, stored.pause, stored.drained)
    request.service = cell.services[name] = service


def load_allocation(cell: Cell, field: str, value: bytes) -> None:
    stored = _decode_allocation(value)
    if stored.stopping:
        request, index = stopping.stand_in(stored.stopping.request), stored.stopping.index
    else:
        name, _, number = field.rpartition("/")
        request, index = cell.requests[name], int(number)
    node = cell.nodes[stored.node]
    ends_at = inf if stored.ends_at is None else stored.ends_at
    allocation = Allocation(
        stored.allocation,
        request,
        index,
        node,
        read_grants(bytes(stored.grants)),
        read_grants(bytes(stored.pools)) if stored.pools else (),
        intern(stored.ranked_by),
        request.meta if stored.meta == request.meta else stored.meta,
        stored.revision,
        int(stored.allocation.rpartition("-")[2]),
        stored.placed_at,
        stored.replaces,
        stored.image,
        ends_at,
        min(ends_at, stored.notice.deadline) if stored.notice else ends_at,
        stored.alternative,
        stored.notice,
        stored.started,
        stored.started_at,
        is_borrowed=stored.borrowed,
        resized_at=stored.resized_at,
        lost=stored.lost,
        interrupted_at=stored.interrupted_at,
        epoch=stored.epoch,
        handover=stored.stopping.terms if stored.stopping else None,
    )
    if stored.command:
        words = request.requirements.command  # Equal commands share one tuple.
        allocation.command = words if stored.command == words else stored.command
    allocation.attempt = stored.attempt
    if stored.reserved:
        here = Endpoint("node", node.id)
        allocation.paths = tuple(
            [PathGrant((here, to), round(n * ONE)) for to, n in stored.reserved]
        )
    for grant in allocation.grants:
        if grant.resource not in node.resources:
            set_offer(node, grant.resource, WITHDRAWN)
    for grant in allocation.pools:
        if grant.resource not in cell.pools.resources:
            cell.set_pool(grant.resource, None)
    allocation.has_draining_item = bool(cell.items.cordoned) and cell.has_draining_item(allocation)
    cell.add_allocations([allocation])
    request.instances.put(allocation.index, _LOADED[allocation.state])


def load_resolve(cell: Cell, name: str, value: bytes) -> None:
    stored = _decode_resolve(value)
    perf = Perf(**stored.perf) if stored.perf else NO_PERF
    service = cell.services.get(stored.service)
    resolve = cell.resolves[name] = Resolve(
        id=name,
        arrival=stored.arrival,
        token=stored.token,
        since=stored.since,
        query=catalog.Query(stored.service, Endpoint(*stored.caller), perf, stored.avoid),
        ttl=stored.ttl,
        priority=service.spec.requirements.priority if service else 0,
        reused=stored.reused,
        tenant=stored.tenant,
        times_given_way=stored.gave_way,
        hold_from=stored.hold_from,
        replan_at=stored.replan_at,
    )
    if instance := cell.allocations.get(stored.allocation or ""):
        resolve.bind(instance)
        resolve.answered = stored.answered
        if stored.reserved_mbps:
            path = resolve.query.caller, Endpoint("node", instance.node.id)
            resolve.paths = (PathGrant(path, round(stored.reserved_mbps * ONE)),)
            cell.bandwidth.take(resolve.paths, 1)


def load_waiting(cell: Cell, name: str, value: bytes) -> None:
    waiter = cell.requests.get(name) or cell.resolves[name]
    waiter.last_pending = msgspec.json.decode(value, type=outbound.Pending)


def load_closed(cell: Cell, name: str, value: bytes) -> None:
    stored = msgspec.json.decode(value, type=documents.ClosedDocument)
    cell.closed[name] = ClosedRequest(
        parse_body(bytes(stored.body)),
        stored.meta,
        stored.reason,
        stored.results,
        tuple(filter(None, (stored.first_token, stored.token))),
        stored.at,
        stored.earlier,
    )


def load_timer(cell: Cell, field: str, value: bytes) -> None:
    cell.timers[timer_key(field)] = float(value)


def timer_key(field: str) -> tuple[str, Hashable]:
    return _decode_timer_key(field)


def load_meta(cell: Cell, name: str, value: bytes) -> None:
    if name == "strategy":
        cell.strategy = value.decode()
    elif name == "listings":
        cell.listings = msgspec.json.decode(value, type=list[Listing])
    elif name == "workload":
        cell.workload = _workload(value)
    elif name == "queue_order":
        cell.queue_order = value.decode()
    elif name in ("max_grace", "half_life", "min_run"):
        setattr(cell, name, float(value))
    elif name == "keep_history":
        cell.history.keep = float(value)
    elif name == "usage_label":
        cell.history.usage_label = value.decode()
    elif name == "history":
        cell.history.span = msgspec.json.decode(value, type=Span)
    elif name == "history_marks":
        cell.history.marks = msgspec.json.decode(value, type=list[Mark])


def _workload(value: bytes) -> Workload:
    stored = msgspec.json.decode(value, type=documents.WorkloadDocument)
    mix = tuple([(parse_body(bytes(body)), count) for body, count in stored.mix])
    return Workload(stored.group_labels, mix, stored.first_sample, stored.next_sample)


def load_outcome(cell: Cell, name: str, value: bytes) -> None:
    cell.history.outcomes[name] = _decode_outcome(value)


def load_usage(cell: Cell, name: str, value: bytes) -> None:
    stored = msgspec.json.decode(value, type=documents.UsageDocument)
    owner = usage_owner(name)
    held = {resource: n for resource, n in accounting.held_by(cell, owner).items() if n}
    cell.usage.put(owner, Usage(stored.at, stored.average, held))


def usage_owner(field: str) -> str | Account:
    tenant, is_account, user = field.partition("\n")
    return Account(tenant, user) if is_account else tenant


def load_reservations(cell: Cell, name: str, value: bytes) -> None:
    waiter = cell.requests.get(name) or cell.resolves[name]
    tenant = cell.requests[waiter.owner].requirements.tenant
    kept = [
        Reservation(
            each.purpose,
            waiter,
            tenant,
            cell.nodes[each.node],
            read_grants(bytes(each.grants)),
            read_grants(bytes(each.pools)) if each.pools else (),
            each.start,
            inf if each.end is None else each.end,
            each.count,
            each.sure,
            each.index,
            each.serial,
            each.victims,
            each.guaranteed and each.purpose is not BOOKING,
            each.keeps_node,
            alternative=each.alternative,
            is_overdue=each.guaranteed and each.purpose is BOOKING,
        )
        for each in msgspec.json.decode(value, type=list[_RawReservation])
    ]
    cell.timelines.replace(waiter, kept)
    for each in kept:
        if each.purpose is BOOKING and each.is_sure:
            put_instances(cell.requests[name], range(each.index, each.index + each.count), BOOKED)
