"""Nodes, requests, resolves and the allocations that join them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, KeysView, Sequence
from math import inf
from operator import attrgetter

from msgspec import Struct, field

from scheduler.events import inbound
from scheduler.events.outbound import Pending
from scheduler.model.accounts import Account, shared_account
from scheduler.model.holders import Holders
from scheduler.model.index_set import IndexSet
from scheduler.model.instances import (
    BACKOFF,
    EVICTING,
    FAILED,
    FINISHED,
    MIGRATING,
    NO_INDEXES,
    OUTDATED,
    PENDING,
    RUNNING,
    TIMED_OUT,
    Instances,
    InstanceState,
)
from scheduler.model.service_instances import InstanceTable, Out, Pause
from scheduler.resources.state import ResourceState
from scheduler.specs.catalog import PoolSpec, Query, ServiceSpec
from scheduler.specs.claims import Grant
from scheduler.specs.network import Need, PathGrant
from scheduler.specs.nodes import Fingerprint, ItemKey
from scheduler.specs.requests import SERVICE_PREFIX, After, Body, Requirements

Group = tuple[str, str]  # A tenant, and the name under which its requests count together.
_serial = attrgetter("serial")
_SERIALS_PER_EPOCH = 10**11  # A fence stays exact as a double for 90,000 epochs.


class AllocationSet(dict["Allocation", None]):
    """A set that is always read oldest first, so that no rollback or reload changes its order."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Allocation]:
        return iter(sorted(self.keys(), key=_serial))

    def unordered(self) -> KeysView[Allocation]:
        """Iterates without sorting, for a result that does not depend on the order."""
        return self.keys()


class Health(Struct, frozen=True, omit_defaults=True):
    """The quick failures on a node since work there last succeeded or ran for long enough."""

    requests: tuple[str, ...] = ()  # The last few requests that failed, without repeats.
    failed_at: float = 0.0
    # The remaining fields are set once the node is suspect.
    since: float | None = None
    pause: float = 0.0
    paused_at: float = 0.0
    serial: int | None = None  # The cell's serial when the pause ended.

    @property
    def opens_at(self) -> float:
        """When the node's pause ends, or infinity if it is not paused."""
        return self.paused_at + self.pause if self.pause and self.serial is None else inf


class Node(Struct, eq=False):
    id: str
    fingerprint: Fingerprint
    written: inbound.Node
    row: int = -1  # In the NodeTable. The lowest row wins a tie between nodes.
    is_row_stored: bool = False  # Storage formats 1 and 2 have no rows.
    resources: dict[str, ResourceState] = {}
    allocations: AllocationSet = field(default_factory=AllocationSet)
    down: bool = False
    mode: str = "ready"  # Or "cordoned" or "draining".
    is_moving: bool = False  # Whether it is draining, and does not let its work finish.
    health: Health | None = None

    @property
    def takes_a_trial(self) -> bool:
        """Whether a suspect node's pause is over, and it runs no work placed since then."""
        if self.health is None or (serial := self.health.serial) is None:
            return False
        return all(a.serial <= serial or a.handover for a in self.allocations.unordered())

    @property
    def status(self) -> str:
        return "down" if self.down else self.mode

    @property
    def stopping(self) -> list[Allocation]:
        """The ended allocations that the node has yet to confirm as stopped."""
        return [each for each in self.allocations if each.awaits("node")]


class Pools(Struct):
    """The resources that belong to the whole cell, each by its pool's name."""

    resources: dict[str, ResourceState] = {}
    holders: dict[str, AllocationSet] = {}
    by_item: dict[tuple[str, str], AllocationSet] = {}  # The holders, by pool and item.
    preemptible: dict[str, Holders] = {}
    specs: dict[str, PoolSpec] = {}  # A removed pool has no spec, but stays while it is held.


class Placement(Struct, gc=False):
    """Where an instance could go, and what it would be granted there."""

    node: Node
    grants: tuple[Grant, ...]
    pools: tuple[Grant, ...]
    ranked_by: str  # What set the node apart from others that fit.
    paths: tuple[PathGrant, ...] = ()
    alternative: int | None = None  # The alternative that is met, if the request lists any.


