"""Who may evict whom, and which of two sets of victims costs less."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from math import inf
from typing import NamedTuple

from scheduler.events.limits import PRIORITY
from scheduler.model.accounting import counted, preemptible_under
from scheduler.model.accounts import Account
from scheduler.model.cell import Cell
from scheduler.model.covers import covering
from scheduler.model.entities import Allocation, Group, Node, Request, Victim, Waiter
from scheduler.model.instances import EVICTING
from scheduler.model.timeline import LATENESS, Owner
from scheduler.policy.demand import Demand
from scheduler.policy.guarantees import NO_ENTITLEMENT, Planned, entitlement, standings
from scheduler.policy.reservations import ReservationScope, precedence
from scheduler.policy.shares import Share, share
from scheduler.specs.quotas import Limit
from scheduler.specs.requests import Requirements

Rank = tuple[int, int, Share, int]
LEAVING: Rank = (-1, 0, (), 0)  # The rank of work that has notice already, which costs nothing.


def preempts_below(evictor: Requirements) -> float:
    """The priority below which an evictor may evict preemptible work.

    Only work that is stopping is below the lowest priority, and any request may wait for that.
    """
    return evictor.priority if evictor.preempt else -PRIORITY


def below(priority: float, allocations: Iterable[Allocation]) -> list[Allocation]:
    """The preemptible allocations of a lower priority."""
    return [
        each
        for each in allocations
        if each.request.priority < priority and each.request.body.spec.requirements.preemptible
    ]


def is_young(cell: Cell, allocation: Allocation) -> bool:
    """Whether an allocation has run for less than `min_run`, and so cannot be reclaimed."""
    return cell.now < (allocation.placed_at or -inf) + cell.min_run


class Evictor:
    """What one demand may evict. It is valid until the cell changes."""

    def __init__(self, cell: Cell, demand: Demand) -> None:
        requirements = demand.requirements
        self.cell, self.tenant = cell, requirements.tenant
        self.priority = preempts_below(requirements) if demand.may_evict else -inf
        may_evict = demand.may_evict and requirements.preempt
        self.entitlement = demand.entitled(cell) if may_evict else NO_ENTITLEMENT
        self.cover, self.reclaims = self.entitlement.cover, self.entitlement.may_reclaim
        self.covers_above = _covers_above(cell, self.cover)
        self._demand, self._longest_notice = demand, demand.longest_notice
        # Every victim's priority is below this.
        self.preempts_below = inf if self.reclaims else self.priority

    @property
    def key(self) -> Hashable:
        """Equal for evictors that may evict the same allocations."""
        own = self.tenant if self.reclaims else None
        return self.priority, self._longest_notice, self.cover, self.covers_above, own, self.spared

    @cached_property
    def spared(self) -> frozenset[Request | Group]:
        """The network targets and the `max_skew` groups of higher evictors that await their room.

        Otherwise a victim that has left could evict the work that its evictor relies on. The
        evictor would evict again once that work was placed elsewhere, and so on for ever.
        """
        cell, found = self.cell, set[Request | Group]()
        if not cell.timelines.relying:
            return frozenset()
        own = ReservationScope.of(cell, self._demand).precedence
        for waiter, rooms in cell.timelines.relying.items():
            request = cell.requests.get(waiter.owner)
            if request and waiter is not self._demand.waiter and precedence(rooms[0]) > own:
                wanted = request.requirements
                found.update(filter(None, [cell.paths.owner(need.end) for need in wanted.network]))
                if wanted.has_max_skew:
                    found.add(request.group)
        return frozenset(found)

    @property
    def could_evict(self) -> bool:
        """False if a quick test shows that the cell has no work that the demand may evict."""
        return min(self.cell.preemptible, default=inf) < self.preempts_below

    def may_evict(self, allocation: Allocation) -> bool:
        """The one rule of eviction, which every search for victims goes through.

        Evictions always stop under this rule. List the tenants, children before their parents, and
        then the cell. Under each, list the number of instances that it covers, by priority from the
        highest. A placement raises one of these numbers, and its victims lower only later ones.
        """
        request = allocation.request
        if (
            allocation.notice
            or allocation.handover
            or not request.body.spec.requirements.preemptible
        ):
            return False
        if self._longest_notice < inf and self.cell.grace_of(request) > self._longest_notice:
            return False
        is_lower = request.priority < self.priority
        cover = covering(self.cell, allocation) if self.cell.guaranteed else None
        if cover == self.cover:
            return is_lower
        return cover in self.covers_above and (is_lower or self._may_reclaim(allocation))

    def victims(self, allocations: Iterable[Allocation]) -> list[Victim]:
        """The victims to which these allocations belong, as far as the demand may evict them."""
        return as_victims(filter(self.may_evict, self._not_spared(allocations)))

    def may_count_on(self, allocation: Allocation) -> bool:
        """Whether the demand may evict an allocation, or may await one that has notice."""
        if allocation.notice is None:
            return self.may_evict(allocation)
        is_own = allocation.request.requirements.tenant == self.tenant
        return bool(below(self.priority if is_own else self.preempts_below, [allocation]))

    def candidates(self, allocations: Iterable[Allocation]) -> list[Victim]:
        """The `victims`, and the allocations with notice that the demand may wait for."""
        found = list(filter(self.may_count_on, self._not_spared(allocations)))
        if not self.cell.timelines.noticed:
            return as_victims(found)
        latest = self.cell.now + self._longest_notice
        leaving = [a for a in found if a.notice and a.leaves_at <= latest and _leaves_alone(a)]
        return [*leaving, *as_victims([each for each in found if not each.notice])]

    def rank(self, victim: Victim) -> Rank:
        """Lower is evicted first: work with notice, then reclaimed work, then preempted work."""
        if is_leaving(victim):
            return LEAVING
        if self.reclaims:
            owned = victim.allocations.values() if isinstance(victim, Request) else (victim,)
            if first := next(filter(self._may_reclaim, owned), None):
                cover, wanted = covering(self.cell, first), first.request.requirements
                if cover in self.covers_above:
                    return 0, *self.reclaim_order(cover, wanted.tenant), wanted.priority
        return 1, 0, (), priority_of(victim)

    def reclaim_order(self, cover: str | None, tenant: str) -> tuple[int, Share]:
        """Lower goes first: the work whose cover is highest in the tree, by the highest share."""
        depth = 0 if cover is None else len(self.cell.tree.lineage(cover))
        return depth, tuple([-each for each in share(self.cell, Account(tenant))])

    def preempts_below_under(self, tenant: str) -> float:
        """The priority below which it may evict work under its own tenant or an ancestor."""
        return self.preempts_below if self.cell.tree.has_children(tenant) else self.priority

    def _not_spared(self, allocations: Iterable[Allocation]) -> Iterable[Allocation]:
        if not (spared := self.spared):
            return allocations
        return [
            a for a in allocations if a.notice or spared.isdisjoint((a.request, a.request.group))
        ]

    def _may_reclaim(self, allocation: Allocation) -> bool:
        """Whether it may reclaim an allocation whose cover is an ancestor of its own cover."""
        is_others = allocation.request.requirements.tenant != self.tenant
        return self.reclaims and is_others and not is_young(self.cell, allocation)


def _covers_above(cell: Cell, cover: str | None) -> tuple[str | None, ...]:
    """The ancestors of a cover. None stands for the cell."""
    return () if cover is None else (*cell.tree.lineage(cover)[1:], None)


def reclaimed_among(
    cell: Cell,
    waiter: Waiter,
    requirements: Requirements,
    victims: Sequence[Victim],
    planned: Planned = (),
) -> list[Victim]:
    """The victims that are reclaimed for a guarantee. The others are preempted.

    The waiter is to get the `planned` grants, if they are known.
    """
    request = cell.requests[waiter.owner]
    asked = cell, request, waiter, requirements
    if not (found := standings(*asked, beside_own=True, planned=planned)):
        return []
    cover = entitlement(*asked, beside_own=True, planned=planned).cover
    standing = next((each for each in found if each.tenant == cover), found[-1])
    leaving = [each for each in members(*victims) if not each.notice]
    ends_within = standing.is_used and all(
        over <= sum([counted(cell, guarantee, each) for each in leaving])
        for guarantee, over in standing.excess.items()
    )
    above = _covers_above(cell, standing.tenant)
    return [
        victim
        for victim in victims
        if (ends_within or priority_of(victim) >= request.priority)
        and any(covering(cell, a) in above and not is_young(cell, a) for a in members(victim))
    ]


def lateness(cell: Cell, victims: Sequence[Victim]) -> float:
    """By how many seconds waiting for these victims may delay their evictor's start."""
    waits = []
    for each in members(*victims):
        if each.notice:
            waits.append(max(each.leaves_at - cell.now, 0.0))
        elif (grace := cell.grace_of(each.request)) or each.confirmer:
            waits.append(grace)
    return max(waits) + LATENESS if waits else 0.0


