"""What `history`, `usage` and `snapshot` return."""

from datetime import datetime

from msgspec import Struct

from scheduler.events.outbound import Booked, Grant, Pending, Placed


class RequestRecord(Struct, kw_only=True):
    """A request that has closed."""

    request: str
    tenant: str
    reason: str
    count: int
    finished: int
    failed: int
    opened_at: datetime | None
    closed_at: datetime | None  # Unknown if history is off.
    meta: dict[str, str]


class AllocationRecord(Struct, kw_only=True):
    """What an instance held, and when. One that still runs has no `ended_at` and no `reason`."""

    allocation: str
    request: str
    index: int
    tenant: str
    node: str
    grants: dict[str, Grant]
    pools: dict[str, Grant]
    placed_at: datetime | None  # Or when it got these grants.
    started_at: datetime | None
    ended_at: datetime | None = None
    reason: str | None = None
    by: str | None = None
    code: int | None = None
    message: str | None = None


class History(Struct, kw_only=True):
    """The records that match: what still runs, and then the latest to end."""

    requests: list[RequestRecord]
    allocations: list[AllocationRecord]
    more: bool  # Whether the limit cut either list short.
    kept_for: float  # The scheduler's --keep-history in seconds. 0 is off.
    dropped_before: datetime | None  # Set if records that could match have been dropped.


class TenantUsage(Struct):
    tenant: str
    resource: str
    hours: float  # The amount, times the hours for which it was held.
    running_hours: float  # The part of that by allocations that still run.
    unit: str  # The kind of unit of the amount, such as "bytes". Empty for a plain number.


class Usage(Struct, kw_only=True):
    """Use by tenant and resource. It is kept by day in UTC, so the window is of whole days."""

    since: datetime
    until: datetime
    kept_for: float  # With 0, history is off, and only what still runs counts.
    items: list[TenantUsage]


class Snapshot(Struct, kw_only=True):
    """The cell as of one event. Read the topic from `offset`, and skip up to `epoch` and `seq`."""

    epoch: int
    seq: int
    offset: int
    placed: list[Placed]
    booked: list[Booked]
    pending: list[Pending]

    @property
    def events(self) -> list[Placed | Booked | Pending]:
        return [*self.placed, *self.booked, *self.pending]
