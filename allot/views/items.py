"""The items of a node or a pool as one list, with their holders."""

from collections.abc import Iterable

from msgspec.structs import asdict

from allot.views.cordons import item_status
from allot.views.resources import item, item_holder
from allot.views.types.resources import ItemView
from scheduler.model.cell import Cell
from scheduler.resources.state import ResourceState
from scheduler.specs.nodes import ItemKey

_HOLDERS_SHOWN = 20


class ItemList:
    """The items of some resources of one node. For a pool, the node is ""."""

    def __init__(self, cell: Cell, node: str, resources: Iterable[ResourceState]) -> None:
        self._cell, self._node = cell, node
        self._resources = {each.name: each for each in resources}

    def matching(self, part: str) -> list[ItemKey]:
        """Returns the items whose id contains `part`: closed ones, then held, then free."""
        wanted = part.casefold()
        found: list[ItemKey] = []
        for name, each in sorted(self._resources.items()):
            statuses = self._cell.items.of_resource(self._node, name)
            listed = each.offer.items.listed if each.offer.items else ()
            ids = dict.fromkeys([*listed, *unlisted(self._cell, self._node, each)])
            ranked = sorted(ids, key=lambda i: (i not in statuses, i not in each.held))
            found += [ItemKey(self._node, name, i) for i in ranked if wanted in i.casefold()]
        return found

    def view(self, key: ItemKey) -> ItemView:
        of, holders = self._resources[key.resource], self._cell.holders(key)
        shown = [
            item_holder(self._cell, each, grant)
            for each in holders[:_HOLDERS_SHOWN]
            for grant in (each.grants if key.node else each.pools)
            if grant.resource == key.resource and key.item in grant.items
        ]
        offered = item(of, key.item)
        return ItemView(
            **asdict(item_status(self._cell, key)),
            labels=offered.labels,
            capacity=offered.capacity,
            unit=offered.unit,
            vanished=offered.vanished,
            holders=shown,
            holders_total=len(holders),
        )


def unlisted(cell: Cell, node: str, of: ResourceState) -> list[str]:
    """Returns the held or closed items that belong to a range, or are no longer offered."""
    offered, statuses = of.offer.items, cell.items.of_resource(node, of.name)
    if not (of.held or statuses):
        return []
    found = {*of.held, *statuses}.difference(offered.listed if offered else ())
    return sorted(found, key=lambda each: (len(each), each))
