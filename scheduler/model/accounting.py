"""Keeping the tenants' sums in step with a cell's allocations and quotas."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING

from scheduler.model.cover import Awaited, Cover, level_of
from scheduler.model.entities import Allocation
from scheduler.model.holders import Holders
from scheduler.model.instances import OUTDATED, PENDING
from scheduler.model.stranded import Stranded, StrandedIndex
from scheduler.model.tenants import Tenant, in_scopes
from scheduler.model.timeline import EVICTION
from scheduler.specs.quotas import NON_PREEMPTIBLE, QuotaSpec
from scheduler.specs.requests import Requirements

if TYPE_CHECKING:
    from scheduler.model.cell import Cell


def count(cell: Cell, alike: list[Allocation], requirements: Requirements, sign: int) -> None:
    """Adds equal allocations to their tenant's sums, or with a `sign` of -1 takes them off."""
    allocation, name, times = alike[0], requirements.tenant, sign * len(alike)
    tenant = cell.tenants.get(name)
    if tenant is None:
        tenant = cell.tenants[name] = Tenant()
        tenant.preemptible = Holders() if cell.guaranteed else None
    used = tenant.used
    for grant in allocation.grants + allocation.pools:
        used[grant.resource] = used.get(grant.resource, 0) + grant.amount * times
    if (tenant.preemptible or allocation.pools) and requirements.preemptible:
        _count_holders(cell, alike, tenant, sign)
    if allocation.notice or cell.scoped or not requirements.preemptible:
        _count_parts(cell, allocation, tenant, times)
        if cell.guaranteed:
            _count_stranded(cell, alike, sign)
    if tenant.cover:
        for each in alike:
            (tenant.cover.add if sign > 0 else tenant.cover.remove)(each)
    if cell.shares:
        cell.shares.pop(name, None)
    tenant.instances += times
    if not tenant.instances and tenant.quota is None:
        del cell.tenants[name]


def set_quota(cell: Cell, name: str, quota: QuotaSpec | None) -> None:
    tenant, had_guarantees = cell.tenants.setdefault(name, Tenant()), bool(cell.guaranteed)
    before, after = (each.scopes if each else () for each in (tenant.quota, quota))
    guaranteed_before, names_before = tenant.guaranteed, set(cell.guaranteed)
    _count_quota(cell, tenant, -1)
    tenant.quota = quota
    _count_quota(cell, tenant, 1)
    if tenant.guaranteed != guaranteed_before:
        _cover_afresh(cell, name)
        if tenant.instances or cell.guaranteed.keys() != names_before:
            cell.stranded = StrandedIndex()
            _count_stranded(cell, cell.allocations.values() if cell.guaranteed else (), 1)
    (cell.scoped.add if after else cell.scoped.discard)(name)
    if before != after:
        for scope in before:
            tenant.parts.pop(scope.name, None)
        for each in cell.allocations.values() if after and tenant.instances else ():
            if each.request.requirements.tenant == name:
                _count_scoped(cell, each, 1)
    cell.timelines.memo.clear()
    cell.shares.pop(name, None)
    for other in [name] if had_guarantees == bool(cell.guaranteed) else cell.tenants:
        _index_holders(cell, other)
    if quota is None and not tenant.instances:
        del cell.tenants[name]


def cover_of(cell: Cell, name: str) -> Cover | None:
    """A tenant's cover, up to date. It is None if the tenant has no guarantee."""
    tenant = cell.tenants.get(name)
    if tenant is None or (cover := tenant.cover) is None:
        return None
    if cover.awaited_version != cell.timelines.awaited_version:
        cover.awaited_version = cell.timelines.awaited_version
        is_awaiting = any((name, each) in cell.timelines.awaited for each in tenant.guaranteed)
        cover.set_awaited(_awaited_by(cell, name, cover) if is_awaiting else ())
    cover.refresh()
    return cover


def _awaited_by(cell: Cell, name: str, cover: Cover) -> list[Awaited]:
    kept = cell.timelines.of(("tenant", name)).reservations
    waiters = {each.waiter for each in kept if each.purpose is EVICTION}
    found = []
    for waiter in sorted(waiters, key=attrgetter("arrival")):
        request, rooms = cell.requests[waiter.owner], cell.timelines.kept_for(waiter)
        if request.instances.count(OUTDATED):
            continue  # An update is counted by the instances that it is to replace.
        grants = [each.grants + each.pools for each in rooms for _ in range(each.count)]
        for own in [tuple(chain(*grants))] if request.is_gang else grants:
            found.append(Awaited(level_of(request), cover.amounts_of(own)))
    return found


def is_covered(cell: Cell, allocation: Allocation) -> bool:
    cover = cover_of(cell, allocation.request.requirements.tenant)
    return cover is not None and allocation in cover.covered


def is_borrowed(cell: Cell, allocation: Allocation) -> bool:
    """Whether it is not covered, and holds a resource that some tenant is guaranteed."""
    grants = allocation.grants + allocation.pools
    is_contested = any(each.resource in cell.guaranteed for each in grants)
    return is_contested and not is_covered(cell, allocation)


def stranded(cell: Cell) -> Stranded:
    """All that is stranded by borrowed work that is not preemptible."""
    index = cell.stranded
    if index.coverable and "stranded" not in cell.timelines.memo:
        for name, coverable in index.coverable.items():
            index.set_borrowed(name, _borrowed_among(cell, name, coverable))
        cell.timelines.memo["stranded"] = []  # It is up to date until the cell changes.
    return index.total


