"""Where borrowed work that is not preemptible may run, given the resources that it strands.

Such work is charged for what it strands, against the capacity that is guaranteed to nobody. The
charge only keeps new work out. It ends nothing, so it cannot make a cell flap.

All members of a gang are charged together. If several resources are short, or the gang is a booking
or has victims, it is arranged greedily, and may wait although some arrangement exists.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import chain, product, takewhile
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.model import accounting, covers
from scheduler.model.cell import Cell
from scheduler.model.cover import level_of
from scheduler.model.entities import Allocation, Node, Request, Waiter
from scheduler.model.instances import OUTDATED
from scheduler.model.stranded import Stranded, add_to, amounts_of, stranded_on
from scheduler.model.table import Mask
from scheduler.model.tenants import NO_TENANT, held_of
from scheduler.model.timeline import BOOKING, EVICTION, Reservation
from scheduler.policy import guarantees, non_preemptible, sizes
from scheduler.policy.availability import Availability
from scheduler.policy.demand import Demand
from scheduler.policy.reservations import ReservationScope, binds_booking
from scheduler.specs.claims import Claim
from scheduler.specs.quotas import Part
from scheduler.specs.requests import Requirements


def would_strand(cell: Cell, claims: Sequence[Claim], node: Node) -> Stranded:
    """The most that an instance with these claims would strand on a node."""
    held = {each.resource: sizes.least_on(each, node) for each in claims}
    return stranded_on(node, held, cell.guaranteed)


def later(cell: Cell, requirements: Requirements) -> Stranded:
    """How much more will be stranded while these requirements run than is stranded now.

    Bookings add to the amount, and work that ends before the start takes from it.
    """
    start, end = _window(cell, requirements)
    if start == cell.now and not (cell.timelines.booked or cell.timelines.held):
        return {}
    if (found := cell.timelines.memo.get(key := ("stranded", start, end))) is None:
        found = cell.timelines.memo[key] = [_later(cell, start, end)]
    stranded: Stranded = found[0]
    return stranded


class ByHolds(NamedTuple):
    """What the holds that bind a demand will add to the work that is not preemptible."""

    stranded: Stranded
    # By resource and tenant. The demand's own tenant is left out, since its limit counts its holds.
    held: Mapping[str, Mapping[str, int]]


NO_HOLDS = ByHolds({}, {})


def by_holds(cell: Cell, demand: Demand) -> ByHolds:
    """Room that is awaited from victims counts as a hold."""
    if not cell.timelines.held:
        return NO_HOLDS
    stranded, held = Stranded(), defaultdict[str, Counter[str]](Counter)
    for each in _binding(cell, demand):
        request, wanted = cell.requests[each.waiter.owner], cell.requirements_of(each)
        for name, amount in sizes.least(cell, wanted).items():
            if wanted.tenant != demand.requirements.tenant:
                held[name][wanted.tenant] += amount * each.count
        if each.keeps_node and not is_covered(cell, request, each.waiter, wanted):
            add_to(stranded, would_strand(cell, wanted.claims, each.node), each.count)
    return ByHolds(stranded, held)


def awaited_by_others(cell: Cell, demand: Demand, part: Part) -> Counter[str]:
    """By tenant, what other tenants' evictors that are not preemptible await of a scoped part."""
    found = Counter[str]()
    for each in _binding(cell, demand):
        if each.purpose is EVICTION and each.tenant != demand.requirements.tenant:
            found[each.tenant] += held_of(part, each, cell.pools) * each.count
    return found


def _kept_for_tenant(cell: Cell, demand: Demand) -> list[Reservation]:
    """The holds and the bookings in line of the demand's tenant, as far as they bind the demand."""
    wanted = demand.requirements
    found = [each for each in _binding(cell, demand) if each.tenant == wanted.tenant]
    is_later = (wanted.start_at or 0.0) > cell.now
    for each in cell.timelines.of(("tenant", wanted.tenant)).reservations:
        is_in_line = each.purpose is BOOKING and not each.was_booked
        is_a_sibling = each.tenant == wanted.tenant and each.waiter is not demand.waiter
        if is_in_line and is_a_sibling and (not is_later or binds_booking(each, wanted.priority)):
            found.append(each)
    return found


def _binding(cell: Cell, demand: Demand) -> Iterator[Reservation]:
    """The room that is held or awaited for work that is not preemptible, and binds a demand.

    Another tenant's room counts whenever it starts, because that tenant's limit counts the demand's
    work whenever it ends.
    """
    scope, (start, end) = ReservationScope.of(cell, demand), _window(cell, demand.requirements)
    for waiter, kept in cell.timelines.held.items():
        request = cell.requests.get(waiter.owner)
        for each in kept if request and not request.requirements.preemptible else ():
            is_crossed = each.tenant != demand.requirements.tenant or each.kept_from < end
            if start > cell.now:  # A booking minds only promises.
                is_crossed = is_crossed and each.is_sure and start < each.end
            if is_crossed and scope.is_bound_by(each):
                yield each


