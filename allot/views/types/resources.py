"""The resources of nodes and pools, their items, and who holds them."""

from typing import Annotated

from msgspec import Meta

from allot.views.types.allocations import FirstStopping, HandoverView
from allot.views.types.base import Number, UnitName, View
from allot.views.types.cordons import FirstItemStatuses, ItemStatusView

OutOfUse = Annotated[
    Number | None, Meta(description="What nobody holds of cordoned, draining and uncleaned items.")
]
Vanished = Annotated[bool, Meta(description="Whether it is no longer offered.")]


class ResourceView(View, kw_only=True):
    """A resource's totals. `capacity` is the sum of `used`, `free` and `out_of_use`.

    A ratio has no `capacity` and no `free`.
    """

    kind: str
    used: Number
    capacity: Number | None = None
    free: Number | None = None
    out_of_use: OutOfUse = None
    deficit: Annotated[
        Number | None, Meta(description="How much more is held than is offered.")
    ] = None
    cleanup_timeout: Annotated[Number | None, Meta(description="Set if its items are cleaned.")] = (
        None
    )
    unit: UnitName = ""


class Holder(View, kw_only=True):
    """An instance that holds some of a resource."""

    request: str
    index: int
    tenant: Annotated[str | None, Meta(description="An instance that is stopping has none.")] = None
    borrowed: bool = False
    handover: HandoverView | None = None


class ResourceHolder(Holder, kw_only=True):
    """An instance, and how much of a resource it holds."""

    amount: Number
    share: Annotated[
        Number | None, Meta(description="Of a ratio: its part of all the weights.")
    ] = None


class ItemHolder(Holder, kw_only=True):
    """An instance, and its share of one item."""

    share: Number
    amount: Annotated[Number | None, Meta(description="Set if it asked by size.")] = None


class ResourceItem(View, kw_only=True):
    """An item within the view of its resource."""

    id: str
    labels: dict[str, str] | None = None
    capacity: Number | None = None
    unit: UnitName = ""
    status: Annotated[str | None, Meta(description="Set if it is out of use.")] = None
    vanished: Vanished = False
    holders: list[ItemHolder] = []


class ResourceDetail(ResourceView, kw_only=True):
    """A resource with its holders, and each listed, held or closed item."""

    holders: list[ResourceHolder]
    items: list[ResourceItem]
    ranges: Annotated[
        list[list[int]], Meta(description="The first and last item of each range.")
    ] = []


class ItemView(ItemStatusView, kw_only=True):
    """An item of a node or a pool, with its status and its holders."""

    labels: dict[str, str] | None = None
    capacity: Number | None = None
    unit: UnitName = ""
    vanished: Vanished = False
    holders: Annotated[list[ItemHolder], Meta(description="The first 20.")]
    holders_total: int


class PoolSummary(ResourceView, kw_only=True):
    """A pool, without its items and holders."""

    name: str


class PoolView(ResourceDetail, kw_only=True):
    """A resource that belongs to the whole cell, with its items and holders."""

    name: str
    item_statuses: FirstItemStatuses
    item_statuses_total: int
    stopping: FirstStopping
    stopping_total: int
