"""What events would do to a cell."""

from typing import Annotated

from msgspec import Meta

from allot.views.types.allocations import AllocationView
from allot.views.types.base import View
from allot.views.types.cordons import CordonInEffect, ItemStatusView, PlannedCordons
from allot.views.types.why import Forecast
from scheduler.events.outbound import OutboundEvent


class NodeChange(View, kw_only=True):
    """How a `node` event would change a node that the cell has."""

    id: str
    removed: list[str]
    added: list[str]
    changed: Annotated[list[str], Meta(description="The names of resources, and then of fields.")]
    offers_nothing: bool


class PlannedStart(Forecast, kw_only=True):
    """The forecast for a request that would wait."""

    id: str


class NodeCordons(View, kw_only=True):
    """The cordons and drains that a node would have."""

    id: str
    cordon: CordonInEffect
    planned: PlannedCordons


class ServiceOutlook(View, kw_only=True):
    """How many instances a service would have, and how many it has still to replace."""

    name: str
    instances: int
    outdated: int


class Plan(View, kw_only=True):
    """What some events would publish, and what they would leave waiting."""

    events: Annotated[
        list[OutboundEvent], Meta(description="They have no `epoch`, `seq`, `time` or `token`.")
    ]
    changed_nodes: list[NodeChange]
    cannot_move: Annotated[
        list[AllocationView], Meta(description="Drained work that fits nowhere else.")
    ]
    finishing: Annotated[
        list[AllocationView], Meta(description="Drained work that stays until it ends.")
    ]
    moving_later: Annotated[
        list[AllocationView], Meta(description="Drained work that `max_unavailable` holds back.")
    ]
    starts: list[PlannedStart]
    nodes: Annotated[
        list[NodeCordons], Meta(description="The nodes that the events cordon or drain.")
    ]
    items: Annotated[
        list[ItemStatusView], Meta(description="The items that the events cordon or drain.")
    ]
    services: list[ServiceOutlook]
    units: Annotated[
        dict[str, str], Meta(description="Of the resources that the events grant an amount of.")
    ]
