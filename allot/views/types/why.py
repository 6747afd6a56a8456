"""Why a request waits, why it went where it did, or how it ended."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from allot.views.types.allocations import (
    AllocationView,
    FirstReservations,
    FirstStopping,
    GrantView,
    HandoverView,
    StillStopping,
)
from allot.views.types.base import AlternativeIndex, Number, Time, UnitName, User, View
from allot.views.types.cordons import DrainedAt, ItemStatusView
from allot.views.types.records import BaseAllocationRecord, KeptFor, Moment
from allot.views.types.requests import Possible, RequestView
from allot.views.types.services import ServiceSummary
from scheduler.events.outbound import Blocked


class AwaitedWork(View, kw_only=True):
    """A request that has to leave first. `node` is that of its last allocation to leave."""

    request: str
    instances: int
    node: str
    leaves_at: Annotated[
        Time | None, Meta(description="It is null if it has no limit, or is stopping.")
    ]
    drained_at: DrainedAt = None
    tenant: Annotated[str | None, Meta(description="Work that is stopping has none.")] = None
    handover: HandoverView | None = None


class Forecast(View, kw_only=True):
    """When a request's next instance can expect to start, and what it waits for."""

    expected_start: Time | None
    promised: Annotated[
        bool, Meta(description="Whether that start is a promise, and not an estimate.")
    ]
    waits_for: Annotated[list[AwaitedWork], Meta(description="Up to 10 running requests.")]
    waits_for_total: int
    behind: Annotated[
        list[str], Meta(description="The ids of up to 10 waiting requests that start first.")
    ]
    behind_total: int
    left_out: Annotated[
        int, Meta(description="How many requests ahead the estimate does not allow for.")
    ]


class FixView(View, kw_only=True):
    """Filters that, relaxed together, let `nodes` nodes through."""

    relax: list[str]
    nodes: int
    suggest: dict[str, Any]
    fit: Annotated[
        int, Meta(description="On how many nodes the suggested values are sure to place it.")
    ]


class Advice(View, kw_only=True):
    """A verified change that places the request."""

    text: str
    nodes: Annotated[int, Meta(description="On how many nodes an instance would then fit.")]
    instances: Annotated[int, Meta(description="How many of the waiting instances it would place.")]


class Move(View, kw_only=True):
    """An instance whose move from `node` would help to make room. Allot does not move it."""

    request: str
    index: int
    node: str
    to: str


class Obstacle(View, kw_only=True):
    """A request that holds what another needs.

    One that is stopping has `handover`, in place of `tenant` and `priority`.
    """

    request: str
    resource: str
    amount: Number
    unit: UnitName = ""
    tenant: str | None = None
    priority: int | None = None
    handover: HandoverView | None = None


class Verdict(View, kw_only=True):
    """Whether a node passes one filter. If not, it has a `problem`, a `fix` and `holders`."""

    filter: str
    passes: bool
    problem: str | None = None
    fix: str | None = None
    holders: list[Obstacle] | None = None


class NearMiss(View, kw_only=True):
    """One of the nodes that come closest to fitting."""

    node: str
    fails: list[Verdict]


class NodeVerdicts(View, kw_only=True):
    """Every filter's verdict on the node that was asked about."""

    id: str
    filters: list[Verdict]
    alternative: AlternativeIndex = None


class Waiting(Forecast, kw_only=True):
    """Why a request waits now, when it can expect to start, and what would help."""

    summary: Annotated[
        str,
        Meta(description="One sentence: what is short, who has it, when it starts, what helps."),
    ]
    cause: str
    possible: Possible
    message: str
    nodes: int
    alternative: AlternativeIndex
    blocked: list[Blocked]
    fixes: list[FixView]
    advice: list[Advice]
    hints: Annotated[list[str], Meta(description="Changes that may help, but are not sure to.")]
    moves: list[Move]
    seconds: Annotated[Number, Meta(description="How long it has waited.")]
    position: Annotated[int, Meta(description="Its place in the queue, from 1.")]
    queue: Annotated[int, Meta(description="The length of the queue.")]
    holds: Annotated[list[str], Meta(description="The nodes on which room is held for it.")]
    nearest: list[NearMiss]


