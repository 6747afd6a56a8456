"""A request's turn: placing the instances that wait, after those that run have been seen to."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from scheduler.actions.allocations import Allocations
from scheduler.actions.bookings import Bookings
from scheduler.actions.evictions import MOST_AWAITED, Evictions
from scheduler.actions.mover import Mover, why_replaced
from scheduler.events import limits
from scheduler.model.entities import Allocation, Request
from scheduler.model.instances import BACKOFF, BOOKED, EVICTING, OUTDATED, PENDING
from scheduler.model.transaction import Transaction
from scheduler.policy.demand import Demand
from scheduler.queue.queue import Queue
from scheduler.search.budget import TURN, Budget
from scheduler.search.demands import demand_of
from scheduler.search.gang_members import GangPlan
from scheduler.search.gangs import GangSearch, plan_afresh, plan_in_place
from scheduler.search.planner import Plan, Planner
from scheduler.search.retry_conditions import Wait, doubts, wait_for


@dataclass
class Placer:
    tx: Transaction
    planner: Planner
    allocations: Allocations
    mover: Mover
    budget: Budget
    evictions: Evictions
    bookings: Bookings
    queue: Queue
    _searches: dict[Request, GangSearch] = field(default_factory=dict)  # That were interrupted.

    def serve(self, request: Request) -> bool:
        """Makes one decision for a request. Raises Interrupted.

        Returns whether it has placed or evicted for instances that are no gang, as more may follow.
        """
        spec = request.body.spec
        if request.unmet:
            return False
        if (start_at := spec.requirements.start_at) is None and not (
            spec.gang or request.allocations
        ):
            return self._place_the_next(request, may_evict=True)  # The usual case.
        if start_at is not None and start_at > self.tx.now:
            if spec.requirements.is_booking:
                self.bookings.book(request)
            return False
        if start_at is None or request not in self.tx.cell.timelines.booked:
            return self._serve_now(request, may_evict=True)
        # A booking in line takes other room only if that is free, since it would lose its place.
        self.bookings.shorten_line(request)
        may_go_on = self.bookings.start_late(request) or self._serve_now(request, may_evict=False)
        self.bookings.shorten_line(request)
        return may_go_on

    def _serve_now(self, request: Request, *, may_evict: bool) -> bool:
        if request.body.spec.gang:
            self._serve_gang(request, replace(demand_of(request), may_evict=may_evict))
            return False
        if request.allocations and (request.unsettled or request.is_rebalancing):
            self._see_to_the_running(request)
            self.budget.check()
        return self._place_the_next(request, may_evict=may_evict)

    def _place_the_next(self, request: Request, *, may_evict: bool) -> bool:
        """Places the first pending instance, with those after it that would get the same."""
        spec, pending = request.body.spec, request.instances.by_state.get(PENDING)
        if pending is None or (spec.max_running is not None and request.may_place <= 0):
            return False
        demand, first = Demand(request, spec.requirements, request, pending.size), pending.bounds[0]
        demand.may_evict, most = may_evict, pending.bounds[1] - first
        if most > TURN:
            most = TURN
        if most > 1 and self.tx.cell.fair_quotas and self.queue.has_rivals(request):
            most = 1
        elif spec.max_running is not None:
            most = min(most, request.may_place)
        if request.standing and self.evictions.rooms(request):
            plan = self._while_awaiting(demand, range(first, first + most))
        else:
            plan = self.planner.plan(demand, most)
        if plan is None:
            return False
        if not plan.victims or self._make_room(demand, plan):
            self.allocations.place(request, range(first, first + plan.instances), plan.placement)
        return bool(request.instances.by_state) and request.needs_a_turn

    def _make_room(self, demand: Demand, plan: Plan) -> bool:
        """Evicts, unless a cleanup is about to free enough. Returns whether the room is free."""
        if placement := self.planner.once_clean(replace(demand, beside_own=True)):
            is_entitled = demand.entitled(self.tx.cell).is_within
            self.evictions.keep_until_clean(demand.request, [(placement, 1)], is_entitled)
            return False
        return self.evictions.make_room(demand.request, plan.victims, [(plan.placement, 1)])

    def _while_awaiting(self, demand: Demand, indexes: range) -> Plan | None:
        """A plan that takes free room, or else evicts for an instance that has no victims yet."""
        request, rooms = demand.request, self.evictions.rooms(demand.request)
        self.budget.left -= len(rooms) // 4
        free = replace(demand, may_evict=False)
        if plan := self.planner.plan(free, len(indexes)):
            self.evictions.use(request, plan.placement.node, plan.instances)
            return plan
        # Instances that are not yet placed count for no filter, so these would pass wrongly.
        is_relative = any(each.spans_nodes for each in self.planner.pipeline.filters(demand))
        if is_relative or self._awaits_enough(request):
            return None
        within = self.tx.cell.table.all_of([])
        if request.requirements.max_per_node:
            within[[each.node.row for each in rooms if each.node.row < len(within)]] = False
        return self.planner.plan(replace(demand, within=within, beside_own=True))

    def _awaits_enough(self, request: Request) -> bool:
        """Whether victims are leaving for as many of its instances as may wait for that."""
        rooms = self.evictions.rooms(request)
        return bool(rooms) and len(rooms) >= min(request.startable, MOST_AWAITED)

    def wait(self, request: Request) -> Wait:
        """What a request lacks, whose turn has just left it waiting."""
        if request.unmet:
            return Wait()
        if (request.requirements.start_at or 0.0) > self.tx.now:
            return self.bookings.wait(request)
        wait = self._wait_now(request)
        if request in self.tx.cell.timelines.booked:
            wait.extend(self.bookings.wait(request))
        return wait

    def _wait_now(self, request: Request) -> Wait:
        if request.is_gang:
            return self._wait_together(request) if self._may_place_gang(request) else Wait()
        wait = self.mover.wait(request) if request.unsettled or request.is_rebalancing else Wait()
        if request.startable:
            demand = replace(demand_of(request), may_evict=not self._awaits_enough(request))
            wait.extend(wait_for(self.planner, demand, (), 1))
        if _may_move_together(request):
            wait.extend(self._wait_together(request))
        return wait

    def forget(self, request: Request) -> None:
        """Drops what was kept of its searches, since it has changed or closed."""
        self._searches.pop(request, None)
        self.mover.updates.forget(request)

    def _see_to_the_running(self, request: Request) -> None:
        if request.unsettled:
            self.mover.resettle(demand_of(request))
        if _may_move_together(request) and not self._is_only_longer(demand_of(request)):
            with self.budget.part():
                self._replace_all(request, replace(demand_of(request), may_evict=False))
        if not request.unsettled:
            self.forget(request)
            if request.is_rebalancing:
                with self.budget.part():
                    self.mover.rebalance(demand_of(request))

    def _serve_gang(self, request: Request, demand: Demand) -> None:
        """Places, updates or moves all of a gang, or none."""
        if request.is_broken:
            self.allocations.break_gang(request, PENDING)
        has_changed = bool(request.instances.count(PENDING, OUTDATED))
        if _is_held_up(request) or not request.needs_a_turn:
            return
        running = request.allocations.values()
        may_stay = has_changed and running and all(each.meta == request.meta for each in running)
        is_new_search = request not in self._searches
        if may_stay and is_new_search and (plan := plan_in_place(self.planner, demand)):
            self._update_all(request, plan)
            has_changed = False
        if (
            request.needs_a_turn
            and self._may_place_gang(request)
            and not (may_stay and self._is_only_longer(demand))
        ):
            may_evict = demand.may_evict and has_changed and not self.evictions.rooms(request)
            self._replace_all(request, replace(demand, may_evict=may_evict))
        if not request.needs_a_turn:
            self.forget(request)

    def _is_only_longer(self, demand: Demand) -> bool:
        """Whether the change is only a longer limit, for which it does not start again."""
        request = demand.request
        if request.startable or not request.instances.count(OUTDATED):
            return False
        with self.tx.trial(without=[first := request.placed()[0]]):
            return self.planner.is_only_longer(demand, first)

    def _may_place_gang(self, request: Request) -> bool:
        return not (_is_held_up(request) or request.pinned())

    def _wait_together(self, request: Request) -> Wait:
        running = request.placed()
        size, has_changed = len(running) + request.startable, bool(request.unplaced)
        demand = replace(demand_of(request), instances=size)
        demand.may_evict = has_changed and request.is_gang and not self.evictions.rooms(request)
        with self.tx.trial(without=running):
            wait = wait_for(self.planner, demand, running, size)
        if running:
            self.mover.updates.cohorts(request)  # So that room on its own nodes wakes it.
            if has_changed:
                wait.extend(doubts(self.planner, demand))  # It might be updated in place.
        return wait

    def _update_all(self, request: Request, plan: GangPlan) -> None:
        placed: list[Allocation] = []
        for indexes, placement in plan.placements:
            if old := request.allocations.get(indexes[0]):
                placed.append(self.allocations.resize(old, placement))
            else:
                placed += self.allocations.place(request, indexes, placement, announce=False)
        self.tx.edit(request).attempt = request.attempt or 1
        self.tx.announce(placed)

    def _replace_all(self, request: Request, demand: Demand) -> None:
        plan = plan_afresh(self.planner, demand, self._searches.setdefault(request, GangSearch()))
        del self._searches[request]
        self.budget.left -= len(request.allocations)
        if plan is None:
            return
        running = request.placed()
        moved = [] if request.instances.count(OUTDATED) or request.startable else running
        wanted = [(placement, len(indexes)) for indexes, placement in plan.placements]
        reason, ids = why_replaced(running), {old.index: old.id for old in running}
        if not self.evictions.make_room(request, plan.victims, wanted, moved, reason, running):
            if running and not request.allocations:  # Other items may be clean already.
                self._replace_all(request, replace(demand, may_evict=False))
            return
        for old in running:
            self.allocations.end(old, reason, PENDING)
        self.tx.edit(request).attempt += 1
        for indexes, placement in plan.placements:
            self.allocations.place(request, indexes, placement, ids.get(indexes[0]), announce=False)
        self.tx.announce(request.placed())


def _is_held_up(gang: Request) -> bool:
    """Whether some member has to leave, or to sit out a time, before the gang can be placed."""
    return gang.is_broken or gang.instances.count(BACKOFF, EVICTING, BOOKED) > 0


def _may_move_together(request: Request) -> bool:
    """With `same`, no instance can leave the others' domain alone, so all may have to."""
    is_small = len(request.allocations) + request.startable <= limits.GANG_COUNT
    return bool(
        request.requirements.same
        and is_small
        and request.unsettled
        and not request.pinned()
        and not request.instances.count(EVICTING)
    )
