"""Reserved bandwidth.

Bandwidth is reserved on a path, and counts against whichever link serves that path now. So it moves
when a more specific measurement appears or its link expires, and a link may be overdrawn.

- With no measurement left, a reservation counts nowhere until its path is measured again.
- Both directions share a link if only one is measured.
- An unmeasured path within a site counts against that site's bound, and takes nothing of the link
  that gave the bound.
- A need of a request or a service reserves the path to the best instance at placement, and stays on
  that path.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from msgspec import Struct

from scheduler.events.quantities import ONE
from scheduler.model.entities import Allocation
from scheduler.model.links import LinkKey, Links
from scheduler.resources.amounts import AmountState
from scheduler.specs.claims import Grant
from scheduler.specs.network import BANDWIDTH, MBPS, Endpoint, Path, PathGrant
from scheduler.specs.offers import Offer

K = TypeVar("K")
_SMALLEST = Grant.of_amount(MBPS, "countable", 1)


class LinkChange(Struct):
    """What a step has done to one link's total."""

    capacity: int | None  # The capacity before the step, or None if nothing was reserved.
    # The change by grants and releases since the link last changed. Lua checks it.
    claimed: int = 0
    carried: int = 0  # The change by earlier grants and releases, and by paths that came or went.


class _OnPath(Struct):
    link: LinkKey | None
    amount: int = 0
    holders: dict[Allocation, None] = {}  # Only allocations are listed, and not resolves.


class ReservedBandwidth:
    def __init__(self, links: Links) -> None:
        self.resources: dict[LinkKey, AmountState] = {}  # For each link with reserved bandwidth.
        self.version = 0
        self._links = links
        self._paths: dict[Path, _OnPath] = {}
        # Unmeasured paths are under None.
        self._by_link: dict[LinkKey | None, dict[Path, None]] = {}
        self._by_node: dict[Endpoint, dict[Path, None]] = {}
        self._changes: dict[LinkKey, LinkChange] = {}

    def link_of(self, path: Path) -> LinkKey | None:
        """The link that serves a path, if any does."""
        return on_path.link if (on_path := self._paths.get(path)) else self._serving(path)

    def holders(self, key: LinkKey) -> Iterator[Allocation]:
        """The allocations that have reserved some of a link."""
        return (each for path in self._by_link.get(key, ()) for each in self._paths[path].holders)

    def held_on(self, key: LinkKey, allocation: Allocation) -> int:
        return sum([g.amount for g in allocation.paths if self.link_of(g.path) == key])

    def unmeasured(self) -> dict[Path, int]:
        """What is reserved on paths that no link serves any more."""
        return {path: self._paths[path].amount for path in self._by_link.get(None, ())}

    def take(
        self, grants: Iterable[PathGrant], sign: int, holder: Allocation | None = None
    ) -> None:
        """Reserves these grants. A `sign` of -1 gives them back."""
        for path, amount in grants:
            if (on_path := self._paths.get(path)) is None:
                on_path = self._paths[path] = _OnPath(self._serving(path))
                self._index(path, on_path.link, 1)
            on_path.amount += sign * amount
            if holder and sign > 0:
                on_path.holders[holder] = None
            elif holder:
                on_path.holders.pop(holder, None)
            if on_path.link:
                self._add(on_path.link, sign * amount).claimed += sign * amount
            if not on_path.amount:
                self._index(path, self._paths.pop(path).link, -1)

    @contextmanager
    def without(self, grants: Sequence[PathGrant]) -> Iterator[None]:
        """Gives these grants back for the length of a search."""
        self.take(grants, -1)
        try:
            yield
        finally:
            self.take(grants, 1)

    def follow(self, changed: Iterable[LinkKey], node: Endpoint | None = None) -> None:
        """Catches up with links that are new, changed or gone, and with a node that has moved."""
        if not self._paths:
            return
        paths = dict(self._by_node.get(node, {})) if node else {}
        for key in [each for each in changed if each[0] == BANDWIDTH]:
            if key in self.resources:
                self._carry(key, 0)
            if key not in self._links.slots:
                paths |= self._by_link.get(key, {})
            elif key not in self.resources:
                paths |= self._could_use(key)
        for path in paths:
            on_path = self._paths[path]
            if (link := self._serving(path)) != on_path.link:
                self._move(path, on_path, link)

    def _move(self, path: Path, on_path: _OnPath, link: LinkKey | None) -> None:
        for key, sign in ((on_path.link, -1), (link, 1)):
            self._index(path, key, sign)
            if key:
                self._carry(key, sign * on_path.amount)
        on_path.link = link

    def drain(self) -> dict[LinkKey, LinkChange]:
        """The changes since the last call."""
        changes, self._changes = self._changes, {}
        return {
            key: each
            for key, each in changes.items()
            if each.claimed or each.carried or each.capacity != self.capacity(key)
        }

    def capacity(self, key: LinkKey) -> int | None:
        """The capacity of a link, or None if nothing is reserved on it."""
        return resource.offer.capacity if (resource := self.resources.get(key)) else None

    def _serving(self, path: Path) -> LinkKey | None:
        links = self._links
        return links.keys.get(links.serving(BANDWIDTH, *map(links.location, path)))

    def _could_use(self, key: LinkKey) -> dict[Path, None]:
        """The paths that a link may take over."""
        metric, source, target = key
        if node := next((end for end in key[1:] if end.kind == "node"), None):
            return self._by_node.get(node, {})
        return self._by_link.get(None, {}) | self._by_link.get((metric, target, source), {})

    def _carry(self, key: LinkKey, amount: int) -> None:
        """Moves reserved bandwidth on to or off a link unchecked, and updates its capacity."""
        self._links.note(key)
        change = self._add(key, amount, is_remeasured=True)
        change.carried, change.claimed = change.carried + change.claimed + amount, 0

    def _add(self, key: LinkKey, amount: int, *, is_remeasured: bool = False) -> LinkChange:
        links, resource = self._links, self.resources.get(key)
        if (change := self._changes.get(key)) is None:
            change = self._changes[key] = LinkChange(self.capacity(key))
        slot = links.slots.get(key)
        if resource is None or is_remeasured:
            amount += resource.used if resource else 0
            offer = Offer("countable", round(links.values.item(slot) * ONE) if slot else 0)
            resource = self.resources[key] = AmountState(MBPS, offer)
        resource.take(_SMALLEST, amount)
        if not resource.used:
            del self.resources[key]
        if slot:
            links.left[slot] = resource.free / ONE if resource.used else links.values[slot]
        self.version += 1
        return change

    def _index(self, path: Path, link: LinkKey | None, sign: int) -> None:
        _file(self._by_link, link, path, sign)
        for end in path:
            if end.kind == "node":
                _file(self._by_node, end, path, sign)


def _file(index: dict[K, dict[Path, None]], key: K, path: Path, sign: int) -> None:
    if sign > 0:
        index.setdefault(key, {})[path] = None
        return
    del index[key][path]
    if not index[key]:
        del index[key]
