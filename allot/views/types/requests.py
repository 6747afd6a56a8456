"""Open requests and resolves."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType, field

from allot.views.types.allocations import HolderKind
from allot.views.types.base import (
    AlternativeIndex,
    Number,
    Position,
    Time,
    UnitName,
    User,
    View,
    one_of,
)
from allot.views.types.cordons import DrainedAt
from allot.views.types.links import PathEnd, PathReservation
from scheduler.events.outbound import Blocked, Fix

_STATUSES = ("placed", "booked", "partly placed", "partly booked", "pending", "resolved")
Possible = Annotated[bool, Meta(description="False if it cannot be placed until the cell changes.")]


class PendingReason(View, kw_only=True):
    """Why a request waits, as its last `pending` said."""

    cause: str
    possible: Possible
    message: str
    nodes: int
    blocked: list[Blocked]
    fixes: list[Fix]
    expected_start: Time | None
    alternative: AlternativeIndex


class Dependency(View, kw_only=True):
    """Another request that has to close first."""

    request: str
    on: str
    met: bool


class AlternativeView(View, kw_only=True):
    """One way to meet a request. What it asks for is in the request's `body`."""

    run_for: Number | None
    after_waiting: Number
    counts: Annotated[bool, Meta(description="False until the request has waited `after_waiting`.")]
    placed: int


class RequestView(View, kw_only=True):
    """A request, a service's instances, or a resolve.

    A resolve lacks the fields from `booked` to `meta`, and only a resolve has those from `service`
    to `reserved`.
    """

    id: str
    type: Literal["allocate", "service", "resolve"]
    status: Annotated[str, one_of(*_STATUSES)]
    tenant: str | None
    priority: int
    count: int
    placed: int
    unplaced: int
    nodes: Annotated[list[str], Meta(description="Where it runs or is booked.")]
    since: Annotated[Time | None, Meta(description="When it began to wait, if it waits.")] = None
    pending: PendingReason | None = None

    booked: int | None = None
    user: User = None
    suspended: bool = False
    evicting: Annotated[int | None, Meta(description="How many instances have notice.")] = None
    finished: int | None = None
    failed: int | None = None
    borrowed: int | None = None
    stopping_total: int | None = None
    holder: HolderKind | None = None
    locked: Annotated[bool | None, Meta(description="Whether it obeys only its own token.")] = None
    retries: int | Literal["unlimited"] | UnsetType | None = UNSET
    max_running: int | UnsetType | None = UNSET
    on_failure: Literal["close", "continue"] | None = None
    max_unavailable: int | None = None
    unavailable: Annotated[
        int | None, Meta(description="How many instances count against `max_unavailable`.")
    ] = None
    moves_wait: Annotated[
        str | None, Meta(description="Why `max_unavailable` stops its moves and replacements.")
    ] = None
    after: list[Dependency] | None = None
    alternatives: list[AlternativeView] | None = None
    run_for: Annotated[
        Number | UnsetType | None,
        Meta(description="Also null if its alternatives have different limits."),
    ] = UNSET
    grace: Number | None = None
    start_at: Time | UnsetType | None = UNSET
    ends_at: Time | UnsetType | None = UNSET
    drained_at: DrainedAt = None
    body: Annotated[
        dict[str, Any] | None, Meta(description="The fields that it was sent with.")
    ] = None
    meta: dict[str, str] | None = None

    service: str | None = None
    allocation: str | UnsetType | None = UNSET
    index: Annotated[
        int | None, Meta(description="The index of that `allocation` among its service's.")
    ] = None
    from_: PathEnd | UnsetType | None = field(name="from", default=UNSET)
    perf: dict[str, Number] | None = None
    avoid: list[str] | None = None
    reserved: list[PathReservation] | None = None


class QueuedRequest(RequestView, kw_only=True):
    """A request or a resolve in the queue. Its `position` is in the whole queue, unfiltered."""

    explained_at: Annotated[Time | None, Meta(description="When `pending` was published.")]
    position: Position = None


class HeldAmount(View, kw_only=True):
    """An amount of one resource."""

    amount: Number
    unit: UnitName = ""


class RunningRequest(View, kw_only=True):
    """A request that has allocations, and what they hold."""

    id: str
    tenant: str
    priority: int
    placed: int
    unplaced: int
    borrowed: int
    placed_at: Time | None
    ends_at: Time | None
    held: Annotated[dict[str, HeldAmount], Meta(description="The sum over its instances.")]
    drained_at: DrainedAt = None
    user: User = None
    suspended: bool = False
