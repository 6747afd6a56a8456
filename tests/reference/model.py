"""What the rules work on: requests, running instances, kept room, and the cell that lists them.

Grants map a resource to an amount, as in {"cpu": 2}, or an item to a share, as in {"gpu/g0": 0.5}.
"""

from collections import Counter, deque
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import inf

HOLD, AWAITED, BOOKING = "hold", "eviction", "booking"  # The kinds of kept room.


@dataclass
class Alternative:
    """All that a request asks for, under one of its alternatives."""

    number: int | None  # None if the request lists no alternatives.
    resources: dict
    pools: dict
    zones: frozenset  # The value of each constraint.
    run_for: float
    after_waiting: float


@dataclass(eq=False)
class Request:
    """What stands in the queue: a request, a service, or a caller with its service's terms."""

    id: str
    arrival: int
    alternatives: list
    alternative: Alternative  # The one that is being tried.
    tenant: str = "default"
    user: str = ""
    suspended: bool = False
    on_time_limit: str = "fail"
    priority: int = 0
    strategy: str = "pack"
    count: int = 1
    gang: bool = False
    preemptible: bool = True
    preempt: bool = True
    grace: float = 0
    start_at: float = -inf
    retries: float = 5  # Histories are too short for a failure that is not quick.
    after: str | None = None  # The request that has to finish first.
    on_drain: str | None = None
    max_unavailable: float = inf
    command: tuple = ()
    prefer_same: tuple = ()
    sent: dict = field(default_factory=dict)  # Its event, with the defaults.

    waiting: list = field(default_factory=list)  # The indexes of its instances that wait.
    finished: list = field(default_factory=list)
    out: set = field(default_factory=set)  # The indexes that count against `max_unavailable`.
    since: float | None = None  # When it began to wait.
    lacks_room_since: float = inf  # The moment from which `after_waiting` is measured.
    waited: float = 0  # The longest `after_waiting` that has passed.
    last_taken: int | None = None  # The alternative of its latest decision.
    unfit_at: float = -inf  # When it last could get no hold, since it could never fit.
    revision: int = 0  # Grows with each update that running instances have to follow.
    is_open: bool = False  # Whether its `start_at` has come.
    windows: list = field(default_factory=list)  # The room that its instances have booked.
    backoff: dict = field(default_factory=dict)  # When each failed instance may run again.
    failures: Counter = field(default_factory=Counter)  # By index.
    # The number of failures on each node. The node of the latest failure is last.
    failed_on: dict = field(default_factory=dict)

    service: dict | None = None  # The event that defines it, if it is a service.
    drained: list = field(default_factory=list)  # Its instances that count as unavailable.
    is_paused: bool = False  # Whether its rollout is paused.
    # Whether a new instance of its rollout has failed to start, and none has started since.
    has_failed_to_start: bool = False
    calls: "Request | None" = None  # The service, if it is a caller.
    # The instance that a caller is answered with, once that instance has started.
    instance: "Run | None" = None
    is_answered: bool = False
    is_reused: bool = True

    @property
    def resources(self):
        return self.alternative.resources

    @property
    def pools(self):
        return self.alternative.pools

    @property
    def run_for(self):
        return self.alternative.run_for

    @property
    def asks(self):
        return self.resources | self.pools

    @property
    def size(self):
        """How many instances one decision places."""
        return len(self.waiting) if self.gang else 1

    @property
    def owner(self):
        """The request whose instance it would start."""
        return self.calls or self

    @property
    def account(self):
        return self.tenant, self.user

    @property
    def is_booking(self):
        return self.start_at > -inf and self.run_for < inf

    def accepts(self, node):
        can_start = node.get("commands", "refused") != ("refused" if self.command else "required")
        return can_start and all(zone == node["labels"]["zone"] for zone in self.alternative.zones)

    def ends_at(self, placed_at):
        return (self.start_at if self.is_booking else placed_at) + self.run_for


@dataclass(eq=False)
class Run:
    """A running instance."""

    request: Request
    index: int
    node: str
    grants: dict
    number: float = inf  # Higher is younger.
    placed_at: float = inf
    ends_at: float = inf
    leaves_at: float = inf  # `ends_at`, or the deadline of its notice if that is earlier.
    revision: int = 0
    notice: tuple | None = None  # Its reason and the request that it is for.
    idle_until: float = inf  # When a service's instance ends for lack of callers.
    image: str | None = None  # Only a service's instance has `image` and `replaces`.
    replaces: "Run | None" = None
    has_exited: bool = False
    started_at: float | None = None
    released_at: float = inf  # Set only on a run that is stopping.

    def __post_init__(self):
        self.asks, self.alternative = by_resource(self.grants), self.request.alternative

    @property
    def started(self):
        return self.started_at is not None

    @property
    def is_outdated(self):
        return self.revision != self.request.revision and not self.notice


