"""Updating a request's running instances, and moving those that drain or upset its spread."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from scheduler.actions.allocations import Allocations
from scheduler.actions.evictions import MOST_AWAITED, Evictions
from scheduler.model.entities import Allocation, Request
from scheduler.model.instances import EVICTING, OUTDATED, PENDING
from scheduler.model.transaction import Transaction
from scheduler.policy import balance
from scheduler.policy.demand import Demand
from scheduler.queue.updates import Cohort, Updates
from scheduler.search.budget import Budget
from scheduler.search.demands import demand_of
from scheduler.search.planner import Plan, Planner
from scheduler.search.retry_conditions import Diagnosis, Wait, diagnose, doubts, wait_for

_FAILED_TRY = 4  # In units of the budget.


@dataclass
class Mover:
    tx: Transaction
    planner: Planner
    allocations: Allocations
    updates: Updates
    budget: Budget
    evictions: Evictions

    def resettle(self, demand: Demand) -> None:
        """Updates the outdated instances, and moves those on draining nodes. Raises Interrupted."""
        cohorts = self.updates.cohorts(demand.request)
        for cohort in cohorts:
            if cohort.is_in_doubt and not cohort.is_sweeping:
                cohort.sweep()
            with self.budget.part():
                self._try_elsewhere(demand, cohort)
            with self.budget.part():
                self._try_the_untried(demand, cohort)
        for cohort in cohorts:
            cohort.is_sweeping = False

    def rebalance(self, demand: Demand) -> None:
        """Makes the fewest moves that restore `max_skew` after a scale-down. Raises Interrupted."""
        request, pipeline = demand.request, self.planner.pipeline
        while surplus := balance.surplus(pipeline, demand):
            self.budget.check()
            if request.instances.count(EVICTING):
                return  # One move at a time, since the next depends on where this one ends up.
            if not any(self._balance(demand, old) for old in surplus):
                return
        self.tx.edit(request).is_rebalancing = False

    def wait(self, request: Request) -> Wait:
        """What the instances that could not be updated or moved lack."""
        wait, demand = Wait(), demand_of(request)
        if request.unsettled:
            cohorts = self.updates.cohorts(request)
            firsts = [(_first_free_to_move(each), each.is_in_doubt) for each in cohorts]
        else:
            firsts = [(each, True) for each in balance.surplus(self.planner.pipeline, demand)[:1]]
        for old, is_in_doubt in firsts:
            if old is not None:
                with self.tx.trial(without=[old]):
                    wait.extend(wait_for(self.planner, _replacing(demand, old), [old], 1))
            if is_in_doubt:
                wait.extend(doubts(self.planner, demand))
        return wait

    def _try_elsewhere(self, demand: Demand, cohort: Cohort) -> None:
        """Tries one after another, up to the first that fails."""
        for old in () if cohort.is_sweeping else cohort.members():
            if not old.is_pinned and (failure := self._try(demand, cohort, old)):
                if failure.has_room:
                    cohort.sweep()
                break

    def _try_the_untried(self, demand: Demand, cohort: Cohort) -> None:
        untried = cohort.untried
        while untried:
            if (own := cohort.member(untried.first)) is None:
                untried.remove(untried.first, untried.first + 1)
            elif (failure := self._try(demand, cohort, own)) and _stops_all(failure):
                return

    def _try(self, demand: Demand, cohort: Cohort, old: Allocation) -> Diagnosis | None:
        """Updates or moves one instance, or else says why not."""
        self.budget.check()
        demand, failure = _replacing(demand, old), None
        if rooms := self.evictions.rooms(old.request):
            demand.may_evict, demand.beside_own = False, old.state is not OUTDATED
            if demand.beside_own and len(rooms) >= MOST_AWAITED:
                demand.within = np.zeros(self.tx.cell.table.size, np.bool_)
        with self.tx.trial(without=[old]):
            if old.is_pinned:
                plan = self.planner.in_place(demand, old) if demand.may_stay else None
            else:
                plan = self.planner.plan(demand)
            if plan is None:
                self.budget.left -= _FAILED_TRY
                failure = diagnose(self.planner, demand, [old], 1)
                cohort.is_in_doubt |= failure.has_room and not old.is_pinned
        if not (failure and _stops_all(failure)):
            is_like_its_neighbours = failure and not (failure.has_room or _has_items(old))
            cohort.tried(old.node.allocations.unordered() if is_like_its_neighbours else [old])
        if plan is not None:
            self._carry_out(old, plan, why_replaced([old]))
        return failure

    def _balance(self, demand: Demand, old: Allocation) -> bool:
        self.budget.left -= _FAILED_TRY
        pipeline = self.planner.pipeline
        before = balance.excess(pipeline, demand)
        with self.tx.trial(without=[old]):
            if (plan := self.planner.plan(_replacing(demand, old))) is None:
                return False
            self.tx.allocate(old.request, [old.index], plan.placement, announce=False)
            if balance.excess(pipeline, demand) >= before:
                return False
        self._carry_out(old, plan, "rebalanced")
        return True

    def _carry_out(self, old: Allocation, plan: Plan, reason: str) -> None:
        self.budget.left -= 2
        moved = [old] if old.state is not OUTDATED else []  # An update was asked for.
        if not self.evictions.make_room(
            old.request,
            plan.victims,
            [(plan.placement, 1)],
            moved,
            reason,
            () if plan.is_in_place else [old],
        ):
            return
        if not moved and self.evictions.rooms(old.request):
            self.evictions.use(old.request, plan.placement.node, 1)
        if plan.is_in_place:
            self.tx.announce([self.allocations.resize(old, plan.placement)])
        else:
            self.allocations.end(old, reason, PENDING)
            self.allocations.place(old.request, [old.index], plan.placement, old.id)


def why_replaced(allocations: list[Allocation]) -> str:
    return "drained" if any(each.is_drained for each in allocations) else "replaced"


def _replacing(demand: Demand, old: Allocation) -> Demand:
    is_outdated = old.state is OUTDATED
    may_stay = is_outdated and old.meta == old.request.meta
    # A move waits for room, and evicts nobody.
    return replace(demand, replaces=old, may_stay=may_stay, may_evict=is_outdated)


def _first_free_to_move(cohort: Cohort) -> Allocation | None:
    return next((each for each in cohort.members() if not each.is_pinned), None)


def _stops_all(failure: Diagnosis) -> bool:
    """Whether a quota or pool stops all of a cohort alike."""
    return failure.incurable is not None and not failure.has_room


def _has_items(allocation: Allocation) -> bool:
    return any(grant.items for grant in allocation.grants + allocation.pools)
