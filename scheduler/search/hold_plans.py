"""What a hold keeps, where, and from when.

- A promise takes the items that are busy until its start, and leaves the idle ones to others.
- A promise leaves time for the notice of all that the holder could evict on its nodes. It moves if
  an update raises a victim's priority or makes it not preemptible.
- A holder with a promise takes only victims that would leave by its start.
- A request with a required `match` is promised only a time at which its whole run is clear of
  bookings and planned drains.
- A hold or a booking is planned wholly inside a scoped limit, or wholly outside it.
- No node is held on which the request would strand too much.
- A hold keeps bandwidth too, but with no backfill and no promised start.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from math import inf
from operator import itemgetter

import numpy as np
from msgspec.structs import replace

from scheduler.model.entities import Allocation, Node
from scheduler.model.table import Floats, Ints, Mask
from scheduler.model.timeline import HOLD, LATENESS, Reservation, Timelines
from scheduler.policy import capacity
from scheduler.policy.demand import Demand
from scheduler.policy.pipeline import Pipeline
from scheduler.resources.resize import grant_of
from scheduler.search import reserved_grants
from scheduler.search.earliest_start import EarliestStart, Opening
from scheduler.search.limits import short_limits
from scheduler.search.reserved_grants import ClaimWindow, Run, paired, runs
from scheduler.specs.claims import Grant
from scheduler.specs.derived import derived

MOST_HELD = 64  # The most instances that one hold is for, unless the request is a gang.
_SPARE_NODES = 16  # How many more nodes are tried, in case the nearest are booked.
ANY_TIME = 0.0  # The start of a hold that could begin at any moment.


class HoldPlanner:
    """Plans one hold in the present cell. All its reservations have the same start."""

    def __init__(
        self,
        pipeline: Pipeline,
        demand: Demand,
        before: Sequence[Reservation] = (),
        supposed: Timelines | None = None,
    ) -> None:
        cell = pipeline.cell
        self.future = EarliestStart(pipeline, demand, supposed)
        self._before, self._together = before, demand.instances
        self._kept = [each.node for each in before if cell.nodes.get(each.node.id) is each.node]
        self._has_promise = bool(before) and before[0].is_sure
        self._too_late = demand.requirements.ends_at(inf)  # The end of a booking's window.
        if self._has_promise:
            self.future.longest_notice = max(before[0].start - cell.now, 0.0)

    @property
    def could_ever_fit(self) -> bool:
        """Whether a hold may become possible when other work ends."""
        return self.future.strands_too_much or self.future.at_once() >= self._together

    def plan(
        self, wanted: int, within: Mask | None = None, may_promise_now: bool = False
    ) -> list[Reservation]:
        """Reservations for as many of the `wanted` instances as could start together.

        Room that seems free now is not promised, since something else has kept the waiter from it.
        The exception is `may_promise_now`, which says that the room of an earlier promise has just
        become free.
        """
        future = self.future
        if within is not None:
            future.most *= within
        most = min(max(min(wanted, MOST_HELD), self._together), future.at_once())
        if most < self._together:
            return []
        due = min(self._before[0].start, future.cell.now) if may_promise_now else None
        if not self._is_stopped_by_a_limit():
            return self._promised(most, due) or self._without_promise(most)
        # A promise stands while a limit stops its waiter, but none is made then.
        found = self._promised(most, due) if self._has_promise else []
        return found if found and found[0].is_sure else self._of_limits_alone(most)

    def regrant(self, nodes: Collection[Node]) -> list[Reservation] | None:
        """The same hold with its grants on these nodes chosen again, or None if they do not fit."""
        if self.future.requirements.matched_pools:
            return None
        found, first = list(self._before), self._before[0]
        for node in nodes:
            old = [each for each in found if each.node is node]
            count = sum([each.count for each in old])
            own = [(node, run) for run in self._runs_on(node, count, first.start, first.is_sure)]
            new = [
                replace(first, node=node, grants=run.grants, pools=pooled.grants, count=run.times)
                for _, run, pooled in paired(own, [Run(each.pools, each.count) for each in old])
            ]
            if sum([each.count for each in new]) < count:
                return None
            if list(map(identity, new)) != list(map(identity, old)):
                found = [each for each in found if each.node is not node] + new
        return found

    def _of_limits_alone(self, most: int) -> list[Reservation]:
        """A hold on only the quota and the pools, from when run limits free them, if they do.

        The hold keeps no node. Its reservations name the first nodes that could serve, only to say
        how much each instance would count for.
        """
        future, on_nodes, left = self.future, list[tuple[Node, Run]](), most
        for row in np.flatnonzero(future.most)[: most + _SPARE_NODES].tolist():
            if not left:
                break
            node, count = future.cell.table.node(row), min(int(future.most[row]), left)
            for run in runs(reserved_grants.of_empty_node(future, node), count):
                on_nodes.append((node, run))
                left -= run.times
        start = self._limits_free_at if self._limits_free_at < self._too_late else ANY_TIME
        pooled = reserved_grants.of_pools(future, max(start, future.cell.now), is_sure=False)
        found = self._as_held(paired(on_nodes, list(runs(pooled, most - left))), start, False)
        return [replace(each, keeps_node=False) for each in found]

    @derived
    def _limits_free_at(self) -> float:
        return self.future.within_limits(self.future.cell.now, self._together)

    def _is_stopped_by_a_limit(self) -> bool:
        """Whether the quota or a pool is short now, and would still be after any evictions."""
        future, now = self.future, self.future.cell.now
        if future.is_estimate or not future.requirements.claims:
            return False
        if self._limits_free_at <= now:
            return False
        short = short_limits(future.cell, future.demand, self._together, ())
        return not (short and all(each.is_curable for each in short))

    def _promised(self, most: int, due: float | None) -> list[Reservation]:
        """A hold for all that fit at the first time at which run limits alone make room.

        Room that is free now is promised for the time `due`, if that is given.
        """
        future, cell, together, kept = self.future, self.future.cell, self._together, self._kept
        if not (cell.has_future and future.is_foreseeable):
            return []
        opening = future.earliest(cell.now, together, kept)
        while opening and (due is not None or cell.now < opening.start):
            if (soonest := self._after_notice(opening)) <= opening.start:
                break
            opening = future.earliest(soonest, together, kept)
        if opening is None or opening.start >= self._too_late:
            return []
        if most > together:
            opening = self._widened(opening, most)
            while most > together and future.within_limits(opening.start, most) != opening.start:
                most //= 2
        start = opening.start if opening.start > cell.now else due
        found = self._reserve(opening.nodes, max(most, together), start or ANY_TIME, True)
        return found if start else [replace(each, is_sure=False, end=inf) for each in found]

    def _after_notice(self, opening: Opening) -> float:
        """When the notice would be over for all that the holder could evict on these nodes."""
        future, cell = self.future, self.future.cell
        victims = [each for node in opening.nodes for each in future.evictable(node)]
        return cell.now + max([cell.grace_of(each.request) for each in victims], default=0.0)

    def _widened(self, opening: Opening, most: int) -> Opening:
        """The opening, with all instances that fit at its start on its own nodes and on others."""
        future, start = self.future, opening.start
        others = 0 if future.requirements.same else most  # Other nodes may be in another domain.
        rows = np.flatnonzero(future.bounds() <= start)[:others]
        nodes = {}
        for node in dict.fromkeys([*opening.nodes, *map(future.cell.table.node, rows)]):
            steps = future.slots_on(node, start, most)
            if steps and steps[0][0] == start:
                nodes[node] = steps[0][1]
        return Opening(start, nodes)

    def _without_promise(self, most: int) -> list[Reservation]:
        """A hold on the nodes that are nearest to having room, if work with no run limit leaves."""
        future, demand, table = self.future, self.future.demand, self.future.cell.table
        together = self._together
        is_large = capacity.in_domain(future.cell, demand, future.most) >= together
        rows = np.flatnonzero((future.most > 0) & is_large)
        rows = rows[np.argsort(-self._closeness()[rows], kind="stable")]
        codes = table.domains(demand.requirements.same)
        rows = rows[codes[rows] == codes[rows[:1]]]
        nodes, start = dict[Node, int](), ANY_TIME
        for part, share in self._shares(rows, most):
            first, found = self._nearest(part, share)
            nodes, start = nodes | found, max(start, first)
        return self._reserve(nodes, most, start, False) if sum(nodes.values()) >= together else []

    def _shares(self, rows: Ints, most: int) -> list[tuple[Ints, int]]:
        """Parts of these rows, each with how many instances to hold there.

        A gang with `max_skew` is held as evenly as possible over the first label that has one.
        Otherwise it could hold only nodes of one value, on which it can never start.
        """
        future = self.future
        labels = [each.label for each in future.requirements.spread if each.max_skew is not None]
        if not labels or self._together == 1:
            return [(rows, most)]
        codes = future.cell.table.label(labels[0]).read()[rows]
        room = np.bincount(codes, future.most[rows]).astype(np.int64)
        level = bisect_right(range(most + 1), most, key=lambda n: np.minimum(room, n).sum()) - 1
        shares = np.minimum(room, level)
        roomier = [code for code in dict.fromkeys(codes.tolist()) if room[code] > level]
        shares[roomier[: most - shares.sum()]] += 1
        in_order = [code for code in dict.fromkeys(codes.tolist()) if shares[code]]
        return [(rows[codes == code], int(shares[code])) for code in in_order]

    def _nearest(self, rows: Ints, most: int) -> tuple[float, dict[Node, int]]:
        """The first of these nodes that could take up to `most` instances, and from when."""
        future, table = self.future, self.future.cell.table
        enough = int(np.searchsorted(np.cumsum(future.most[rows]), most)) + 1
        nodes, start, left = {}, ANY_TIME, most
        rows = rows[: enough + _SPARE_NODES]
        for row, fitting in zip(rows.tolist(), future.most[rows].tolist(), strict=True):
            if not left:
                break
            first, count = self._first_room(node := table.node(row), min(fitting, left))
            if count:
                nodes[node], start, left = count, max(start, first), left - count
        return start, nodes

    def _closeness(self) -> Floats:
        """How near each row is to having room.

        The nodes that are held already win ties, so a hold never loses the room that it has
        gathered.
        """
        future, cell = self.future, self.future.cell
        closeness = np.zeros(cell.table.size)
        profile = future.pipeline.profile(future.requirements)
        for part in (part for each in profile.on_room for part in each.parts()):
            if (values := part.closeness()) is not None:
                closeness += values
        for each in future.filters:
            if each.evictions_help and each not in profile.on_room:
                closeness += each.mask()
        closeness[[node.row for node in self._kept]] += 1e-9
        if future.length == inf:  # Work with no end must wait out bookings and drains.
            booked = [each.node for its in cell.timelines.booked.values() for each in its]
            planned = [cell.nodes[name] for name in cell.planned if name in cell.nodes]
            closeness[[node.row for node in booked + planned]] -= 1000
        return closeness

    def _first_room(self, node: Node, count: int) -> tuple[float, int]:
        """When a node could take how many of `count`, if all work with no run limit had left."""
        future, cell = self.future, self.future.cell
        is_closed = bool(cell.closures(node.id) or future.item_closures(node))
        if future.requirements.matched_pools:  # The pools' holders may leave as well.
            return ANY_TIME, count
        timeline = cell.timelines.of(node)
        is_alone = all(each.waiter is future.demand.waiter for each in timeline.reservations)
        if is_alone and not (is_closed or timeline.ending or future.is_estimate):
            return ANY_TIME, count
        needed = min(count, self._together)
        steps = future.slots_on(node, cell.now, needed, future.unlimited(node))
        in_time = [(at, fitting) for at, fitting in steps if at < self._too_late]
        first, fitting = max(in_time, key=itemgetter(1), default=(inf, 0))
        return first if first > cell.now else ANY_TIME, count if fitting == needed else fitting

    def _reserve(
        self, nodes: dict[Node, int], most: int, start: float, is_sure: bool
    ) -> list[Reservation]:
        future, demand, counts, left = self.future, self.future.demand, {}, most
        for node, fitting in nodes.items():
            if count := min(fitting, left):
                counts[node], left = count, left - count
        at = max(start, future.cell.now)
        if demand.requirements.matched_pools:
            planned = reserved_grants.on_nodes(future, counts, at, is_sure=is_sure)
        else:
            on_nodes = [(n, r) for n in counts for r in self._runs_on(n, counts[n], start, is_sure)]
            shared = list(runs(reserved_grants.of_pools(future, at, is_sure=is_sure), most - left))
            planned = paired(on_nodes, shared)
        return self._as_held(planned, start, is_sure)

    def _as_held(
        self, planned: Iterable[tuple[Node, Run, Run]], start: float, is_sure: bool
    ) -> list[Reservation]:
        future, demand = self.future, self.future.demand
        end = demand.requirements.ends_at(start) + LATENESS if is_sure else inf
        holder = HOLD, demand.waiter, demand.requirements.tenant
        found = [
            Reservation(*holder, node, own.grants, pooled.grants, start, end, own.times, is_sure)
            for node, own, pooled in planned
        ]
        is_guaranteed = demand.entitled(future.cell).is_within
        for each in found:
            each.is_guaranteed, each.alternative = is_guaranteed, demand.requirements.alternative
        return found

    def _runs_on(self, node: Node, count: int, start: float, is_sure: bool) -> list[Run]:
        future, at = self.future, max(start, self.future.cell.now)
        windows = reserved_grants.of_node(future, node, at, is_sure=is_sure)
        short = [each for each in windows if each.sure.slots(each.claim) < count]
        staying = future.unlimited(node) if short else []
        return [
            Run(_less_what_must_be_freed(staying, run, short, count), run.times)
            for run in runs(windows, count, future.requirements.matches)
        ]


def less_what_is_placed(
    kept: Sequence[Reservation], placed: Allocation, times: int
) -> list[Reservation]:
    """A hold without the room of `times` placed instances. The room that they got goes first."""
    items = {(g.resource, item) for g in placed.grants for item in g.items}

    def unlikeness(each: Reservation) -> tuple[bool, bool]:
        own = [(g.resource, item) for g in each.grants for item in g.items]
        return each.node is not placed.node, items.isdisjoint(own)

    left: dict[Reservation, int] = {}
    for each in sorted(kept, key=unlikeness):
        taken = min(each.count, times)
        left[each], times = each.count - taken, times - taken
    return [replace(each, count=left[each]) for each in kept if left[each]]


def _less_what_must_be_freed(
    staying: list[Allocation], run: Run, short: list[ClaimWindow], count: int
) -> tuple[Grant, ...]:
    """A run's grants, without the amounts that the work in the way will free anyway.

    A job that has to leave for its GPU frees its cpu too, so that much cpu need not be kept.
    """
    found = []
    for grant in run.grants:
        freed = 0
        for other in () if grant.items else short:
            if (name := other.claim.resource) != grant.resource:
                blockers = [each for each in staying if grant_of(each.grants, name)]
                held = [grant_of(each.grants, grant.resource) for each in blockers]
                freed = max(freed, min([each.amount if each else 0 for each in held], default=0))
        if not freed:
            found.append(grant)
        elif (amount := grant.amount - freed // count) > 0:
            found.append(Grant.of_amount(grant.resource, grant.published.kind, amount))
    return tuple(found)


def identity(each: Reservation) -> object:
    """A key that is equal for two reservations of a hold that keep the same room."""
    grants = tuple([(g.resource, g.amount, g.items) for g in each.grants + each.pools])
    flags = each.purpose, each.is_sure, each.is_guaranteed, each.keeps_node, each.alternative
    return each.node, grants, each.start, each.end, each.count, flags
