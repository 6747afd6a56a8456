"""The interface of a filter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.model.entities import Allocation, Node, Request
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy.demand import Demand
from scheduler.policy.rules import PLACEMENTS, Dependency, Rule, Watches
from scheduler.policy.shortfall import Shortfall
from scheduler.specs.nodes import ItemKey
from scheduler.specs.requests import Requirements


class Remedy(NamedTuple):
    """What makes a node pass a filter, in words and in a form that can be tried."""

    text: str
    change: Callable[[Requirements], Requirements] | None = None  # To the request,
    releases: Sequence[Request] = ()  # or other requests to end,
    opens: Sequence[ItemKey] = ()  # or items to uncordon.

    @property
    def is_waiver(self) -> bool:
        """Whether it is none of those, but an act that makes this filter pass on this node."""
        return not (self.change or self.releases or self.opens)


def setting(text: str, **fields: Any) -> Remedy:
    """A cure that sets fields of the requirements."""
    return Remedy(text, partial(replace, **fields))


class Filter(Rule, ABC):
    """A test that a node must pass.

    A new one needs a `name`, `passes` and `complaint`. The rest adds speed or detail.
    """

    name: str  # As it appears in `blocked` and `fixes`. Filters of one name are reported as one.
    evictions_help = False  # If so, it needs `mask_when_empty` and `shortfalls`.
    is_shared = False  # If so, evictions on other nodes may help too, and it needs `holders`.
    admits_only = False  # If so, work may stay on a node that fails, as long as it does not grow.

    @property
    def spans_nodes(self) -> bool:
        """Whether its verdict on one node can change with the work on another."""
        return bool(self.depends_on & PLACEMENTS)

    @abstractmethod
    def passes(self, node: Node, /) -> bool: ...

    @abstractmethod
    def complaint(self, rows: Ints) -> str:
        """Completes "3 nodes ..." for these failing rows, as in "lack memory"."""

    @property
    def key(self) -> Hashable:
        """Equal for filters that give the same verdicts. Local ones then share their caches.

        All classes share one space of keys, so include `name`.
        """
        return self

    def mask(self) -> Mask:
        """`passes` for every row. The caller does not change it."""
        table = self.table
        if self.depends_on is Dependency.NODE:
            return table.column(self.key, table.layout, self.passes, False)
        if self.depends_on in Dependency.LOCAL:
            return table.column(self.key, table.changes, self.passes, False)
        return np.array([node is not None and self.passes(node) for node in table.nodes])

    def mask_when_empty(self) -> Mask:
        """`mask` as it would be if no other request held anything."""
        return self.mask()

    def slots(self, *, empty: bool) -> Ints | None:
        """How many more instances it allows on each row, now or if `empty`. None is no limit."""
        return None

    def run_length(self, node: Node, /) -> int:
        """How many instances in a row are sure to pass, for a local filter that depends on ROOM."""
        return 1

    def watches(self) -> Watches | None:
        """The only changes that could let more nodes pass. None is all that it depends on."""
        return None

    def judge(self) -> Callable[[Node], bool] | None:
        """A test for a node that is redefined before any of the `watches` fires. None passes all.

        A sleeping waiter keeps it, so it should hold on to no array.
        """
        return self.passes if self.depends_on is Dependency.NODE else None

    def shortfalls(self, node: Node) -> Sequence[Shortfall]:
        """What evictions would have to free for the node to pass."""
        return ()

    def holders(self, demand: Demand, rows: Mask) -> Iterable[Allocation]:
        """The work on any node whose eviction might let these rows pass, the likeliest first."""
        return ()

    def parts(self) -> Sequence["Filter"]:
        """The filters to name in an explanation, when this one stands for several."""
        return (self,)

    def detail(self, rows: Ints) -> str:
        """The figures behind the complaint, as in "asked 8GiB, most free 6GiB"."""
        return ""

    def closeness(self) -> Floats | None:
        """From 0 to 1 for each row: how nearly it passes."""
        return None

    def suggest(self, node: Node) -> object:
        """The value with which a request would pass on this node, if there is one."""
        return None

    def advice(self, node: Node) -> str:
        """What might make this node pass, or nothing if only waiting would."""
        return f"relax {self.name}"

    def remedy(self, node: Node, demand: Demand) -> Remedy | None:
        """What is sure to make this node pass. Only this is ever offered as placing a request."""
        return None


class MaskFilter(Filter):
    """A filter that judges all nodes at once."""

    @abstractmethod
    def mask(self) -> Mask: ...

    def passes(self, node: Node) -> bool:
        return bool(self.mask()[node.row])