def is_covered(
    cell: Cell,
    request: Request,
    waiter: Waiter,
    requirements: Requirements,
    *,
    beside_own: bool = False,
    rows: Mask | None = None,
) -> bool:
    """Whether the request's next instance, or its whole gang, would be covered now on `rows`."""
    if requirements.tenant not in cell.guaranteed_tenants:
        return False
    instances = 1 + len(on_trial(request))
    if request.is_gang:
        running = [each for each in request.allocations.values() if not each.is_supposed]
        if running and not covers.is_covered(cell, running[0]):
            return False
        instances = request.body.spec.count - request.done - len(running)
    wanted = {name: n * instances for name, n in sizes.most(cell, requirements).items()}
    rooms = () if beside_own else cell.timelines.kept_for(waiter, EVICTION)
    is_awaited = any(each.alternative == requirements.alternative for each in rooms)
    if is_awaited and not request.instances.count(OUTDATED):  # The cover counts it as placed.
        return any(c.covers_awaited(waiter) for c in covers.covers_of(cell, requirements.tenant))
    return guarantees.has_room(cell, requirements, level_of(requirements), wanted, rows)


class StrandingBudget:
    """What a tenant may still hold or strand, during the time that these requirements run.

    The budget reads the cell when it is made, and then counts the instances that are passed to
    `take`.
    """

    def __init__(
        self,
        cell: Cell,
        requirements: Requirements,
        kept: Sequence[Reservation] = (),
        holds: ByHolds = NO_HOLDS,
    ) -> None:
        """`kept` has the tenant's reservations that count in addition to its bookings."""
        self._cell, self._requirements = cell, requirements
        self._start, end = _window(cell, requirements)
        self._held = _most_held(cell, requirements.tenant, kept, self._start, end)
        self._taken, self._covered = Counter[str](), Counter[str]()
        self._stranded = dict(later(cell, requirements))
        add_to(self._stranded, holds.stranded)
        self._rooms = {
            name: non_preemptible.room_for(cell, requirements, Part(name), holds.held.get(name))
            for name in cell.guaranteed
        }

    @staticmethod
    def of(cell: Cell, demand: Demand) -> "StrandingBudget":
        """The budget of a demand, beside all the reservations that bind it."""
        kept = _kept_for_tenant(cell, demand)
        return StrandingBudget(cell, demand.requirements, kept, by_holds(cell, demand))

    def left(self, name: str, more: int = 0) -> Fraction:
        """How much of a resource could still be stranded, if the tenant held `more` of it."""
        above = self._held[name] + self._taken[name] + more - self._rooms[name].guaranteed
        return self._rooms[name].unguaranteed - self._stranded.get(name, 0) - max(above, 0)

    def covers(self, held: Mapping[str, int]) -> bool:
        """Whether the guarantee would cover these amounts, beside those that were taken."""
        total = {name: self._covered[name] + amount for name, amount in held.items()}
        cell, wanted = self._cell, self._requirements
        if self._start == cell.now:
            return guarantees.has_room(cell, wanted, _level(wanted), total)
        names = total.keys() & {each.resource for each in guarantees.of(cell, wanted)}
        fits = [self._held[k] + total[k] <= self._rooms[k].guaranteed for k in names]
        return bool(names) and all(fits)

    def take(
        self, held: Mapping[str, int], stranded: Stranded, is_covered: bool | None = None
    ) -> str | None:
        """Counts one instance, or else returns the name of a resource that has too little left.

        For a gang's member, pass `is_covered` to say whether the whole gang is covered.
        """
        if is_covered := self.covers(held) if is_covered is None else is_covered:
            stranded = {}
        for name in sorted({*held, *stranded} & self._cell.guaranteed.keys()):
            left = self.left(name, held.get(name, 0)) - stranded.get(name, 0)
            if left < 0 and left < self.left(name):
                return name
        self._taken.update(held)
        self._covered.update(held if is_covered else {})
        add_to(self._stranded, stranded)
        return None


class BookingStrandingBudget:
    """How many of a booking's instances each node may take, as they are assigned in turn."""

    def __init__(self, cell: Cell, demand: Demand, start: float) -> None:
        request, wanted = demand.request, replace(demand.requirements, start_at=start)
        self.lacking: dict[str, Node] = {}  # By resource, the first node that it has ruled out.
        self._cell, self._claims = cell, wanted.claims
        then = replace(demand, requirements=wanted)
        self._budget = StrandingBudget.of(cell, then) if cell.guaranteed else None
        self._held = sizes.most(cell, wanted) if cell.guaranteed else {}
        self._is_covered: bool | None = None
        if self._budget and request.is_gang:
            size = len(request.pending)
            self._is_covered = self._budget.covers({k: n * size for k, n in self._held.items()})

    def take(self, node: Node, wanted: int) -> int:
        """Counts up to `wanted` instances on a node. Returns how many were counted."""
        if self._budget is None:
            return wanted
        stranded = would_strand(self._cell, self._claims, node)
        for taken in range(wanted):
            if name := self._budget.take(self._held, stranded, self._is_covered):
                self.lacking.setdefault(name, node)
                return taken
        return wanted


