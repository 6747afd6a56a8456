"""One resource of a node or a pool: what is free, its items, and who holds what."""

from collections.abc import Iterable, Mapping

import msgspec

from allot.views import stopping
from allot.views.values import View, declared_unit, unit_field
from scheduler.events.quantities import ONE, to_number
from scheduler.model.cell import Cell
from scheduler.model.covers import is_borrowed
from scheduler.model.entities import Allocation
from scheduler.model.item_status import ItemStatus
from scheduler.resources.items import ItemState
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Grant
from scheduler.specs.offers import ItemSet

_ITEMS_SHOWN = 256


def resource(cell: Cell, each: ResourceState) -> View:
    """A resource's totals. Its `capacity` is the sum of `used`, `free` and any `out_of_use`."""
    offer, unit = each.offer, unit_field(each.name, declared_unit(cell, each))
    if offer.kind == "ratio":
        return {"kind": offer.kind, "used": to_number(each.used)} | unit
    closed = out_of_use(each)
    view = {
        "kind": offer.kind,
        "capacity": to_number(offer.capacity),
        "used": to_number(offer.capacity - each.free),
        "free": to_number(each.free - closed),
    }
    rare = {"out_of_use": closed, "deficit": each.deficit}
    view |= {name: to_number(amount) for name, amount in rare.items() if amount}
    if offer.cleanup_timeout:
        view["cleanup_timeout"] = offer.cleanup_timeout
    return view if offer.items else view | unit


def out_of_use(each: ResourceState) -> int:
    """What nobody holds of the items that are cordoned, draining or not yet cleaned."""
    if not (isinstance(each, ItemState) and each.closed):
        return 0
    held = sum([each.held[item] for item in each.items.names(each.closed & each.taken)])
    return each.closed.bit_count() * ONE - held


def holders(
    cell: Cell,
    of: ResourceState,
    held: Iterable[tuple[Allocation, Grant]],
    statuses: Mapping[str, ItemStatus],
) -> View:
    """Who holds how much, and each listed, held or closed item. A ratio's holder has a `share`."""
    found, offered = [], of.offer.items
    listed = offered.listed[:_ITEMS_SHOWN] if offered else ()
    items = {name: item(of, name) for name in listed}
    for holder, grant in held:
        if grant.resource == of.name:
            is_ratio = of.offer.kind == "ratio" and of.used
            ratio = {"share": round(grant.amount / of.used, 4)} if is_ratio else {}
            found.append(_who(cell, holder) | {"amount": to_number(grant.amount)} | ratio)
            for name in grant.items:
                shown = items[name] = items.get(name) or item(of, name)
                shown.setdefault("holders", []).append(item_holder(cell, holder, grant))
    closed = sorted([name for name in statuses if of.is_closed(name)])
    for name in dict.fromkeys([*filter(items.__contains__, statuses), *closed[:_ITEMS_SHOWN]]):
        if status := statuses[name].state:
            items[name] = (items.get(name) or item(of, name)) | {"status": status}
    ranges = {"ranges": offered.ranges} if offered and offered.ranges else {}
    return {"holders": found, "items": list(items.values())} | ranges


def _who(cell: Cell, holder: Allocation) -> View:
    who: View = {"request": holder.request.id, "index": holder.index}
    if holder.handover:
        return who | stopping.handover(holder)
    return who | {"borrowed": True} if is_borrowed(cell, holder) else who


def item_holder(cell: Cell, holder: Allocation, grant: Grant) -> View:
    size = {"amount": grant.published.amount} if grant.published.amount else {}
    return _who(cell, holder) | {"share": _share(grant)} | size


def _share(grant: Grant) -> float:
    """A share by size may be too small to show in thousandths."""
    return to_number(grant.share) or grant.published.share or 0


def item(of: ResourceState, name: str) -> View:
    offered: ItemSet | None = of.offer.items
    if offered is None or (position := offered.position(name)) is None:
        return {"id": name, "vanished": True}
    view: View = {"id": name}
    if position < len(offered.listed):
        view["labels"] = offered.labels(position)
    if capacity := offered.capacities.get(position):
        view |= {"capacity": to_number(capacity)} | unit_field(of.name, of.offer.unit)
    return view


def grants(cell: Cell, held: Iterable[Grant], resources: Mapping[str, ResourceState]) -> View:
    """Grants as they are published, with the `unit` of each amount."""
    found = {}
    for each in held:
        view = {k: v for k, v in msgspec.structs.asdict(each.published).items() if v}
        if "amount" in view and (of := resources.get(each.resource)):
            view |= unit_field(of.name, declared_unit(cell, of))
        found[each.resource] = view
    return found
