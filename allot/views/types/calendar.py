"""What is booked or planned, and the timeline."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from allot.views.types.allocations import FirstReservations
from allot.views.types.base import Position, Time, View, one_of
from allot.views.types.cordons import CordonView, DrainDeadline, DrainedAt, LetFinish, SubjectView

SPAN_KINDS = ("running", "hold", "eviction", "booking", "drain", "cordon")


class CalendarEntry(SubjectView, kw_only=True):
    """A booking, or a cordon or a drain that has times.

    Only a booking has the fields from `tenant` to `reservations_total`. It lacks those from
    `until` to `let_finish`.
    """

    id: Annotated[
        str | None, Meta(description="A request's or a node's. It is null for an item of a pool.")
    ]
    type: Literal["booking", "cordon", "drain"]
    status: Annotated[
        str, Meta(description="A booking's is its request's. Others are `planned` or `begun`.")
    ]
    start_at: Time | None
    position: Position = None

    tenant: str | None = None
    count: int | None = None
    placed: int | None = None
    booked: int | None = None
    nodes: list[str] | None = None
    ends_at: Time | UnsetType | None = UNSET
    reservations: FirstReservations | None = None
    reservations_total: int | None = None

    until: Time | UnsetType | None = UNSET
    reason: str | UnsetType | None = UNSET
    deadline: DrainDeadline = UNSET
    let_finish: LetFinish = None


class SpanView(View, kw_only=True):
    """A span of the timeline. A cordon or a drain has `cordon`, and the others a `request`."""

    kind: Annotated[str, one_of(*SPAN_KINDS)]
    start_at: Time | None
    ends_at: Time | None
    request: str | None = None
    tenant: str | None = None
    instances: int | None = None
    nodes: Annotated[list[str] | None, Meta(description="The first 5 that it uses or keeps.")] = (
        None
    )
    nodes_total: int | None = None
    items: Annotated[
        list[SubjectView] | None, Meta(description="The first 5 that it uses or keeps.")
    ] = None
    items_total: int | None = None
    drained_at: DrainedAt = None
    cordon: CordonView | None = None
    position: Position = None