def items_of(node: Node, grants: Iterable[Grant], pools: Iterable[Grant]) -> list[ItemKey]:
    """The items in one instance's grants."""
    parts = (node.id, grants), ("", pools)
    return [ItemKey(at, g.resource, item) for at, part in parts for g in part for item in g.items]


class Notice(Struct, frozen=True):
    """A warning that an allocation will be ended. A notice is never taken back."""

    reason: str
    deadline: float
    by: str | None = None


class Handover(Struct, frozen=True, omit_defaults=True):
    """Who has to confirm that an ended allocation has stopped, and how long Allot waits."""

    holder: str  # "node" or "client"
    since: float
    tenant: str | None = None  # The client's tenant.
    tokens: tuple[str | None, ...] = ()  # The tokens with which the client's `release` confirms.
    ttl: float | None = None  # The client's `ttl`.
    lost_after: float | None = None  # How long pool grants are kept while the node is down.


class Allocation(Struct, eq=False):
    """What one instance holds. An update in place makes a new object with the same id."""

    id: str
    request: Request
    index: int
    node: Node
    grants: tuple[Grant, ...]
    pools: tuple[Grant, ...]
    ranked_by: str
    meta: dict[str, str]
    revision: int
    serial: int  # Higher is younger.
    placed_at: float | None  # None, like `started_at`, if storage format 1 stored the allocation.
    replaces: str | None = None
    image: str | None = None
    ends_at: float = inf  # Its time limit.
    leaves_at: float = inf  # The earlier of `ends_at` and the deadline of its notice.
    alternative: int | None = None  # The alternative that it meets, if its request lists any.
    notice: Notice | None = None
    started: bool = False
    started_at: float | None = None
    # The resolves that call a service's instance.
    callers: dict[Query, dict[str, Resolve]] | None = None
    is_borrowed: bool = False  # As of its placement or its last update.
    has_draining_item: bool = False  # Whether it holds an item whose drain moves work.
    resized_at: float | None = None  # When its grants last changed in place.
    # For each resource of which it has lost an item, the cleanup timeout.
    lost: dict[str, float] | None = None
    paths: tuple[PathGrant, ...] = ()  # Its own bandwidth, without that of its callers.
    # When a drain or a booking will interrupt it, as foreseen at its placement.
    interrupted_at: float | None = None
    is_supposed: bool = False  # Whether a trial made it. No guarantee counts it then.
    epoch: int = 1  # The epoch in which it was placed.
    handover: Handover | None = None  # Set only once it has ended. See model/stopping.py.
    command: tuple[str, ...] = ()  # The command that it was placed with.
    attempt: int = 1  # How often its instance has been placed. A gang uses `Request.attempt`.

    @property
    def runs_the_latest(self) -> bool:
        """Whether it has its request's `meta` and `command`, which cannot change in place."""
        return self.meta == self.request.meta and self.command == self.requirements.command

    @property
    def log(self) -> str | None:
        """The path of its output on its node, if the node keeps logs."""
        if self.request.body.spec.holder == "client":
            return None
        return self.node.fingerprint.log_of(self.id)

    @property
    def fence(self) -> int:
        """A number that grows with each allocation, even if a new epoch has lost the serials."""
        return (self.epoch - 1) * _SERIALS_PER_EPOCH + self.serial

    @property
    def confirmer(self) -> str | None:
        """Who has to confirm that it has stopped, once it is released: "node" or "client"."""
        if self.handover or not (self.grants or self.pools):
            return None
        if self.request.body.spec.holder == "client":
            return None if self.request.has_stopped else "client"
        return "node" if self.node.fingerprint.reports else None

    def awaits(self, holder: str) -> bool:
        """Whether it has ended, and its "node" or its "client" has yet to confirm that."""
        return self.handover is not None and self.handover.holder == holder

    @property
    def requirements(self) -> Requirements:
        """The requirements of its alternative, in the request's present body."""
        return self.request.body.spec.alternative(self.alternative)

    @property
    def state(self) -> InstanceState:
        """The state that this allocation gives its instance."""
        if self.notice or self.handover:
            return EVICTING
        if self.revision != self.request.revision:
            return OUTDATED
        return MIGRATING if self.is_drained and not self.is_pinned else RUNNING

    @property
    def is_drained(self) -> bool:
        """Whether a drain, of its node or of an item, wants it to move."""
        return (self.node.is_moving or self.has_draining_item) and not self.finishes_on_drain

    @property
    def finishes_on_drain(self) -> bool:
        """Whether it stays through a drain, until it ends or the drain's deadline passes."""
        request, has_limit = self.request, self.ends_at != inf
        return not request.service and request.body.spec.finishes_on_drain(has_limit=has_limit)

    @property
    def may_go_out(self) -> bool:
        """Whether `max_unavailable` lets a move or a replacement end it now."""
        return not self.request.has_most_out or self.index in self.request.out

    @property
    def resolves(self) -> list[Resolve]:
        """The callers of a service's instance."""
        return [each for asking in (self.callers or {}).values() for each in asking.values()]

    @property
    def items(self) -> list[ItemKey]:
        return items_of(self.node, self.grants, self.pools)

    def is_out_of_time(self, now: float) -> bool:
        """Whether it has reached its limit, or has had notice of that."""
        return self.ends_at <= now or (
            self.notice is not None and self.notice.reason == "time_limit"
        )

    def ends_after_update(self, requirements: Requirements, now: float) -> float:
        """Its time limit under new requirements. The limit still counts from its placement."""
        return max(requirements.ends_at(self.placed_at or now), now)

    @property
    def is_pinned(self) -> bool:
        """Whether its `lost_after` is "never", and its node is down and so cannot stop it.

        Only its owner or an operator may then end it, since a replacement could leave two copies
        running. An ended allocation is pinned once its confirmation is overdue.
        """
        if self.handover:
            return self.notice is None
        return self.node.down and self.request.body.spec.requirements.lost_after == inf