def short_for_running(cell: Cell, request: Request, wanted: Requirements) -> str | None:
    """A resource that the running instances would strand too much of, if made non-preemptible."""
    budget, running = StrandingBudget(cell, wanted), request.placed()
    whole = amounts_of(chain(*[each.grants + each.pools for each in running]))
    is_covered = budget.covers(whole) if request.is_gang else None
    for each in sorted(running, key=attrgetter("serial")):
        stranded = stranded_on(each.node, amounts_of(each.grants), cell.guaranteed)
        if name := budget.take(amounts_of(each.grants + each.pools), stranded, is_covered):
            return name
    return None


def on_trial(request: Request) -> list[Allocation]:
    """The instances that the present search has placed in a trial."""
    return list(takewhile(attrgetter("is_supposed"), reversed(request.allocations.values())))


def _window(cell: Cell, requirements: Requirements) -> tuple[float, float]:
    start = max(requirements.start_at or 0.0, cell.now)
    return start, requirements.ends_at(start)


def _level(requirements: Requirements) -> tuple[bool, int]:
    return False, -requirements.priority


def _bookings(cell: Cell, tenant: str) -> list[Reservation]:
    kept = cell.timelines.of(("tenant", tenant)).reservations
    return [e for e in kept if e.tenant == tenant and e.purpose is BOOKING and e.was_booked]


def _held_over_time(
    cell: Cell, tenant: str, resource: str, bookings: Sequence[Reservation]
) -> Availability:
    """What the bookings and the tenant's non-preemptible work hold over time, as `used`."""
    limit = non_preemptible.limit_on(tenant, Part(resource))
    return Availability(cell, limit, [resource], bookings)


def _most_held(
    cell: Cell, name: str, kept: Sequence[Reservation], start: float, end: float
) -> dict[str, int]:
    """The most that a tenant holds in a window: booked, `kept`, or running and not preemptible."""
    bookings, found = [*_bookings(cell, name), *kept], {}
    for each in cell.guaranteed:
        if bookings or start > cell.now:
            held = _held_over_time(cell, name, each, bookings).throughout(start, end)
            found[each] = held.resources[each].used
        else:
            found[each] = accounting.used(cell, non_preemptible.limit_on(name, Part(each)))
    return found


def _later(cell: Cell, start: float, end: float) -> Stranded:
    found: Stranded = {}
    timelines = cell.timelines
    kept = chain(timelines.booked.values(), timelines.held.values())
    for tenant in {each[0].tenant for each in kept}:
        for booking, instances in _borrowed_bookings(cell, tenant, start, end):
            held = amounts_of(booking.grants)
            add_to(found, stranded_on(booking.node, held, cell.guaranteed), instances)
    for name in cell.tenants if start > cell.now else ():
        ending = () if cell.tree.parent(name) else timelines.of(("tenant", name)).ending
        for each in takewhile(lambda a: a.leaves_at <= start, ending):
            add_to(found, covers.charged_as_stranded(cell, each), -1)
    return found


def _borrowed_bookings(
    cell: Cell, name: str, start: float, end: float
) -> Iterator[tuple[Reservation, int]]:
    """A tenant's bookings in a window, each with how many of its instances will be borrowed.

    Where the tenant will hold more than its guarantee, the latest bookings count as borrowed.
    """
    bookings = _bookings(cell, name)
    during = [each for each in bookings if each.start < end and start < each.end]
    starts = sorted({each.start for each in during})
    left: dict[str, dict[float, int]] = {}  # Of the guarantee, by resource and start.
    for k in {each.resource for each in cell.tenants.get(name, NO_TENANT).guarantees}:
        own = non_preemptible.room(cell, name, Part(k)).guaranteed
        stocks = _held_over_time(cell, name, k, bookings).at(starts)
        left[k] = {at: own - stock.resources[k].used for at, stock in stocks.items()}
    gangs = set[Waiter]()
    for each in sorted(during, key=attrgetter("waiter.arrival", "index"), reverse=True):
        held = {k: n for k, n in amounts_of(each.grants + each.pools).items() if k in left}
        moments = starts[bisect_left(starts, each.start) : bisect_left(starts, each.end)]
        too_many = [-(min(map(left[k].__getitem__, moments)) // n) for k, n in held.items()]
        borrowed = min(max(too_many, default=each.count), each.count)
        if cell.requests[each.waiter.owner].is_gang and (borrowed > 0 or each.waiter in gangs):
            borrowed = each.count
            gangs.add(each.waiter)
        if borrowed > 0:
            for (k, amount), moment in product(held.items(), moments):
                left[k][moment] += amount * borrowed
            yield each, borrowed
