"""The shape of the tree of tenants, whose root is the cell.

A tenant's quota names its parent. A parent needs no quota of its own: without one it is directly
below the cell, and has no limits. So quotas may be set and removed in any order.
"""

from collections.abc import Iterable

from scheduler.events.errors import InvalidEvent, clip, quote

MOST_LEVELS = 8


class TenantTree:
    def __init__(self) -> None:
        self._lineages: dict[str, tuple[str, ...]] = {}  # Only for tenants that have a parent.
        self._children: dict[str, set[str]] = {}  # No set is empty.

    def __bool__(self) -> bool:
        """Whether any tenant has a parent."""
        return bool(self._lineages)

    def lineage(self, name: str) -> tuple[str, ...]:
        """The tenant, then its parent, and so on up to the top-level tenant."""
        return self._lineages.get(name) or (name,)

    def parent(self, name: str) -> str | None:
        return self._lineages[name][1] if name in self._lineages else None

    def children(self, name: str) -> Iterable[str]:
        """A tenant's children, in no order."""
        return self._children.get(name, ())

    def has_children(self, name: str) -> bool:
        return name in self._children

    def subtree(self, name: str) -> list[str]:
        """The tenant and all below it, each before its children."""
        found = [name]
        for each in found:
            found += sorted(self.children(each))
        return found

    def are_related(self, one: str, other: str) -> bool:
        """Whether they are the same tenant, or have an ancestor in common."""
        if not self._lineages:
            return one == other
        return self.lineage(one)[-1] == self.lineage(other)[-1]

    def relatives(self, name: str) -> list[str]:
        """All tenants under the same top-level tenant as this one, including both."""
        return self.subtree(self.lineage(name)[-1])

    def check_parent(self, name: str, parent: str | None) -> None:
        if parent is None or parent == self.parent(name):
            return
        above = self.lineage(parent)
        if name in above:
            cycle = clip(" > ".join([*reversed(above[: above.index(name) + 1]), name]), 200)
            cure = f"first give {quote(parent)} a parent that is not below {quote(name)}"
            raise InvalidEvent("parent", f"would make the cycle {cycle}; {cure}")
        deepest = len(self.lineage(self.subtree(name)[-1])) - len(self.lineage(name))
        if (levels := len(above) + 1 + deepest) > MOST_LEVELS:
            problem = f"would make a tree of {levels} levels, and the most is {MOST_LEVELS}"
            raise InvalidEvent("parent", f"{problem}; choose a parent that is higher up")

    def set_parent(self, name: str, parent: str | None) -> None:
        if (before := self.parent(name)) is not None:
            self._children[before].remove(name)
            if not self._children[before]:
                del self._children[before]
            del self._lineages[name]
        if parent is not None:
            self._children.setdefault(parent, set()).add(name)
            self._lineages[name] = (name, *self.lineage(parent))
        for each in self.subtree(name):
            for child in self.children(each):
                self._lineages[child] = (child, *self.lineage(each))
