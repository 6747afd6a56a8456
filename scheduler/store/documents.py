"""The JSON that is stored in hash fields. Later versions must go on reading all of it."""

from collections.abc import Sequence
from math import inf
from typing import Any

from msgspec import Raw, Struct

from scheduler.events.outbound import encode, encode_lines
from scheduler.events.quantities import ONE
from scheduler.model.accounts import Account
from scheduler.model.entities import (
    Allocation,
    ClosedRequest,
    ClosedRun,
    Eviction,
    FailedAttempt,
    Failures,
    Handover,
    Notice,
    Request,
    Resolve,
)
from scheduler.model.index_set import IndexSet
from scheduler.model.instances import BACKOFF, FAILED, FINISHED, TIMED_OUT, Waits
from scheduler.model.links import LinkKey, Links
from scheduler.model.service_instances import Out, Pause
from scheduler.model.timeline import Purpose, Reservation
from scheduler.model.usage import Usage
from scheduler.model.workload import Workload
from scheduler.specs.network import Endpoint
from scheduler.specs.requests import After

Ranges = tuple[tuple[int, int], ...]


class Document(Struct, omit_defaults=True, gc=False):
    pass


class ProgressDocument(Document):
    finished: Ranges = ()
    dropped: Ranges = ()
    delayed: Ranges = ()
    failed: Ranges = ()
    failures: dict[int, int] = {}
    failing_nodes: dict[str, int] = {}


class RequestDocument(Document):
    arrival: int
    body: Raw
    meta: dict[str, str] = {}
    token: str | None = None
    waiting: Ranges = ()
    since: float | None = None
    revision: int = 0
    attempt: int = 0
    history: ProgressDocument | None = None
    service: str | None = None
    closing: str | None = None
    announcing: bool = False
    rebalancing: bool = False
    broken: bool = False
    opened_at: float | None = None
    unmet: tuple[After, ...] = ()
    unmeetable: bool = False
    results: tuple[int, int] | None = None
    changed_at: int = 0  # Of a service.
    gave_way: int = 0
    hold_from: float = 0.0
    replan_at: float | None = None
    waits: Waits = ()  # Of a request with `wait`.
    waited: float = 0.0
    lacks_room_since: float | None = None
    tokens: tuple[str | None, ...] = ()  # Empty if `token` is the only one.
    locked: bool = False
    stopped: bool = False
    last_eviction: Eviction | None = None
    last_failure: FailedAttempt | None = None
    attempts: dict[int, int] | None = None
    out: tuple[int, ...] = ()  # The instances that count against `max_unavailable`.
    pause: Pause | None = None  # Of a service.
    drained: dict[str, Out] = {}  # Of a service.


class StoppingDocument(Document):
    request: str
    index: int
    terms: Handover


class AllocationDocument(Document):
    allocation: str
    node: str
    grants: Any
    ranked_by: str = "pack"
    pools: Any = None
    meta: dict[str, str] = {}
    revision: int = 0
    started: bool = False
    replaces: str | None = None
    image: str | None = None
    placed_at: float | None = None  # Format 1 has neither time.
    started_at: float | None = None
    ends_at: float | None = None
    notice: Notice | None = None
    borrowed: bool = False
    resized_at: float | None = None
    lost: dict[str, float] | None = None
    reserved: tuple[tuple[Endpoint, float], ...] = ()  # Mbps, by the path's far end.
    interrupted_at: float | None = None
    alternative: int | None = None
    epoch: int = 1
    stopping: StoppingDocument | None = None
    command: tuple[str, ...] = ()
    attempt: int = 1


class ResolveDocument(Document):
    arrival: int
    service: str
    caller: tuple[str, str]
    perf: dict[str, float] = {}
    ttl: float | None = None
    token: str | None = None
    since: float | None = None
    allocation: str | None = None
    answered: bool = False
    reused: bool = True
    tenant: str | None = None
    avoid: tuple[str, ...] = ()
    reserved_mbps: float = 0.0
    gave_way: int = 0
    hold_from: float = 0.0
    replan_at: float | None = None


class ClosedDocument(Document):
    reason: str
    body: Raw
    meta: dict[str, str] = {}
    results: tuple[int, int] = (0, 0)
    token: str | None = None
    at: float | None = None
    first_token: str | None = None  # Set only if it differs from `token`.
    earlier: tuple[ClosedRun, ...] = ()


class ReservationDocument(Document):
    purpose: Purpose
    node: str
    grants: Any
    start: float
    end: float | None = None
    pools: Any = None
    count: int = 1
    sure: bool = True
    index: int = 0
    serial: int = 0
    victims: tuple[str, ...] = ()
    guaranteed: bool = False  # For a booking, whether it is overdue.
    keeps_node: bool = True
    alternative: int | None = None


class UsageDocument(Document):
    at: float
    average: dict[str, float] = {}  # In thousandths.


class WorkloadDocument(Document):
    group_labels: tuple[str, ...]
    mix: tuple[tuple[Raw, int], ...] = ()
    first_sample: int = 0
    next_sample: int = 0


class LinkDocument(Document):
    value: float
    ttl: float | None = None
    at: float | None = None  # When it was last reported. Format 1 does not have it.


