"""The choice of one node: filters, then scorers, then the strategy."""

from collections.abc import Hashable, Iterable
from math import inf

from scheduler.model.cache import LruCache
from scheduler.model.entities import Node
from scheduler.model.table import Floats, Ints
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter
from scheduler.policy.forecaster import Forecaster
from scheduler.policy.pipeline import Pipeline, Profile
from scheduler.policy.scorers.preferences import Scorer
from scheduler.policy.scorers.strategies import Fullness, Strategy
from scheduler.policy.scorers.tight import Tight
from scheduler.search.finalists import Finalists
from scheduler.search.score_cache import ScoreCache
from scheduler.specs.requests import Requirements

ONLY_FIT = "only fit"
_ONE_OFF_CACHES = 4
_CACHED_FINALISTS = 16


class NodeSelector:
    def __init__(self, pipeline: Pipeline) -> None:
        self._cell = pipeline.cell
        self._forecaster = Forecaster(pipeline)
        self._caches: LruCache[ScoreCache] = LruCache()
        self._one_offs: LruCache[ScoreCache] = LruCache()
        self._seen: LruCache[bool] = LruCache()
        self._finalists: LruCache[Finalists] = LruCache()

    def scores(self, profile: Profile) -> ScoreCache:
        if self._forecaster.drop_if_outdated():
            self._caches, self._one_offs = LruCache(), LruCache()
        return self._caches.get(profile.key) or self._new_scores(profile)

    def select(self, demand: Demand, profile: Profile) -> tuple[Node | None, Strategy, str]:
        """The best node, its strategy, and the scorers that set it apart from others that fit."""
        scores = self.scores(profile)
        strategy = scores.strategy
        if self._cell.timelines.held and scores.best() is None:
            return None, strategy, strategy.name  # The rules on held room are costly to build.
        filters, scorers = profile.rules(demand)
        if not scorers and demand.within is None and (not filters or profile.traits.is_confined):
            # The cache has all filters but those on holds and the like, which refuse few nodes.
            best = scores.best()
            if not filters or best is None or all(each.passes(best) for each in filters):
                return best, strategy, strategy.name
        ranking = [each.key for each in scorers]
        is_unfiltered = not filters and demand.within is None
        is_repeatable = is_unfiltered and None not in ranking
        if is_repeatable and (last := scores.recall(ranking)):
            return last[0], strategy, last[1]
        costs = scores.costs()
        partitions = tuple([each.partition for each in scorers])
        if is_unfiltered and not is_repeatable and None not in partitions:
            rows = self._finalists_for((scores, partitions)).rows(costs, scorers)
        else:
            rows = _fitting(costs, filters, demand)
        rows, deciding = narrow(rows, scorers)
        if len(rows) > 1:
            deciding.append(strategy.name)
        node = self._cell.table.nodes[rows[costs[rows].argmin()]] if len(rows) else None
        ranked_by = ", then ".join(deciding) or ONLY_FIT
        if is_repeatable and node:
            scores.remember(ranking, node, ranked_by)
        return node, strategy, ranked_by

    def _finalists_for(self, key: Hashable) -> Finalists:
        found = self._finalists.get(key)
        return found or self._finalists.put(key, Finalists(self._cell.table), _CACHED_FINALISTS)

    def _new_scores(self, profile: Profile) -> ScoreCache:
        """A cache joins the main list only at its second use, so one-off requests push out none."""
        key, table = profile.key, self._cell.table
        limit = table.cache_limit
        if (scores := self._one_offs.get(key)) is not None:
            self._one_offs.discard(key)
            return self._caches.put(key, scores, limit)
        scores = ScoreCache(table, profile, self._strategy(profile.requirements))
        if self._seen.get(key):
            return self._caches.put(key, scores, limit)
        self._seen.put(key, True, limit)
        return self._one_offs.put(key, scores, _ONE_OFF_CACHES)

    def _strategy(self, requirements: Requirements) -> Strategy:
        name = requirements.strategy or self._cell.strategy
        if name == "tight":
            return Tight(self._cell.table, requirements, self._forecaster.forecast())
        return Fullness(self._cell.table, requirements.claims, name)


def _fitting(costs: Floats, filters: list[Filter], demand: Demand) -> Ints:
    fitting = costs < inf
    for each in filters:
        fitting &= each.mask()
    if demand.within is not None:
        fitting &= demand.within
    return fitting.nonzero()[0]


def narrow(rows: Ints, scorers: Iterable[Scorer]) -> tuple[Ints, list[str]]:
    """The rows that score best, and the names of the scorers that left some behind."""
    deciding = []
    for scorer in scorers:
        if len(rows) < 2:
            break
        scores = scorer.scores(rows)
        if len(best := rows[scores == scores[scores.argmin()]]) < len(rows):
            rows = best
            deciding.append(scorer.name)
    return rows, deciding
