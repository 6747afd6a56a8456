"""Allocations that run or are stopping, and reservations for those to come."""

from typing import Annotated, Literal

from msgspec import Meta

from allot.views.types.base import AlternativeIndex, Number, Position, Time, UnitName, View, one_of
from allot.views.types.cordons import CordonView, DrainedAt, StaysFor
from allot.views.types.links import PathReservation

HolderKind = Annotated[
    str,
    one_of("node", "client"),
    Meta(description="Who runs the work, and confirms that it has stopped."),
]


class GrantView(View, kw_only=True):
    """An amount, whole items, or a share of one item."""

    kind: str
    amount: Number | None = None
    items: list[str] = []
    share: Number | None = None
    labels: Annotated[
        dict[str, dict[str, str]] | None, Meta(description="By item, of the items that have any.")
    ] = None
    capacity: Annotated[
        Number | None, Meta(description="The item's size, for a share by size.")
    ] = None
    unit: UnitName = ""


class HandoverView(View, kw_only=True):
    """Only a released allocation has this, until its holder confirms that it has stopped."""

    allocation: str
    holder: HolderKind
    since: Time
    overdue: Annotated[
        bool, Meta(description="Whether `--max-grace` has passed, or the node went down.")
    ]


class NoticeView(View, kw_only=True):
    """The notice that an allocation will be ended by a deadline."""

    reason: str
    by: Annotated[str | None, Meta(description="The request that evicts it.")]
    deadline: Time


class BaseAllocation(View, kw_only=True):
    """The fields that an allocation has both while it runs and while it is stopping."""

    allocation: str
    request: str
    index: int
    node: str
    fence: Annotated[int, Meta(description="It is higher than that of every earlier allocation.")]
    grants: dict[str, GrantView]
    pools: dict[str, GrantView]


class AllocationView(BaseAllocation, kw_only=True):
    """An instance that runs, and what it holds."""

    holder: HolderKind
    placed_at: Time | None
    started: bool
    started_at: Time | None
    ends_at: Annotated[Time | None, Meta(description="Its time limit.")]
    interrupted_at: Annotated[
        Time | None, Meta(description="When a planned drain or a booking is due to end it.")
    ]
    borrowed: Annotated[bool, Meta(description="Whether it is outside its tenant's guarantee.")]
    alternative: AlternativeIndex
    notice: NoticeView | None
    reserved: list[PathReservation]
    drain: Annotated[
        CordonView | None, Meta(description="A drain, now or planned, of its node or of an item.")
    ] = None
    drained_at: DrainedAt = None
    on_drain: Annotated[
        Literal["move", "finish"], Meta(description="What a drain does with this instance.")
    ] = "move"
    stays_for: Annotated[
        StaysFor | None, Meta(description="What it waits for under a drain that has begun.")
    ] = None


class Instance(AllocationView, kw_only=True):
    """An allocation in the list of a request's, a node's or a pool's."""

    tenant: str
    position: Position = None


class StoppingAllocation(BaseAllocation, kw_only=True):
    """A released allocation that keeps its grants until its holder confirms."""

    handover: HandoverView
    position: Position = None


FirstStopping = Annotated[
    list[StoppingAllocation],
    Meta(description="The first 100 of its allocations that are stopping."),
]


class StillStopping(View, kw_only=True):
    """The allocations that are stopping under one id."""

    stopping: FirstStopping
    stopping_total: int


class ReservationView(View, kw_only=True):
    """Room that is kept for a request. Its times are null while it waits for work with no limit."""

    purpose: Annotated[str, one_of("hold", "eviction", "booking")]
    request: str
    tenant: str
    node: str
    keeps_node: Annotated[
        bool, Meta(description="False if it keeps only part of a pool or a quota.")
    ]
    instances: int
    alternative: AlternativeIndex
    grants: dict[str, GrantView]
    pools: dict[str, GrantView]
    start_at: Time | None
    ends_at: Time | None
    position: Position = None


FirstReservations = Annotated[
    list[ReservationView], Meta(description="The first 100, by their start.")
]