@dataclass
class Kept:
    """A reservation for a request: a hold, a booking, or the room that its victims are leaving."""

    request: str
    kind: str
    node: str | None  # A hold may keep only its part of pools and limits.
    grants: dict  # For all `count` instances together.
    count: int
    start: float
    end: float
    is_promise: bool = True  # A booking that is no promise is first in line for its window.
    is_guaranteed: bool = False
    # The number of placements that were made before a booking.
    placements: int = field(default=0, compare=False)
    alternative: int | None = None
    index: int = field(default=0, compare=False)  # Of a booked instance.

    def __post_init__(self):
        self.asks = by_resource(self.grants)

    def one_by_one(self):
        grants = {key: amount / self.count for key, amount in self.grants.items()}
        return [replace(self, grants=grants, count=1) for _ in range(self.count)]


@dataclass(eq=False)
class Closure:
    """A cordon or a drain of a node, or of one of its items."""

    node: str
    item: str | None
    is_drain: bool
    begins: float
    ends: float
    deadline: float  # When a drain ends all that is left.
    moves_work: bool
    placements: float = inf  # The number of placements made before it was planned.


class Review(list):
    """The engine's reservations when it reviews the holds.

    A plain list in the engine's trace has its reservations at the start of a turn.
    """


class Cell:
    def __init__(self, hold_after, max_holds):
        self.hold_after, self.max_holds, self.now = hold_after, max_holds, 0.0
        self.nodes, self.quotas, self.pools, self.requests, self.outcomes = {}, {}, {}, {}, {}
        self.running, self.kept, self.closures = [], [], []
        self.health = {}  # By node.
        self.arrivals = self.placements = 0
        self.shares = {}  # By account, as they were when the turn began.
        # As of the cell's last rest: the start and the rank of each hold that was a promise.
        self.promises = {}
        self.takers = []  # The requests that have taken room since, each with its rank.
        self.is_upset = False  # Whether an input has since taken room away, or changed a request.
        self.is_review = False
        self.engine = deque()  # What the engine did, and the rules have yet to account for.
        self.seen = Counter()  # How often each kind of decision was made.

    def expect(self, kind, **fields):
        """Checks that the engine's next event is of this kind and has these fields. Returns it."""
        event = self.engine.popleft() if self.engine else {}
        names = ("type", *fields)
        found = {name: event.get(name) for name in names} if isinstance(event, dict) else None
        assert found == {"type": kind, **fields}, ("expected", kind, fields, "but got", event)
        self.seen[kind] += 1
        return event

    def upcoming(self, **fields):
        """The engine's next events, for as long as they have these fields."""
        found = []
        for event in self.engine:
            if isinstance(event, list) or any(event.get(k) != v for k, v in fields.items()):
                break
            found.append(event)
        return found

    @contextmanager
    def supposing(self, **state):
        """Replaces some of the cell's attributes within a block."""
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        try:
            yield
        finally:
            vars(self).update(before)

    def without(self, runs):
        return self.supposing(running=[each for each in self.running if each not in runs])

    def runs_of(self, request):
        return sorted([r for r in self.running if r.request is request], key=lambda r: r.index)

    def run_of(self, event):
        runs = self.runs_of(self.requests[event["request"]])
        return next(each for each in runs if each.index == event["index"])

    def kept_for(self, request, kind=None):
        return [k for k in self.kept if k.request == request.id and kind in (None, k.kind)]

    def awaited(self, request):
        return self.kept_for(request, AWAITED)

    def is_due(self, request):
        is_free = request.after is None or request.after in self.outcomes
        return is_free and not request.suspended

    def callers_of(self, run):
        return [each for each in self.requests.values() if each.instance is run]


def resource_of(key):
    return key.partition("/")[0]


def by_resource(grants):
    found = {}
    for key, amount in grants.items():
        found[resource_of(key)] = found.get(resource_of(key), 0) + amount
    return found


def held_by(runs):
    held = Counter()
    for each in runs:
        for name, amount in each.asks.items():
            held[name] += amount
    return held
