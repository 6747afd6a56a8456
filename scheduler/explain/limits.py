"""Reasons other than the nodes' filters: quotas, pools, and what stops a longer `run_for`."""

from collections.abc import Iterator, Sequence
from math import ceil

from msgspec.structs import replace

from scheduler.events.durations import show_time
from scheduler.events.quantities import ONE
from scheduler.model import accounting
from scheduler.model.cell import Cell
from scheduler.model.covers import stranded
from scheduler.model.entities import Allocation
from scheduler.model.instances import OUTDATED
from scheduler.model.stranded import amounts_of
from scheduler.model.timeline import BOOKING, Owner
from scheduler.policy import capacity, items, pools, quotas, reservations, scopes, sizes
from scheduler.policy.availability import against
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Remedy
from scheduler.policy.filters.reserved import next_drain_at, shorter
from scheduler.policy.filters.resources import asking_for, closed_items, reopening
from scheduler.policy.filters.scopes import but_scoped_limits, most_within, passing
from scheduler.policy.pipeline import Pipeline
from scheduler.policy.reservations import ReservationScope, Step
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.quotas import Limit
from scheduler.specs.requests import Requirements


def over_quota(cell: Cell, demand: Demand, replaced: Sequence[Allocation]) -> str:
    """Which limits of the quota are in the way. It is empty if none is."""
    requirements, parts = demand.requirements, []
    excess = quotas.excess(cell, demand, demand.instances, replaced)
    if not (short := [each for each in excess if not each.non_preemptible]):
        return next((_not_preemptible(cell, demand, limit) for limit in excess), "")
    whose = short[0].tenant, short[0].user
    for limit in [each for each in short if (each.tenant, each.user) == whose]:
        name, each = limit.resource, quotas.asked(requirements, limit)
        more = (sizes.most(cell, requirements).get(name, each) - each) * demand.instances
        in_use = accounting.used(cell, limit)
        figures = (in_use, max(each * demand.instances + more, 1), limit.amount)
        used, wanted, most = (cell.show(name, n) if name else str(n) for n in figures)
        step = quotas.in_the_way(cell, demand, limit, each * demand.instances)
        kept = f", some {_kept_for(step)}" if step and step.ahead.used > in_use else ""
        parts.append(f"{name or 'instances'} ({used} in use{kept}, {wanted} asked, limit {most})")
    return f"{_whose(requirements, short[0])} is at its quota of {' and of '.join(parts)}"


def _whose(wanted: Requirements, limit: Limit) -> str:
    if limit.user is not None:
        who = f"user {limit.user}" if limit.user else "work with no user"
        return f"{who} in tenant {limit.tenant}"
    if limit.tenant == wanted.tenant:
        return f"tenant {limit.tenant}"
    return f"tenant {limit.tenant}, which includes {wanted.tenant},"


def _not_preemptible(cell: Cell, demand: Demand, limit: Limit) -> str:
    wanted, resource = demand.requirements, limit.resource
    figures = (
        accounting.used(cell, limit),
        max(sizes.least(cell, wanted)[resource] * demand.instances, 1),
        limit.amount,
    )
    used, asked, most = (cell.show(resource, each) for each in figures)
    step = quotas.in_the_way(cell, demand, limit, figures[1])
    kept = f", some {_kept_for(step)}" if step and step.ahead.used > figures[0] else ""
    what = "a booking" if wanted.is_booking else "work that is not preemptible"
    idle = 0 if limit.where else ceil(stranded(cell).get(resource, 0))
    also = f", since such work leaves {cell.show(resource, idle)} unusable" if idle else ""
    return (
        f"{what} runs only within its tenant's guarantee, or on {limit.part} "
        f"that is guaranteed to nobody ({used} in such use{kept}, {asked} asked, {most} allowed to "
        f"tenant {wanted.tenant}{also})"
    )


def over_scoped_limit(pipeline: Pipeline, demand: Demand) -> str:
    """The scoped limit that is in the way, now or on an empty cell. It is empty if none is."""
    cell, wanted, size = pipeline.cell, demand.requirements, demand.instances
    for claim in wanted.all_claims if scopes.apply(cell, wanted) else ():
        short = scopes.binding(cell, demand, claim, size)
        if short and _is_decisive(pipeline, demand, claim):
            scope, left = min(short.items(), key=lambda each: each[1])
            in_use = accounting.used(cell, scope)
            total = size * (
                claim.total if claim.is_simple else sizes.most(cell, wanted)[claim.resource]
            )
            figures = in_use, max(total, 1), scope.amount
            used, asked, most = (cell.show(claim.resource, each) for each in figures)
            if scope.non_preemptible and scope.where:
                return _not_preemptible(cell, demand, scope)
            what = "scoped limit" if scope.where else "quota"
            kept = ", some kept for others of its requests" if left < scope.amount - in_use else ""
            return (
                f"{_whose(wanted, scope)} is at its {what} of {scope.part} ({used} in use{kept}, "
                f"{asked} asked, limit {most})"
            )
    return ""


