"""Finding the evictions that would let one instance in.

Every search hands candidates and shortfalls to the one solver, `victims.choose`. Mostly both belong
to one node. When a quota, a pool, a link or a skew is in the way, work elsewhere may help as well.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from heapq import nlargest
from itertools import chain, islice
from operator import attrgetter

import numpy as np

from scheduler.model.cache import LruCache
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Request, Victim
from scheduler.model.table import Mask
from scheduler.model.transaction import Transaction
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import Evictor, members
from scheduler.policy.filter import Filter
from scheduler.policy.filters.reserved import spare_beside
from scheduler.policy.pipeline import Pipeline
from scheduler.policy.shortfall import Shortfall
from scheduler.search import limits
from scheduler.search.budget import Budget
from scheduler.search.eviction_bounds import Merit, least_merits
from scheduler.search.limits import ShortLimit
from scheduler.search.node_options import NodeOptions, Option
from scheduler.search.preemption_cost import CostEstimator, unreserved_rows
from scheduler.search.room import Room
from scheduler.search.selector import NodeSelector
from scheduler.search.victims import choose, in_sparing_order, spare

_NODES_TRIED = 64
_HOLDERS_WEIGHED = 2048  # Over all nodes tried, as each try weighs the same holders again.
_LEAVING_WEIGHED = 128  # How many allocations with notice on other nodes are weighed.
_SEARCHES_KEPT = 16
_SEARCH, _BOUNDS = 4, 8  # In units of the budget.


class Preemptor:
    def __init__(
        self, tx: Transaction, pipeline: Pipeline, selector: NodeSelector, budget: Budget
    ) -> None:
        self.tx, self.pipeline, self.selector, self.budget = tx, pipeline, selector, budget
        self.room = Room(tx.cell, budget)
        self.searches: LruCache[NodeOptions] = LruCache()

    def options(self, demand: Demand, fits: Callable[[], bool]) -> Iterator[list[Victim]]:
        """Yields sets of victims after whose eviction an instance `fits`, the least costly first.

        Some victims may have notice already, so that the instance only has to wait for them. Raises
        Interrupted.
        """
        search = _Search(self, demand, 1)
        if not limits.may_be_cured(self.tx.cell, search.short):
            return
        self.budget.check()
        self.budget.left -= _SEARCH + _cost_of_bounds(self.tx.cell)
        is_exact = not search.short and all(each.is_timed for each in search.others)
        has_harmed_itself = False
        for victims in search.options():
            # An eviction can reach beyond its node, and shift a skew or take a network target away.
            is_sure = is_exact and not any(isinstance(each, Request) for each in victims)
            if is_sure or self.cut_down(victims, search.evictor, fits):
                yield victims
            else:
                has_harmed_itself |= any(map(search.may_rely_on, victims))
        for victims in (
            _Search(self, demand, 1, is_careful=True).options() if has_harmed_itself else ()
        ):
            if self.cut_down(victims, search.evictor, fits):
                yield victims
        for victims in search.beside_kept_items():
            if self.cut_down(victims, search.evictor, fits):
                yield victims

    def cut_down(self, victims: list[Victim], evictor: Evictor, fits: Callable[[], bool]) -> bool:
        """Removes the victims that can be spared. Returns whether some remain, and are enough."""
        with self.budget.overdrawn():
            unsure = in_sparing_order(victims, evictor.rank)
            return spare(self.tx, victims, unsure, fits, self.budget) and bool(victims)

    def for_limits(self, demand: Demand, instances: int) -> list[Victim] | None:
        """The victims after whose eviction the quota and the pools allow the new instances."""
        return _Search(self, demand, instances).for_limits(())[0]

    def estimator(self) -> CostEstimator:
        return CostEstimator(self.pipeline, self.budget, self.room.index.scale)


def last_to_leave(evictor: Evictor) -> list[Victim]:
    """The work with notice, on any node, that an evictor may wait for, up to a bound."""
    noticed = evictor.cell.timelines.noticed
    last = nlargest(_LEAVING_WEIGHED, noticed, key=attrgetter("leaves_at", "serial"))
    return evictor.candidates(last)


def _cost_of_bounds(cell: Cell) -> int:
    return _BOUNDS + cell.table.size // 1000


class _Search:
    """One search for victims, during which the cell changes only in trials."""

    def __init__(
        self, preemptor: Preemptor, demand: Demand, instances: int, *, is_careful: bool = False
    ) -> None:
        self._is_careful = is_careful  # If so, it takes no victim that the demand `may_rely_on`.
        self._preemptor, self._room, self._budget = preemptor, preemptor.room, preemptor.budget
        self._cell, self._demand, self._instances = preemptor.tx.cell, demand, instances
        self._replaced = (demand.replaces,) if demand.replaces else ()
        self._profile = preemptor.pipeline.profile(demand.requirements)
        self._estimator = preemptor.estimator()
        self.evictor = Evictor(self._cell, demand)
        self.short = limits.short_limits(self._cell, demand, instances, self._replaced)
        self.others, self._scorers = self._profile.rules(demand)
        self._filters = self._profile.local + self.others
        self._tried: list[Option] = []
        self._lacking_nothing: set[int] = set()  # The rows on which the solver saw no shortfall.

    def options(self) -> Iterator[list[Victim]]:
        """Sets of victims that should make room, the best first."""
        if not self.short:
            for each in islice(self._on_one_node(), _NODES_TRIED):
                self._tried.append(each)
                yield each.victims
        if (self.short or self.others) and (leaving := last_to_leave(self.evictor)):
            yield from self._with_work_elsewhere(leaving)
        # What the work with notice holds of a pool or a limit may be promised to other waiters.
        yield from self._with_work_elsewhere(())

    def may_rely_on(self, victim: Victim) -> bool:
        """Whether a victim is a network target, or a gang that may even out the demand's skew."""
        demand, owner = self._demand, victim if isinstance(victim, Request) else victim.request
        if owner is victim and owner.group == demand.request.group:
            return True
        return any(self._cell.paths.owner(n.end) is owner for n in demand.requirements.network)

    def beside_kept_items(self) -> Iterator[list[Victim]]:
        """Yields all candidates of each node that has reserved items, and that `options` tried.

        The solver may free one item now and count on another later, although the instance needs the
        same item throughout.
        """
        names = self._demand.requirements.usage
        tried = [(each.merit.row, each.victims) for each in self._tried]
        tried += [(row, []) for row in sorted(self._lacking_nothing)[:_NODES_TRIED]]
        for row, chosen in tried:
            kept = self._cell.timelines.of(node := self._cell.table.node(row)).reservations
            if any(g.items and g.resource in names for each in kept for g in each.grants):
                yield list(dict.fromkeys([*self.evictor.candidates(node.allocations), *chosen]))

    def for_limits(self, leaving: Sequence[Victim]) -> tuple[list[Victim] | None, list[Victim]]:
        """The victims that cover the limits' shortfalls, and all victims that were weighed."""
        for each in self.short:
            self._budget.weigh(sum(map(len, each.holders.classes.values())))
        weighed = list(leaving)
        # The likely victims are enough, unless particular items are needed or some are pinned.
        for holders in (ShortLimit.likely_victims, ShortLimit.all_victims):
            victims = [*leaving, *self.evictor.victims(chain(*map(holders, self.short)))]
            found = self._choose(victims, self._of_limits(), None)
            weighed += victims if holders is ShortLimit.likely_victims else found or ()
            if found is not None:
                break
        return found, list(dict.fromkeys(weighed))

    # Victims on the node itself

    def _on_one_node(self) -> Iterator[Option]:
        searches, key = self._preemptor.searches, self._key()
        if key and (earlier := searches.get(key)):
            self._estimator.most_free = earlier.most_free
            if (best := earlier.best_again(self._solve)) and not self._estimator.is_at_its_bound:
                # A turn's allowance must not depend on what is cached, so only the step gains.
                self._budget.owed -= _cost_of_bounds(self._cell)
                yield best
            searches.discard(key)
            self._estimator = self._preemptor.estimator()
        if not (is_open := self._room.open_but_for_guarantees(self._demand, self._filters)).any():
            return
        table, index, claims = self._cell.table, self._room.index, self._demand.requirements.claims
        is_ready = table.all_of(each.mask() for each in self._profile.on_node if each.admits_only)
        is_ready &= unreserved_rows(self._cell)
        most_free = {
            c.resource: index.free(c.resource).max(where=is_ready, initial=0) for c in claims
        }
        self._estimator.most_free = most_free
        unreserved = {claim: spare_beside(self.others, claim) for claim in claims}
        bounds = least_merits(index, self.evictor, is_open, unreserved, most_free, self._scorers)
        if key:
            is_open = table.all_of(each.mask_when_empty() for each in self._filters)
        options = NodeOptions(self._cell, bounds, most_free, is_open)
        if key:
            searches.put(key, options, _SEARCHES_KEPT)
        yield from options.in_order(self._solve)

    def _key(self) -> Hashable:
        """A key for searches that judge each node alike, or None if other nodes matter too."""
        cell, timed = self._cell, [each for each in self.others if each.is_timed]
        if cell.guaranteed or self._scorers or self._demand.within is not None:
            return None
        if len(timed) < len(self.others):
            return None
        moment = cell.now, cell.table.layout.end
        return self._profile.key, self.evictor.key, moment, *[each.key for each in timed]

    def _solve(self, node: Node) -> Option | None:
        if not all(each.evictions_help or each.passes(node) for each in self._filters):
            return None
        before = self._budget.left  # How many nodes are solved depends on what is cached.
        option = self._option(node, ())
        self._budget.defer_since(before)
        if option and self._scorers:
            scores = [each.scores(np.array([node.row])).item() for each in self._scorers]
            return option._replace(merit=option.merit._replace(scores=scores))
        return option

    # Victims on other nodes too

    def _with_work_elsewhere(self, leaving: Sequence[Victim]) -> Iterator[list[Victim]]:
        """Sets of victims that free what nodes share, such as a pool, and perhaps a node too."""
        table, demand = self._cell.table, self._demand
        shared = [each for each in self.others if each.is_shared]
        if not (shared or self.short):
            return
        own = [each for each in self._filters if each not in shared]
        is_open = self._room.open_nodes(demand, own)
        is_open &= table.all_of([each.mask_when_empty() for each in shared])
        if not is_open.any():
            return
        holders: Iterable[Allocation] = chain(*[f.holders(demand, is_open) for f in shared])
        elsewhere = [*leaving, *self.evictor.victims(islice(holders, _HOLDERS_WEIGHED))]
        homes: list[Node] = []
        if self.short:
            least, weighed = self.for_limits(leaving)
            if least is None:
                return
            with self._preemptor.tx.trial(without=members(*least)):
                has_node = self._preemptor.selector.select(demand, self._profile)[0]
            if has_node:
                yield least
                return
            everyone = islice(chain(*[each.all_victims() for each in self.short]), _HOLDERS_WEIGHED)
            homes = [each.node for each in chain(members(*weighed), everyone)]
            elsewhere = list(dict.fromkeys(weighed + elsewhere))
        if not elsewhere:
            return
        tries = max(1, min(_NODES_TRIED, _HOLDERS_WEIGHED // len(elsewhere)))
        nodes = [node for node in dict.fromkeys(homes) if is_open[node.row]][:tries]
        if self.short:
            nodes += [table.node(each.merit.row) for each in islice(self._on_one_node(), 1)]
        if shared:
            nodes += map(table.node, self._roomy_first(is_open, own)[:tries])
        options = [self._option(node, elsewhere) for node in dict.fromkeys(nodes)]
        for each in sorted(filter(None, options)):
            self._tried.append(each)
            yield each.victims

    def _roomy_first(self, rows: Mask, filters: list[Filter]) -> list[int]:
        passes = self._cell.table.all_of([each.mask() for each in filters])
        return [*np.flatnonzero(rows & passes).tolist(), *np.flatnonzero(rows & ~passes).tolist()]

    # Solving

    def _option(self, node: Node, elsewhere: Sequence[Victim]) -> Option | None:
        """The victims that make room on one node, out of its own work and the work `elsewhere`."""
        shortfalls = self._of_limits() if elsewhere else []
        for each in self._filters:
            shortfalls += each.shortfalls(node)
        if not shortfalls:
            self._lacking_nothing.add(node.row)
        candidates = self.evictor.candidates(node.allocations)
        if elsewhere:
            candidates = list(dict.fromkeys([*elsewhere, *candidates]))
        home = None if elsewhere else node
        self._budget.left -= 4
        looks = self._estimator.looks_elsewhere
        if not (victims := self._choose(candidates, shortfalls, home)):
            return None
        merit = Merit(
            max(map(self.evictor.rank, victims)), self._estimator.total(victims, home), [], node.row
        )
        is_local = not any(isinstance(each, Request) for each in candidates)
        return Option(merit, victims, is_local and self._estimator.looks_elsewhere == looks)

    def _of_limits(self) -> list[Shortfall]:
        arguments = self._instances, self._replaced
        return [limits.shortfall(self._cell, self._demand, each, *arguments) for each in self.short]

    def _choose(
        self, candidates: Sequence[Victim], shortfalls: Sequence[Shortfall], home: Node | None
    ) -> list[Victim] | None:
        if self._is_careful:
            candidates = [each for each in candidates if not self.may_rely_on(each)]
        cost_of = partial(self._estimator.of, node=home)
        return choose(candidates, shortfalls, cost_of, self._budget, self.evictor.rank)