def is_leaving(victim: Victim) -> bool:
    """Whether a victim has notice already."""
    return isinstance(victim, Allocation) and victim.notice is not None


def _leaves_alone(allocation: Allocation) -> bool:
    """Whether work with notice is sure to go, and is no part of a gang that could be a victim."""
    request = allocation.request
    is_in_a_gang = request.is_gang and request.instances.count(EVICTING) < len(request.allocations)
    return not (is_in_a_gang or allocation.is_pinned)


def as_victims(allocations: Iterable[Allocation]) -> list[Victim]:
    """The victims to which these allocations belong, except those with a pinned allocation."""
    victims = dict.fromkeys(map(victim_of, allocations))
    return [v for v in victims if not (v.pinned() if isinstance(v, Request) else v.is_pinned)]


def holders_of(cell: Cell, owner: Owner) -> list[Allocation]:
    """The allocations that hold part of a node or a pool.

    For a tenant or a limit, they are only the allocations that are preemptible or due to end.
    """
    if isinstance(owner, Node):
        return list(owner.allocations)
    if not isinstance(owner, Limit) and owner[0] == "pool":
        return list(cell.pools.holders[owner[1]])
    preemptible = preemptible_under(cell, owner.tenant if isinstance(owner, Limit) else owner[1])
    return sorted({*cell.timelines.of(owner).ending, *preemptible}, key=lambda each: each.serial)


