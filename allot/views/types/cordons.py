"""Cordons and drains, and the items that are out of use."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from allot.views.types.base import Number, Position, Time, View, one_of

DrainDeadline = Annotated[
    Number | UnsetType | None, Meta(description="Only a drain has it: seconds from its start.")
]
LetFinish = Annotated[
    bool | None, Meta(description="Only a drain has it: whether work finishes instead of moving.")
]


class SubjectView(View, kw_only=True):
    """A node by its `id`, an item of that node, or an item of a pool."""

    id: Annotated[str | None, Meta(description="A node's id. It is null for an item of a pool.")]
    resource: str | None = None
    pool: str | None = None
    item: str | None = None


class CordonView(SubjectView, kw_only=True):
    """A cordon or a drain, in effect or planned."""

    type: Literal["cordon", "drain"]
    start_at: Time | None
    until: Time | None
    reason: str | None
    deadline: DrainDeadline = UNSET
    let_finish: LetFinish = None


CordonInEffect = Annotated[
    CordonView | None, Meta(description="The cordon or drain that is in effect.")
]
DrainedAt = Annotated[
    Time | None,
    Meta(description="When a drain will first end any of this work, unless it moves before then."),
]
StaysFor = Literal["finish", "max_unavailable", "room", "node"]
PlannedCordons = Annotated[list[CordonView], Meta(description="Its other cordons and drains.")]


class AwaitedCleanup(View, kw_only=True):
    """An ended allocation after which an item has yet to be cleaned."""

    allocation: str
    request: str
    index: int
    node: str


class ItemStatusView(SubjectView, kw_only=True):
    """Whether an item is out of use, why, and what is planned for it."""

    status: Annotated[str, one_of("ready", "cordoned", "draining", "cleaning")]
    offered: Annotated[bool, Meta(description="Whether its node or pool offers it now.")]
    cordon: CordonInEffect
    planned: PlannedCordons
    cleanups: list[AwaitedCleanup]
    position: Position = None


FirstItemStatuses = Annotated[
    list[ItemStatusView], Meta(description="The first 256 items that are out of use, or due to be.")
]
