"""Scoped limits: which amounts and items a tenant may still be given.

For a claim whose size varies from node to node, a plain limit is one whose scope is everything.

Where several claims are under two scoped limits that both bind, only the tighter limit is searched
exactly.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence

from scheduler.model.accounting import counted
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Placement
from scheduler.model.tenants import NO_TENANT
from scheduler.model.timeline import Owner
from scheduler.policy import non_preemptible, quotas, reservations, sizes, stranding
from scheduler.policy.demand import Demand
from scheduler.policy.shortfall import GrantShortfall
from scheduler.resources.amounts import AmountState
from scheduler.resources.items import ItemState
from scheduler.resources.resize import grant_of
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.offers import WITHDRAWN
from scheduler.specs.quotas import Limit
from scheduler.specs.requests import Requirements

Headroom = dict[Limit, int]


def apply(cell: Cell, requirements: Requirements) -> bool:
    """False if a quick test shows that no scoped limit binds these requirements."""
    if cell.guaranteed_scopes and not requirements.preemptible:
        return True
    return requirements.tenant in cell.scoped or requirements.varies


def of(cell: Cell, requirements: Requirements) -> list[Limit]:
    """The scoped limits on what these requirements ask for."""
    name, usage = requirements.tenant, requirements.usage
    found = [e for e in cell.tenants.get(name, NO_TENANT).scoped_limits if e.resource in usage]
    for part in () if requirements.preemptible else cell.guaranteed_scopes:
        if part.resource in usage:
            amount = non_preemptible.room_for(cell, requirements, part).amount()
            found.append(non_preemptible.limit_on(name, part, amount))
    for limit in quotas.limits(cell, requirements) if requirements.varies else ():
        if any(c.resource == limit.resource and c.most > c.total for c in requirements.all_claims):
            found.append(limit)
    return found


def headroom(cell: Cell, demand: Demand, scope: Limit, wanted: int) -> int:
    """What is left of a limit, now and beside reservations. An update may keep what it holds."""
    requirements, old = demand.requirements, demand.replaces
    if scope.non_preemptible and scope.where and cell.timelines.awaited:
        more = stranding.awaited_by_others(cell, demand, scope.part)
        amount = non_preemptible.room_for(cell, requirements, scope.part, more).amount()
        scope = non_preemptible.limit_on(scope.tenant, scope.part, amount)
    left = quotas.left(cell, scope)
    if demand.to_follow and not scope.where:
        left -= demand.to_follow * sizes.least(cell, requirements)[scope.resource]
    step = reservations.in_the_way(cell, demand, scope, Claim(scope.resource, wanted))
    # When instances are replaced together, an earlier one may have taken what this one gave back.
    is_alone = demand.is_in_place or not (demand.request.is_gang or requirements.same)
    kept = counted(cell, scope, old) if old and is_alone else 0
    if step and reservations.is_longer(cell, demand, old):
        return max(min(max(left, kept), step.ahead.free), 0)
    return max(min(left, step.left.free) if step else left, kept)


def binding(cell: Cell, demand: Demand, claim: Claim, times: int = 1) -> Headroom:
    """The scoped limits that could not take a claim `times` times, with what is left of each."""
    wanted = claim.most * times
    return {
        scope: left
        for scope in of(cell, demand.requirements)
        if scope.resource == claim.resource
        and (left := headroom(cell, demand, scope, wanted)) < wanted
    }


def exceeded(cell: Cell, demand: Demand, placement: Placement, times: int = 1) -> bool:
    """Whether `times` instances with this placement would exceed a scoped limit."""
    return any(
        (amount := counted(cell, scope, placement) * times)
        > headroom(cell, demand, scope, amount or 1)
        for scope in of(cell, demand.requirements)
    )


def over_now(cell: Cell, wanted: Requirements, placement: Placement, times: int) -> bool:
    """`exceeded` for the present moment, ignoring reservations. See `quotas.over_now`."""
    return any(
        0 < counted(cell, each, placement) * times > quotas.left(cell, each)
        for each in of(cell, wanted)
        if not each.non_preemptible
    )


def usable(
    cell: Cell, demand: Demand, owner: Owner, live: ResourceState, claim: Claim, times: int = 1
) -> ResourceState:
    """A node's resource or a pool, without what reservations and scoped limits keep back."""
    left = reservations.usable(cell, demand, owner, live, claim, times)
    if not (apply(cell, demand.requirements) and (short := binding(cell, demand, claim, times))):
        return left
    return narrowed(left, owner, claim, short, times)