class Failures(Struct):
    """How often a request's instances have failed lately."""

    by_instance: dict[int, int] = {}
    by_node: dict[str, int] = {}  # The node of the latest failure is last.


class Eviction(Struct, frozen=True, gc=False):
    """A record that an instance had to leave its node for another request."""

    index: int
    node: str
    reason: str  # As in `released`.
    by: str
    at: float


class FailedAttempt(Struct, frozen=True, gc=False):
    """A record of a failed allocation, with the last lines of its output."""

    index: int
    node: str
    code: int | None
    output: str
    at: float


class Waiter(Struct, eq=False, kw_only=True):
    """Whatever can stand in the queue: a request or a resolve."""

    id: str
    arrival: int
    priority: int = 0  # A resolve has the priority of its service.
    standing: int = 0  # Below 0 while a hold or an eviction keeps room for it.
    rank: float = 0.0  # Its sort key under `--queue-order`.
    token: str | None = None
    since: float | None = None  # When it began to wait.
    last_pending: Pending | None = None  # Set only while it waits.
    last_pending_at: float = 0.0
    hold_from: float = 0.0  # When its hold began, or when it may have a hold again.
    replan_at: float | None = None  # When its hold is planned again, if planning was put off.
    # How often its hold has paused since it was last placed. Each pause doubles the next hold.
    times_given_way: int = 0
    parked: bool = False  # Set aside, because serving it failed twice.

    @property
    def owner(self) -> str:
        """The id of the request that would get the allocation."""
        return self.id

    @property
    def unplaced(self) -> int:
        """How many instances its sender still waits for."""
        raise NotImplementedError

    @property
    def placeable(self) -> int:
        """How many of the unplaced instances could use room now."""
        return self.unplaced

    @property
    def needs_a_turn(self) -> bool:
        """Whether it belongs in the queue."""
        return self.unplaced > 0


