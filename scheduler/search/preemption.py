"""Finding the evictions that would let one instance in."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from operator import attrgetter, itemgetter

import numpy as np

from scheduler.model.cache import LruCache
from scheduler.model.entities import Allocation, Node, Request, Victim
from scheduler.model.holders import Holders
from scheduler.model.table import Mask
from scheduler.model.tenants import Tenant
from scheduler.model.transaction import Transaction
from scheduler.policy import order, scopes
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import Evictor, PreemptionCost, members, preempts_below
from scheduler.policy.filters.bandwidth import Bandwidth
from scheduler.policy.filters.base import Filter
from scheduler.policy.filters.groups import MaxSkew
from scheduler.policy.filters.joint_fit import JointFit
from scheduler.policy.filters.reserved import NotReserved
from scheduler.policy.filters.scopes import WithinScopedLimits
from scheduler.policy.pipeline import Pipeline, Profile
from scheduler.policy.reservations import uninterrupted_for
from scheduler.policy.shortfall import Shortfall
from scheduler.search import limits
from scheduler.search.budget import Budget
from scheduler.search.cost_table import CostSearch, CostTable
from scheduler.search.limits import ShortLimit
from scheduler.search.node_facts import NodeFacts
from scheduler.search.preemption_cost import CostEstimator
from scheduler.search.room import Room
from scheduler.search.selector import NodeSelector, narrow
from scheduler.search.shortlist import holders_below
from scheduler.search.victims import choose, in_sparing_order, spare

_NODES_TRIED = 64
_HOLDERS_WEIGHED = 2048  # In all, when each node's try weighs the same holders again.
_MOST_TRIED = 512  # In a cell with guarantees.
_COMPARED = 4  # Of the nodes on which equally few instances would be evicted.
_first = itemgetter(0)


class Preemptor:
    def __init__(
        self, tx: Transaction, pipeline: Pipeline, selector: NodeSelector, budget: Budget
    ) -> None:
        self._tx, self._cell = tx, tx.cell
        self._pipeline, self._selector, self._budget = pipeline, selector, budget
        self._facts = NodeFacts(tx.cell.table, budget)
        self.room = Room(tx.cell, self._facts)
        self._costs: LruCache[CostTable] = LruCache()
        self._scale: dict[str, int] = {}
        self._scaled_at = -1

    def victims(self, demand: Demand, fits: Callable[[], bool]) -> list[Victim] | None:
        """The least harmful victims after whose eviction an instance `fits`.

        Raises Interrupted.
        """
        replaced = (demand.replaces,) if demand.replaces else ()
        short = limits.short_limits(self._cell, demand, 1, replaced)
        if not all(each.is_curable for each in short):
            return None
        self._budget.check()
        self._budget.left -= 8 + self._cell.table.size // 1000
        profile = self._pipeline.profile(demand.requirements)
        others = profile.rules(demand)[0]
        filters = profile.local + others
        open_nodes = self.room.open_nodes(demand, filters)
        options: Iterable[list[Victim]] = ()
        if open_nodes.any() and short:
            options = self._with_limits(demand, short, filters, open_nodes)
        elif open_nodes.any():
            options = (victims for _, victims in self._by_node(demand, open_nodes))
        elsewhere = (
            self._for_skew(demand, filters),
            self._for_scopes(demand, filters, short),
            self._for_links(demand, filters, short),
            self._for_matched_pools(demand, filters, short, open_nodes),
        )
        for victims in chain(islice(options, _NODES_TRIED), *elsewhere):
            if not (short or others or any(isinstance(each, Request) for each in victims)):
                return victims
            # An eviction can reach beyond its node, and shift a skew or take a network target away.
            with self._budget.overdrawn():
                unsure = in_sparing_order(victims, Evictor(self._cell, demand).rank)
                is_enough = spare(self._tx, victims, unsure, fits, self._budget)
            if is_enough and victims:
                return victims
        return None

    def for_limits(self, demand: Demand, instances: int) -> list[Victim] | None:
        """The victims after whose eviction the quota and the pools allow so many new instances."""
        short = limits.short_limits(self._cell, demand, instances, ())
        shared = [limits.shortfall(self._cell, demand, each, instances, ()) for each in short]
        return self._among_holders(demand, short, shared)[0]

    def estimator(self) -> CostEstimator:
        if self._scaled_at != self._cell.table.layout.end:
            self._scaled_at = self._cell.table.layout.end
            if (scale := order.rounded(self._cell.capacity)) != self._scale:
                self._scale, self._costs = scale, LruCache()
                self._facts.forget()
        return CostEstimator(self._pipeline, self._budget, self._tx.now, self._scale)

    def _among_holders(
        self, demand: Demand, short: list[ShortLimit], shared: list[Shortfall]
    ) -> tuple[list[Victim] | None, list[Victim]]:
        """The victims that cover the limits' shortfalls, and all that were weighed."""
        cost_of, budget = self.estimator().of, self._budget
        evictor = Evictor(self._cell, demand)
        for each in short:
            budget.weigh(sum(map(len, each.holders.classes.values())))
        likely = chain.from_iterable(each.likely_victims() for each in short)
        weighed = evictor.victims(likely)
        if (found := choose(weighed, shared, cost_of, budget, evictor.rank)) is None:
            # The amounts were enough, but it matters which items are freed, or some are pinned.
            everyone = chain.from_iterable(each.all_victims() for each in short)
            found = choose(evictor.victims(everyone), shared, cost_of, budget, evictor.rank)
            weighed = list(dict.fromkeys([*weighed, *(found or ())]))
        return found, weighed

    def _with_limits(
        self, demand: Demand, short: list[ShortLimit], filters: list[Filter], open_nodes: Mask
    ) -> Iterator[list[Victim]]:
        """Options when a quota or pool is short. One victim may free both that and a node."""
        cell, replaced = self._cell, (demand.replaces,) if demand.replaces else ()
        shared = [limits.shortfall(cell, demand, each, 1, replaced) for each in short]
        least, weighed = self._among_holders(demand, short, shared)
        if least is None:
            return
        with self._tx.trial(without=members(*least)):
            has_node = self._selector.select(demand, self._pipeline.profile(demand.requirements))[0]
        if has_node:
            yield least
            return
        everyone = islice(chain(*[each.all_victims() for each in short]), _HOLDERS_WEIGHED)
        homes = dict.fromkeys([each.node for each in chain(members(*weighed), everyone)])
        nodes = [node for node in homes if open_nodes[node.row]][: _tries(weighed)]
        nodes += [node for node, _ in islice(self._by_node(demand, open_nodes), 1)]
        yield from self._on_each(demand, filters, nodes, weighed, short)

    def _for_skew(self, demand: Demand, filters: list[Filter]) -> Iterator[list[Victim]]:
        """Options that evict members of the group itself, where it has too many."""
        cell, others = self._cell, [each for each in filters if not isinstance(each, MaxSkew)]
        if len(others) == len(filters):
            return
        skewed = self.room.open_nodes(demand, others) & ~self.room.open_nodes(demand, filters)
        if not skewed.any():
            return
        group, limit = (
            cell.groups.members(demand.request.group),
            preempts_below(demand.requirements),
        )
        lower = (each.placed() for each in group if each.priority < limit)
        youngest = islice((each for placed in lower for each in reversed(placed)), _HOLDERS_WEIGHED)
        if not (own := Evictor(cell, demand).victims(youngest)):
            return
        nodes = [cell.table.node(row) for row in np.flatnonzero(skewed)[: _tries(own)]]
        yield from self._on_each(demand, filters, nodes, own, ())

    def _for_links(
        self, demand: Demand, filters: list[Filter], short: list[ShortLimit]
    ) -> Iterator[list[Victim]]:
        """Options that evict work anywhere that has the bandwidth. Callers keep theirs."""
        cell, narrow = self._cell, [each for each in filters if isinstance(each, Bandwidth)]
        if not narrow:
            return
        could_serve = self.room.open_nodes(demand, [f for f in filters if f not in narrow])
        could_serve &= cell.table.all_of([each.mask_when_empty() for each in narrow])
        could_serve &= ~cell.table.all_of([each.mask() for each in narrow])
        replaced, evictor = (demand.replaces,) if demand.replaces else (), Evictor(cell, demand)
        shared = [limits.shortfall(cell, demand, each, 1, replaced) for each in short]
        others = self._among_holders(demand, short, shared)[1] if short else []
        has_room = cell.table.all_of([each.mask() for each in filters if each not in narrow])
        links = [cell.links.keys[slot] for f in narrow for slot in f.short_links(could_serve)]
        weighed = [cell.bandwidth.holders(key) for key in links[:_NODES_TRIED]]
        holders = sorted(islice(chain(*weighed), _HOLDERS_WEIGHED), key=attrgetter("serial"))
        if victims := evictor.victims(holders):
            rows = np.flatnonzero(could_serve)
            rows = rows[np.argsort(~has_room[rows], kind="stable")][: _tries(victims)]
            nodes = [*map(cell.table.node, rows)]
            yield from self._on_each(demand, filters, nodes, victims + others, short)

    def _for_scopes(
        self, demand: Demand, filters: list[Filter], short: list[ShortLimit]
    ) -> Iterator[list[Victim]]:
        """Options that evict the tenant's own work anywhere, where a scoped limit is full."""
        cell, tenant = self._cell, demand.requirements.tenant
        if not (full := [each for each in filters if isinstance(each, WithinScopedLimits)]):
            return
        holders = cell.tenants.get(tenant, Tenant()).preemptible or Holders()
        limit, binding = (
            preempts_below(demand.requirements),
            [scope for each in full for scope in each.short],
        )
        lower = chain(*[holders_below(holders, limit, each.claim.resource) for each in full])
        counted = (
            a
            for a in islice(lower, _HOLDERS_WEIGHED)
            if any(scopes.counted(cell, s, a) for s in binding)
        )
        if not (own := Evictor(cell, demand).victims(counted)):
            return
        rows = np.flatnonzero(self.room.open_nodes(demand, filters))
        has_room = cell.table.all_of([each.mask() for each in filters if each not in full])
        rows = rows[np.argsort(~has_room[rows], kind="stable")][: _tries(own)]
        replaced = (demand.replaces,) if demand.replaces else ()
        shared = [limits.shortfall(cell, demand, each, 1, replaced) for each in short]
        others = self._among_holders(demand, short, shared)[1] if short else []
        yield from self._on_each(
            demand, filters, [*map(cell.table.node, rows)], own + others, short
        )

    def _for_matched_pools(
        self, demand: Demand, filters: list[Filter], short: list[ShortLimit], open_nodes: Mask
    ) -> Iterator[list[Victim]]:
        """Options that evict, from any node, the holders of a pool's items that would match."""
        cell, evictor = self._cell, Evictor(self._cell, demand)
        pools = [cell.pools.holders.get(c.resource, ()) for c in demand.requirements.matched_pools]
        if not (holders := evictor.victims(list(chain(*pools))[-_HOLDERS_WEIGHED:])):
            return
        rows = np.flatnonzero(open_nodes)
        has_room = cell.table.all_of([f.mask() for f in filters if not isinstance(f, JointFit)])
        rows = rows[np.argsort(~has_room[rows], kind="stable")][: _tries(holders)]
        yield from self._on_each(demand, filters, [*map(cell.table.node, rows)], holders, short)

    def _on_each(
        self,
        demand: Demand,
        filters: Sequence[Filter],
        nodes: list[Node],
        elsewhere: list[Victim],
        short: Sequence[ShortLimit],
    ) -> list[list[Victim]]:
        """For each node, the victims there or `elsewhere`, the least harmful first."""
        estimator = self.estimator()
        options = [self._option(demand, filters, n, elsewhere, short, estimator) for n in nodes]
        return [victims for _, victims in sorted(filter(None, options), key=_first)]

    def _option(
        self,
        demand: Demand,
        filters: Sequence[Filter],
        node: Node,
        elsewhere: list[Victim],
        short: Sequence[ShortLimit],
        estimator: CostEstimator,
    ) -> tuple[tuple[object, PreemptionCost], list[Victim]] | None:
        """The victims that make room on one node, after a key by which less harm comes first."""
        cell, replaced = self._cell, (demand.replaces,) if demand.replaces else ()
        evictor = Evictor(cell, demand)
        shortfalls = [limits.shortfall(cell, demand, each, 1, replaced) for each in short]
        shortfalls += _shortfalls(filters, node)
        candidates = list(dict.fromkeys([*elsewhere, *evictor.victims(node.allocations)]))
        home = None if short or elsewhere else node
        cost_of = partial(estimator.of, node=home)
        self._budget.left -= 4
        if not (victims := choose(candidates, shortfalls, cost_of, self._budget, evictor.rank)):
            return None
        return (max(map(evictor.rank, victims)), estimator.total(victims, home)), victims

    def _by_node(self, demand: Demand, open_nodes: Mask) -> Iterator[tuple[Node, list[Victim]]]:
        """Each node's least harmful victims, the least harmful first.

        Nodes are tried in order of a lower bound on their harm, and what is found is kept until
        the node changes. So a search usually works out one or two, and a long one can resume.
        """
        if self._cell.guaranteed:
            yield from self._by_rank(demand, open_nodes)
            return
        table, budget, estimator = self._cell.table, self._budget, self.estimator()
        evictor = Evictor(self._cell, demand)
        profile = self._pipeline.profile(demand.requirements)
        others, scorers = profile.rules(demand)
        filters = profile.local + others
        costs = self._table_for(demand, profile, others)
        search = CostSearch(costs, estimator, open_nodes)
        at_least = _NODES_TRIED  # So that it gets further each time.
        while len(rows := search.least()):
            if (at_least := at_least - 1) < 0:
                budget.check()
            node = table.node(narrow(rows, scorers)[0][0])
            cost_of = partial(estimator.of, node=node if search.may_move[node.row] else None)
            candidates = evictor.victims(node.allocations)
            victims = choose(candidates, _shortfalls(filters, node), cost_of, budget)
            budget.left -= 4
            if best := search.confirm(node, victims):
                yield best

    def _by_rank(self, demand: Demand, open_nodes: Mask) -> Iterator[tuple[Node, list[Victim]]]:
        """The same where there are guarantees, and so victims are ranked by their tenants' shares.

        A node is tried only if it might evict fewer instances than those that were found, or while
        few have been found.
        """
        table, filters = self._cell.table, self._pipeline.filters(demand)
        evictor, estimator, tries = Evictor(self._cell, demand), self.estimator(), _MOST_TRIED
        index = self.room.reclaimable
        for rows, bounds in index.in_order(evictor, demand.requirements.claims, open_nodes):
            self._budget.owed += index.work
            found, index.work = list[tuple[tuple[object, PreemptionCost], list[Victim], Node]](), 0
            for row, fewest in zip(rows[:tries].tolist(), bounds.tolist(), strict=False):
                if len(found) >= _COMPARED and min(found, key=_first)[0][1].instances <= fewest:
                    yield from [(node, victims) for _, victims, node in sorted(found, key=_first)]
                    found = []
                node, tries = table.node(row), tries - 1
                if option := self._option(demand, filters, node, [], (), estimator):
                    found.append((*option, node))
            yield from [(node, victims) for _, victims, node in sorted(found, key=_first)]

    def _table_for(self, demand: Demand, profile: Profile, others: list[Filter]) -> CostTable:
        cell = self._cell
        key: Hashable = (profile.key, preempts_below(demand.requirements), demand.gives_notice)
        if kept := [each.key for each in others if isinstance(each, NotReserved | JointFit)]:
            key = (
                key,
                *kept,
                demand.requirements.run_for,
                uninterrupted_for(cell, demand.requirements),
            )
        if scoped := [each.key for each in others if isinstance(each, WithinScopedLimits)]:
            key = (key, demand.requirements.tenant, *scoped)
        if helped := [
            f for f in others if f.evictions_help and not isinstance(f, NotReserved | JointFit)
        ]:
            # Their shortfalls depend on the group, and those that span nodes on all its members.
            group = demand.request.group
            is_spread = any(each.spans_nodes for each in helped)
            counts = cell.groups.counts(group).tobytes() if is_spread else b""
            key = (key, demand.requirements.key, group, hash(counts), cell.table.layout.end)
        if (found := self._costs.get(key)) is None:
            found = CostTable(cell.table, self._facts, profile)
            self._costs.put(key, found, cell.table.cache_limit // 4)
        return found


def _shortfalls(filters: Sequence[Filter], node: Node) -> list[Shortfall]:
    return [shortfall for each in filters for shortfall in each.shortfalls(node)]


def _tries(holders: Sequence[Victim | Allocation]) -> int:
    return max(1, min(_NODES_TRIED, _HOLDERS_WEIGHED // len(holders)))