def victim_of(allocation: Allocation) -> Victim:
    """The allocation itself, or its request if that is a gang, which is evicted whole."""
    return allocation.request if allocation.request.body.spec.gang else allocation


def members(*victims: Victim) -> list[Allocation]:
    """The victims' allocations."""
    return [
        each
        for victim in victims
        for each in (victim.placed() if isinstance(victim, Request) else (victim,))
    ]


def size_of(victim: Victim) -> int:
    return len(victim.allocations) if isinstance(victim, Request) else 1


def priority_of(victim: Victim) -> int:
    return (victim if isinstance(victim, Request) else victim.request).priority


class PreemptionCost(NamedTuple):
    """Orders sets of victims, the least costly first."""

    priority: float  # The highest priority of any victim.
    instances: float
    stranded: float  # The instances that would not fit elsewhere at once.
    work_lost: float  # The sum of each instance's `weight` times its age.


def weight(allocation: Allocation, capacity: Mapping[str, int]) -> float:
    """The largest fraction of the cell's capacity that an allocation holds of any resource."""
    fractions = [each.amount / (capacity.get(each.resource) or inf) for each in allocation.grants]
    return max([1e-12, *fractions])


def born_at(allocation: Allocation) -> float:
    """The time from which an allocation's age is counted.

    It is a second before the allocation began, so that size counts even for the newest work.
    """
    return (allocation.started_at or allocation.placed_at or 0.0) - 1.0
