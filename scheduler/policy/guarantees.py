"""What the guarantees of a tenant and its ancestors do for an instance that waits."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from msgspec import Struct

from scheduler.model import accounting, covers
from scheduler.model.cell import Cell
from scheduler.model.cover import Level, level_of
from scheduler.model.entities import Request, Waiter
from scheduler.model.instances import MIGRATING, OUTDATED
from scheduler.model.table import Mask
from scheduler.model.tenants import NO_TENANT, Placed, held_of
from scheduler.model.timeline import AWAITING, BOOKING, EVICTION, Reservation
from scheduler.policy import footprints, sizes
from scheduler.policy.footprints import OUTSIDE, WHOLLY
from scheduler.specs.quotas import Limit, Part
from scheduler.specs.requests import Requirements

Planned = Sequence[tuple[Placed, int]]  # Placements, each with its number of instances.


class Entitlement(NamedTuple):
    """What guarantees do for a waiting instance."""

    # Whether it fits beside all the work under the guarantee of its tenant or of an ancestor.
    is_within: bool = False
    cover: str | None = None  # The tenant that would cover it, perhaps in place of lower work.
    may_reclaim: bool = False
    must_shed: bool = False  # Whether a reclaim must also evict work under its own cover.

    @property
    def is_covered(self) -> bool:
        return self.cover is not None


NO_ENTITLEMENT = Entitlement()


class Standing(Struct, gc=False):
    """How one tenant would stand against its guarantees, with a waiting instance placed."""

    tenant: str
    # By how much the tenant's work would exceed each guarantee that the instance may use.
    excess: dict[Limit, int]
    is_used: bool = False  # Whether the instance uses one of these guarantees on every node.
    is_exact: bool = True  # Whether the instance uses the same guarantees on every node.

    @property
    def is_within(self) -> bool:
        return self.is_used and max(self.excess.values()) <= 0


def of(cell: Cell, requirements: Requirements) -> list[Limit]:
    """The guarantees on the resources that are asked for: the tenant's, then its ancestors'."""
    guarantees = cell.tenants.get(requirements.tenant, NO_TENANT).guarantees
    return [each for each in guarantees if each.part.resource in requirements.usage]


def entitlement(
    cell: Cell,
    request: Request,
    waiter: Waiter,
    requirements: Requirements,
    *,
    beside_own: bool = False,
    rows: Mask | None = None,
    planned: Planned = (),
) -> Entitlement:
    """The entitlement of a request's next instance, or of all that a gang or booking lacks.

    It applies on every node in `rows`, or to the `planned` grants once those are known. Room that
    the waiter awaits from victims counts as this instance's own, unless `beside_own` is set.
    """
    asked = cell, request, waiter, requirements
    found = standings(*asked, beside_own=beside_own, rows=rows, planned=planned)
    is_nearest = True  # False once a skipped tenant might cover the instance on some node.
    for each in found:
        if each.is_within:
            return Entitlement(True, each.tenant, is_nearest)
        if each.is_used and _would_cover(cell, requirements, each):
            can_shed = all(
                held_by_lower_work(cell, requirements, guarantee) >= over
                for guarantee, over in each.excess.items()
            )
            is_within = any(other.is_within for other in found)
            return Entitlement(is_within, each.tenant, is_nearest and can_shed, must_shed=True)
        is_nearest = is_nearest and each.is_exact
    return NO_ENTITLEMENT


def _would_cover(cell: Cell, requirements: Requirements, standing: Standing) -> bool:
    cover, excess = covers.cover_of(cell, standing.tenant), standing.excess
    if cover is None or (requirements.start_at or 0.0) > cell.now:
        return False
    wanted = [excess[g] + unused(cell, g) if g in excess else 0 for g in cover.guarantees]
    return cover.has_room(level_of(requirements), tuple(wanted))


def held_by_lower_work(cell: Cell, requirements: Requirements, guarantee: Limit) -> int:
    """An upper bound on what is held of a guarantee by work that these requirements may evict."""
    holders = cell.tenants[guarantee.tenant].preemptible
    # Another tenant's work may be reclaimed, whatever its priority.
    priority = inf if cell.tree.has_children(guarantee.tenant) else requirements.priority
    return holders.held_below(priority, guarantee.resource) if holders else 0


def has_room(
    cell: Cell,
    requirements: Requirements,
    level: Level,
    held: Mapping[str, int],
    rows: Mask | None = None,
) -> bool:
    """Whether some guarantee would cover the amounts in `held`, on every node in `rows`."""
    for cover in covers.covers_of(cell, requirements.tenant):
        wanted, is_used = [], False
        for each in cover.guarantees:
            overlap = footprints.overlap(cell, requirements, each.part, rows)
            wanted.append(0 if overlap is OUTSIDE else held.get(each.resource, 0))
            is_used = is_used or (overlap is WHOLLY and wanted[-1] > 0)
        if is_used and cover.has_room(level, tuple(wanted)):
            return True
    return False


def is_entitled(cell: Cell, waiter: Waiter) -> bool:
    """Whether a waiter's next instance fits within its tenant's or an ancestor's guarantee."""
    request = cell.requests.get(waiter.owner) if cell.guaranteed else None
    if request is None or has_none_unused(cell, request, waiter):
        return False
    return lacking_in_queue(cell, request, waiter) is None


def has_none_unused(cell: Cell, request: Request, waiter: Waiter) -> bool:
    """True if no guarantee of the tenant has anything unused. It is a quick first test."""
    wanted = request.body.spec.requirements
    if request.allocations or waiter.standing == AWAITING or wanted.start_at is not None:
        return False  # The request may count on room that is in use now.
    for each in cell.tenants.get(wanted.tenant, NO_TENANT).guarantees:
        if unused(cell, each) > 0:
            return False
    return True


