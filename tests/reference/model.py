"""What the rules work on: requests, running instances, kept room, and the cell that lists them."""

from collections import Counter, deque
from dataclasses import dataclass, field
from math import inf


@dataclass(eq=False)
class Request:
    id: str
    arrival: int
    tenant: str = "default"
    priority: int = 0
    resources: dict = field(default_factory=dict)
    pools: dict = field(default_factory=dict)
    zone: str | None = None
    strategy: str = "pack"
    count: int = 1
    gang: bool = False
    preemptible: bool = True
    preempt: bool = True
    run_for: float = inf
    grace: float = 0
    after: str | None = None  # The request that has to finish first.
    waiting: list = field(default_factory=list)  # The indexes of its instances that wait.
    since: float | None = None  # When it began to wait.

    @property
    def asks(self):
        return self.resources | self.pools

    @property
    def size(self):
        """How many instances one decision places."""
        return len(self.waiting) if self.gang else 1


@dataclass(eq=False)
class Run:
    """A running instance."""

    request: Request
    index: int
    node: str
    number: float  # Higher is younger.
    ends_at: float
    notice: tuple | None = None  # Its reason and the request that it is for.
    leaves_at: float = inf


@dataclass
class Kept:
    """Room that is kept for a request: a hold, or the room that its victims are leaving."""

    request: str
    is_hold: bool
    node: str | None
    amounts: dict  # On the node, for all `count` instances together.
    pools: dict
    count: int
    start: float
    end: float
    is_promise: bool
    is_guaranteed: bool


class Review(list):
    """What is kept as the holds are reviewed. A plain list is what is kept as a turn begins."""


class Cell:
    def __init__(self, hold_after, max_holds):
        self.hold_after, self.max_holds, self.now = hold_after, max_holds, 0.0
        self.nodes, self.cordoned, self.quotas, self.pools = {}, set(), {}, {}
        self.requests, self.outcomes, self.running, self.kept = {}, {}, [], []
        self.shares = {}  # By tenant, as they were when the turn began.
        self.placements = 0
        self.is_review = False
        self.engine = deque()  # What the engine did, and the rules have yet to account for.
        self.seen = Counter()  # How often each kind of decision was made.

    def expect(self, kind, **fields):
        """The rules publish an event, so it must be the engine's next one."""
        event = self.engine.popleft() if self.engine else {}
        names = ("type", *fields)
        found = {name: event.get(name) for name in names} if isinstance(event, dict) else None
        assert found == {"type": kind, **fields}, ("expected", kind, fields, "but got", event)
        self.seen[kind] += 1
        return event

    def runs_of(self, request):
        return sorted([r for r in self.running if r.request is request], key=lambda r: r.index)

    def run_of(self, event):
        runs = self.runs_of(self.requests[event["request"]])
        return next(each for each in runs if each.index == event["index"])

    def kept_for(self, request):
        return [each for each in self.kept if each.request == request.id]

    def awaited(self, request):
        return [each for each in self.kept_for(request) if not each.is_hold]

    def is_ready(self, request):
        """A gang starts again only once all of its members have left."""
        is_leaving = request.gang and self.runs_of(request)
        is_due = request.after is None or request.after in self.outcomes
        return bool(request.waiting) and is_due and not is_leaving


def held_by(runs):
    held = Counter()
    for each in runs:
        held.update(each.request.asks)
    return held
