"""Items that are out of use: cordoned, draining, or waiting to be cleaned."""

from collections.abc import Iterator

from msgspec import Struct

from scheduler.events.outbound import Placed
from scheduler.resources.items import ItemState
from scheduler.resources.state import ResourceState
from scheduler.specs.nodes import CordonState, ItemKey


class Cleanup(Struct, frozen=True):
    """A released allocation, some of whose items await its node's `cleaned`."""

    placed: Placed
    items: tuple[tuple[ItemKey, float], ...]  # Each item, with its resource's cleanup timeout.


class ItemStatus(Struct, omit_defaults=True):
    cordon: CordonState | None = None  # The cordon or drain in effect.
    planned: list[CordonState] = []
    dirty: list[str] = []  # The allocations after which it is still to be cleaned.

    @property
    def closures(self) -> list[CordonState]:
        return [*([self.cordon] if self.cordon else []), *self.planned]

    @property
    def is_for_good(self) -> bool:
        """Whether the item's cordon has no end, or leads straight into a cordon with no end."""
        ends = self.cordon.ends if self.cordon else None
        return ends is not None and any(c.until is None and c.begins <= ends for c in self.closures)

    @property
    def state(self) -> str | None:
        """Why the item is closed, if it is: "cordoned", "draining" or "cleaning"."""
        return self.cordon.mode if self.cordon else "cleaning" if self.dirty else None

    def __str__(self) -> str:
        if self.cordon is None:
            return "being cleaned" if self.dirty else "due to be out of use"
        return self.cordon.mode + (f": {remark}" if (remark := self.cordon.remark) else "")


class ItemStatuses:
    """Statuses are kept by item name, so they outlast fingerprints. A pool's node is ""."""

    def __init__(self) -> None:
        self.by_node: dict[str, dict[str, dict[str, ItemStatus]]] = {}  # Then resource, then item.
        self.cleanups: dict[str, Cleanup] = {}  # By allocation.
        self.cordoned: dict[ItemKey, None] = {}  # The items with a cordon or drain, now or planned.
        self.planned: dict[ItemKey, None] = {}
        self.planned_in: dict[tuple[str, str], dict[str, ItemStatus]] = {}  # By node and resource.

    def of(self, key: ItemKey) -> ItemStatus:
        return self.of_resource(key.node, key.resource).get(key.item) or ItemStatus()

    def of_resource(self, node: str, resource: str) -> dict[str, ItemStatus]:
        return self.by_node.get(node, {}).get(resource, {})

    def on(self, node: str) -> Iterator[tuple[ItemKey, ItemStatus]]:
        for resource, items in self.by_node.get(node, {}).items():
            for item, status in items.items():
                yield ItemKey(node, resource, item), status

    def uncleaned(self, node: str) -> list[Placed]:
        """The released allocations of a node that await its `cleaned`."""
        names = {name for at in (node, "") for _, status in self.on(at) for name in status.dirty}
        found = [self.cleanups[name].placed for name in sorted(names)]
        return [each for each in found if each.node == node]

    def put(self, key: ItemKey, status: ItemStatus, resource: ResourceState | None) -> None:
        """Sets an item's status, and opens or closes it in its `resource`."""
        on_node = self.by_node.setdefault(key.node, {})
        (items := on_node.setdefault(key.resource, {}))[key.item] = status
        for index, is_listed in ((self.cordoned, status.closures), (self.planned, status.planned)):
            if is_listed:
                index[key] = None
            else:
                index.pop(key, None)
        (planned := self.planned_in.setdefault(key[:2], {}))[key.item] = status
        if not status.planned:
            del planned[key.item]
            if not planned:
                del self.planned_in[key[:2]]
        if not (status.closures or status.dirty):
            del items[key.item]
            if not items:
                del on_node[key.resource]
                if not on_node:
                    del self.by_node[key.node]
        _apply(status, key.item, resource)

    def apply(self, node: str, resource: ResourceState) -> None:
        """Closes the items that are out of use, in a resource whose offer is new."""
        for item, status in self.of_resource(node, resource.name).items():
            _apply(status, item, resource)


def _apply(status: ItemStatus, item: str, resource: ResourceState | None) -> None:
    if isinstance(resource, ItemState):
        bit = resource.items.set_of([item])
        resource.closed_for_good = resource.closed_for_good & ~bit | bit * status.is_for_good
        resource.close(resource.closed & ~bit | bit * bool(status.state))
