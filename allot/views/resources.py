"""One resource of a node or a pool: what is free, its items, and who holds what."""

from collections.abc import Iterable, Mapping

from msgspec.structs import asdict

from allot.views import stopping
from allot.views.types.allocations import GrantView
from allot.views.types.resources import (
    Holder,
    ItemHolder,
    ResourceDetail,
    ResourceHolder,
    ResourceItem,
    ResourceView,
)
from allot.views.values import declared_unit, shown_unit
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


def resource(cell: Cell, each: ResourceState) -> ResourceView:
    offer, unit = each.offer, shown_unit(each.name, declared_unit(cell, each))
    if offer.kind == "ratio":
        return ResourceView(kind=offer.kind, used=to_number(each.used), unit=unit)
    closed = out_of_use(each)
    return ResourceView(
        kind=offer.kind,
        capacity=to_number(offer.capacity),
        used=to_number(offer.capacity - each.free),
        free=to_number(each.free - closed),
        out_of_use=to_number(closed) if closed else None,
        deficit=to_number(each.deficit) if each.deficit else None,
        cleanup_timeout=offer.cleanup_timeout or None,
        unit="" if offer.items else unit,
    )


def out_of_use(each: ResourceState) -> int:
    """Returns the unheld amount of the items that are cordoned, draining or not yet cleaned."""
    if not (isinstance(each, ItemState) and each.closed):
        return 0
    held = sum([each.held.get(item, 0) for item in each.items.names(each.closed & each.taken)])
    return each.closed.bit_count() * ONE - held


def resource_detail(
    cell: Cell,
    of: ResourceState,
    held: Iterable[tuple[Allocation, Grant]],
    statuses: Mapping[str, ItemStatus],
) -> ResourceDetail:
    """A resource with who holds how much, and each listed, held or closed item."""
    holders, offered = [], of.offer.items
    listed = offered.listed[:_ITEMS_SHOWN] if offered else ()
    items = {name: item(of, name) for name in listed}
    for holder, grant in held:
        if grant.resource == of.name:
            holders.append(_resource_holder(cell, of, holder, grant))
            for name in grant.items:
                shown = items[name] = items.get(name) or item(of, name)
                shown.holders.append(item_holder(cell, holder, grant))
    closed = sorted([name for name in statuses if of.is_closed(name)])
    for name in dict.fromkeys([*filter(items.__contains__, statuses), *closed[:_ITEMS_SHOWN]]):
        if status := statuses[name].state:
            shown = items[name] = items.get(name) or item(of, name)
            shown.status = status
    return ResourceDetail(
        **asdict(resource(cell, of)),
        holders=holders,
        items=list(items.values()),
        ranges=[list(each) for each in offered.ranges] if offered else [],
    )


def _resource_holder(
    cell: Cell, of: ResourceState, holder: Allocation, grant: Grant
) -> ResourceHolder:
    is_ratio = of.offer.kind == "ratio" and of.used
    return ResourceHolder(
        **asdict(_holder(cell, holder)),
        amount=to_number(grant.amount),
        share=round(grant.amount / of.used, 4) if is_ratio else None,
    )


def _holder(cell: Cell, holder: Allocation) -> Holder:
    return Holder(
        request=holder.request.id,
        index=holder.index,
        tenant=None if holder.handover else holder.request.requirements.tenant,
        borrowed=not holder.handover and is_borrowed(cell, holder),
        handover=stopping.handover(holder),
    )


def item_holder(cell: Cell, holder: Allocation, grant: Grant) -> ItemHolder:
    size = grant.published.amount or None
    return ItemHolder(**asdict(_holder(cell, holder)), share=_share(grant), amount=size)


def _share(grant: Grant) -> float:
    """A share by size may be too small to show in thousandths."""
    return to_number(grant.share) or grant.published.share or 0


def item(of: ResourceState, name: str) -> ResourceItem:
    offered: ItemSet | None = of.offer.items
    if offered is None or (position := offered.position(name)) is None:
        return ResourceItem(id=name, vanished=True)
    view = ResourceItem(id=name)
    if position < len(offered.listed):
        view.labels = offered.labels(position)
    if capacity := offered.capacities.get(position):
        view.capacity, view.unit = to_number(capacity), shown_unit(of.name, of.offer.unit)
    return view


def grants(
    cell: Cell, held: Iterable[Grant], resources: Mapping[str, ResourceState]
) -> dict[str, GrantView]:
    """Grants as they are published, with the `unit` of each amount."""
    found = {}
    for each in held:
        published = each.published
        view = found[each.resource] = GrantView(
            kind=published.kind,
            amount=published.amount or None,
            items=list(published.items),
            share=published.share or None,
            labels=published.labels or None,
            capacity=published.capacity or None,
        )
        if view.amount and (of := resources.get(each.resource)):
            view.unit = shown_unit(of.name, declared_unit(cell, of))
    return found