def _is_decisive(pipeline: Pipeline, demand: Demand, claim: Claim) -> bool:
    """Whether the demand would fit, now or in an empty cell, but for the claim's scoped limits."""
    cell, size = pipeline.cell, demand.instances
    short = scopes.binding(cell, demand, claim, size)
    if claim in demand.requirements.pools:
        owner, pool = ("pool", claim.resource), cell.pools.resources.get(claim.resource)
        states = (
            (reservations.usable(cell, demand, owner, pool, claim, size), pool.emptied())
            if pool
            else ()
        )
        return any(
            scopes.narrowed(each, owner, claim, short, size).slots(claim)
            < size
            <= each.slots(claim)
            for each in states
        )
    others = but_scoped_limits(pipeline.filters(demand))
    for empty in (False, True):
        slots = capacity.slots(cell, demand, others, empty=empty)
        is_open = passing(cell, claim, short, empty=empty)
        if size <= slots.sum() and most_within(cell, demand, slots * is_open, empty=False) < size:
            return True
    return False


def short_of_pools(cell: Cell, demand: Demand, replaced: Sequence[Allocation]) -> str:
    """Which pools are in the way. It is empty if none is."""
    lacking = pools.lacking(cell, demand, demand.instances, replaced)
    return "; ".join(_short_of(cell, demand, claim) for claim in lacking)


def raises(cell: Cell, demand: Demand, count: int, replaced: Sequence[Allocation]) -> list[str]:
    """How to raise the quota and the pools for `count` instances. It is empty if unsure."""
    wanted, found = demand.requirements, []
    for short, beyond in quotas.excess(cell, demand, count, replaced).items():
        if short.non_preemptible or wanted.varies:
            return []
        name, enough = short.resource, short.amount + beyond
        limit = f"the limit on {name}" if name else "max_instances"
        limit = limit if short.user is None else f"the user limit on {name}"
        shown = cell.show_at_least(name, enough) if name else enough
        found.append(f"raise {limit} of tenant {short.tenant} to {shown}")
    for claim in pools.lacking(cell, demand, count, replaced):
        pool = cell.pools.resources[name] if (name := claim.resource) in cell.pools.specs else None
        if pool is None or pool.offer.items or claim.needs_items or scopes.apply(cell, wanted):
            return []
        kept = reservations.binding(cell, ReservationScope.of(cell, demand), ("pool", name), name)
        taken = [
            each.count * grant.amount
            for each in kept
            for grant in each.pools
            if grant.resource == name
        ]
        enough = pool.used + sum(taken) + claim.amount * count
        found.append(f"grow pool {name} to {cell.show_at_least(name, enough)}")
    return found


def more_instances(demand: Demand) -> list[str]:
    """How to let a service start one more instance, if it may not."""
    service = demand.request.service
    if service is None or (running := len(demand.request.allocations)) < service.spec.max_instances:
        return []
    return [f"raise max_instances to {running + 1}"] if demand.waiter is not demand.request else []


def shorter_runs(cell: Cell, demand: Demand) -> Iterator[Remedy]:
    """Remedies that shorten `run_for`, to end before a pool is reserved for another request."""
    for claim in demand.requirements.pools:
        if claim.resource in cell.pools.specs:
            owner = "pool", claim.resource
            step = reservations.in_the_way(cell, demand, owner, claim, demand.instances)
            seconds = int(step.after - cell.now - 1) if step and step.after > cell.now + 2 else 0
            if seconds and (remedy := shorter(demand, seconds - seconds % 60 or seconds)):
                yield remedy


