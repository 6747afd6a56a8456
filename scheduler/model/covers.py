"""The covers of a cell's tenants: whose guarantee covers an instance, and what is borrowed."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING

from scheduler.model.cover import Awaited, Cover, level_of, total_of
from scheduler.model.entities import Allocation
from scheduler.model.instances import OUTDATED, PENDING
from scheduler.model.stranded import Stranded
from scheduler.model.tenants import Tenant
from scheduler.model.timeline import EVICTION

if TYPE_CHECKING:
    from scheduler.model.cell import Cell


def cover_of(cell: Cell, name: str) -> Cover | None:
    """A tenant's cover, up to date. It is None if the tenant has no guarantee of its own."""
    if cell.unbuilt_covers:
        _build(cell)
    tenant = cell.tenants.get(name)
    if tenant is None or (cover := tenant.cover) is None:
        return None
    if cover.awaited_version != cell.timelines.awaited_version:
        _follow_awaited(cell, cover)
    cover.refresh()
    return cover


def covers_of(cell: Cell, name: str) -> Iterator[Cover]:
    """The covers of a tenant and of its ancestors, the nearest first."""
    for each in cell.tree.lineage(name):
        if cover := cover_of(cell, each):
            yield cover


def covering(cell: Cell, allocation: Allocation) -> str | None:
    """The tenant whose guarantee covers an allocation, or None if no guarantee does."""
    name = allocation.request.body.spec.requirements.tenant
    if name not in cell.guaranteed_tenants:
        return None
    for each in cell.tree.lineage(name):
        if (cover := cover_of(cell, each)) and allocation in cover.covered:
            return each
    return None


def is_covered(cell: Cell, allocation: Allocation) -> bool:
    return covering(cell, allocation) is not None


def is_borrowed(cell: Cell, allocation: Allocation) -> bool:
    """Whether an allocation is not covered, and holds a resource that some tenant is guaranteed."""
    grants = allocation.grants + allocation.pools
    is_contested = any(each.resource in cell.guaranteed for each in grants)
    return is_contested and not is_covered(cell, allocation)


def mark_borrowed(cell: Cell, made: list[Allocation]) -> None:
    """Marks those of a request's new allocations that are borrowed. A gang borrows as a whole."""
    request = made[0].request
    if request.is_gang:
        is_whole = not request.instances.count(PENDING, OUTDATED)
        made = list(request.allocations.values()) if is_whole else []
    for each in made:
        each.is_borrowed = is_borrowed(cell, each)


def stranded(cell: Cell) -> Stranded:
    """The total that borrowed, non-preemptible work strands of each guaranteed resource."""
    index = cell.stranded
    if index.coverable and "stranded" not in cell.timelines.memo:
        for name, coverable in index.coverable.items():
            index.set_borrowed(name, _borrowed_among(cell, name, coverable))
        cell.timelines.memo["stranded"] = []  # Marks the index as current until the cell changes.
    return index.total


def charged_as_stranded(cell: Cell, allocation: Allocation) -> Stranded:
    """One allocation's part of `stranded`."""
    name = allocation.request.requirements.tenant
    is_coverable = allocation in cell.stranded.coverable.get(name, ())
    if is_coverable and not _borrowed_among(cell, name, {allocation}):
        return {}
    return cell.stranded.by_allocation.get(allocation, {})


def _borrowed_among(cell: Cell, name: str, coverable: set[Allocation]) -> set[Allocation]:
    """The borrowed allocations in `coverable`.

    `coverable` has a tenant's non-preemptible allocations that use a guaranteed resource.
    """
    tenant = cell.tenants[name]
    if not cell.tree.has_children(name) and all(
        each.tenant == name
        and not each.where
        and tenant.non_preemptible.get(each.part, 0) <= each.amount
        for each in tenant.guarantees
    ):
        # Non-preemptible work is covered first, and the guarantees have room for all of it.
        return set()
    return coverable.difference(*[each.covered for each in covers_of(cell, name)])


def nearest_cover(tenant: Tenant) -> Cover | None:
    """The tenant's cover, or else that of its nearest ancestor that has one.

    The tenant's allocations are added to this cover, which passes them to the covers above.
    """
    if tenant.cover:
        return tenant.cover
    return next((each.cover for each in tenant.ancestors if each.cover), None)


def drop(cell: Cell, name: str) -> None:
    """Discards the covers in a tenant's whole tree.

    They are rebuilt when any cover is next read.
    """
    for each in cell.tree.relatives(name):
        if tenant := cell.tenants.get(each):
            tenant.cover = None
            cell.unbuilt_covers.add(each)


def _build(cell: Cell) -> None:
    names, cell.unbuilt_covers = cell.unbuilt_covers & cell.guaranteed_tenants, set()
    for name in sorted(names, key=lambda each: (len(cell.tree.lineage(each)), each)):
        tenant = cell.tenants[name]
        if tenant.quota and tenant.quota.guarantees:
            tenant.cover = Cover(tenant.quota.guarantees, cell.pools, nearest_cover(tenant))
    busy = {name: cell.tenants[name] for name in names if cell.tenants[name].instances}
    nearest = {name: nearest_cover(tenant) for name, tenant in busy.items()}
    for each in cell.allocations.values() if nearest else ():
        if cover := nearest.get(each.request.body.spec.requirements.tenant):
            cover.add(each)


def _follow_awaited(cell: Cell, cover: Cover) -> None:
    timelines = cell.timelines
    cover.awaited_version = timelines.awaited_version
    for each in cover.below:
        if each.awaited_version != timelines.awaited_version:
            _follow_awaited(cell, each)
    is_awaiting = any(
        (each.tenant, each.resource) in timelines.awaited for each in cover.guarantees
    )
    cover.set_awaited(_awaited_under(cell, cover) if is_awaiting else ())


def _awaited_under(cell: Cell, cover: Cover) -> list[Awaited]:
    kept = cell.timelines.of(("tenant", cover.tenant)).reservations
    waiters = {each.waiter for each in kept if each.purpose is EVICTION}
    found = []
    for waiter in sorted(waiters, key=attrgetter("arrival")):
        request, rooms = cell.requests[waiter.owner], cell.timelines.kept_for(waiter)
        if request.instances.count(OUTDATED):
            continue  # An update is counted by the instances that it is to replace.
        amounts = [cover.amounts_of(each) for each in rooms for _ in range(each.count)]
        for number, own in enumerate([total_of(amounts)] if request.is_gang else amounts):
            found.append(Awaited((waiter, number), level_of(request.requirements), own))
    return found
