"""The queue. Waiters with the same problem stand in one line, and only its head is tried."""

from collections.abc import Hashable, Iterable
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf

from scheduler.explain.reasons import Reason
from scheduler.model.cell import Cell
from scheduler.model.entities import Node, Request, Resolve, Waiter
from scheduler.specs.asks import Ask
from scheduler.specs.requests import Placement

Group = tuple[str, str]


class Line:
    def __init__(self, key: Hashable, first: Waiter) -> None:
        self.key = key
        self.members: dict[Waiter, int] = {}  # With the order of each.
        self.reason: Reason | None = None
        self.reason_version = -1
        self.plain = _plain_placement(first)
        self._heap: list[tuple[int, Waiter]] = []  # May hold some that have left.

    def add(self, waiter: Waiter) -> None:
        self.members[waiter] = order = waiter.order
        heappush(self._heap, (order, waiter))
        if len(self._heap) > 2 * len(self.members) + 16:
            self._heap = [(order, each) for each, order in self.members.items()]
            heapify(self._heap)

    def head(self) -> tuple[int, Waiter]:
        while self.members.get(self._heap[0][1]) != self._heap[0][0]:
            heappop(self._heap)
        return self._heap[0]


class Queue:
    """A line sleeps from the moment its head fails until something happens that could help."""

    def __init__(self, cell: Cell) -> None:
        self.lines: dict[Hashable, Line] = {}
        self.line_of: dict[Waiter, Line] = {}
        self.untried: dict[Waiter, int] = {}  # With the order of each. They are in no line.
        self.asleep: dict[Line, None] = {}
        # Lines that a placement could help: one in this group, or with None, any.
        self._watchful: dict[Line, Group | None] = {}
        self._placed: set[Group] = set()  # Since the watchful lines were last woken.
        self._cell = cell
        self._turns: list[tuple[int, int, Waiter | Line]] = []
        self._tick = count()
        self._gains: dict[Node, None] = {}

    @property
    def has_work(self) -> bool:
        return bool(self._turns or (self.asleep and self._gains) or self._placed)

    def push(self, waiter: Waiter) -> None:
        """Have the waiter tried, because it is new or its problem has changed."""
        if waiter in self.line_of:
            self.remove(waiter)
        order = waiter.order
        if self.untried.get(waiter) != order:
            self.untried[waiter] = order
            heappush(self._turns, (order, next(self._tick), waiter))

    def remove(self, waiter: Waiter) -> None:
        self.untried.pop(waiter, None)
        if (line := self.line_of.pop(waiter, None)) is not None:
            del line.members[waiter]
            if not line.members:
                del self.lines[line.key]
                self.asleep.pop(line, None)
                self._watchful.pop(line, None)

    def block(self, waiter: Waiter) -> None:
        """The waiter was tried just now, and still waits."""
        key = _line_key(waiter)
        line = self.line_of.get(waiter)
        if line is None or line.key != key:
            self.remove(waiter)
            line = self.lines.get(key)
            if line is None:
                line = self.lines[key] = Line(key, waiter)
                if not isinstance(waiter, Request) or _follows(waiter.placement):
                    self._watchful[line] = None
                elif any(level.max_skew for level in waiter.placement.spread):
                    self._watchful[line] = waiter.group
            line.add(waiter)
            self.line_of[waiter] = line
        if line.head()[1] is waiter:
            self.asleep[line] = None
        elif line not in self.asleep:
            self._give_turn(line)

    def is_hopeless(self, waiter: Waiter) -> bool:
        """Whether one ahead of it with the same problem is known to be stuck."""
        line = self.lines.get(_line_key(waiter))
        return line is not None and line in self.asleep and line.head()[0] < waiter.order

    def gained(self, node: Node) -> None:
        """The node has more room, or what it held is free for others."""
        self._gains[node] = None

    def placed(self, request: Request) -> None:
        if self._watchful:
            self._placed.add(request.group)

    def wake_all(self) -> None:
        self._wake(self.asleep)

    def wake_networked(self) -> None:
        self._wake(line for line in self.asleep if line.plain is None)

    def next(self) -> Waiter | None:
        """The first in the queue that is worth trying. It must be removed, pushed or blocked."""
        while True:
            if self._gains:
                self._wake(self._helped_by_gains() if self.asleep else ())
                self._gains.clear()
            if not self._turns and self._placed:
                helped, self._placed = {None, *self._placed}, set()
                self._wake(line for line, group in self._watchful.items() if group in helped)
            if not self._turns:
                return None
            order, _, entry = heappop(self._turns)
            if isinstance(entry, Waiter):
                if self.untried.get(entry) == order:
                    del self.untried[entry]
                    return entry
            elif entry.members and entry not in self.asleep:
                self._give_turn(entry)  # For whoever is next, unless it falls asleep again.
                if entry.head()[0] <= order:
                    return entry.head()[1]

    def _wake(self, lines: Iterable[Line]) -> None:
        for line in [line for line in lines if line in self.asleep]:
            del self.asleep[line]
            self._give_turn(line)

    def _give_turn(self, line: Line) -> None:
        heappush(self._turns, (line.head()[0], next(self._tick), line))

    def _helped_by_gains(self) -> Iterable[Line]:
        """A plain line sleeps on unless, for each of its asks, some gained node has that much."""
        lowest = min(self._cell.preemptible, default=inf)
        most: dict[Hashable, int] = {}

        def has_room(ask: Ask) -> bool:
            if ask.form not in most:
                stocks = (node.stocks.get(ask.resource) for node in self._gains)
                most[ask.form] = max((stock.room(ask) for stock in stocks if stock), default=-1)
            return most[ask.form] >= ask.amount

        for line in self.asleep:
            plain = line.plain
            tenant = self._cell.tenants.get(plain.tenant) if plain else None
            if (
                plain is None
                or (tenant and tenant.quota)
                or (plain.preempt and lowest < plain.priority)
                or all(map(has_room, plain.asks))
            ):
                yield line


def _line_key(waiter: Waiter) -> Hashable:
    if isinstance(waiter, Resolve) and not waiter.parked:
        return waiter.question, waiter.instance
    if isinstance(waiter, Request) and not (waiter.allocations or waiter.history or waiter.parked):
        spec = waiter.body.spec
        placement = spec.placement
        # Its own id matters when that names its group, or could be part of a cycle.
        if not (placement.counts_group and placement.group is None) and not _follows(placement):
            return placement.key, spec.count if spec.gang else 0
    return waiter


def _follows(placement: Placement) -> bool:
    return any(need.end.kind in ("request", "service") for need in placement.network)


def _plain_placement(waiter: Waiter) -> Placement | None:
    """The placement, if only room on a node could be what the waiter lacks."""
    if not isinstance(waiter, Request) or waiter.stale or waiter.moving:
        return None
    placement = waiter.placement
    alone = placement.is_solitary and not placement.pools and not waiter.body.spec.gang
    return placement if alone else None
