"""Nodes, requests, resolves and the allocations that join them."""

from __future__ import annotations

from msgspec import Struct

from scheduler.events import inbound
from scheduler.events.outbound import Pending
from scheduler.model.stock import Stock
from scheduler.specs.asks import Grant
from scheduler.specs.catalog import PoolSpec, Question, QuotaSpec, ServiceSpec
from scheduler.specs.nodes import Fingerprint
from scheduler.specs.requests import SERVICE_PREFIX, Body, Placement

_ARRIVAL_BITS = 56


class Node(Struct, eq=False):
    id: str
    fingerprint: Fingerprint
    written: inbound.Node
    row: int = -1
    stocks: dict[str, Stock] = {}
    allocations: dict[str, Allocation] = {}
    down: bool = False
    mode: str = "ready"  # Or "cordoned" or "draining".

    @property
    def status(self) -> str:
        return "down" if self.down else self.mode


class Pool(Struct, eq=False):
    stock: Stock
    spec: PoolSpec | None  # None once removed, while it still has holders.
    holders: dict[Allocation, None] = {}


class Tenant(Struct, eq=False):
    quota: QuotaSpec | None = None
    used: dict[str, int] = {}
    instances: int = 0


class Allocation(Struct, eq=False):
    """An update in place makes a new object with the same id."""

    id: str
    request: Request
    index: int
    node: Node
    grants: tuple[Grant, ...]
    pools: tuple[Grant, ...]
    ranked_by: str
    meta: dict[str, str]
    revision: int
    serial: int = 0  # Higher is younger.
    started: bool = False
    replaces: str | None = None
    image: str | None = None
    callers: dict[Question, dict[str, Resolve]] | None = None  # Of a service's instance.


class History(Struct):
    """What has become of a request's instances. Most requests never need one."""

    finished: set[int] = set()
    dropped: set[int] = set()  # They waited too long.
    delayed: set[int] = set()  # They failed, and sit out a delay.
    failures: dict[int, int] = {}  # By instance.
    failing_nodes: dict[str, int] = {}  # Recent failures by node, the latest last.


class Waiter(Struct, eq=False, kw_only=True):
    """Whatever can stand in the queue."""

    id: str
    arrival: int
    token: str | None = None
    since: float | None = None
    told: Pending | None = None  # What it was last told, while it waits.
    told_at: float = 0.0
    parked: bool = False  # Set aside, because serving it failed twice.

    @property
    def owner(self) -> str:
        """The request that would get the allocation."""
        return self.id

    @property
    def priority(self) -> int:
        raise NotImplementedError

    @property
    def unplaced(self) -> int:
        raise NotImplementedError

    @property
    def order(self) -> int:
        """Lower is served first."""
        return self.arrival - (self.priority << _ARRIVAL_BITS)


class Request(Waiter, kw_only=True):
    """Each instance is in exactly one of `allocations`, `waiting` and the sets of `history`."""

    body: Body
    meta: dict[str, str]
    revision: int = 0  # Grows when running instances must be judged again.
    allocations: dict[int, Allocation] = {}
    waiting: dict[int, float] = {}  # Since when.
    stale: dict[int, None] = {}  # Placed under an earlier revision.
    moving: dict[int, None] = {}  # On a draining node.
    history: History | None = None
    attempt: int = 0  # Of a gang.
    service: str | None = None
    tried_at: tuple[int, int] = (
        -1,
        -1,
    )  # The rules and the changes that `stale` last failed under.
    stamp: int = 0  # Changes with `allocations`, for caches.

    @property
    def placement(self) -> Placement:
        return self.body.spec.placement

    @property
    def priority(self) -> int:
        return self.body.spec.placement.priority

    @property
    def group(self) -> tuple[str, str]:
        return self.placement.tenant, self.placement.group or self.id

    @property
    def delayed(self) -> int:
        return len(self.history.delayed) if self.history else 0

    @property
    def unplaced(self) -> int:
        if self.service or not (self.waiting or self.stale or self.history):
            return 0
        return len(self.waiting) + len(self.stale) + self.delayed

    @property
    def done(self) -> int:
        return len(self.history.finished) + len(self.history.dropped) if self.history else 0

    def remember(self) -> History:
        self.history = self.history or History()
        return self.history


class Resolve(Waiter, kw_only=True):
    question: Question
    ttl: float | None
    service_priority: int = 0
    instance: Allocation | None = None
    answered: bool = False
    reused: bool = True

    @property
    def owner(self) -> str:
        return SERVICE_PREFIX + self.question.service

    @property
    def priority(self) -> int:
        return self.service_priority

    @property
    def unplaced(self) -> int:
        return 0 if self.answered else 1


class Service(Struct, eq=False):
    spec: ServiceSpec
    request: Request  # Owns the instances.


class Ended(Struct, frozen=True):
    """A request that finished or failed a moment ago, so that a repeat does not rerun it."""

    body: Body
    meta: dict[str, str]
    reason: str


class Hold(Struct, eq=False):
    """Nodes and pools kept for one waiter against all behind it in the queue."""

    waiter: Waiter
    placement: Placement
    instances: int
    nodes: set[Node]
