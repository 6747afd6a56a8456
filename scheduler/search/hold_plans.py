"""What a hold keeps, where, and from when."""

from collections.abc import Collection, Sequence
from math import inf

import numpy as np
from msgspec.structs import replace

from scheduler.model.entities import Node
from scheduler.model.table import Floats, Mask
from scheduler.model.timeline import HOLD, LATENESS, Reservation, Timelines
from scheduler.policy import capacity
from scheduler.policy.demand import Demand
from scheduler.policy.pipeline import Pipeline
from scheduler.resources.resize import grant_of
from scheduler.search import reserved_grants
from scheduler.search.earliest_start import EarliestStart, Opening
from scheduler.search.limits import short_limits
from scheduler.search.reserved_grants import ClaimWindow, Run, paired, runs, unlimited
from scheduler.specs.claims import Grant

MOST_HELD = 64  # Instances, of a request that is no gang.
_WAVES = 4  # The different times from which those are held.
_SPARE_NODES = 16  # That are tried when the nearest turn out to be booked.
ANY_TIME = 0.0  # The start of a hold that could begin at any moment.


class HoldPlanner:
    """Plans one waiter's hold again and again, redoing only the nodes that have changed."""

    def __init__(self, pipeline: Pipeline, demand: Demand, ahead: Timelines | None = None) -> None:
        self.future, self._ahead = EarliestStart(pipeline, demand, ahead), ahead
        self.could_ever_fit = False  # In an empty cell, as of the last plan.
        self._runs: dict[Node, tuple[object, list[Run]]] = {}
        self._firsts: dict[Node, tuple[int, float]] = {}

    def plan(
        self,
        demand: Demand,
        wanted: int,
        before: Sequence[Reservation],
        within: Mask | None = None,
        may_promise_now: bool = False,
    ) -> list[Reservation]:
        """Reservations for as many of the `wanted` as could run at once.

        Room that seems free now is no promise, as something else has kept the waiter from it,
        unless it `may_promise_now`: then the room of its promise has just come.
        """
        future = self.future
        self._catch_up(demand, before)
        if within is not None:
            future.most *= within
        together = demand.instances
        left = min(max(min(wanted, MOST_HELD), together), future.at_once())
        self.could_ever_fit = left >= together
        if not self.could_ever_fit:
            return []
        kept = [each.node for each in before if future.cell.nodes.get(each.node.id) is each.node]
        due = min(before[0].start, future.cell.now) if may_promise_now else None
        found: list[Reservation] = []
        future.ahead = self._ahead or Timelines()
        for _ in range(_WAVES):
            wave = self._promised(together, left, kept, due if not found else None)
            wave = wave or self._hoped_for(together, left, kept)
            found += wave
            left -= sum([each.count for each in wave])
            if not (wave and left and wave[0].is_sure) or demand.requirements.same:
                break
            for each in wave:
                future.ahead.add(each)
        if future.ahead.by_owner:  # What was worked out beside those does not hold without them.
            self._runs, self._firsts, future.ahead = {}, {}, self._ahead or Timelines()
        if demand.requirements.is_booking:  # It is late, and is no use once its window is over.
            found = [each for each in found if each.start < demand.requirements.ends_at(inf)]
        is_promise_kept = bool(before and found) and before[0].is_sure and found[0].is_sure
        if found and not is_promise_kept and self._would_keep_nodes_in_vain(together):
            # Without nodes its start is no promise.
            found = [replace(each, keeps_node=False, is_sure=False, end=inf) for each in found]
        return found

    def regrant(
        self, demand: Demand, before: Sequence[Reservation], nodes: Collection[Node]
    ) -> list[Reservation] | None:
        """The same hold with its grants on these nodes chosen again, or None if that cannot be."""
        if self.future.requirements.matched_pools:
            return None
        self._catch_up(demand, before)
        found = [each for each in before if each.node not in nodes]
        for node in nodes:
            if not (old := [each for each in before if each.node is node]):
                continue
            first, count = old[0], sum([each.count for each in old])
            own = [(node, run) for run in self._runs_on(node, count, first.start, first.is_sure)]
            new = [
                replace(first, grants=run.grants, pools=pooled.grants, count=run.times)
                for _, run, pooled in paired(own, [Run(each.pools, each.count) for each in old])
            ]
            if sum([each.count for each in new]) < count or old[-1].start != first.start:
                return None
            if list(map(identity, new)) == list(map(identity, old)) and len(nodes) == 1:
                return list(before)
            found += new
        return sorted(found, key=lambda each: (not each.is_sure, each.start))

    def _would_keep_nodes_in_vain(self, together: int) -> bool:
        """Whether its quota or a pool is short now, and would be after any evictions."""
        future, now = self.future, self.future.cell.now
        if self._ahead or not future.requirements.claims:
            return False
        if future.within_limits(now, together) <= now:
            return False
        short = short_limits(future.cell, future.demand, together, ())
        return not (short and all(each.is_curable for each in short))

    def _catch_up(self, demand: Demand, before: Sequence[Reservation]) -> None:
        cell = self.future.cell
        promise = before[0].start if before and before[0].is_sure else inf
        self.future.longest_notice = min(max(promise - cell.now, 0.0), cell.max_grace)
        if (changed := self.future.look_again(demand)) is None:
            self._runs, self._firsts = {}, {}
        for node in filter(None, [self.future.cell.table.nodes[row] for row in changed or ()]):
            self._runs.pop(node, None)
            self._firsts.pop(node, None)

    def _promised(
        self, together: int, most: int, kept: list[Node], due: float | None
    ) -> list[Reservation]:
        """The first time at which limits alone make room, and all that then fit.

        Room that is free now is promised for the time `due`, if there is one.
        """
        future, cell = self.future, self.future.cell
        if not (cell.has_future and future.is_foreseeable):
            return []
        opening = future.earliest(cell.now, together, kept)
        while opening and cell.now < opening.start < (soonest := self._after_notice(opening)):
            opening = future.earliest(soonest, together, kept)
        if opening is None:
            return []
        if most > together:
            opening = self._widened(opening, most)
            while most > together and future.within_limits(opening.start, most) != opening.start:
                most //= 2
        start = opening.start if opening.start > cell.now else due
        found = self._reserve(opening.nodes, max(most, together), start or ANY_TIME, True)
        return found if start else [replace(each, is_sure=False, end=inf) for each in found]

    def _after_notice(self, opening: Opening) -> float:
        """When all that it could evict on these nodes would have had its notice."""
        future, cell = self.future, self.future.cell
        victims = [each for node in opening.nodes for each in future.evictable(node)]
        return cell.now + max([cell.grace_of(each.request) for each in victims], default=0.0)

    def _widened(self, opening: Opening, most: int) -> Opening:
        """The opening with all that fit at its start, on its nodes and on others free by then."""
        future, start = self.future, opening.start
        others = 0 if future.requirements.same else most  # They may be in another domain.
        rows = np.flatnonzero(future.bounds() <= start)[:others]
        nodes = {}
        for node in dict.fromkeys([*opening.nodes, *map(future.cell.table.node, rows)]):
            steps = future.slots_on(node, start, most)
            if steps and steps[0][0] == start:
                nodes[node] = steps[0][1]
        return Opening(start, nodes)

    def _hoped_for(self, together: int, most: int, kept: list[Node]) -> list[Reservation]:
        """On the nodes that are nearest to having room, if work with no limit leaves."""
        future, demand, table = self.future, self.future.demand, self.future.cell.table
        is_large = capacity.in_domain(future.cell, demand, future.most) >= together
        rows = np.flatnonzero((future.most > 0) & is_large)
        rows = rows[np.argsort(-self._closeness(kept)[rows], kind="stable")]
        codes = table.domains(demand.requirements.same)
        rows = rows[codes[rows] == codes[rows[:1]]]
        enough = int(np.searchsorted(np.cumsum(future.most[rows]), most)) + 1
        nodes, start, left = {}, ANY_TIME, most
        rows = rows[: enough + _SPARE_NODES]
        for row, fitting in zip(rows.tolist(), future.most[rows].tolist(), strict=True):
            count = min(fitting, left)
            if count and (first := self._first_time(table.node(row), min(count, together))) < inf:
                nodes[table.node(row)], start, left = count, max(start, first), left - count
        return self._reserve(nodes, most, start, False) if most - left >= together else []

    def _closeness(self, kept: list[Node]) -> Floats:
        """A hold moves only to a node that is nearer, so what it has gathered is never lost."""
        future, cell = self.future, self.future.cell
        closeness = np.zeros(cell.table.size)
        profile = future.pipeline.profile(future.requirements)
        for part in (part for each in profile.on_room for part in each.parts()):
            if (values := part.closeness()) is not None:
                closeness += values
        for each in future.filters:
            if each.evictions_help and each not in profile.on_room:
                closeness += each.mask()
        closeness[[node.row for node in kept]] += 1e-9
        if future.length == inf:  # It could start only after these.
            booked = [each.node for its in cell.timelines.booked.values() for each in its]
            planned = [cell.nodes[name] for name in cell.planned if name in cell.nodes]
            closeness[[node.row for node in booked + planned]] -= 1000
        return closeness

    def _first_time(self, node: Node, count: int) -> float:
        """When so many could start there at the earliest, if all with no limit had left."""
        future, cell = self.future, self.future.cell
        is_closed = bool(cell.closures(node.id) or future.item_closures(node))
        if future.requirements.matched_pools:  # Their holders with no limit may leave as well.
            return ANY_TIME
        timeline = cell.timelines.of(node)
        is_alone = all(each.waiter is future.demand.waiter for each in timeline.reservations)
        if is_alone and not (is_closed or timeline.ending or future.ahead.by_owner):
            return ANY_TIME
        known = self._firsts.get(node)
        if known is None or known[0] != count or is_closed or not is_alone or future.ahead.by_owner:
            steps = future.slots_on(node, cell.now, count, unlimited(node))
            known = self._firsts[node] = count, next((at for at, n in steps if n >= count), inf)
        return known[1] if known[1] > cell.now else ANY_TIME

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
        else:  # Then what is known of each node can be kept.
            on_nodes = [(n, r) for n in counts for r in self._runs_on(n, counts[n], start, is_sure)]
            shared = list(runs(reserved_grants.of_pools(future, at, is_sure=is_sure), most - left))
            planned = paired(on_nodes, shared)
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
        future, key = self.future, (count, start, is_sure)
        known = self._runs.get(node)
        if known is None or known[0] != key or future.ahead.by_owner:
            windows = reserved_grants.of_node(
                future, node, max(start, future.cell.now), is_sure=is_sure
            )
            short = [each for each in windows if each.sure.slots(each.claim) < count]
            found = [
                Run(_less_what_must_be_freed(node, run, short, count), run.times)
                for run in runs(windows, count, future.requirements.matches)
            ]
            known = self._runs[node] = key, found
        return known[1]


def _less_what_must_be_freed(
    node: Node, run: Run, short: list[ClaimWindow], count: int
) -> tuple[Grant, ...]:
    """A job that has to leave for its GPU frees its cpu too, so that much cpu need not be kept."""
    found = []
    for grant in run.grants:
        freed = 0
        for other in () if grant.items else short:
            if (name := other.claim.resource) != grant.resource:
                blockers = [each for each in unlimited(node) if grant_of(each.grants, name)]
                held = [grant_of(each.grants, grant.resource) for each in blockers]
                freed = max(freed, min([each.amount if each else 0 for each in held], default=0))
        if not freed:
            found.append(grant)
        elif (amount := grant.amount - freed // count) > 0:
            found.append(Grant.of_amount(grant.resource, grant.published.kind, amount))
    return tuple(found)


def identity(each: Reservation) -> object:
    """It is equal for two reservations of a hold that keep the same."""
    grants = tuple([(g.resource, g.amount, g.items) for g in each.grants + each.pools])
    flags = each.purpose, each.is_sure, each.is_guaranteed, each.keeps_node, each.alternative
    return each.node, grants, each.start, each.end, each.count, flags