def narrowed(
    resource: ResourceState, owner: Owner, claim: Claim, short: Headroom, times: int = 1
) -> ResourceState:
    """The resource, offering no more within each scope than is left of that scope's limit."""
    labels = labels_of(owner)
    if not (short := {scope: n for scope, n in short.items() if n < claim.most * times}):
        return resource
    if isinstance(resource, ItemState):
        caps = [(scope.part.items(resource.items, labels), left) for scope, left in short.items()]
        return resource.on_terms(caps=(*resource.terms.caps, *caps))
    is_covered = any(scope.part.has_amounts(labels) for scope in short)
    return AmountState(resource.name, WITHDRAWN) if is_covered else resource


def raising(scope: Limit, requirements: Requirements, enough: str) -> str:
    """The advice to raise a limit to the amount `enough`."""
    if scope.non_preemptible and scope.where:
        return f"raise the guarantee of {scope.part}, or make it preemptible"
    whose = "" if scope.tenant == requirements.tenant else f" of tenant {scope.tenant}"
    kind = "limit" if scope.user is None else "user limit"
    return f"raise the {kind}{whose} on {scope.part} to {enough}"


def labels_of(owner: Owner) -> Mapping[str, str]:
    return owner.fingerprint.labels if isinstance(owner, Node) else {}


class ScopedShortfall:
    """What a claim lacks within scoped limits. Evicting work under those limits frees them too."""

    def __init__(
        self,
        cell: Cell,
        demand: Demand,
        owner: Owner,
        resource: ResourceState,
        claim: Claim,
        times: int = 1,
    ) -> None:
        self._cell = cell
        self._short = binding(cell, demand, claim, times)
        # Above a limit that was lowered, the first victims only bring the tenant down to it.
        self._freed = {s: min(quotas.left(cell, s) - n, 0) for s, n in self._short.items()}

        self._owner, self._claim, self._times = owner, claim, times
        self._grants = GrantShortfall(
            resource,
            claim.total,
            _grant_in(owner, claim),
            lambda _: self.resource.slots(claim) >= times,
        )

    @property
    def resource(self) -> ResourceState:
        """The resource as it would be once the tally is freed, within the scoped limits."""
        short = {scope: left + max(self._freed[scope], 0) for scope, left in self._short.items()}
        return narrowed(self._grants.resource, self._owner, self._claim, short, self._times)

    def freed_by(self, allocations: Sequence[Allocation]) -> Hashable:
        amounts = tuple(
            [sum([counted(self._cell, s, each) for each in allocations]) for s in self._short]
        )
        grants = self._grants.freed_by(allocations)
        return (grants, amounts) if grants or any(amounts) else ()

    def worth(self, part: tuple[Hashable, tuple[int, ...]] | tuple[()]) -> float:
        self.free(part, 1)
        is_enough = self.is_covered
        self.free(part, -1)
        return 1.0 if is_enough else 0.5 * bool(part)

    def free(self, part: tuple[Hashable, tuple[int, ...]] | tuple[()], times: int) -> None:
        if part:
            self._grants.free(part[0], times)
            for scope, amount in zip(self._short, part[1], strict=True):
                self._freed[scope] += amount * times

    @property
    def is_covered(self) -> bool:
        return self._grants.is_covered


def _grant_in(owner: Owner, claim: Claim) -> Callable[[Allocation], Grant | None]:
    if isinstance(owner, Node):
        return lambda each: grant_of(each.grants, claim.resource) if each.node is owner else None
    return lambda each: grant_of(each.pools, claim.resource)
