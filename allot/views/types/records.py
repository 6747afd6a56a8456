"""What `history`, `usage`, `audit` and `snapshot` return."""

from datetime import datetime
from typing import Annotated, Generic

from msgspec import Meta

from allot.views.types.base import Page, T, User, View, one_of
from scheduler.events.outbound import Booked, Grant, Pending, Placed

Moment = Annotated[datetime, Meta(tz=True)]
KeptFor = Annotated[
    float, Meta(description="The scheduler's `--keep-history` in seconds. 0 is off.")
]
USAGE_GROUPS = ("tenant", "user", "model")
AUDIT_KINDS = ("quota", "pool", "service", "node", "request")
AUDIT_ACTIONS = (
    *("create", "change", "remove", "cordon", "drain", "uncordon"),
    *("update", "suspend", "resume", "release"),
)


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
    user: User = None


class BaseAllocationRecord(View, kw_only=True):
    """The fields of an allocation's record, apart from its grants."""

    allocation: str
    request: str
    index: int
    tenant: str
    node: str
    placed_at: Annotated[
        Moment | None, Meta(description="When it was placed, or else resized to these grants.")
    ]
    started_at: Moment | None
    ended_at: Moment | None
    reason: str | None
    by: Annotated[str | None, Meta(description="The request that evicted it.")]
    code: int | None
    message: str | None
    user: User = None
    log: Annotated[str | None, Meta(description="The path of its output, on its node.")] = None
    output: Annotated[str | None, Meta(description="Its last lines, if it failed.")] = None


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
    """How much of one resource was used by a tenant, a user, a model, or several of those."""

    tenant: Annotated[str | None, Meta(description="It is null unless use is grouped by tenant.")]
    resource: str
    hours: Annotated[float, Meta(description="The amount, times the hours for which it was held.")]
    running_hours: Annotated[
        float, Meta(description="The part of `hours` from allocations that still run.")
    ]
    unit: Annotated[str, Meta(description="`bytes` or `metric`. It is empty for a plain number.")]
    user: Annotated[str | None, Meta(description="It is absent for work that names no user.")] = (
        None
    )
    model: Annotated[
        str | None, Meta(description="It is absent for resources without the label.")
    ] = None
    parent: str | None = None
    subtree_hours: Annotated[
        float | None,
        Meta(
            description="`hours`, with those of all tenants below. Only a tree of tenants has it."
        ),
    ] = None


class Usage(View, kw_only=True):
    """Use by resource and by group. It is kept by day in UTC, so the window is of whole days.

    If history is off, only what still runs counts.
    """

    since: Moment
    until: Moment
    kept_for: KeptFor
    by: list[Annotated[str, one_of(*USAGE_GROUPS)]]
    usage_label: Annotated[str, Meta(description="The label whose values are the models.")]
    items: list[TenantUsage]
    full_days: Annotated[
        int, Meta(description="Days with too many users and models, on which some use has neither.")
    ] = 0


class ChangedField(View):
    """A field's values as text, cut to 200 characters. Null stands for a field that is not set."""

    field: str
    before: str | None
    after: str | None


class AuditRecord(View, kw_only=True):
    """One change, and who made it."""

    number: int
    at: Moment
    user: Annotated[str | None, Meta(description="It is null if the event named nobody.")]
    action: Annotated[str, one_of(*AUDIT_ACTIONS)]
    kind: Annotated[str, one_of(*AUDIT_KINDS)]
    name: str
    item: Annotated[str | None, Meta(description="If a cordon is of one item.")] = None
    tenant: str | None = None
    owner: User = None
    fields: list[ChangedField]
    more_fields: Annotated[int, Meta(description="How many changed beyond the first 20.")] = 0


class AuditLog(View, kw_only=True):
    """A page of the audit log, the latest first."""

    items: list[AuditRecord]
    next: Annotated[str | None, Meta(description="If there are more, pass it as `after`.")]
    kept_for: KeptFor
    dropped: Annotated[bool, Meta(description="Whether entries that could match were dropped.")]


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
