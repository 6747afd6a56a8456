"""Where borrowed work that is not preemptible may run, given the resources that it strands.

Such work is charged for what it strands, against the capacity that is guaranteed to nobody. The
charge only keeps new work out. It ends nothing, so it cannot make a cell flap.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import chain, takewhile
from operator import attrgetter

from msgspec.structs import replace

from scheduler.model import accounting
from scheduler.model.cell import Cell
from scheduler.model.cover import level_of
from scheduler.model.entities import Allocation, Node, Request, Waiter
from scheduler.model.instances import OUTDATED
from scheduler.model.stranded import Stranded, add_to, amounts_of, stranded_on
from scheduler.model.timeline import BOOKING, EVICTION, Reservation
from scheduler.policy import guarantees, sizes
from scheduler.policy.availability import Availability
from scheduler.policy.demand import Demand
from scheduler.policy.reservations import ReservationScope
from scheduler.specs.claims import Claim
from scheduler.specs.quotas import NON_PREEMPTIBLE
from scheduler.specs.requests import Requirements


def would_strand(cell: Cell, claims: Sequence[Claim], node: Node) -> Stranded:
    """The most that an instance with these claims would strand on a node."""
    held = {each.resource: sizes.least_on(each, node) for each in claims}
    return stranded_on(node, held, cell.guaranteed)


def later(cell: Cell, requirements: Requirements) -> Stranded:
    """How much more is stranded while these requirements run than now.

    Bookings add to it, and work that ends before the start takes from it.
    """
    start, end = _window(cell, requirements)
    if start == cell.now and not (cell.timelines.booked or cell.timelines.held):
        return {}
    if (found := cell.timelines.memo.get(key := ("stranded", start, end))) is None:
        found = cell.timelines.memo[key] = [_later(cell, start, end)]
    stranded: Stranded = found[0]
    return stranded


def by_holds(cell: Cell, demand: Demand) -> tuple[Stranded, Counter[str]]:
    """What the holds that bind a demand will strand, and what they will hold beyond guarantees.

    The room that is awaited from victims counts as a hold.
    """
    stranded, held = Stranded(), Counter[str]()
    if not cell.timelines.held:
        return stranded, held
    scope, (_, end) = ReservationScope.of(cell, demand), _window(cell, demand.requirements)
    for waiter, kept in cell.timelines.held.items():
        request = cell.requests.get(waiter.owner)
        if request is None or request.requirements.preemptible:
            continue
        for each in [r for r in kept if r.kept_from < end and scope.is_bound_by(r)]:
            wanted = cell.requirements_of(each)
            is_borrowed = not is_covered(cell, request, waiter, wanted)
            own = {} if is_borrowed else cell.tenants[wanted.tenant].guaranteed
            usage = sizes.least(cell, wanted).items()
            held.update({name: amount * each.count for name, amount in usage if name not in own})
            if is_borrowed:
                add_to(stranded, would_strand(cell, wanted.claims, each.node), each.count)
    return stranded, held


def is_covered(
    cell: Cell,
    request: Request,
    waiter: Waiter,
    requirements: Requirements,
    *,
    beside_own: bool = False,
) -> bool:
    """Whether the request's next instance, or its whole gang, would be covered now."""
    if (cover := accounting.cover_of(cell, request.requirements.tenant)) is None:
        return False
    instances = 1 + len(on_trial(request))
    if request.is_gang:
        running = [each for each in request.allocations.values() if not each.is_supposed]
        if running and running[0] not in cover.covered:
            return False
        instances = request.body.spec.count - request.done - len(running)
    wanted = {name: n * instances for name, n in sizes.most(cell, requirements).items()}
    is_awaited = not beside_own and cell.timelines.kept_for(waiter, EVICTION)
    if is_awaited and not request.instances.count(OUTDATED):  # The cover counts it as placed.
        return cover.covers_awaited(level_of(request), wanted)
    return cover.has_room(level_of(request), wanted)


