"""Cordons and drains of nodes and of items, and the items that wait to be cleaned."""

from collections import Counter
from collections.abc import Sequence

from msgspec import UNSET
from msgspec.structs import asdict

from allot.views.types.cordons import AwaitedCleanup, CordonView, ItemStatusView, SubjectView
from allot.views.values import moment
from scheduler.events.outbound import Placed
from scheduler.model.cell import Cell
from scheduler.specs.nodes import CordonState, ItemKey, Subject

_ITEMS_SHOWN = 256


def subject(of: Subject) -> SubjectView:
    """The fields by which a `cordon` event names a node or an item."""
    if not isinstance(of, ItemKey):
        return SubjectView(id=of)
    if of.node:
        return SubjectView(id=of.node, resource=of.resource, item=of.item)
    return SubjectView(id=None, pool=of.resource, item=of.item)


def cordon(each: CordonState, of: Subject | None = None) -> CordonView:
    is_drain = each.mode == "draining"
    return CordonView(
        **asdict(subject(of or each.id)),
        type="drain" if is_drain else "cordon",
        start_at=moment(each.start_at),
        until=moment(each.until),
        reason=each.reason,
        deadline=each.deadline if is_drain else UNSET,
        let_finish=each.let_finish if is_drain else None,
    )


def cordon_in_effect(cell: Cell, of: Subject) -> CordonView | None:
    present = cell.cordon_of(of)
    return cordon(present, of) if present else None


def planned_cordons(cell: Cell, of: Subject) -> list[CordonView]:
    """The cordons and drains of a node or an item, apart from the one in effect."""
    first = 1 if cell.cordon_of(of) else 0
    return [cordon(each, of) for each in cell.closures(of)[first:]]


def item_status(cell: Cell, key: ItemKey) -> ItemStatusView:
    status, cleanups = cell.items.of(key), cell.items.cleanups
    return ItemStatusView(
        **asdict(subject(key)),
        status=status.state or "ready",
        offered=is_offered(cell, key),
        cordon=cordon_in_effect(cell, key),
        planned=planned_cordons(cell, key),
        cleanups=[_cleanup(cleanups[name].placed) for name in status.dirty],
    )


def items_with_status(cell: Cell, node: str, resource: str | None = None) -> list[ItemKey]:
    """Returns a node's items that are out of use, or soon will be. For a pool, `node` is ""."""
    offers = cell.items.by_node.get(node, {})
    names = offers if resource is None else offers.keys() & {resource}
    return sorted([ItemKey(node, name, item) for name in names for item in offers[name]])


def first_item_statuses(cell: Cell, keys: Sequence[ItemKey]) -> list[ItemStatusView]:
    return [item_status(cell, key) for key in keys[:_ITEMS_SHOWN]]


def closed_counts(cell: Cell, node: str) -> Counter[str]:
    """How many of a node's offered items are cordoned, draining or being cleaned."""
    found = cell.items.on(node)
    return Counter(each.state for key, each in found if each.state and is_offered(cell, key))


def is_offered(cell: Cell, key: ItemKey) -> bool:
    items = resource.offer.items if (resource := cell.resource_of(key)) else None
    return items is not None and items.position(key.item) is not None


def _cleanup(placed: Placed) -> AwaitedCleanup:
    return AwaitedCleanup(
        allocation=placed.allocation, request=placed.request, index=placed.index, node=placed.node
    )
