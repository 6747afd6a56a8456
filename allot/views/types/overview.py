"""The whole cell at a glance, and what a search of it finds."""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from allot.views.types.base import Number, Page, Position, UnitName, View, one_of
from allot.views.types.cordons import CordonView
from allot.views.types.nodes import NodeStatus
from allot.views.types.resources import OutOfUse

SEARCH_KINDS = ("request", "node", "tenant", "pool", "service", "item")


class ResourceUse(View, kw_only=True):
    """A resource's totals over the nodes that are not down."""

    capacity: Number
    used: Number
    out_of_use: OutOfUse = None
    unit: UnitName = ""


class Summary(View, kw_only=True):
    """Counts, and use by resource."""

    epoch: int
    seq: int
    strategy: str
    nodes: Annotated[dict[str, int], Meta(description="Counts by status.")]
    requests: int
    allocations: int
    stopping: int
    waiting: Annotated[dict[str, int], Meta(description="Counts by cause.")]
    resources: dict[str, ResourceUse]


class ClosedItems(View, kw_only=True):
    """How many of a node's items are out of use."""

    id: str
    counts: Annotated[dict[str, int], Meta(description="By status.")]


class Heatmap(View, kw_only=True):
    """Each node's status and use. `ids`, `status` and `use` have an entry for each node."""

    ids: list[str]
    status: list[NodeStatus]
    use: Annotated[
        list[int | None],
        Meta(description="A percentage, or null where the node has no such resource."),
    ]
    cordons: Annotated[
        list[CordonView], Meta(description="Those in effect that have a reason or times.")
    ]
    closed_items: list[ClosedItems]


class SearchResult(View, kw_only=True):
    """Something whose name matches. An item also has its node's `id` and `resource`, or `pool`."""

    kind: Annotated[str, one_of(*SEARCH_KINDS)]
    name: str
    id: str | UnsetType | None = UNSET
    resource: str | None = None
    pool: str | None = None
    item: str | None = None
    position: Position = None


class SearchPage(Page[SearchResult], kw_only=True):
    """A page of what a search found."""

    more: Annotated[
        bool, Meta(description="Whether any kind has more than the 1,000 that are given.")
    ]
