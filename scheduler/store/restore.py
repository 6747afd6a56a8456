"""From a snapshot to a cell. Totals are recomputed from the allocations, never read.

Each format only adds fields, so an earlier one is read as it is, and each entry keeps its form
until it next changes. migration.py has what a leader changes when it first takes such a cell.
"""

from collections.abc import Callable
from functools import partial
from itertools import count, islice
from math import inf
from sys import intern
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.json import Decoder

from scheduler.events import inbound, outbound
from scheduler.events.quantities import ONE
from scheduler.model import accounting, stopping
from scheduler.model.cell import Cell
from scheduler.model.entities import (
    Allocation,
    ClosedRequest,
    Failures,
    Listing,
    Request,
    Resolve,
    Service,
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
from scheduler.policy import order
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
from scheduler.store.keys import ledger_key
from scheduler.store.snapshot import Hash, Snapshot

_LOADED = {state: Instance(state, 0.0) for state in InstanceState}
_Row = Annotated[int, msgspec.Meta(ge=0, le=2**22)]
_DAMAGE = (ValueError, LookupError, TypeError, msgspec.DecodeError)


class Damage(NamedTuple):
    """An entry that was left out, because it cannot be read or what it belongs to is gone."""

    key: str
    field: str | None


class _RawAllocation(documents.AllocationDocument):
    grants: Raw  # Most allocations have the same grants as many others, so they are parsed once.
    pools: Raw = Raw()


class _RawReservation(documents.ReservationDocument):
    grants: Raw
    pools: Raw = Raw()


_decode_request = Decoder(documents.RequestDocument).decode
_decode_allocation = Decoder(_RawAllocation).decode
_decode_resolve = Decoder(documents.ResolveDocument).decode
_decode_outcome = Decoder(Outcome).decode


def restore(snapshot: Snapshot) -> tuple[Cell, list[Damage]]:
    incarnation = snapshot.hashes["meta"].get(b"incarnation", b"a").decode()
    cell = Cell(snapshot.counter("epoch", 1), incarnation)
    cell.seq, cell.arrivals, cell.serial = map(snapshot.counter, ("seq", "arrivals", "serial"))
    damage: list[Damage] = []

    def each(key: str, read: Callable[[Cell, str, bytes], None]) -> None:
        # Redis lists a large hash in an order of its own, which must decide nothing.
        for field, value in sorted(snapshot.hashes[key].items()):
            try:
                read(cell, field.decode(), value)
            except _DAMAGE:
                damage.append(Damage(key, field.decode(errors="surrogateescape")))

    each("admissions", _cordon)
    each("planned", _planned)
    # Nodes that have no stored row get the rows that are left.
    for (kind, name), fields in sorted(snapshot.ledgers.items(), key=lambda e: b"row" not in e[1]):
        try:
            if kind != "link":  # All that a link's ledger has follows from other keys.
                {"node": _node, "pool": _pool, "tenant": _tenant}[kind](cell, name, fields)
        except _DAMAGE:
            damage.append(Damage(ledger_key((kind, name)), None))
    each("item_cordons", _item_cordons)
    each("cleanups", _cleanup)
    each("links", _link)
    each("requests", _request)
    each("services", partial(_service, snapshot.hashes["requests"]))
    each("allocations", _allocation)
    each("resolves", _resolve)
    each("reservations", _reservations)
    each("waiting", _waiting)
    each("ended", _closed)
    each("timers", _timer)
    each("meta", _meta)
    each("outcomes", _outcome)
    each("usage", _usage)
    _put_in_order(cell)
    cell.links.altered.clear()
    cell.bandwidth.drain()
    for request in cell.requests.values():
        if not request.id.startswith(SERVICE_PREFIX):
            _account_for_instances(request)
        elif request.service is None:
            damage.append(Damage("requests", request.id))
    return cell, damage


def restore_to_read(snapshot: Snapshot) -> tuple[Cell, list[Damage]]:
    """The cell as its leader has it. A new leader gives what was parked another try instead."""
    cell, damage = restore(snapshot)
    for waiter in (*cell.requests.values(), *cell.resolves.values()):
        waiter.parked = waiter.last_pending is not None and waiter.last_pending.cause == "parked"
    order.rank_again(cell)
    return cell, damage


def _put_in_order(cell: Cell) -> None:
    """Puts the oldest first, in what is dropped by age."""
    outcomes = cell.history.outcomes
    for name in sorted(outcomes, key=lambda each: outcomes[each].number):
        outcomes.move_to_end(name)
    for name in sorted(cell.closed, key=lambda each: cell.closed[each].at or 0.0):
        cell.closed.move_to_end(name)
    for name, usage in sorted(cell.usage.by_tenant.items(), key=lambda each: each[1].at):
        cell.usage.put(name, usage)


def _cordon(cell: Cell, name: str, value: bytes) -> None:
    cell.cordons[name] = msgspec.json.decode(value, type=nodes.CordonState)


def _planned(cell: Cell, name: str, value: bytes) -> None:
    cell.planned[name] = msgspec.json.decode(value, type=list[nodes.CordonState])


def _item_cordons(cell: Cell, field: str, value: bytes) -> None:
    key = msgspec.json.decode(field, type=nodes.ItemKey)
    cell.items.put(key, msgspec.json.decode(value, type=ItemStatus), cell.resource_of(key))


def _cleanup(cell: Cell, name: str, value: bytes) -> None:
    cell.items.cleanups[name] = cleanup = msgspec.json.decode(value, type=Cleanup)
    for key, _ in cleanup.items:
        (status := cell.items.of(key)).dirty.append(name)
        cell.items.put(key, status, cell.resource_of(key))


def _node(cell: Cell, name: str, fields: Hash) -> None:
    written = msgspec.json.decode(fields[b"fingerprint"], type=inbound.Node)
    row = msgspec.json.decode(fields[b"row"], type=_Row) if b"row" in fields else None
    node = cell.set_node(nodes.parse_node(written), row)
    node.is_row_stored = row is not None
    node.down = fields.get(b"status") == b"down"
    for resource in node.resources.values():
        _rotation(resource, fields)


def _pool(cell: Cell, name: str, fields: Hash) -> None:
    written = fields.get(b"pool")
    spec = catalog.parse_pool(msgspec.json.decode(written, type=inbound.Pool)) if written else None
    cell.set_pool(name, spec)
    _rotation(cell.pools.resources[name], fields)


def _rotation(resource: ResourceState, fields: Hash) -> None:
    if resource.offer.items and (stored := fields.get(f"rotation:{resource.name}".encode())):
        resource.rotation = Rotation(*msgspec.json.decode(stored, type=tuple[int, tuple[int, ...]]))


def _tenant(cell: Cell, name: str, fields: Hash) -> None:
    if written := fields.get(b"quota"):
        quota = quotas.parse_quota(msgspec.json.decode(written, type=inbound.Quota))
        accounting.set_quota(cell, name, quota)


def _link(cell: Cell, field: str, value: bytes) -> None:
    key = msgspec.json.decode(field, type=tuple[str, Endpoint, Endpoint])
    link = msgspec.json.decode(value, type=documents.LinkDocument)
    cell.links.set(key, Measurement(*key, link.value, link.ttl))
    cell.links.measured_at[key] = link.at


def _request(cell: Cell, name: str, value: bytes) -> None:
    stored = _decode_request(value)
    body = parse_body(bytes(stored.body))
    request = Request(
        id=name,
        arrival=stored.arrival,
        priority=body.spec.requirements.priority,
        token=stored.token,
        since=stored.since,
        body=body,
        meta=stored.meta or NO_META,
        revision=stored.revision,
        attempt=stored.attempt,
        closing=stored.closing,
        is_announcing=stored.announcing,
        is_rebalancing=stored.rebalancing,
        is_broken=stored.broken,
        opened_at=stored.opened_at,
        unmeetable=stored.unmeetable,
        results=stored.results,
        waited=stored.waited,
        lacks_room_since=stored.lacks_room_since,
        times_given_way=stored.gave_way,
        hold_from=stored.hold_from,
        replan_at=stored.replan_at,
        tokens=stored.tokens or (stored.token,),
        is_locked=stored.locked,
        has_stopped=stored.stopped,
    )
    cell.set_unmet(request, stored.unmet)
    if stored.waiting:
        _load(request, from_ranges(stored.waiting), PENDING)
    if body.spec.wait is not None and stored.waiting:
        request.instances.set_waits(stored.waits or ((0, stored.since or stored.opened_at or 0.0),))
    if past := stored.history:
        _load(request, from_ranges(past.finished), FINISHED)
        _load(request, from_ranges(past.dropped), TIMED_OUT)
        _load(request, from_ranges(past.delayed), BACKOFF)
        _load(request, from_ranges(past.failed), FAILED)
        if past.failures or past.failing_nodes:
            request.failures = Failures(past.failures, past.failing_nodes)
    cell.add_request(request)


def _load(request: Request, indexes: list[int], state: InstanceState) -> None:
    for index in indexes:
        request.instances.put(index, _LOADED[state])


def _service(requests: Hash, cell: Cell, name: str, value: bytes) -> None:
    spec = catalog.parse_service(msgspec.json.decode(value, type=inbound.Service))
    request = cell.requests[SERVICE_PREFIX + name]
    request.body = spec.body
    changed_at = _decode_request(requests[request.id.encode()]).changed_at
    request.service = cell.services[name] = Service(spec, request, changed_at)


def _allocation(cell: Cell, field: str, value: bytes) -> None:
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


def _resolve(cell: Cell, name: str, value: bytes) -> None:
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


def _waiting(cell: Cell, name: str, value: bytes) -> None:
    waiter = cell.requests.get(name) or cell.resolves[name]
    waiter.last_pending = msgspec.json.decode(value, type=outbound.Pending)


def _closed(cell: Cell, name: str, value: bytes) -> None:
    stored = msgspec.json.decode(value, type=documents.ClosedDocument)
    cell.closed[name] = ClosedRequest(
        parse_body(bytes(stored.body)),
        stored.meta,
        stored.reason,
        stored.results,
        tuple(filter(None, (stored.first_token, stored.token))),
        stored.at,
    )


def _timer(cell: Cell, field: str, value: bytes) -> None:
    key = msgspec.json.decode(field, type=tuple[str, str | tuple[str | int, ...]])
    cell.timers[key] = float(value)


def _meta(cell: Cell, name: str, value: bytes) -> None:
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
    elif name == "history":
        cell.history.span = msgspec.json.decode(value, type=Span)
    elif name == "history_marks":
        cell.history.marks = msgspec.json.decode(value, type=list[Mark])


def _workload(value: bytes) -> Workload:
    stored = msgspec.json.decode(value, type=documents.WorkloadDocument)
    mix = tuple([(parse_body(bytes(body)), count) for body, count in stored.mix])
    return Workload(stored.group_labels, mix, stored.first_sample, stored.next_sample)


def _outcome(cell: Cell, name: str, value: bytes) -> None:
    cell.history.outcomes[name] = _decode_outcome(value)


def _usage(cell: Cell, name: str, value: bytes) -> None:
    stored = msgspec.json.decode(value, type=documents.UsageDocument)
    held = accounting.own_use(cell, name)[0]
    cell.usage.by_tenant[name] = Usage(stored.at, stored.average, held)


def _reservations(cell: Cell, name: str, value: bytes) -> None:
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
            _load(cell.requests[name], list(range(each.index, each.index + each.count)), BOOKED)


def _account_for_instances(request: Request) -> None:
    """Has an instance wait again if its allocation was dropped as damaged."""
    instances = request.instances
    if (missing := request.body.spec.count - len(instances.by_index)) > 0 and not request.closing:
        vacant = (index for index in count() if index not in instances.by_index)
        _load(request, list(islice(vacant, missing)), PENDING)