def smaller_asks(cell: Cell, demand: Demand, replaced: Sequence[Allocation]) -> Iterator[Remedy]:
    """Remedies that ask for only as much of a node's resource as the quota has left."""
    excess: dict[str, int] = {}
    for limit, beyond in quotas.excess(cell, demand, demand.instances, replaced).items():
        if not limit.non_preemptible:
            excess[limit.resource] = max(beyond, excess.get(limit.resource, 0))
    for claim in demand.requirements.claims:
        if claim.resource in excess and claim.divides_room and not demand.request.allocations:
            amount = claim.amount + (-excess[claim.resource] // demand.instances)
            if (amount := amount - (0 if claim.amount % ONE else amount % ONE)) > 0:
                yield asking_for(replace(claim, amount=amount), cell.unit_of(claim.resource))


def hints(cell: Cell, demand: Demand, replaced: Sequence[Allocation]) -> Iterator[str]:
    """What might get it past its quota and pools."""
    wanted, size = demand.requirements, demand.instances
    if found := raises(cell, demand, size, replaced):
        yield " and ".join(found)
        return
    if any(each.non_preemptible for each in quotas.excess(cell, demand, size, replaced)):
        yield "raise the guarantee" + ("" if wanted.is_booking else ", or make it preemptible")
    for claim in wanted.all_claims if scopes.apply(cell, wanted) else ():
        for scope, left in scopes.binding(cell, demand, claim, size).items():
            each = claim.total if claim.is_simple else sizes.most(cell, wanted)[claim.resource]
            enough = cell.show_at_least(claim.resource, scope.amount + each * size - left)
            yield scopes.raising(scope, wanted, enough)
    for claim in pools.lacking(cell, demand, size, replaced):
        if (name := claim.resource) not in cell.pools.specs:
            yield f"send a pool event for {name}"
        else:
            yield reopening(cell, "", cell.pools.resources[name], claim) or f"grow pool {name}"


def why_no_longer_run(cell: Cell, demand: Demand, replaced: Sequence[Allocation]) -> str:
    """Why instances may not run for longer where they are. It is empty if that is not the cause."""
    first = replaced[0]
    if (
        first.state is not OUTDATED
        or (until := first.ends_after_update(demand.requirements, cell.now)) <= first.ends_at
    ):
        return ""
    held = amounts_of(first.grants + first.pools)
    if any(n > held.get(name, 0) for name, n in demand.requirements.usage.items()):
        return ""  # It also grows, so it may move.
    for old in replaced:
        if found := next(_reserved_for_others(cell, demand, old, until), ""):
            limit = show_time(first.ends_at)
            return f"a longer run_for waits, because {found}. Its limit stays {limit}"
    return ""


def _reserved_for_others(
    cell: Cell, demand: Demand, old: Allocation, until: float
) -> Iterator[str]:
    """What an allocation holds that is kept for something else before `until`."""
    if (drain := next_drain_at(cell, old.node)) < until:
        yield f"{old.node.id} is to be drained at {show_time(drain)}"
    for key in old.items if cell.items.planned else ():
        planned = items.planned_drains(cell, key.node, key.resource).get(key.item)
        if planned and planned.begins < until:
            yield f"{key.resource} {key.item} is to be drained at {show_time(planned.begins)}"
    wanted = demand.requirements
    limits = [*quotas.limits(cell, wanted), *scopes.of(cell, wanted)]
    held: list[tuple[Owner, Grant, str]] = [
        (old.node, g, f"{g.resource} on {old.node.id}") for g in old.grants
    ]
    held += [(("pool", g.resource), g, f"pool {g.resource}") for g in old.pools]
    held += [(limit, g, "its quota") for limit in limits for g in against(cell, limit, old)]
    for owner, grant, what in held:
        for step in reservations.steps(
            cell, ReservationScope.of(cell, demand), owner, grant.resource
        ):
            if step.after < until and not step.ahead.has_room_for(grant):
                yield f"{what} is {_kept_for(step)}"


def _kept_for(step: Step) -> str:
    kept = step.cause
    start = f" from {show_time(kept.start)}" if kept.is_sure else ""
    return f"{'booked' if kept.purpose is BOOKING else 'held'} for {kept.waiter.id}{start}"


def _short_of(cell: Cell, demand: Demand, claim: Claim) -> str:
    name = claim.resource
    if name not in cell.pools.specs:
        return f"there is no pool {name}"
    resource = cell.pools.resources[name]
    slots = resource.slots(claim)
    step = reservations.in_the_way(cell, demand, ("pool", name), claim, demand.instances)
    if step and slots >= demand.instances:
        return f"pool {name} is {_kept_for(step)}"
    shortage = f"enough for {slots} of {demand.instances}" if slots else resource.shortage(claim)
    shortage += closed_items(cell, "", resource, claim)
    if slots >= demand.instances and (drains := items.planned_drains(cell, "", name)):
        item, drain = min(drains.items(), key=lambda each: each[1].begins)
        shortage = f"{item} is to be drained at {show_time(drain.begins)}"
    asked = claim.shown(resource.offer.unit)
    return f"pool {name} is short (asked {asked}, {shortage})"