def charged_as_stranded(cell: Cell, allocation: Allocation) -> Stranded:
    """One allocation's part of `stranded`."""
    name = allocation.request.requirements.tenant
    is_coverable = allocation in cell.stranded.coverable.get(name, ())
    if is_coverable and not _borrowed_among(cell, name, {allocation}):
        return {}
    return cell.stranded.by_allocation.get(allocation, {})


def _borrowed_among(cell: Cell, name: str, coverable: set[Allocation]) -> set[Allocation]:
    """Of allocations that are not preemptible and use the tenant's guarantee, the borrowed."""
    tenant = cell.tenants[name]
    if all(
        tenant.usage(NON_PREEMPTIBLE + each) <= most for each, most in tenant.guaranteed.items()
    ):
        return set()
    return coverable.difference(cover.covered if (cover := cover_of(cell, name)) else ())


def mark_borrowed(cell: Cell, made: list[Allocation]) -> None:
    """Marks those of a request's new allocations that are borrowed. A gang borrows as a whole."""
    request = made[0].request
    if request.is_gang:
        is_whole = not request.instances.count(PENDING, OUTDATED)
        made = list(request.allocations.values()) if is_whole else []
    for each in made:
        each.is_borrowed = is_borrowed(cell, each)


def record_usage(cell: Cell, moved: list[Allocation]) -> list[str]:
    """Brings up to date the past use of these allocations' tenants. Returns whose has changed."""
    history, now = cell.usage, cell.now
    names: list[str] = []
    if not (cell.fair_quotas and cell.half_life):
        gone = list(history.by_tenant)
    else:
        touched = {each.request.body.spec.requirements.tenant for each in moved}
        if not history.by_tenant:
            touched = {name for name, tenant in cell.tenants.items() if tenant.instances}
        for name in (names := sorted(touched)):
            tenant = cell.tenants.get(name)
            history.record(name, tenant.used if tenant else {}, now, cell.half_life)
        gone = history.expired(now, cell.half_life)
    history.forget(gone)
    for name in (changed := [*names, *gone]):
        cell.shares.pop(name, None)
    return changed


def _count_parts(cell: Cell, allocation: Allocation, tenant: Tenant, times: int) -> None:
    for grant in allocation.grants + allocation.pools:
        name, amount = grant.resource, grant.amount * times
        if allocation.notice:
            tenant.leaving[name] = tenant.leaving.get(name, 0) + amount
        if not allocation.request.requirements.preemptible:
            before = tenant.parts.get(NON_PREEMPTIBLE + name, 0)
            tenant.parts[NON_PREEMPTIBLE + name], own = (
                before + amount,
                tenant.guaranteed.get(name, 0),
            )
            cell.non_preemptible_above[name] += max(before + amount, own) - max(before, own)
    _count_scoped(cell, allocation, times)


def _count_scoped(cell: Cell, each: Allocation, times: int) -> None:
    tenant = cell.tenants[each.request.requirements.tenant]
    if tenant.quota and (scopes := tenant.quota.scopes):
        for scope, amount in in_scopes(scopes, each.node, each.grants, cell.pools, each.pools):
            tenant.parts[scope.name] = tenant.parts.get(scope.name, 0) + amount * times


def _count_stranded(cell: Cell, allocations: Iterable[Allocation], sign: int) -> None:
    for each in allocations:
        if sign < 0:
            cell.stranded.remove(each)
        elif not (wanted := each.request.requirements).preemptible:
            cell.stranded.add(each, cell.guaranteed, cell.tenants[wanted.tenant].guaranteed)


@contextmanager
def relabelling(cell: Cell, allocations: Iterable[Allocation]) -> Iterator[None]:
    """Counts these again for scoped limits and stranding, around a change of labels or offers."""
    counted = list(allocations) if cell.scoped or cell.guaranteed else []
    _count_stranded(cell, counted, -1)
    for each in counted:
        _count_scoped(cell, each, -1)
    yield
    for each in counted:
        _count_scoped(cell, each, 1)
    _count_stranded(cell, counted, 1)


def _count_quota(cell: Cell, tenant: Tenant, sign: int) -> None:
    if (quota := tenant.quota) is None:
        return
    cell.fair_quotas += sign * quota.is_fair
    for name, amount in quota.guaranteed.items():
        cell.non_preemptible_above[name] -= sign * min(tenant.usage(NON_PREEMPTIBLE + name), amount)
        if total := cell.guaranteed.pop(name, 0) + sign * amount:
            cell.guaranteed[name] = total


def _cover_afresh(cell: Cell, name: str) -> None:
    tenant = cell.tenants[name]
    if not tenant.guaranteed:
        tenant.cover = None
        cell.guaranteed_tenants.discard(name)
        return
    tenant.cover = Cover(tenant.guaranteed)
    cell.guaranteed_tenants.add(name)
    for each in cell.allocations.values() if tenant.instances else ():
        if each.request.requirements.tenant == name:
            tenant.cover.add(each)


def _index_holders(cell: Cell, name: str) -> None:
    """Keeps a tenant's preemptible work by size for as long as a limit or reclaim needs it."""
    tenant = cell.tenants[name]
    if not (tenant.quota or cell.guaranteed):
        tenant.preemptible = None
    elif tenant.preemptible is None:
        tenant.preemptible = Holders()
        for level in cell.preemptible.values():
            for allocation in level.get(name, ()):
                tenant.preemptible.add(allocation)


def _count_holders(cell: Cell, alike: list[Allocation], tenant: Tenant, sign: int) -> None:
    indexes = [cell.pools.preemptible[grant.resource] for grant in alike[0].pools]
    for holders in filter(None, (tenant.preemptible, *indexes)):
        for each in alike:
            (holders.add if sign > 0 else holders.remove)(each)