def is_entitled_to(cell: Cell, waiter: Waiter, requirements: Requirements) -> bool:
    """`is_entitled`, for one of the waiter's alternatives."""
    found = _standings_in_queue(cell, cell.requests[waiter.owner], waiter, requirements)
    return any(each.is_within for each in found)


def lacking_in_queue(cell: Cell, request: Request, waiter: Waiter) -> dict[Limit, float] | None:
    """None if the waiter ranks as within a guarantee, whichever alternative it gets.

    Otherwise it returns an amount for each of some guarantees. The waiter cannot rank as within a
    guarantee until one of them has that amount unused.
    """
    for requirements in request.alternatives:
        found = _standings_in_queue(cell, request, waiter, requirements)
        lacking: dict[Limit, float] = {}
        for each in found:
            if each.is_within:
                break
            worst = max(each.excess, key=each.excess.__getitem__)
            lacking[worst] = unused(cell, worst) + each.excess[worst]
        else:
            # New labels may bring the instance into a scoped guarantee, or out of a full one.
            if cell.guaranteed_scopes:
                lacking |= {each: -inf for each in of(cell, requirements) if each.where}
            return lacking
    return None if request.alternatives else {}


def _standings_in_queue(
    cell: Cell, request: Request, waiter: Waiter, requirements: Requirements
) -> list[Standing]:
    """`standings` for a queued request, which still holds the instances that it will replace."""
    found = standings(cell, request, waiter, requirements)
    if not (found and waiter is request and request.allocations):
        return found
    is_moving_whole = request.is_gang and request.instances.count(MIGRATING)
    if not (is_moving_whole or request.instances.count(OUTDATED)):
        return found
    if request.is_gang:
        replaced = request.placed()
    else:
        first = request.allocations.get(request.instances.in_state(OUTDATED).first)
        replaced = [first] if first and not request.startable else []
    for standing in found:
        for guarantee in standing.excess:
            if request.is_gang:
                each = sizes.most(cell, requirements)[guarantee.resource]
                standing.excess[guarantee] += each * len(replaced)
            held = [accounting.counted(cell, guarantee, old) for old in replaced]
            standing.excess[guarantee] -= sum(held)
    return found


def standings(
    cell: Cell,
    request: Request,
    waiter: Waiter,
    requirements: Requirements,
    *,
    beside_own: bool = False,
    rows: Mask | None = None,
    planned: Planned = (),
) -> list[Standing]:
    """The standing of each tenant whose guarantee the instance may use, the nearest first."""
    if not (guarantees := of(cell, requirements)):
        return []
    is_later = requirements.is_booking and (requirements.start_at or 0.0) > cell.now
    instances = len(request.pending) if is_later else _placed_together(request)
    own = cell.timelines.held.get(waiter) if waiter.standing == AWAITING and not beside_own else ()
    most = sizes.most(cell, requirements)
    found: list[Standing] = []
    for each in guarantees:
        part = each.part
        wanted, overlap = most[part.resource] * instances, WHOLLY
        if part.where and planned:
            wanted = sum([held_of(part, one, cell.pools) * count for one, count in planned])
            overlap = WHOLLY if wanted else OUTSIDE
        elif part.where:
            overlap = footprints.overlap(cell, requirements, part, rows)
        if overlap is OUTSIDE:
            continue
        excess = wanted - unused(cell, each)
        if own:
            excess -= reserved(cell, each, own)
        if is_later:
            excess += _growth_by_window(cell, requirements, each)
        if not found or found[-1].tenant != each.tenant:
            found.append(Standing(each.tenant, {}))
        found[-1].excess[each] = excess
        if overlap is WHOLLY:
            found[-1].is_used = True
        else:
            found[-1].is_exact = False
    return found


def _placed_together(request: Request) -> int:
    spec = request.body.spec
    return spec.count - request.done - len(request.allocations) if spec.gang else 1


def unused(cell: Cell, guarantee: Limit) -> int:
    """How much of a guarantee its tenant neither holds nor awaits. Work with notice is gone."""
    name, timelines = guarantee.tenant, cell.timelines
    awaited = timelines.awaited.get((name, guarantee.part.resource), 0)
    if awaited and guarantee.where:
        kept = timelines.of(guarantee).reservations
        awaited = reserved(cell, guarantee, [each for each in kept if each.purpose is EVICTION])
    leaving = cell.tenants.get(name, NO_TENANT).leaving.get(guarantee.part, 0)
    return guarantee.amount - accounting.used(cell, guarantee) + leaving - awaited


def most_borrowed(cell: Cell, name: str, resource: str) -> int:
    """An upper bound on what is held under a tenant by work whose cover is above that tenant."""
    tenant, cover = cell.tenants[name], covers.cover_of(cell, name)
    staying = tenant.used.get(resource, 0) - tenant.leaving.get(Part(resource), 0)
    return staying - (cover.held(resource) if cover else 0)


def reserved(cell: Cell, limit: Limit, reservations: Iterable[Reservation]) -> int:
    """How much of a limit these reservations keep together."""
    return sum([accounting.counted(cell, limit, each) * each.count for each in reservations])


def _growth_by_window(cell: Cell, requirements: Requirements, guarantee: Limit) -> int:
    """How much more the tenant will hold at most, in a booking's window, than it does now."""
    start, timeline = requirements.start_at or 0.0, cell.timelines.of(guarantee)
    end = requirements.ends_at(start)
    booked = (each for each in timeline.reservations if each.purpose is BOOKING and each.is_sure)
    during = [each for each in booked if each.start < end and start < each.end]
    ended = [each for each in timeline.ending if each.leaves_at <= start and not each.notice]
    freed = sum([accounting.counted(cell, guarantee, each) for each in ended])
    return reserved(cell, guarantee, during) - freed
