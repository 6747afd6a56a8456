"""Grants from the pools of the whole cell, which must leave enough for reservations."""

from collections.abc import Sequence

from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation
from scheduler.policy import items, reservations, scopes, sizes
from scheduler.policy.demand import Demand
from scheduler.policy.shortfall import GrantShortfall, Shortfall
from scheduler.resources import allocator
from scheduler.resources.resize import grant_of
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim, Grant


def grants(cell: Cell, demand: Demand) -> tuple[Grant, ...] | None:
    """One instance's pool grants, or None if a pool is short. Nothing is taken."""
    found, is_longer = [], reservations.is_longer(cell, demand, demand.replaces)
    for claim in demand.requirements.pools:
        if (live := cell.pools.resources.get(claim.resource)) is None:
            return None
        left = items.considerate(cell, demand, "", usable(cell, demand, claim), claim)
        grant = reservations.meet(live, left, claim, kept(cell, demand, claim), is_longer)
        if grant is None:
            return None
        found.append(grant)
    return tuple(found)


def kept(cell: Cell, demand: Demand, claim: Claim) -> Grant | None:
    """The grant to keep, of an instance that is updated or moved.

    A new allocation gets no item that is closed, or that would first have to be cleaned.
    """
    old = grant_of(demand.replaces.pools, claim.resource) if demand.replaces else None
    if old is None or demand.is_in_place:
        return old
    pool = cell.pools.resources[claim.resource]
    return None if pool.offer.cleanup_timeout or any(map(pool.is_closed, old.items)) else old


def usable(cell: Cell, demand: Demand, claim: Claim, instances: int = 1) -> ResourceState:
    """The state of a pool that exists, without the room that is kept from the demand."""
    name = claim.resource
    left = scopes.usable(cell, demand, ("pool", name), cell.pools.resources[name], claim, instances)
    return items.clear_of_drains(cell, demand, "", left)


def lacking(
    cell: Cell, demand: Demand, instances: int = 1, replaced: Sequence[Allocation] = ()
) -> list[Claim]:
    """The claims that their pool cannot meet for all `instances`. `replaced` are evicted."""
    return [
        claim
        for claim in demand.requirements.pools
        if claim.resource not in cell.pools.resources
        or not _meets(
            _pool_to_judge(cell, demand, claim, instances, replaced), claim, instances, replaced
        )
    ]


def fits_when_empty(cell: Cell, demand: Demand, instances: int) -> bool:
    """Whether the pools could serve this many instances if nobody held anything."""
    return most_when_empty(cell, demand) >= instances


def most_when_empty(cell: Cell, demand: Demand) -> int:
    """How many instances the pools could serve at once."""
    found = 2**62
    for claim in demand.requirements.pools:
        if (pool := cell.pools.resources.get(name := claim.resource)) is None:
            return 0
        most = (pool := pool.emptied()).slots(claim)
        for scope in [
            each for each in scopes.of(cell, demand.requirements) if each.resource == name
        ]:
            size = sizes.when_empty(claim, pool) if claim.is_all else claim.least
            times = scope.amount // max(size, 1) + 1  # The fewest instances that exceed the limit.
            within = scopes.narrowed(pool, ("pool", name), claim, {scope: scope.amount}, times)
            most = min(most, max(within.slots(claim), times - 1))
        found = min(found, most)
    return found


def least_lacking(cell: Cell, demand: Demand, claim: Claim, instances: int) -> int:
    """A lower bound on what holders must give up, for a claim that its pool cannot meet."""
    if claim.resource not in cell.pools.resources:
        return 1
    resource = usable(cell, demand, claim, instances)
    # An update may keep an item that is no longer offered.
    is_unsure = resource.deficit and resource.held
    least = min(claim.least, 1)
    return least if is_unsure else max(claim.least * instances - resource.free, least)


def shortfall(
    cell: Cell, demand: Demand, claim: Claim, instances: int, replaced: Sequence[Allocation]
) -> Shortfall:
    """What a pool's holders would have to give up, so that it meets a claim for all `instances`."""
    if not replaced and scopes.binding(cell, demand, claim, instances):
        owner, live = ("pool", claim.resource), cell.pools.resources[claim.resource]
        left = reservations.usable(cell, demand, owner, live, claim, instances)
        return scopes.ScopedShortfall(cell, demand, owner, left, claim, instances)
    return GrantShortfall(
        _pool_to_judge(cell, demand, claim, instances, replaced),
        claim.total * instances,
        lambda each: grant_of(each.pools, claim.resource),
        lambda freed: _meets(freed, claim, instances, replaced),
    )


def short_later(
    cell: Cell, demand: Demand, claim: Claim, instances: int
) -> dict[float, ResourceState]:
    """The pool's state at the start of each reservation beside which the claim does not fit."""
    if demand.replaces or claim.resource not in cell.pools.resources:
        return {}
    steps = reservations.bottlenecks(cell, demand, ("pool", claim.resource), claim, instances)
    return {each.cause.start: each.then for each in steps}


def shortfall_later(
    cell: Cell, demand: Demand, claim: Claim, instances: int, at: float
) -> Shortfall:
    """What the pool's holders at the time `at`, a key of `short_later`, would have to give up."""
    return GrantShortfall(
        short_later(cell, demand, claim, instances)[at],
        claim.total * instances,
        lambda each: grant_of(each.pools, claim.resource) if each.leaves_at > at else None,
        lambda freed: freed.slots(claim) >= instances,
    )


def _pool_to_judge(
    cell: Cell, demand: Demand, claim: Claim, instances: int, replaced: Sequence[Allocation]
) -> ResourceState:
    """The `usable` pool, or the whole pool if the instances only keep the grants that they have."""
    held = [grant.amount for old in replaced if (grant := grant_of(old.pools, claim.resource))]
    keeps = len(held) == instances and min(held) >= claim.total and claim.is_simple
    if keeps and not reservations.is_longer(cell, demand, replaced[0]):
        return cell.pools.resources[claim.resource]
    return usable(cell, demand, claim, instances)


def _meets(
    resource: ResourceState, claim: Claim, instances: int, replaced: Sequence[Allocation]
) -> bool:
    if not replaced:
        return resource.slots(claim) >= instances
    resource = resource.copy()
    held = [grant_of(old.pools, claim.resource) for old in replaced]
    for grant in filter(None, held):
        resource.take(grant)
    for i in range(instances):
        if before := held[i] if i < len(held) else None:
            resource.give(before)
        if (granted := allocator.meet(resource, claim, before)) is None:
            return False
        resource.take(granted)
    return True
