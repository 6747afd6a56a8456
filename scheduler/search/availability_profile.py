"""What will be free for a demand at a later time, on a node, in a pool or under a quota."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from math import inf

from msgspec.structs import replace

from scheduler.model.accounting import counted
from scheduler.model.covers import covers_of
from scheduler.model.entities import Allocation, Node
from scheduler.model.table import Ints
from scheduler.model.timeline import BOOKING, HOLD, LATENESS, Owner, Reservation, Timelines
from scheduler.policy import capacity, eviction, scopes, sizes
from scheduler.policy.availability import Availability, Stock
from scheduler.policy.demand import Demand
from scheduler.policy.filter import MANY
from scheduler.policy.filters.scopes import passing
from scheduler.policy.filters.stranding import mask_for_holds
from scheduler.policy.pipeline import Pipeline
from scheduler.policy.reservations import (
    ReservationScope,
    binds_booking,
    for_trials,
    uninterrupted_for,
)
from scheduler.resources import matching
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim
from scheduler.specs.nodes import CordonState, ItemKey
from scheduler.specs.quotas import Limit


class AvailabilityProfile:
    """The future room for one demand. Work that will have ended or is evictable counts as gone."""

    def __init__(
        self, pipeline: Pipeline, demand: Demand, supposed: Timelines | None = None
    ) -> None:
        self.pipeline, self.cell = pipeline, pipeline.cell
        self.supposed = supposed or Timelines()  # The reservations that an estimate adds.
        self.may_evict = True
        self.since = inf  # Preemptible work with a higher serial counts as evictable too.
        self.longest_notice = inf  # Work with a longer grace cannot be evicted in time.
        self.minds_its_own = True  # Whether the waiter's own reservations count.
        self.only_during = -inf, inf  # Reservations at other times are left out.
        # For how long an instance needs its room: `length` beside bookings and drains, and
        # `_whole` beside holds.
        self.length = self._whole = demand.requirements.run_for or inf
        if not demand.requirements.ties:  # Booked items are given last, so they may not match.
            self.length = uninterrupted_for(self.cell, demand.requirements)
        self.is_estimate = supposed is not None  # An estimate supposes that nothing starts late.
        if not (demand.requirements.is_booking or self.is_estimate):
            self.length, self._whole = self.length + LATENESS, self._whole + LATENESS
        cell, self._end = self.cell, inf
        if demand.requirements.is_booking and (demand.requirements.start_at or 0.0) <= cell.now:
            self._end = demand.requirements.ends_at(
                inf
            )  # A late start does not move a window's end.
            self.length = self._whole = self._end - cell.now
        demand = for_trials(cell, demand)  # So that its rank is worked out only once.
        self.demand, self.requirements = demand, demand.requirements
        self._scope = ReservationScope.of(cell, demand)
        self.evictor = eviction.Evictor(cell, demand.without_shedding(cell))
        self.filters = [f for f in self.pipeline.filters(demand) if not f.is_timed]
        # How many instances each node could take at some time.
        self.most: Ints = capacity.slots(cell, demand, self.filters, empty=True)
        self.strands_too_much = False  # On some node, beside the work that is charged now.
        if cell.guaranteed:
            allowed = mask_for_holds(cell, demand)
            self.strands_too_much = bool(self.most[~allowed].any())
            self.most *= allowed
        self.avoided: scopes.Headroom = {}
        for scope in scopes.of(cell, self.requirements):
            self._avoid_if_full(scope)

    def _avoid_if_full(self, scope: Limit) -> None:
        """Plans outside a scope whose limit has too little left at the start, if that is possible.

        Otherwise every instance counts as within the scope.
        """
        cell, wanted, none = self.cell, self.requirements, {scope: 0}
        name, start = scope.resource, max(wanted.start_at or 0.0, cell.now)
        left = self.window(self.availability(scope, [name]), start).resources[name]
        if left.free >= sizes.most(cell, wanted)[scope.resource] * self.demand.instances:
            return
        outside = self.most
        for claim in [each for each in wanted.claims if each.resource == scope.resource]:
            outside = outside * passing(cell, claim, none, empty=True)
        for claim in [each for each in wanted.pools if each.resource == scope.resource]:
            pool = cell.pools.resources.get(claim.resource)
            if not (
                pool
                and scopes.narrowed(pool.emptied(), ("pool", pool.name), claim, none).fits(claim)
            ):
                return
        if outside.any():
            self.most, self.avoided[scope] = outside, 0

    @property
    def could_evict(self) -> bool:
        return self.since < inf or self.evictor.could_evict

    def binding(self, owner: Owner) -> list[Reservation]:
        """The reservations to plan around."""
        scope, is_booking = self._scope, self.requirements.is_booking
        kept = self.cell.timelines.of(owner).reservations
        start, end = self.only_during
        real = [r for r in kept if r.start < end and start < r.end and scope.is_bound_by(r)]
        if not self.minds_its_own:
            real = [each for each in real if each.waiter is not self.demand.waiter]
        supposed = self.supposed.of(owner).reservations
        priority = self.requirements.priority
        found = [r for r in chain(real, supposed) if not is_booking or binds_booking(r, priority)]
        return list(map(_on_time, found)) if self.is_estimate else found

    def availability(
        self, owner: Owner, names: Sequence[str], without: Sequence[Allocation] = ()
    ) -> Availability:
        gone = {*self.evictable(owner), *without}
        reserved = self.binding(owner)
        found = Availability(self.cell, owner, names, reserved, gone, self._promises(reserved))
        if not isinstance(owner, Limit):
            self._narrow(owner, found.present.resources)
        for key, closure in self.item_closures(owner):
            if (resource := found.present.resources.get(key.resource)) and resource.offer.items:
                items = resource.offer.items.set_of([key.item])
                found.closures.append((key.resource, items, partial(self.is_closed_by, closure)))
        return found

    def _promises(self, reserved: Sequence[Reservation]) -> list[Reservation]:
        """The promised holds that a booking's window crosses.

        For the room that these holds keep, the booking counts only on run limits. Otherwise the
        holders would lose that room.
        """
        wanted = self.requirements
        start, end = wanted.start_at or 0.0, wanted.ends_at(inf)
        if not wanted.is_booking or start <= self.cell.now:
            return []
        return [r for r in reserved if r.purpose is HOLD and r.start < end and start < r.end]

    def item_closures(self, owner: Owner) -> list[tuple[ItemKey, CordonState]]:
        """The cordons and drains of the items that the demand may want of a node or a pool."""
        items, wanted = self.cell.items, self.requirements
        if not items.cordoned or isinstance(owner, Limit):
            return []
        node = owner.id if isinstance(owner, Node) else ""
        names = [owner[1]] if isinstance(owner, tuple) else [c.resource for c in wanted.claims]
        return [
            (ItemKey(node, name, item), closure)
            for name in names
            for item, status in items.of_resource(node, name).items()
            for closure in status.closures
        ]

    def _reopenings(self, owner: Owner, start: float) -> list[float]:
        closures = self.cell.closures(owner.id) if isinstance(owner, Node) else []
        closures += [closure for _, closure in self.item_closures(owner)]
        return [each.ends for each in closures if start < each.ends < inf]

    def _narrow(self, owner: Owner, resources: dict[str, ResourceState]) -> None:
        """Takes the avoided scopes out of these resources."""
        wanted = self.requirements
        if not (self.avoided or wanted.varies):
            return
        for claim in wanted.claims if isinstance(owner, Node) else wanted.pools:
            if each := resources.get(claim.resource):
                most = {s: s.amount for s in scopes.of(self.cell, wanted) if claim.size}
                most |= self.avoided
                own = {scope: left for scope, left in most.items() if scope.resource == each.name}
                resources[each.name] = scopes.narrowed(each, owner, claim, own)

    def window(self, availability: Availability, start: float) -> Stock:
        """What is free for an instance that starts at `start`."""
        return availability.throughout(start, start + self._length_beside(availability)(start))

    def _length_beside(self, availability: Availability) -> Callable[[float], float]:
        """A function from an instance's start to the time for which it needs its room.

        The instance may run into bookings only if it crosses no other reservation. Reservations
        that start before it have become allocations by then.
        """
        names = availability.present.resources
        starts = [
            each.start if each.is_sure else inf
            for each in availability.reserved
            if each.purpose is not BOOKING
            and any(g.resource in names for g in availability.grants_in(each))
        ]
        if self._end < inf:
            return lambda start: max(self._end - start, 0.0)
        last = max([*starts, self.cell.now]) if starts else None
        return lambda start: self._whole if last is not None and start <= last else self.length

    def on_node(self, node: Node, without: Sequence[Allocation] = ()) -> Availability:
        return self.availability(node, [c.resource for c in self.requirements.claims], without)

    def when_empty(self, node: Node) -> dict[str, ResourceState]:
        """What a suitable node would offer the demand if it were empty, by resource."""
        found = {each.resource: node.resources[each.resource] for each in self.requirements.claims}
        self._narrow(node, found)
        return {name: each.emptied() for name, each in found.items()}

    def unlimited(self, owner: Owner) -> list[Allocation]:
        """The work with no run limit on a node, in a pool or under a quota."""
        holders: Iterable[Allocation]
        if isinstance(owner, Limit):
            everyone = self.cell.allocations.values()
            holders = [each for each in everyone if counted(self.cell, owner, each)]
        else:
            holders = eviction.holders_of(self.cell, owner)
        return [each for each in holders if each.leaves_at == inf]

    def evictable(self, owner: Owner) -> list[Allocation]:
        """The work that the demand could evict. Only a booking counts on it in a pool or quota."""
        cell, requirements = self.cell, self.requirements
        if not (self.may_evict and self.could_evict):
            return []
        if isinstance(owner, Node):
            holders = list(owner.allocations.unordered())
        elif requirements.is_booking:
            holders = eviction.holders_of(cell, owner)
        else:
            return []
        lower = eviction.below(self.evictor.priority, holders)
        if cell.guaranteed:
            lower = self._unprotected(holders)
        if self.since < inf:
            lower = [
                *lower,
                *[each for each in eviction.below(inf, holders) if each.serial > self.since],
            ]
        if self.longest_notice < cell.max_grace:
            lower = [each for each in lower if cell.grace_of(each.request) <= self.longest_notice]
        return [each for each in lower if not (each.notice or each.is_pinned)]

    def _unprotected(self, holders: list[Allocation]) -> list[Allocation]:
        """The holders that the demand may evict, and that no guarantee can come to protect.

        Only a future window that is booked within a guarantee counts on work that could yet be
        covered.
        """
        evictor = self.evictor
        found = eviction.members(*evictor.victims(holders))
        is_ahead = self.requirements.is_booking and self._end == inf
        if not (evictor.reclaims and is_ahead):
            found = [each for each in found if not self._could_be_protected(each)]
        gone = set(found)
        return [each for each in holders if each in gone]

    def _could_be_protected(self, allocation: Allocation) -> bool:
        evictor, request = self.evictor, allocation.request
        instance = request.allocations.values() if request.is_gang else [allocation]
        for cover in covers_of(self.cell, allocation.request.requirements.tenant):
            if cover.tenant == evictor.cover or cover.tenant in evictor.covers_above:
                return False
            if cover.uses(allocation) and any(any(cover.amounts_of(each)) for each in instance):
                return True
        return False

    def closure(self, node: Node, start: float) -> CordonState | None:
        """A cordon or drain that keeps an instance from starting on the node at `start`."""
        return next((c for c in self.cell.closures(node.id) if self.is_closed_by(c, start)), None)

    def is_closed_by(self, closure: CordonState, start: float) -> bool:
        # A cordon lets running work stay, but a booking is for all of its window.
        is_whole = closure.mode == "draining" or self.requirements.is_booking
        end = min(start + self.length, self._end)
        has_begun = closure.begins <= start or (is_whole and closure.begins < end)
        return has_begun and start < closure.ends

    def slots_in(self, stock: Stock, start: float) -> int:
        """How many instances a node's stock has room for, beside the pools that they must match."""
        wanted = self.requirements
        if not (found := slots(stock, wanted.claims)) or not wanted.ties:
            return found
        resources = [stock.resources.get(claim.resource) for claim in wanted.claims]
        for claim in wanted.pools:
            name, pool = claim.resource, None
            if claim in wanted.matched_pools and name in self.cell.pools.resources:
                pool = self.window(self.availability(("pool", name), [name]), start).resources[name]
            resources.append(pool)
        return min(found, matching.slots(wanted.ties, wanted.all_claims, resources))


def slots(stock: Stock, claims: Sequence[Claim]) -> int:
    """How many instances with these claims fit together."""
    resources, most = stock.resources, MANY
    for claim in claims:
        resource = resources.get(claim.resource)
        most = min(most, resource.slots(claim) if resource else 0)
    return most


def _on_time(kept: Reservation) -> Reservation:
    """A reservation without its allowance for a late start."""
    return kept if kept.purpose is BOOKING else replace(kept, end=kept.end - LATENESS)
