"""Services and their instances."""

from typing import Annotated, Any

from msgspec import Meta

from allot.views.types.allocations import AllocationView
from allot.views.types.base import Number, Position, Time, View
from allot.views.types.links import PathReservation
from allot.views.types.requests import Possible


class BriefReason(View, kw_only=True):
    """The main fields of the last `pending` of a service or of a resolve."""

    id: str
    since: Time
    cause: str
    possible: Possible
    message: str


class ServiceSummary(View, kw_only=True):
    """A service's settings and what it waits for, without its instances."""

    name: str
    image: str | None
    tenant: str
    allocation: Annotated[dict[str, Any], Meta(description="What each instance asks for.")]
    perf: dict[str, Number]
    min_instances: int
    max_instances: int | None
    callers_per_instance: int | None
    replace_on_change: bool
    max_unavailable: int
    await_start: bool
    idle_ttl: Number
    pending: Annotated[
        BriefReason | None, Meta(description="Why it lacks `min_instances` or a successor.")
    ]
    awaited_successor: Annotated[
        str | None, Meta(description="The first allocation whose `started` a move waits for.")
    ]
    unavailable: Annotated[
        int, Meta(description="How many instances are out for drains and the rollout.")
    ]
    paused: Annotated[str | None, Meta(description="Why its rollout does not go on.")]
    waiting_resolves: int
    first_waiting: Annotated[BriefReason | None, Meta(description="Why the oldest of those waits.")]


class ServiceInstance(AllocationView, kw_only=True):
    """An allocation of a service."""

    image: str | None
    resolves: Annotated[int, Meta(description="How many callers use it.")]
    outdated: Annotated[
        bool, Meta(description="Whether the service has changed since it was placed.")
    ]
    starting: bool
    replaces: str | None
    avoided_by: Annotated[int, Meta(description="How many callers avoid it.")]
    node_down: bool


class ServiceView(ServiceSummary, kw_only=True):
    """A service with all its instances."""

    instances: list[ServiceInstance]


class ServiceInstanceDetail(ServiceInstance, kw_only=True):
    """An instance, and the 20 paths on which its callers have reserved most."""

    awaited_by: Annotated[
        int, Meta(description="How many of its `resolves` have no answer until it has started.")
    ]
    callers_reserved: list[PathReservation]
    callers_reserved_total: int
    position: Position = None


class ServiceDetail(ServiceSummary, kw_only=True):
    """A service with a page of its instances. Pass `next` as `after`, until it is null."""

    items: list[ServiceInstanceDetail]
    next: str | None
    total: int