class Request(Waiter, kw_only=True):
    body: Body
    meta: dict[str, str]
    revision: int = 0  # Grows when running instances must be judged again.
    instances: Instances = field(default_factory=Instances)
    allocations: dict[int, Allocation] = {}  # By index, in no order. `placed` sorts them.
    failures: Failures | None = None
    last_eviction: Eviction | None = None  # Only explanations read it.
    last_failure: FailedAttempt | None = None  # Only explanations read it.
    attempts: dict[int, int] | None = None  # How often each requeued instance has run.
    attempt: int = 0  # How many times a gang has been placed.
    service: Service | None = None  # The service whose instances this request owns, if any.
    stamp: int = 0  # Changes with `allocations`, for caches.
    closing: str | None = None  # The reason for closing, while its allocations are still ending.
    is_announcing: bool = False  # Whether `placed` is still to be repeated for its allocations.
    is_rebalancing: bool = False  # Whether a scale-down may have left it over `max_skew`.
    # The indexes that count against `max_unavailable`. See actions/unavailable.py.
    out: frozenset[int] = frozenset()
    is_broken: bool = False  # Whether a gang must start again, but has a pinned member.
    opened_at: float | None = None  # Storage format 1 does not have it.
    unmet: tuple[After, ...] = ()  # The dependencies that it still waits for.
    unmeetable: bool = False  # Whether one of those dependencies can never be met.
    results: tuple[int, int] | None = None  # The finished and failed counts when it began to close.
    waited: float = 0.0  # The longest `after_waiting` that has passed.
    lacks_room_since: float | None = None  # Set only while a longer `after_waiting` remains.
    # The tokens of its first `allocate`, and of the latest that had a token and was not forced.
    tokens: tuple[str | None, ...] = (None,)
    is_locked: bool = False  # Whether it obeys only its own token.
    has_stopped: bool = False  # Whether its client has released it, or has let its `ttl` pass.

    @property
    def is_expiring(self) -> bool:
        """Whether its `ttl` has passed, and it closes once its instances have had their grace."""
        if self.closing != "expired":
            return False
        return 0 < len(self.allocations) == self.instances.count(EVICTING)

    @property
    def requirements(self) -> Requirements:
        """The first alternative's requirements. Read only what all alternatives share."""
        return self.body.spec.requirements

    @property
    def alternatives(self) -> Sequence[Requirements]:
        """The alternatives whose `after_waiting` has passed, in order of preference."""
        listed = self.body.spec.alternatives
        if listed[0].alternative is None:
            return listed
        return [each for each in listed if each.after_waiting <= self.waited]

    @property
    def lists_alternatives(self) -> bool:
        return self.body.spec.requirements.alternative is not None

    @property
    def account(self) -> Account:
        requirements = self.body.spec.requirements
        return shared_account(requirements.tenant, requirements.user)

    @property
    def is_gang(self) -> bool:
        return self.body.spec.gang

    @property
    def group(self) -> Group:
        requirements = self.body.spec.requirements
        return requirements.tenant, requirements.group or self.id

    @property
    def pending(self) -> IndexSet:
        """The indexes of the instances that wait for a node."""
        return self.instances.by_state.get(PENDING, NO_INDEXES)

    @property
    def unplaced(self) -> int:
        if self.service:
            return self.service.wanted
        return self.instances.count(PENDING, OUTDATED, BACKOFF)

    @property
    def placeable(self) -> int:
        return min(self.unplaced, max(self.may_place, 0) + self.instances.count(OUTDATED))

    @property
    def unsettled(self) -> int:
        """How many instances run, but have to be updated or moved."""
        return self.instances.count(OUTDATED, MIGRATING)

    @property
    def has_most_out(self) -> bool:
        """Whether as many instances are out as `max_unavailable` allows."""
        return len(self.out) >= (self.body.spec.max_unavailable or inf)

    @property
    def awaits_successors(self) -> bool:
        """Whether `max_unavailable` stops all the moves and replacements that it has to make."""
        if not (self.has_most_out and (self.unsettled or self.is_rebalancing)):
            return False
        running = filter(None, map(self.allocations.get, self.out))
        return not any(each.state in (OUTDATED, MIGRATING) for each in running)

    @property
    def needs_a_turn(self) -> bool:
        if (self.instances.by_state or self.service) and (self.unplaced or self.unsettled):
            return True
        return self.is_rebalancing

    @property
    def surplus(self) -> int:
        """How many instances a release or a scale-down has still to remove."""
        if self.service:
            return 0
        return max(len(self.instances.by_index) - (0 if self.closing else self.body.spec.count), 0)

    @property
    def tenant(self) -> str:
        return self.body.spec.requirements.tenant

    @property
    def done(self) -> int:
        """How many instances will not run again."""
        return self.instances.count(FINISHED, TIMED_OUT, FAILED)

    @property
    def is_held_back(self) -> bool:
        """Whether it is suspended or has unmet dependencies, and so cannot use any room."""
        return self.body.spec.suspended or bool(self.unmet)

    @property
    def may_place(self) -> int:
        """How many more instances may be placed now, given suspension and `max_running`."""
        if self.is_held_back:
            return 0
        spec = self.body.spec
        return spec.count if spec.max_running is None else spec.max_running - len(self.allocations)

    @property
    def startable(self) -> int:
        """How many of its pending instances could be placed together, given the room."""
        return min(len(self.pending), max(self.may_place, 0))

    def placed(self) -> list[Allocation]:
        """The allocations, by index."""
        return [self.allocations[index] for index in sorted(self.allocations)]

    def pinned(self) -> Allocation | None:
        """The first of its allocations that is pinned, if any is."""
        if self.body.spec.requirements.lost_after != inf:
            return None
        return next((each for each in self.placed() if each.node.down), None)


