"""When a demand could start, going by run limits and reservations."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from math import inf
from typing import NamedTuple

import numpy as np

from scheduler.model.entities import Allocation, Node
from scheduler.model.table import Floats, Mask
from scheduler.model.timeline import Owner
from scheduler.policy import capacity, guarantees, pools, quotas, scopes, sizes
from scheduler.policy.filters.reserved import next_drain_at, next_drain_end
from scheduler.policy.filters.scopes import most_within
from scheduler.search.availability_profile import AvailabilityProfile, slots
from scheduler.search.first_room import first_room
from scheduler.specs.claims import Claim

_SPARE_NODES = 512  # How many nodes get an exact look, beyond twice the number needed.
_ROUNDS = 16  # How often the nodes and the limits may each delay the start.
_POOL_CHANGES = 16  # At how many changes of a matched pool each node is looked at again.

Slots = list[tuple[float, int]]  # From each time on, how many instances could start.


class Opening(NamedTuple):
    start: float
    nodes: dict[Node, int]  # With how many instances each could take, the best choice first.


class EarliestStart(AvailabilityProfile):
    """Searches the nodes, pools and limits for a time at which all have room."""

    @property
    def is_foreseeable(self) -> bool:
        """Whether no filter depends on where other work will be at the start."""
        wanted = self.requirements
        if wanted.max_per_node is not None and wanted.group is not None:
            return False
        if wanted.has_max_skew:
            return False
        needs_bandwidth = any(need.perf.least_mbps is not None for need in wanted.network)
        return not (needs_bandwidth and (self.cell.bandwidth.resources or wanted.reserving))

    def at_once(self) -> int:
        """How many instances could run beside the request's own, if all other work left."""
        cell, demand = self.cell, self.demand
        allowed = min(
            quotas.most_when_empty(cell, self.requirements), pools.most_when_empty(cell, demand)
        )
        on_nodes = capacity.together(cell, demand, self.filters, self.most, empty=True)
        scoped = most_within(cell, demand, self.most, empty=True)
        return min(allowed - len(demand.request.allocations), on_nodes, scoped)

    def earliest(self, start: float, size: int, first: Sequence[Node] = ()) -> Opening | None:
        """The first time from `start` on at which `size` instances could start together.

        The nodes in `first` are sure to be looked at. None means that work with no run limit is in
        the way, or that the search reached its bounds.
        """
        for _ in range(_ROUNDS):
            if (start := self.within_limits(start, size)) == inf:
                return None
            opening = self._on_nodes(start, size, first)
            if opening is None:
                return None
            is_exact = size == 1 or opening.start == start or self._is_still_open(opening)
            if is_exact and self.within_limits(opening.start, size) == opening.start:
                return opening
            start = opening.start
        return None

    def _is_still_open(self, opening: Opening) -> bool:
        """Whether each node that was free earlier still has its room at the opening's start."""
        start = opening.start
        for node, count in opening.nodes.items():
            if not self._is_steady(node):
                free = self.on_node(node)
                _, stock = next(free.windows(start, self._length_beside(free)))
                if self.closure(node, start) or self.slots_in(stock, start) < count:
                    return False
        return True

    def limits(self, size: int) -> Iterator[tuple[Owner, Claim]]:
        """The pools, and the quota's limits that could be in the way of `size` instances."""
        cell, requirements = self.cell, self.requirements
        for claim in requirements.pools:
            yield ("pool", claim.resource), claim
        for limit in quotas.limits_for(cell, self.demand):
            if asked := quotas.asked(requirements, limit):
                kept = guarantees.reserved(cell, limit, self.binding(limit))
                if asked * size + kept > quotas.left(cell, limit):
                    yield limit, Claim(limit.resource, asked)
        for scope in scopes.of(cell, requirements):
            if scope not in self.avoided:
                most = min(sizes.most(cell, requirements)[scope.resource], scope.amount)
                yield scope, Claim(scope.resource, max(most, requirements.usage[scope.resource]))

    def within_limits(self, start: float, size: int) -> float:
        """A time before which some pool or limit is short. It is `start` if none is short then."""
        latest = start
        for owner, claim in self.limits(size):
            availability = self.availability(owner, [claim.resource])
            also = self._reopenings(owner, start)
            windows = availability.windows(start, self._length_beside(availability), also)
            latest = max(latest, next((at for at, s in windows if slots(s, [claim]) >= size), inf))
        return latest

    def slots_on(
        self, node: Node, start: float, size: int, without: Sequence[Allocation] = ()
    ) -> Slots:
        """How many instances, up to `size`, could start on a node at each time from `start` on."""
        most, availability = min(size, int(self.most[node.row])), self.on_node(node, without)
        is_steady, also = self._is_steady(node), self._reopenings(node, start)
        for claim in self.requirements.matched_pools:
            timeline = self.cell.timelines.of(owner := ("pool", claim.resource))
            ends = [each.leaves_at for each in timeline.ending[:_POOL_CHANGES]]
            ends += [each.end for each in islice(timeline.reservations, _POOL_CHANGES)]
            also += [each for each in ends if start < each < inf] + self._reopenings(owner, start)
        found: Slots = []
        for moment, stock in availability.windows(start, self._length_beside(availability), also):
            is_closed = not is_steady and self.closure(node, moment)
            fitting = 0 if is_closed else min(self.slots_in(stock, moment), most)
            if fitting != (found[-1][1] if found else 0):
                found.append((moment, fitting))
            if is_steady and fitting == most:
                break
        return found

    def _is_steady(self, node: Node) -> bool:
        """Whether a node's room only grows, and depends on nothing but the work on that node."""
        is_closed = self.cell.closures(node.id) or self.item_closures(node)
        return not (is_closed or self.binding(node) or self.requirements.matched_pools)

    def bounds(self) -> Floats:
        """For each row, a time before which no instance fits."""
        preempts_below = self.evictor.preempts_below if self.may_evict else -inf
        preempts_below = inf if self.may_evict and self.since < inf else preempts_below
        found: Floats = np.where(self.most > 0, -inf, inf)
        if np.count_nonzero(self.most) > 1:
            for claim in self.requirements.claims:
                np.maximum(found, first_room(self.cell, claim, preempts_below), out=found)
        return found

    def _on_nodes(self, start: float, size: int, first: Sequence[Node]) -> Opening | None:
        """Looks at nodes in the order of their bounds, until no other could start sooner."""
        table, bounds = self.cell.table, self._after_drains(np.maximum(self.bounds(), start))
        rows = np.flatnonzero(bounds < inf)
        # Among equal bounds, a node that needs no eviction is the likeliest to meet its bound.
        rows = rows[np.lexsort((self._short_now()[rows], bounds[rows]))]
        needed = int(np.searchsorted(np.cumsum(self.most[rows]), size)) + 1
        seen = {node: self.slots_on(node, start, size) for node in first if self.most[node.row]}
        done, upto = 0, needed
        while True:
            for row in rows[done:upto].tolist():
                if (node := table.node(row)) not in seen:
                    seen[node] = self.slots_on(node, start, size)
            done, best = upto, self._first_opening(seen, size)
            if done >= min(len(rows), 2 * needed + _SPARE_NODES):
                break
            # Ties are worth a look too: a node that is busy until then is the better choice.
            bound = bounds[rows[done]]
            if best and (bound > best.start or (bound == best.start and done >= 2 * needed)):
                break
            upto = 2 * done
        if best is None:
            return None
        kept = set(first)
        order = sorted(best.nodes, key=lambda n: (-bounds[n.row], n not in kept, n.row))
        return Opening(best.start, {node: best.nodes[node] for node in order})

    def _short_now(self) -> Mask:
        profile = self.pipeline.profile(self.requirements)
        return ~self.cell.table.all_of([each.mask() for each in profile.on_room])

    def _first_opening(self, seen: dict[Node, Slots], size: int) -> Opening | None:
        codes = self.cell.table.domains(self.requirements.same)
        changes = sorted([(at, n.row, count) for n, steps in seen.items() for at, count in steps])
        present: dict[int, int] = {}
        totals: dict[int, int] = {}
        enough: dict[int, None] = {}
        for number, (moment, row, count) in enumerate(changes, 1):
            code = int(codes[row])
            totals[code] = totals.get(code, 0) + count - present.get(row, 0)
            present[row] = count
            enough.pop(code, None)
            if totals[code] >= size:
                enough[code] = None
            if enough and (number == len(changes) or changes[number][0] > moment):
                code, node = next(iter(enough)), self.cell.table.node
                return Opening(
                    moment, {node(r): n for r, n in present.items() if n and codes[r] == code}
                )
        return None

    def _after_drains(self, bounds: Floats) -> Floats:
        """Raises a node's bound to the end of its next drain, if an instance would run into it."""
        cell, table = self.cell, self.cell.table
        if not cell.planned:
            return bounds
        begins = table.column("drain begins", table.layout, partial(next_drain_at, cell), inf)
        ends = table.column("drain ends", table.layout, partial(next_drain_end, cell), inf)
        return np.where(begins < bounds + self.length, np.maximum(bounds, ends), bounds)
