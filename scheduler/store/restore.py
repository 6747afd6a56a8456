"""From a snapshot to a cell. Totals are recomputed from the allocations, never read."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from itertools import count, islice
from sys import intern
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.json import Decoder

from scheduler.engine import resolves, services
from scheduler.events import inbound, outbound
from scheduler.events.quantities import from_number
from scheduler.model.cell import Cell
from scheduler.model.entities import (
    Allocation,
    Ended,
    History,
    Hold,
    Request,
    Resolve,
    Service,
    Tenant,
)
from scheduler.model.rotation import Rotation
from scheduler.model.stock import Stock
from scheduler.specs import catalog, nodes
from scheduler.specs.asks import Grant
from scheduler.specs.network import NO_PERF, End, Perf, Reading
from scheduler.specs.offers import WITHDRAWN
from scheduler.specs.requests import NO_META, SERVICE_PREFIX, parse_body
from scheduler.store import documents
from scheduler.store.documents import from_ranges
from scheduler.store.keys import ledger_key
from scheduler.store.snapshot import Hash, Snapshot

_DAMAGE = (ValueError, LookupError, TypeError, msgspec.DecodeError)


class Damage(NamedTuple):
    """An entry that was left out, because it cannot be read or what it belongs to is gone."""

    key: str
    field: str | None


class _RawAllocation(documents.AllocationDocument):
    grants: Raw  # Most allocations have the same grants as many others, so they are parsed once.
    pools: Raw = Raw()


_decode_request = Decoder(documents.RequestDocument).decode
_decode_allocation = Decoder(_RawAllocation).decode
_decode_resolve = Decoder(documents.ResolveDocument).decode
_decode_exactly = Decoder(float_hook=Decimal).decode


def restore(snapshot: Snapshot) -> tuple[Cell, list[Damage]]:
    incarnation = snapshot.hashes["meta"].get(b"incarnation", b"a").decode()
    cell = Cell(snapshot.counter("epoch", 1), incarnation)
    cell.seq, cell.arrivals, cell.serial = map(snapshot.counter, ("seq", "arrivals", "serial"))
    damage: list[Damage] = []

    def each(key: str, read: Callable[[Cell, str, bytes], None]) -> None:
        for field, value in snapshot.hashes[key].items():
            try:
                read(cell, field.decode(), value)
            except _DAMAGE:
                damage.append(Damage(key, field.decode(errors="surrogateescape")))

    each("admissions", _admission)
    for (kind, name), fields in snapshot.ledgers.items():
        try:
            {"node": _node, "pool": _pool, "tenant": _tenant}[kind](cell, name, fields)
        except _DAMAGE:
            damage.append(Damage(ledger_key((kind, name)), None))
    each("links", _link)
    each("requests", _request)
    each("services", _service)
    each("allocations", _allocation)
    each("resolves", _resolve)
    each("waiting", _waiting)
    each("ended", _ended)
    each("meta", _meta)
    for request in list(cell.requests.values()):
        if request.service and request.service not in cell.services:
            damage.append(Damage("requests", request.id))
        _account_for_instances(request)
    return cell, damage


def restore_to_read(snapshot: Snapshot) -> tuple[Cell, list[Damage]]:
    """The cell as its leader has it. A new leader gives what was parked another try instead."""
    cell, damage = restore(snapshot)
    for waiter in (*cell.requests.values(), *cell.resolves.values()):
        waiter.parked = waiter.told is not None and waiter.told.cause == "parked"
    return cell, damage


def _admission(cell: Cell, name: str, value: bytes) -> None:
    cell.admissions[name] = msgspec.json.decode(value, type=nodes.Admission)


def _node(cell: Cell, name: str, fields: Hash) -> None:
    written = msgspec.json.decode(fields[b"fingerprint"], type=inbound.Node)
    node = cell.set_node(nodes.parse_node(written))
    node.down = fields.get(b"status") == b"down"
    for stock in node.stocks.values():
        _rotation(stock, fields)


def _pool(cell: Cell, name: str, fields: Hash) -> None:
    written = fields.get(b"pool")
    spec = catalog.parse_pool(msgspec.json.decode(written, type=inbound.Pool)) if written else None
    _rotation(cell.set_pool(name, spec).stock, fields)


def _rotation(stock: Stock, fields: Hash) -> None:
    if stock.offer.items and (stored := fields.get(f"rotation:{stock.resource}".encode())):
        stock.rotation = Rotation(*msgspec.json.decode(stored, type=tuple[int, list[int]]))


def _tenant(cell: Cell, name: str, fields: Hash) -> None:
    if written := fields.get(b"quota"):
        quota = catalog.parse_quota(msgspec.json.decode(written, type=inbound.Quota))
        cell.tenants[name] = Tenant(quota)


def _link(cell: Cell, field: str, value: bytes) -> None:
    metric, source, target = msgspec.json.decode(field, type=tuple[str, End, End])
    link = msgspec.json.decode(value, type=documents.LinkDocument)
    cell.links.record(Reading(metric, source, target, link.value, link.ttl))


def _request(cell: Cell, name: str, value: bytes) -> None:
    stored = _decode_request(value)
    request = Request(
        id=name,
        arrival=stored.arrival,
        token=stored.token,
        since=stored.since,
        body=parse_body(bytes(stored.body)),
        meta=stored.meta or NO_META,
        revision=stored.revision,
        attempt=stored.attempt,
        service=stored.service,
    )
    if stored.waiting:
        request.waiting = dict.fromkeys(from_ranges(stored.waiting), 0.0)
    if past := stored.history:
        sets = [set(from_ranges(each)) for each in (past.finished, past.dropped, past.delayed)]
        request.history = History(sets[0], sets[1], sets[2], past.failures, past.failing_nodes)
    cell.add_request(request)


def _service(cell: Cell, name: str, value: bytes) -> None:
    spec = catalog.parse_service(msgspec.json.decode(value, type=inbound.Service))
    request = cell.requests[SERVICE_PREFIX + name]
    request.body = services.body_of(spec)
    cell.services[name] = Service(spec, request)


def _allocation(cell: Cell, field: str, value: bytes) -> None:
    stored = _decode_allocation(value)
    name, _, index = field.rpartition("/")
    request, node = cell.requests[name], cell.nodes[stored.node]
    allocation = Allocation(
        stored.allocation,
        request,
        int(index),
        node,
        _grants(bytes(stored.grants)),
        _grants(bytes(stored.pools)) if stored.pools else (),
        intern(stored.ranked_by),
        request.meta if stored.meta == request.meta else stored.meta,
        stored.revision,
        int(stored.allocation.rpartition("-")[2]),
        stored.started,
        stored.replaces,
        stored.image,
    )
    for grant in allocation.grants:
        if grant.resource not in node.stocks:
            node.stocks[grant.resource] = Stock(("node", node.id), grant.resource, WITHDRAWN)
    for grant in allocation.pools:
        if grant.resource not in cell.pools:
            cell.set_pool(grant.resource, None)
    cell.occupy(allocation)
    if allocation.revision != request.revision:
        request.stale[allocation.index] = None


@lru_cache(4096)
def _grants(written: bytes) -> tuple[Grant, ...]:
    grants: dict[str, dict[str, Any]] = _decode_exactly(written)
    return tuple(_grant(name, **fields) for name, fields in grants.items())


def _grant(name: str, kind: str, amount: Any = None, items: Any = (), share: Any = 1) -> Grant:
    if amount is not None:
        return Grant.of_amount(name, kind, from_number(amount))
    return Grant.of_items(name, kind, tuple(items), from_number(share))


def _resolve(cell: Cell, name: str, value: bytes) -> None:
    stored = _decode_resolve(value)
    perf = Perf(**stored.perf) if stored.perf else NO_PERF
    service = cell.services.get(stored.service)
    resolve = cell.resolves[name] = Resolve(
        id=name,
        arrival=stored.arrival,
        token=stored.token,
        since=stored.since,
        question=catalog.Question(stored.service, End(*stored.caller), perf),
        ttl=stored.ttl,
        service_priority=service.spec.placement.priority if service else 0,
        reused=stored.reused,
    )
    if instance := cell.allocations.get(stored.allocation or ""):
        resolves.bind(resolve, instance)
        resolve.answered = stored.answered


def _waiting(cell: Cell, name: str, value: bytes) -> None:
    waiter = cell.requests.get(name) or cell.resolves[name]
    waiter.told = msgspec.json.decode(value, type=outbound.Pending)


def _ended(cell: Cell, name: str, value: bytes) -> None:
    stored = msgspec.json.decode(value, type=documents.EndedDocument)
    cell.ended[name] = Ended(parse_body(bytes(stored.body)), stored.meta, stored.reason)


def _meta(cell: Cell, name: str, value: bytes) -> None:
    if name == "strategy":
        cell.strategy = value.decode()
    elif name == "hold":
        stored = msgspec.json.decode(value, type=documents.HoldDocument)
        waiter = cell.requests.get(stored.request) or cell.resolves[stored.request]
        held = {cell.nodes[node] for node in stored.nodes}
        cell.hold = Hold(waiter, cell.requests[waiter.owner].placement, stored.instances, held)


def _account_for_instances(request: Request) -> None:
    """An instance whose allocation was dropped as damaged waits again."""
    known = len(request.allocations) + len(request.waiting) + request.delayed + request.done
    if known < request.body.spec.count and not request.service:
        past = request.history or History()
        taken = {*request.allocations, *request.waiting, *past.finished, *past.dropped}
        vacant = (i for i in count() if i not in taken and i not in past.delayed)
        request.waiting |= dict.fromkeys(islice(vacant, request.body.spec.count - known), 0.0)