class Resolve(Waiter, kw_only=True):
    query: Query
    ttl: float | None
    instance: Allocation | None = None
    answered: bool = False
    reused: bool = True
    paths: tuple[PathGrant, ...] = ()  # The bandwidth reserved to its instance.
    tenant: str | None = None  # The tenant of the topic or HTTP token that sent it, if any.

    @property
    def owner(self) -> str:
        return SERVICE_PREFIX + self.query.service

    @property
    def unplaced(self) -> int:
        return 0 if self.answered else 1

    def bind(self, instance: Allocation | None) -> None:
        """Makes this resolve a caller of one instance, or of none."""
        if self.instance and (callers := self.instance.callers):
            del callers[self.query][self.id]
            if not callers[self.query]:
                del callers[self.query]
            self._count(self.instance, -1)
        self.instance = instance
        if instance:
            instance.callers = instance.callers or {}
            instance.callers.setdefault(self.query, {})[self.id] = self
            self._count(instance, 1)

    @staticmethod
    def _count(instance: Allocation, step: int) -> None:
        if service := instance.request.service:
            service.table.callers[instance.index] += step


class Service(Struct, eq=False):
    spec: ServiceSpec
    request: Request  # Owns the instances.
    changed_at: int = 0  # The cell's serial when its requirements last changed.
    pause: Pause | None = None
    # The instances that a drain has moved, and whose successors have yet to start. They are by
    # allocation id, the earliest first.
    out: dict[str, Out] = {}
    table: InstanceTable = field(default_factory=InstanceTable)

    def need_of(self, query: Query) -> Need:
        """What the path from a caller to an instance must offer."""
        return Need(query.caller, self.spec.perf.overridden_by(query.perf), True)

    def is_present(self, instance: Allocation) -> bool:
        """Whether an instance runs the present definition."""
        is_alike = (instance.image, instance.meta) == (self.spec.image, self.spec.meta)
        return is_alike and instance.serial > self.changed_at

    def enter(self, instance: Allocation) -> None:
        is_current = not self.spec.replace_on_change or self.is_present(instance)
        self.table.add(instance, is_current=is_current)

    @property
    def may_start(self) -> bool:
        """Whether the service is below `max_instances`, and is not in a retry delay."""
        return self._is_below(self.spec.max_instances)

    @property
    def may_start_successor(self) -> bool:
        """Like `may_start`, for a successor, which may exceed `max_instances` for a while."""
        return self._is_below(self.spec.max_instances + self.spec.max_unavailable)

    def _is_below(self, most: int) -> bool:
        request = self.request
        return len(request.allocations) < most and not request.instances.count(BACKOFF)

    @property
    def missing(self) -> int:
        """How many instances it is short of `min_instances`, not counting those with notice."""
        return max(self.spec.min_instances - self.serving(must_report=False), 0)

    def serving(self, *, must_report: bool) -> int:
        """How many instances have no notice and, if they must report, have sent `started`."""
        if must_report:
            return len(self.table.started)
        return len(self.request.allocations) - self.request.instances.count(EVICTING)

    def is_needed(self, instance: Allocation) -> bool:
        """Whether fewer than `min_instances` would serve without this instance.

        The instance must not have notice.
        """
        if self.spec.await_start and not instance.started:
            return False
        return self.serving(must_report=instance.started) <= self.spec.min_instances

    @property
    def spare(self) -> int:
        """How many up-to-date instances without notice it has beyond `min_instances`."""
        request, table = self.request, self.table
        leaving = sum([table.is_current.item(i) for i in request.instances.in_state(EVICTING)])
        return len(request.allocations) - len(table.outdated) - leaving - self.spec.min_instances

    @property
    def wanted(self) -> int:
        """How many instances it needs for `min_instances` or a rollout, and not for a caller."""
        return max(self.missing, int(bool(self.table.outdated) and any(self.to_replace())))

    @property
    def is_rolling_out(self) -> bool:
        return any(not each.notice for each in self.table.outdated.values())

    @property
    def is_paused(self) -> bool:
        """Whether the rollout has stopped.

        A successor that never started has cost nothing, so that cause does not stop it.
        """
        return self.pause is not None and self.pause.cause != "not_started"

    @property
    def expects_start(self) -> bool:
        """Whether a new instance counts as starting until it sends `started`."""
        if self.spec.await_start or any(each.had_started for each in self.out.values()):
            return True
        return any(name in self.table.started for name in self.table.outdated)

    def unavailable(self) -> set[str]:
        """The ids of the old instances that count against `max_unavailable`."""
        table = self.table
        paired = table.outdated.keys() & table.successors.keys()
        return self.out.keys() | {
            old
            for old in paired
            if not self.has_started(table.successors[old], table.outdated[old])
        }

    def to_replace(self) -> Iterator[Allocation]:
        """The outdated instances that may be replaced now, in no order."""
        if self.is_paused or len(out := self.unavailable()) >= self.spec.max_unavailable:
            return iter(())
        outdated = self.table.outdated.values()
        return (each for each in outdated if each.id not in out and self.is_replaceable(each))

    def is_replaceable(self, old: Allocation) -> bool:
        """Whether an outdated instance has no notice, and either has callers or is not pinned."""
        is_staying = old.id in self.table.outdated and not old.notice
        return is_staying and (bool(old.callers) or not old.is_pinned)

    def awaited(self) -> list[Allocation]:
        """The successors that have yet to start, the oldest first."""
        found = map(self.table.successors.get, self.unavailable())
        return sorted(filter(None, found), key=_serial)

    def has_started(self, new: Allocation, old: Allocation) -> bool:
        """Whether `new` may take over the callers of `old`. Some nodes never send `started`."""
        return new.started or not (self.spec.await_start or old.started)


class ClosedRun(Struct, frozen=True):
    """How the run of an id that had these tokens closed."""

    tokens: tuple[str, ...]
    reason: str
    results: tuple[int, int]
    at: float


class ClosedRequest(Struct, frozen=True):
    """A request that closed a moment ago, kept so that a repeat does not run it again."""

    body: Body
    meta: dict[str, str]
    reason: str
    results: tuple[int, int] = (0, 0)
    tokens: tuple[str, ...] = ()
    at: float | None = None  # When it closed. Storage format 2 does not have it.
    earlier: tuple[ClosedRun, ...] = ()  # The id's runs before this one, the latest first.


class Listing(Struct, frozen=True):
    """The progress of one `assigned` listing, which is sent in pages."""

    node: str
    page: int = 0  # The next page to send.
    serial: int = 0  # The serial of the last allocation that was sent.


Victim = Allocation | Request  # What is evicted as one: an allocation, or a whole gang.