class MatchView(View, kw_only=True):
    """Resources whose items must, or should, have one value of a label."""

    resources: list[str]
    label: str
    required: bool


class ExplainedAllocation(AllocationView, kw_only=True):
    """An allocation, and why its node was chosen. Only a service's has the fields from `image`."""

    ranked_by: Annotated[str, Meta(description="What put its node first.")]
    item_statuses: Annotated[
        list[ItemStatusView],
        Meta(description="Up to 10 of its items that have a cordon or are not offered."),
    ]

    image: str | UnsetType | None = UNSET
    resolves: int | None = None
    outdated: bool | None = None
    starting: bool | None = None
    replaces: str | UnsetType | None = UNSET
    avoided_by: int | None = None
    node_down: bool | None = None


class Tasks(View, kw_only=True):
    """The indexes of an array's tasks that have failed. Each list has the first 1,000."""

    failed: Annotated[list[int], Meta(description="Those that failed, and did not run again.")]
    failed_total: int
    passed_on_retry: Annotated[list[int], Meta(description="Those that failed, and then finished.")]
    passed_on_retry_total: int


class LastEviction(View, kw_only=True):
    """The last time that one of a request's instances had to leave for another request."""

    index: int
    node: str
    reason: str
    by: str
    at: Time
    message: str


class LastFailure(View, kw_only=True):
    """The latest attempt that failed and left some output."""

    index: int
    node: str
    code: int | None
    at: Time
    output: Annotated[str, Meta(description="Its last lines.")]


class Explanation(RequestView, kw_only=True):
    """Why an open request or resolve waits, and why it went where it did.

    It has `waiting` in place of `pending`, and a resolve has `stopping_total` too.
    """

    waiting: Waiting | None = None
    last_eviction: LastEviction | None = None
    last_failure: LastFailure | None = None
    tasks: Tasks | None = None
    allocations: Annotated[
        list[ExplainedAllocation], Meta(description="Up to 100, and first those that have notice.")
    ]
    reservations: FirstReservations
    reservations_total: int
    stopping: FirstStopping
    stopping_total: int
    match: list[MatchView] | None = None
    replace_on_item_loss: bool | None = None
    units: Annotated[
        dict[str, UnitName] | None, Meta(description="Of the resources that it asks for.")
    ] = None
    of_service: ServiceSummary | None = None
    node: NodeVerdicts | None = None


class EndCount(View, kw_only=True):
    """How many of a request's allocations ended in one way."""

    reason: str
    code: int | None
    allocations: int


class EndedAllocation(BaseAllocationRecord, kw_only=True):
    """What an instance of a closed request held, and how it ended."""

    grants: dict[str, GrantView]
    pools: dict[str, GrantView]
    retried: Annotated[bool, Meta(description="Whether it failed, and its task ran again.")] = False


class PastDependency(View, kw_only=True):
    """A request that had to close first, and how it last closed."""

    request: str
    on: str
    closed_as: str | None


class ClosedRequest(StillStopping, kw_only=True):
    """How a request ended."""

    id: str
    type: Literal["allocate"]
    status: Literal["closed"]
    tenant: str
    user: User = None
    reason: str
    count: int
    finished: int
    failed: int
    opened_at: Moment | None
    closed_at: Annotated[Moment | None, Meta(description="It is null if history is off.")]
    body: Annotated[
        dict[str, Any] | None, Meta(description="It is null if it was too large to keep.")
    ]
    meta: dict[str, str]
    ends: list[EndCount]
    tasks: Tasks | None = None
    allocations: Annotated[
        list[EndedAllocation], Meta(description="Up to 20, with failures first.")
    ]
    after: Annotated[
        list[PastDependency] | None, Meta(description="Set after `dependency_failed`.")
    ] = None
    kept_for: KeptFor


class StoppingOnly(StillStopping, kw_only=True):
    """A stopping allocation, or a closed request of which history has no record."""

    id: str
    status: Literal["stopping"]


Why = Explanation | ClosedRequest | StoppingOnly