def of_request(request: Request) -> RequestDocument:
    is_settled = not request.instances.by_state
    return RequestDocument(
        request.arrival,
        request.body.written,
        request.meta,
        request.token,
        () if is_settled else to_ranges(request.pending),
        request.since,
        request.revision,
        request.attempt,
        None if is_settled and not request.failures else _progress(request),
        request.service.spec.name if request.service else None,
        request.closing,
        request.is_announcing,
        request.is_rebalancing,
        request.is_broken,
        request.opened_at,
        request.unmet,
        request.unmeetable,
        request.results,
        request.service.changed_at if request.service else 0,
        request.times_given_way,
        request.hold_from,
        request.replan_at,
        () if is_settled or request.body.spec.wait is None else request.instances.waits(),
        waited=request.waited,
        lacks_room_since=request.lacks_room_since,
        tokens=() if request.tokens == (request.token,) else request.tokens,
        locked=request.is_locked,
        stopped=request.has_stopped,
        last_eviction=request.last_eviction,
        last_failure=request.last_failure,
        attempts=request.attempts or None,
        out=tuple(sorted(request.out)) if request.out else (),
        pause=request.service.pause if request.service else None,
        drained=request.service.out if request.service else {},
    )


def _progress(request: Request) -> ProgressDocument | None:
    instances = request.instances
    if not (request.failures or instances.count(FINISHED, TIMED_OUT, BACKOFF, FAILED)):
        return None
    failures = request.failures or Failures()
    return ProgressDocument(
        to_ranges(instances.in_state(FINISHED)),
        to_ranges(instances.in_state(TIMED_OUT)),
        to_ranges(instances.in_state(BACKOFF)),
        to_ranges(instances.in_state(FAILED)),
        failures.by_instance,
        failures.by_node,
    )


def of_allocation(allocation: Allocation) -> AllocationDocument:
    return AllocationDocument(
        allocation.id,
        allocation.node.id,
        {each.resource: each.published for each in allocation.grants},
        allocation.ranked_by,
        {each.resource: each.published for each in allocation.pools} if allocation.pools else None,
        allocation.meta,
        allocation.revision,
        allocation.started,
        allocation.replaces,
        allocation.image,
        allocation.placed_at,
        allocation.started_at,
        None if allocation.ends_at == inf else allocation.ends_at,
        allocation.notice,
        allocation.is_borrowed,
        allocation.resized_at,
        allocation.lost,
        tuple([(to, amount / ONE) for (_, to), amount in allocation.paths])
        if allocation.paths
        else (),
        allocation.interrupted_at,
        allocation.alternative,
        allocation.epoch,
        StoppingDocument(allocation.request.id, allocation.index, allocation.handover)
        if allocation.handover
        else None,
        command=allocation.command,
        attempt=allocation.attempt,
    )


def of_resolve(resolve: Resolve) -> ResolveDocument:
    query = resolve.query
    return ResolveDocument(
        resolve.arrival,
        query.service,
        query.caller,
        query.perf.given,
        resolve.ttl,
        resolve.token,
        resolve.since,
        resolve.instance.id if resolve.instance else None,
        resolve.answered,
        resolve.reused,
        resolve.tenant,
        query.avoid,
        resolve.paths[0].amount / ONE if resolve.paths else 0.0,
        resolve.times_given_way,
        resolve.hold_from,
        resolve.replan_at,
    )


def of_closed(closed: ClosedRequest) -> ClosedDocument:
    latest, first = [*reversed(closed.tokens), None, None][:2]
    about = closed.reason, closed.body.written, closed.meta, closed.results
    return ClosedDocument(*about, latest, closed.at, first, closed.earlier)


def of_reservations(reservations: Sequence[Reservation]) -> list[ReservationDocument]:
    return [
        ReservationDocument(
            each.purpose,
            each.node.id,
            {grant.resource: grant.published for grant in each.grants},
            each.start,
            None if each.end == inf else each.end,
            {grant.resource: grant.published for grant in each.pools} or None,
            each.count,
            each.is_sure,
            each.index,
            each.serial,
            each.victims,
            each.is_guaranteed or each.is_overdue,
            each.keeps_node,
            alternative=each.alternative,
        )
        for each in reservations
    ]


def of_link(links: Links, key: LinkKey) -> LinkDocument | None:
    found = links.measurements.get(key)
    return LinkDocument(found.value, found.ttl, links.measured_at.get(key)) if found else None


def of_usage(usage: Usage) -> UsageDocument:
    return UsageDocument(usage.at, usage.average)


def of_workload(workload: Workload) -> WorkloadDocument:
    mix = tuple([(body.written, count) for body, count in workload.mix])
    return WorkloadDocument(workload.group_labels, mix, workload.first_sample, workload.next_sample)


def instance_field(allocation: Allocation) -> str:
    """An allocation's field. A stopping one is filed by its id, as its instance may run again."""
    if allocation.handover:
        return f"/{allocation.id}"
    return f"{allocation.request.id}/{allocation.index}"


def usage_field(owner: str | Account) -> str:
    """A tenant's name, or an account's tenant and user on two lines. No name has a line break."""
    return "\n".join(owner) if isinstance(owner, Account) else owner


def link_field(key: LinkKey) -> str:
    return text(key)


def text(value: object) -> str:
    return encode(value).decode()


def texts(values: list[Any]) -> list[str]:
    """`text` for many values at once, which is several times faster."""
    return encode_lines(values).decode().split("\n")[:-1]


def to_ranges(indexes: IndexSet) -> Ranges:
    return tuple(indexes.ranges())


def from_ranges(ranges: Ranges) -> list[int]:
    return [index for low, high in ranges for index in range(low, high + 1)]
