"""What `history`, `usage` and `snapshot` return."""

from datetime import datetime
from typing import Annotated, Generic

from msgspec import Meta

from allot.views.types.base import Page, T, View
from scheduler.events.outbound import Booked, Grant, Pending, Placed

Moment = Annotated[datetime, Meta(tz=True)]
KeptFor = Annotated[
    float, Meta(description="The scheduler's `--keep-history` in seconds. 0 is off.")
]


class RequestRecord(View, kw_only=True):
    """A request that has closed."""

    request: str
    tenant: str
    reason: str
    count: int
    finished: int
    failed: int
    opened_at: Moment | None
    closed_at: Annotated[Moment | None, Meta(description="It is null if history is off.")]
    meta: dict[str, str]


class BaseAllocationRecord(View, kw_only=True):
    """The fields of an allocation's record, apart from its grants."""

    allocation: str
    request: str
    index: int
    tenant: str
    node: str
    placed_at: Annotated[Moment | None, Meta(description="Or when it got these grants.")]
    started_at: Moment | None
    ended_at: Moment | None
    reason: str | None
    by: Annotated[str | None, Meta(description="The request that evicted it.")]
    code: int | None
    message: str | None


class AllocationRecord(BaseAllocationRecord, kw_only=True):
    """What an instance held, and when. One that still runs has a null `ended_at` and `reason`."""

    grants: dict[str, Grant]
    pools: dict[str, Grant]


class History(View, kw_only=True):
    """The records that match: what still runs, and then the latest to end."""

    requests: list[RequestRecord]
    allocations: list[AllocationRecord]
    more: Annotated[bool, Meta(description="Whether the limit cut either list short.")]
    kept_for: KeptFor
    dropped_before: Annotated[
        Moment | None, Meta(description="Set if records that could match have been dropped.")
    ]


class HistoryPage(Page[T], Generic[T], kw_only=True):
    """A page of records, the latest first."""

    kept_for: KeptFor


class TenantUsage(View):
    """How much of one resource a tenant has used."""

    tenant: str
    resource: str
    hours: Annotated[float, Meta(description="The amount, times the hours for which it was held.")]
    running_hours: Annotated[
        float, Meta(description="The part of that by allocations that still run.")
    ]
    unit: Annotated[str, Meta(description="`bytes` or `metric`. It is empty for a plain number.")]


class Usage(View, kw_only=True):
    """Use by tenant and resource. It is kept by day in UTC, so the window is of whole days.

    If history is off, only what still runs counts.
    """

    since: Moment
    until: Moment
    kept_for: KeptFor
    items: list[TenantUsage]


class Snapshot(View, kw_only=True):
    """The cell as of one event. Read the topic from `offset`, and skip up to `epoch` and `seq`.

    The events are those of the AsyncAPI document that `allot schema` prints.
    """

    epoch: int
    seq: int
    offset: int
    placed: list[Placed]
    booked: list[Booked]
    pending: list[Pending]

    @property
    def events(self) -> list[Placed | Booked | Pending]:
        return [*self.placed, *self.booked, *self.pending]