class StrandingBudget:
    """What a tenant may still hold or strand, in work that has these requirements' times.

    It goes by the cell as it was at first, and by the instances that it is told to `take`.
    """

    def __init__(self, cell: Cell, requirements: Requirements) -> None:
        self._cell, self._requirements = cell, requirements
        self._start, end = _window(cell, requirements)
        tenant = cell.tenants.get(requirements.tenant)
        self._guaranteed = tenant.guaranteed if tenant else {}
        self._held = _most_held(cell, requirements.tenant, self._start, end)
        self._taken, self._covered = Counter[str](), Counter[str]()
        self._stranded = dict(later(cell, requirements))
        self._room = {
            name: guarantees.unguaranteed_left(cell, requirements.tenant, name)
            - guarantees.non_preemptible_later(cell, requirements, name)
            for name in cell.guaranteed
        }

    def left(self, name: str, more: int = 0) -> Fraction:
        """What would be left to strand of a resource, if the tenant held so much more of it."""
        above = self._held[name] + self._taken[name] + more - self._guaranteed.get(name, 0)
        return self._room[name] - self._stranded.get(name, 0) - max(above, 0)

    def covers(self, held: Mapping[str, int]) -> bool:
        """Whether the guarantee would cover these amounts, beside those that were taken."""
        total = {name: self._covered[name] + amount for name, amount in held.items()}
        if (cover := accounting.cover_of(self._cell, self._requirements.tenant)) is None:
            return False
        if self._start == self._cell.now:
            return cover.has_room(_level(self._requirements), total)
        names = total.keys() & self._guaranteed.keys()
        return bool(names) and all(self._held[k] + total[k] <= self._guaranteed[k] for k in names)

    def take(
        self, held: Mapping[str, int], stranded: Stranded, is_covered: bool | None = None
    ) -> str | None:
        """Counts one instance, or else returns a resource of which too little is left for it.

        A gang's member `is_covered` if the whole gang is.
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
        self.lacking: dict[str, Node] = {}  # Each resource that has refused a node, with the first.
        self._cell, self._claims = cell, wanted.claims
        self._budget = StrandingBudget(cell, wanted) if cell.guaranteed else None
        self._held = sizes.most(cell, wanted) if cell.guaranteed else {}
        self._is_covered: bool | None = None
        if self._budget and request.is_gang:
            size = len(request.pending)
            self._is_covered = self._budget.covers({k: n * size for k, n in self._held.items()})

    def take(self, node: Node, wanted: int) -> int:
        """Counts up to so many instances on a node. Returns how many that was."""
        if self._budget is None:
            return wanted
        stranded = would_strand(self._cell, self._claims, node)
        for taken in range(wanted):
            if name := self._budget.take(self._held, stranded, self._is_covered):
                self.lacking.setdefault(name, node)
                return taken
        return wanted


def short_for_running(cell: Cell, request: Request, wanted: Requirements) -> str | None:
    """A resource of which the running instances would strand too much, if not preemptible."""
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
    return [each for each in kept if each.purpose is BOOKING and each.was_booked]


def _non_preemptible_sums(cell: Cell, tenant: str, bookings: Sequence[Reservation]) -> Availability:
    return Availability(
        cell, ("tenant", tenant), [NON_PREEMPTIBLE + k for k in cell.guaranteed], bookings
    )


def _most_held(cell: Cell, name: str, start: float, end: float) -> dict[str, int]:
    """The most that a tenant's bookings and its work that is not preemptible hold in a window."""
    if (bookings := _bookings(cell, name)) or start > cell.now:
        sums = _non_preemptible_sums(cell, name, bookings).throughout(start, end).resources
        return {each: sums[NON_PREEMPTIBLE + each].used for each in cell.guaranteed}
    tenant = cell.tenants.get(name)
    return {each: tenant.usage(NON_PREEMPTIBLE + each) if tenant else 0 for each in cell.guaranteed}


def _later(cell: Cell, start: float, end: float) -> Stranded:
    found: Stranded = {}
    timelines = cell.timelines
    kept = chain(timelines.booked.values(), timelines.held.values())
    for tenant in {each[0].tenant for each in kept}:
        for booking, instances in _borrowed_bookings(cell, tenant, start, end):
            held = amounts_of(booking.grants)
            add_to(found, stranded_on(booking.node, held, cell.guaranteed), instances)
    for name in cell.tenants if start > cell.now else ():
        ending = timelines.of(("tenant", name)).ending
        for each in takewhile(lambda a: a.leaves_at <= start, ending):
            add_to(found, accounting.charged_as_stranded(cell, each), -1)
    return found


def _borrowed_bookings(
    cell: Cell, name: str, start: float, end: float
) -> Iterator[tuple[Reservation, int]]:
    """A tenant's bookings in a window, each with how many of its instances will be borrowed.

    Where the tenant will hold more than its guarantee, the latest bookings count as borrowed.
    """
    bookings, tenant = _bookings(cell, name), cell.tenants.get(name)
    during = [each for each in bookings if each.start < end and start < each.end]
    if not (tenant and tenant.guaranteed and during):
        yield from [(each, each.count) for each in during]
        return
    sums = _non_preemptible_sums(cell, name, bookings)
    stocks, gangs = sums.at([each.start for each in during]), set[Waiter]()
    for each in sorted(during, key=attrgetter("waiter.arrival", "index"), reverse=True):
        stock, held = stocks[each.start], amounts_of(each.grants + each.pools)
        too_many = [
            -((tenant.guaranteed[k] - stock.resources[NON_PREEMPTIBLE + k].used) // amount)
            for k, amount in held.items()
            if k in tenant.guaranteed
        ]
        borrowed = min(max(too_many, default=each.count), each.count)
        if cell.requests[each.waiter.owner].is_gang and (borrowed > 0 or each.waiter in gangs):
            borrowed = each.count
            gangs.add(each.waiter)
        if borrowed > 0:
            stock.take(sums.grants_in(each), -borrowed)
            yield each, borrowed
