"""The quotas and pools that are short for a demand, and whether evictions could cure that."""

from collections.abc import Iterator, Sequence
from math import inf
from operator import itemgetter
from typing import NamedTuple

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.model.holders import Holders
from scheduler.model.tenants import NO_TENANT
from scheduler.policy import pools, quotas
from scheduler.policy.demand import Demand
from scheduler.policy.eviction import Evictor
from scheduler.policy.guarantees import most_borrowed
from scheduler.policy.shortfall import Shortfall
from scheduler.search.shortlist import holders_below, shortlist
from scheduler.specs.claims import Claim
from scheduler.specs.quotas import Limit

_LENDERS_WEIGHED = 4
_first = itemgetter(0)


class ShortLimit(NamedTuple):
    """A limit or a pool that allows too little."""

    of: Limit | Claim  # The limit, or the claim on a pool.
    lacking: int  # A lower bound on what evictions must free.
    holders: Holders
    evictor: Evictor
    # The start of the reservation that makes it short. Evicting work that ends sooner is no cure.
    at: float = -inf

    @property
    def name(self) -> str:
        """The name of the resource or the pool, or INSTANCES."""
        return self.of.resource

    @property
    def preempts_below(self) -> float:
        """The priority below which the demand may evict the holders."""
        if isinstance(self.of, Limit):
            return self.evictor.preempts_below_under(self.of.tenant)
        return self.evictor.preempts_below

    @property
    def is_curable(self) -> bool:
        """False if no evictions could free enough."""
        if self.holders.held_below(self.preempts_below, self.name) < self.lacking:
            return False
        return (
            not self._spans_tenants or sum([each[-1] for each in self._lenders()]) >= self.lacking
        )

    def likely_victims(self) -> list[Allocation]:
        if not self._spans_tenants:
            return shortlist(self.holders, self.preempts_below, self.name, self.lacking)
        found, left = list[Allocation](), self.lacking
        for number, (_, holders, preempts_below, most) in enumerate(
            sorted(self._lenders(), key=_first)
        ):
            if left <= 0 and number >= _LENDERS_WEIGHED:
                break
            found += shortlist(holders, preempts_below, self.name, int(min(self.lacking, most)))
            left -= int(min(most, left))
        return found

    def all_victims(self) -> Iterator[Allocation]:
        return holders_below(self.holders, self.preempts_below, self.name)

    @property
    def _spans_tenants(self) -> bool:
        """Whether the cell has guarantees, and several tenants may hold part of this limit."""
        cell, limit = self.evictor.cell, self.of
        if isinstance(limit, Claim):
            return bool(cell.guaranteed)
        return bool(cell.guaranteed) and limit.user is None and cell.tree.has_children(limit.tenant)

    def _lenders(self) -> Iterator[tuple[object, Holders, float, float]]:
        """Yields an entry for each tenant whose work could be evicted.

        An entry has a sort key, the tenant's preemptible work, the priority below which that work
        may be evicted, and the most that evicting it would free.
        """
        evictor, cell = self.evictor, self.evictor.cell
        lineage = cell.tree.lineage(evictor.tenant)
        for name in (
            cell.tree.subtree(self.of.tenant) if isinstance(self.of, Limit) else cell.tenants
        ):
            is_own, holders = name in lineage, cell.tenants[name].preemptible
            preempts_below = (
                evictor.preempts_below_under(name) if is_own else evictor.preempts_below
            )
            if not (holders and (held := holders.held_below(preempts_below, self.name))):
                continue
            if most := held if is_own else min(held, most_borrowed(cell, name, self.name)):
                is_reclaimed = evictor.reclaims and not is_own
                order = evictor.reclaim_order(None, name) if is_reclaimed else ()
                place = not is_reclaimed, order, min(holders.totals)
                yield (place, name), holders, preempts_below, most


def may_be_cured(cell: Cell, short: Sequence[ShortLimit]) -> bool:
    """False if neither evictions nor the end of work with notice could free enough."""
    if cell.timelines.noticed:  # `is_curable` may leave out work with notice.
        return all(
            s.holders.held_below(s.evictor.preempts_below, s.name) >= s.lacking for s in short
        )
    return all(each.is_curable for each in short)


def short_limits(
    cell: Cell, demand: Demand, instances: int, replaced: Sequence[Allocation]
) -> list[ShortLimit]:
    """The limits and pools that do not allow the new instances. `replaced` are evicted already."""
    requirements, found = demand.requirements, []
    excess = quotas.excess(cell, demand, instances, replaced)
    if not (excess or requirements.pools):
        return []
    claims = pools.lacking(cell, demand, instances, replaced)
    evictor = Evictor(cell, demand)
    for limit, beyond in excess.items():
        holders = _holders_under(cell, limit, evictor)
        found.append(short := ShortLimit(limit, beyond, holders, evictor))
        for lacking, at in quotas.excess_later(cell, demand, limit, instances):
            found.append(short._replace(lacking=lacking, at=at))
    for claim in claims:
        holders = cell.pools.preemptible.get(claim.resource) or Holders()
        lacking = pools.least_lacking(cell, demand, claim, instances)
        found.append(short := ShortLimit(claim, lacking, holders, evictor))
        for at in pools.short_later(cell, demand, claim, instances):
            found.append(short._replace(at=at))
    return found


def _holders_under(cell: Cell, limit: Limit, evictor: Evictor) -> Holders:
    """The preemptible work that a limit counts. For a user limit, only the evictable priorities."""
    of_all = cell.tenants.get(limit.tenant, NO_TENANT).preemptible or Holders()
    if limit.user is None:
        return of_all
    found, below = Holders(), evictor.preempts_below_under(limit.tenant)
    for level in [classes for priority, classes in of_all.classes.items() if priority < below]:
        for each in [each for alike in level.values() for each in alike.allocations]:
            if each.request.requirements.user == limit.user:
                found.add(each)
    return found


def shortfall(
    cell: Cell, demand: Demand, limit: ShortLimit, instances: int, replaced: Sequence[Allocation]
) -> Shortfall:
    if isinstance(limit.of, Limit):
        return quotas.shortfall(cell, limit.of, limit.lacking, limit.at)
    if limit.at > -inf:
        return pools.shortfall_later(cell, demand, limit.of, instances, limit.at)
    return pools.shortfall(cell, demand, limit.of, instances, replaced)
