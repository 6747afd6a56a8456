"""The interface of a filter: which nodes pass, what evictions would have to free, and why."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.model.entities import Allocation, Group, Node, Request
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy.demand import Demand
from scheduler.policy.rules import PLACEMENTS, Dependency, Rule, Watches
from scheduler.policy.shortfall import Shortfall
from scheduler.specs.nodes import ItemKey
from scheduler.specs.requests import Requirements

MANY = 2**31  # More instances than any request wants, and safe to add up.


class Refusal(NamedTuple):
    """Why some nodes fail a filter."""

    phrase: str  # Completes "3 nodes ...", as in "lack memory".
    figures: str = ""  # As in "asked 8GiB, most free 6GiB".


class Remedy(NamedTuple):
    """What would make a node pass a filter. A remedy with only a text cannot be tried."""

    text: str  # It is empty if only waiting would help.
    value: object = None  # The value of the request's field with which the node would pass.
    change: Callable[[Requirements], Requirements] | None = None  # A change to the request.
    releases: Sequence[Request] = ()  # Other requests that have to end.
    opens: Sequence[ItemKey] = ()  # Items that have to be uncordoned.
    waives: bool = False  # Whether an operator can make this one node pass, as by an uncordon.

    @property
    def can_be_tried(self) -> bool:
        return bool(self.change or self.releases or self.opens or self.waives)


def setting(text: str, value: object = None, **fields: Any) -> Remedy:
    """A remedy that sets fields of the requirements."""
    return Remedy(text, value, partial(replace, **fields))


class GroupRoom(NamedTuple):
    """The need for a place in a group on a node. Its room is minus the group's count there."""

    group: Group

    @property
    def form(self) -> Hashable:
        return self


class Retry(NamedTuple):
    """When a waiter that a filter refused is worth another search."""

    watches: Watches  # The changes, other than new room, that could let more nodes pass.
    # Until a watch fires, new room helps only on these rows. None means all rows.
    rows: Mask | None = None
    # Tests a node that is redefined meanwhile. The waiter keeps it, so it should hold no array.
    judge: Callable[[Node], bool] | None = None
    # The least room that one new instance needs in a group. For such an instance, it replaces
    # the fields above.
    need: tuple[GroupRoom, int] | None = None


class Filter(Rule, ABC):
    """A test that a node must pass.

    A new filter needs a `name`, `passes` and `refusal`. The other members add speed or detail.
    """

    name: str  # As it appears in `blocked` and `fixes`. Filters of one name are reported as one.
    evictions_help = False  # If so, it needs `mask_when_empty` and `shortfalls`.
    is_shared = False  # If so, evictions on other nodes may help too, and it needs `holders`.
    admits_only = False  # If so, work may stay on a node that fails, as long as it does not grow.
    judges_grants = False  # If so, a node passes whenever grants can be chosen on it.
    is_timed = False  # If so, it refuses only work that would run into what is kept for later.
    order_matters = False  # If so, a node that fails one member of a gang may pass a later one.

    @property
    def spans_nodes(self) -> bool:
        """Whether its verdict on one node can change with the work on another."""
        return bool(self.depends_on & PLACEMENTS)

    @property
    def key(self) -> Hashable:
        """Equal for filters that give the same verdicts. Local filters then share a cache.

        All classes share one space of keys, so include `name`.
        """
        return self

    # The mask

    @abstractmethod
    def passes(self, node: Node, /) -> bool: ...

    def mask(self) -> Mask:
        """`passes` for every row. The caller must not change the array."""
        table = self.table
        if self.depends_on is Dependency.NODE:
            return table.column(self.key, table.layout, self.passes, False)
        if self.depends_on in Dependency.LOCAL:
            return table.column(self.key, table.changes, self.passes, False)
        return np.array([node is not None and self.passes(node) for node in table.nodes])

    def mask_when_empty(self) -> Mask:
        """`mask` as it would be if no other request held anything."""
        return self.mask()

    def mask_after_evictions(self) -> Mask:
        """The rows that might pass after evictions. No other row could."""
        return self.mask_when_empty() if self.evictions_help else self.mask()

    def slots(self, *, empty: bool) -> Ints | None:
        """How many more instances the filter allows on each row, or None for no limit.

        With `empty`, the answer is for nodes on which no other request holds anything.
        """
        return None

    def most(self, slots: Ints, *, empty: bool) -> int:
        """How many instances the filter allows on all rows together, given their slots."""
        return MANY

    def run_length(self, node: Node, /) -> int:
        """How many instances in a row are sure to pass, for a local filter that depends on ROOM."""
        return 1

    # The shortfall

    def shortfalls(self, node: Node) -> Sequence[Shortfall]:
        """What evictions would have to free for the node to pass."""
        return ()

    def holders(self, demand: Demand, rows: Mask) -> Iterable[Allocation]:
        """The work on any node whose eviction might let these rows pass, the likeliest first."""
        return ()

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        """When to try a waiter again that this filter refused. Local filters are not asked.

        By default, the waiter watches everything that the filter depends on.
        """
        request = demand.request
        subjects: dict[Dependency, Hashable] = {
            Dependency.FAILURES: ("failures", request.id),
            Dependency.INSTANCES: ("group", request.group),
            Dependency.GROUP: ("group", request.group),
        }
        watches = {subjects.get(each, each): 0 for each in self.dependencies(demand.requirements)}
        return Retry(watches, self.mask_when_empty())

    # The reason

    @abstractmethod
    def refusal(self, rows: Ints) -> Refusal:
        """Why these rows fail."""

    def lasting_refusal(self, rows: Ints) -> str:
        """Why these rows would fail even if they were empty. It completes "3 nodes ..."."""
        return self.refusal(rows).phrase

    def why_no_node_passes(self) -> str:
        """A clause that says why no row would pass even if empty, or "" to say nothing."""
        return ""

    def amount_needed(self) -> str:
        """The amount that one instance needs to pass, as in "4 free gpu", or "" if none."""
        return ""

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        """What would make a node pass that fails this filter."""
        return Remedy(f"relax {self.name}")

    def closeness(self) -> Floats | None:
        """From 0 to 1 for each row: how nearly it passes."""
        return None

    def resemblance(self) -> Floats | None:
        """From 0 to 1 for each row: how nearly it is the kind of node that was meant."""
        return None

    def parts(self) -> Sequence["Filter"]:
        """The filters to name in an explanation, when this one stands for several."""
        return (self,)


class MaskFilter(Filter):
    """A filter that judges all nodes at once."""

    @abstractmethod
    def mask(self) -> Mask: ...

    def passes(self, node: Node) -> bool:
        return bool(self.mask()[node.row])
