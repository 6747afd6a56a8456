"""Where a booking goes.

- A window must leave a promised hold a second to spare. Where it crosses one, only run limits count
  as freeing an amount or a shared item that the hold needs too.
- A booking does not get in line on a node, pool or limit where a hold has a promise in its window.
- A borrowed booking is charged for what it strands throughout its window. In a tree, it is charged
  unless it fits in what is guaranteed to no other tenant below the same ancestor.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import chain, islice, product
from math import inf
from operator import attrgetter

import numpy as np

from scheduler.model.entities import Allocation, Node, Placement, Request
from scheduler.model.instances import PENDING
from scheduler.model.table import Ints, Mask
from scheduler.model.timeline import BOOKING, Owner, Reservation
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import Evictor
from scheduler.policy.filters.stranding import charges_of
from scheduler.policy.stranding import BookingStrandingBudget
from scheduler.search import reserved_grants
from scheduler.search.availability_profile import slots
from scheduler.search.demands import demands_of
from scheduler.search.earliest_start import EarliestStart
from scheduler.search.planner import Planner
from scheduler.search.reserved_grants import Run
from scheduler.search.selector import narrow

_LATEST_TRIED = 8  # Booked nodes that are tried first, so that bookings keep together.
_DOMAINS_TRIED = 16


def plan_booking(planner: Planner, request: Request, since: int | None) -> list[Reservation]:
    """Reservations for as many pending instances as can have the window. For a gang, all or none.

    The plan counts on evictions, or takes a later alternative, only if that books more instances.
    """
    best: list[Reservation] = []
    for may_evict, demand in product((False, True), demands_of(request)):
        if may_evict and since is None and not Evictor(planner.tx.cell, demand).could_evict:
            continue
        best = max(best, _Search(planner, demand, may_evict, since).plan(), key=_count)
        if _count(best) == len(request.pending):
            return best
    return [] if request.is_gang else best


def plan_line(planner: Planner, request: Request, since: int | None) -> list[Reservation]:
    """The room that the pending instances could book if the work with no run limit had ended."""
    searches = [_Search(planner, each, True, since, is_sure=False) for each in demands_of(request)]
    found = max([each.plan() for each in searches], key=_count, default=[])
    return [] if request.is_gang and _count(found) < len(request.pending) else found


class _Search:
    def __init__(
        self,
        planner: Planner,
        demand: Demand,
        may_evict: bool,
        since: int | None,
        *,
        is_sure: bool = True,
    ) -> None:
        self._is_sure = is_sure  # If false, work with no run limit counts as ended.
        self._planner, self._request, self._cell = planner, demand.request, planner.tx.cell
        self._demand = demand
        self._future = EarliestStart(planner.pipeline, self._demand)
        self._future.may_evict = may_evict
        self._future.since = inf if since is None else since
        self._serial = self._cell.serial if since is None else since
        self._start = demand.requirements.start_at or 0.0
        self._future.only_during = self._start, self._start + self._future.length
        self._room: dict[Node, int] = {}  # How many instances fit each node seen so far.

    def plan(self) -> list[Reservation]:
        future, start, request = self._future, self._start, self._request
        wanted = self._allowed(len(request.pending))
        if not wanted or (request.is_gang and wanted < len(request.pending)):
            return []
        nodes: list[Node] = []
        for domain in self._domains():
            if len(nodes := max(nodes, self._assign(wanted, domain), key=len)) == wanted:
                break
        counts = Counter(nodes)
        owner = BOOKING, request, request.requirements.tenant
        window = start, start + future.length
        indexes, found = iter(request.pending), list[Reservation]()
        for node, own, pooled in self._grants(counts):
            last = None
            for index in islice(indexes, own.times):
                if last and index == last.index + last.count:
                    last.count += 1
                else:
                    last = Reservation(*owner, node, own.grants, pooled.grants, *window)
                    last.index, last.serial, last.is_sure = index, self._serial, self._is_sure
                    last.alternative = self._demand.requirements.alternative
                    found.append(last)
        return found

    def _grants(self, counts: dict[Node, int]) -> Iterator[tuple[Node, Run, Run]]:
        return reserved_grants.on_nodes(self._future, counts, self._start, is_sure=self._is_sure)

    def _ended(self, owner: Owner) -> list[Allocation]:
        return [] if self._is_sure else self._future.unlimited(owner)

    def _allowed(self, wanted: int) -> int:
        """How many of the `wanted` instances the pools and the quota allow in the window."""
        future, start = self._future, self._start
        if any(c.resource not in self._cell.pools.specs for c in future.requirements.pools):
            return 0
        for owner, claim in future.limits(wanted):
            stock = future.window(
                future.availability(owner, [claim.resource], self._ended(owner)), start
            )
            self._planner.budget.left -= len(self._cell.timelines.of(owner).reservations) // 8
            wanted = min(wanted, slots(stock, [claim]))
        return wanted

    def _domains(self) -> Iterator[Mask]:
        """The rows that could serve, for each value of the `same` labels, the roomiest first."""
        future, same = self._future, self._future.requirements.same
        rows = future.bounds() <= self._start if self._is_sure else future.most > 0
        booked = self._cell.timelines.windows_of(self._request)
        if not same or booked:
            yield rows
            return
        codes = self._cell.table.domains(same)
        room = np.bincount(codes, future.most * rows)
        for code in np.argsort(-room, kind="stable")[:_DOMAINS_TRIED]:
            yield rows & (codes == code)

    def _assign(self, wanted: int, rows: Mask) -> list[Node]:
        """A node for each instance, out of these rows.

        If the best nodes would strand too much, the search starts again with the nodes that strand
        the least. It then starts with those that strand the most, since a covered instance is
        charged nothing.
        """
        budget = BookingStrandingBudget(self._cell, self._demand, self._start)
        found = self._assign_in_order(wanted, [rows.copy()], budget)
        for name, order in product(budget.lacking, (1, -1)):
            if len(found) < wanted:
                charges = charges_of(self._cell, self._demand.requirements.claims, name)
                groups = [rows & (charges == each) for each in np.unique(charges[rows])[::order]]
                afresh = BookingStrandingBudget(self._cell, self._demand, self._start)
                found = max(found, self._assign_in_order(wanted, groups, afresh), key=len)
        return found

    def _assign_in_order(
        self, wanted: int, groups: list[Mask], budget: BookingStrandingBudget
    ) -> list[Node]:
        """Takes from each group of rows only what the groups before it cannot give."""
        if not self._planner.pipeline.profile(self._demand.requirements).traits.allows_runs:
            with self._planner.tx.trial():
                return self._one_by_one(wanted, groups, budget)
        found: list[Node] = []
        for node in chain(*map(self._best_first, groups)):
            found += [node] * budget.take(node, min(self._room[node], wanted - len(found)))
            if len(found) == wanted:
                break
        return found

    def _one_by_one(
        self, wanted: int, groups: list[Mask], budget: BookingStrandingBudget
    ) -> list[Node]:
        """Assigns one instance at a time in a trial, for rules such as `spread`.

        The trial puts the request's group where it will be during the window, with no grants.
        """
        tx, request, found = self._planner.tx, self._request, Counter[Node]()
        waiting, end = list(islice(request.pending, wanted)), self._start + self._future.length
        for member in self._cell.groups.members(request.group):
            tx.evict([each for each in member.placed() if each.leaves_at <= self._start])
            for each in self._cell.timelines.windows_of(member):
                if each.start < end and self._start < each.end:
                    tx.move(member, indexes := range(each.index, each.index + each.count), PENDING)
                    tx.allocate(member, indexes, Placement(each.node, (), (), ""), announce=False)
        for index in waiting:
            nodes = chain(*map(self._best_first, groups))
            allowed = (each for each in nodes if budget.take(each, 1))
            if (node := next(allowed, None)) is None:
                break
            tx.allocate(request, [index], Placement(node, (), (), ""), announce=False)
            found[node] += 1
            for rows in groups:
                rows[node.row] &= found[node] < self._room[node]
        return list(found.elements())

    def _best_first(self, rows: Mask) -> Iterator[Node]:
        """Yields the nodes that have room, the best first. It takes the others out of `rows`."""
        planner, table = self._planner, self._cell.table
        others, scorers = planner.pipeline.profile(self._demand.requirements).rules(self._demand)
        # What is granted is judged for the window, and not by what is held now.
        masks = [
            f.mask_when_empty() if f.judges_grants else f.mask() for f in others if not f.is_timed
        ]
        left = table.all_of([rows, *masks])
        while len(candidates := np.flatnonzero(left)):
            planner.budget.left -= 1
            for row in self._in_order(narrow(candidates, scorers)[0]):
                if left[row] and self._room_on(table.node(row)):
                    yield table.node(row)
                elif left[row]:
                    rows[row] = False
                left[row] = False

    def _in_order(self, rows: Ints) -> Iterator[int]:
        """Orders rows: the most recently booked, then the unreserved by strategy, then the rest."""
        if len(rows) == 1:
            yield int(rows[0])
            return
        timelines, table = self._cell.timelines, self._cell.table
        newest = nlargest(_LATEST_TRIED, timelines.booked, key=attrgetter("arrival"))
        latest = [timelines.booked[each][-1].node.row for each in newest]
        profile = self._planner.pipeline.profile(self._demand.requirements)
        is_reserved = table.column(
            "reserved", table.changes, lambda n: bool(timelines.of(n).reservations), False
        )
        costs = self._planner.selector.scores(profile).costs()
        together = (self._demand.requirements.strategy or self._cell.strategy) != "spread"
        yield from [row for row in latest if together and row in rows]
        yield from rows[np.lexsort((costs[rows], is_reserved[rows]))].tolist()

    def _room_on(self, node: Node) -> int:
        if node not in self._room:
            future, start = self._future, self._start
            self._planner.budget.left -= 2 + len(self._cell.timelines.of(node).reservations) // 8
            stock = future.window(future.on_node(node, self._ended(node)), start)
            fitting = min(future.slots_in(stock, start), int(future.most[node.row]))
            wanted = future.requirements
            if fitting > 1 and (wanted.matches or any(each.parts for each in wanted.claims)):
                counts = {node: min(fitting, self._demand.instances)}  # `fitting` is only a bound.
                fitting = sum([run.times for _, run, _ in self._grants(counts)])
            self._room[node] = 0 if future.closure(node, start) else fitting
        return self._room[node]


def _count(reservations: Sequence[Reservation]) -> int:
    return sum([each.count for each in reservations])
