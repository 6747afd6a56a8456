"""Nodes."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta

from allot.views.types.allocations import AllocationView, FirstReservations, FirstStopping
from allot.views.types.base import Time, View, one_of
from allot.views.types.cordons import CordonInEffect, FirstItemStatuses, PlannedCordons
from allot.views.types.resources import ResourceDetail, ResourceView

NODE_STATUSES = ("ready", "cordoned", "draining", "down")
NodeStatus = Annotated[str, one_of(*NODE_STATUSES)]


class Suspicion(View, kw_only=True):
    """Why a node ranks last, and takes one new instance at a time."""

    since: Time
    requests: Annotated[
        list[str], Meta(description="The latest requests that failed there at once.")
    ]
    paused_until: Annotated[
        Time | None, Meta(description="It is null once the node may try an instance.")
    ]


class NodeView(View, kw_only=True):
    """A node, with the totals of its resources."""

    id: str
    status: NodeStatus
    cordon: CordonInEffect
    planned: PlannedCordons
    suspect: Suspicion | None = None
    address: str | None
    site: str | None
    labels: dict[str, str]
    taints: list[str]
    reports: Annotated[
        bool, Meta(description="Whether it confirms that released work has stopped.")
    ]
    machine: Annotated[str | None, Meta(description="Tells apart two senders of one node id.")]
    commands: Annotated[str, Meta(description="`refused`, `allowed` or `required`.")]
    instances: Annotated[int, Meta(description="How many allocations run on it.")]
    stopping: FirstStopping
    stopping_total: int
    resources: Mapping[str, ResourceView]
    item_statuses: FirstItemStatuses
    item_statuses_total: int


class NodeDetail(NodeView, kw_only=True):
    """A node with its items, holders and reservations."""

    resources: Mapping[str, ResourceDetail]
    allocations: list[AllocationView]
    reservations: FirstReservations
    reservations_total: int
