"""Updating a request's running instances, and moving those that drain or upset its spread."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from scheduler.actions import lifecycle, preempt, reserve
from scheduler.actions.context import Context
from scheduler.actions.reserve import MOST_AWAITED
from scheduler.actions.updates import Cohort
from scheduler.model.entities import Allocation, Request
from scheduler.model.instances import EVICTING, OUTDATED
from scheduler.policy import balance
from scheduler.policy.demand import Demand
from scheduler.search.demands import demand_of, demands_in_place_of_own, demands_of
from scheduler.search.planner import Plan
from scheduler.search.retry_conditions import (
    NODES,
    Diagnosis,
    RetryCondition,
    Wait,
    diagnose,
    doubts,
    wait_for,
)

_FAILED_TRY = 4  # In units of the budget.


def resettle(ctx: Context, request: Request) -> None:
    """Updates the outdated instances, and moves those on draining nodes. Raises Interrupted."""
    if not request.alternatives:
        return
    cohorts = ctx.updates.cohorts(request)
    for cohort in cohorts:
        if cohort.is_in_doubt and not cohort.is_sweeping:
            cohort.sweep()
        with ctx.budget.part():
            _try_elsewhere(ctx, cohort)
        with ctx.budget.part():
            _try_the_untried(ctx, cohort)
    for cohort in cohorts:
        cohort.is_sweeping = False


def rebalance(ctx: Context, request: Request) -> None:
    """Makes the fewest moves that restore `max_skew` after a scale-down. Raises Interrupted."""
    while surplus := _surplus(ctx, request):
        ctx.budget.check()
        if request.instances.count(EVICTING):
            return  # One move at a time, since the next depends on where this one ends up.
        if not any(_balance(ctx, old) for old in surplus if old.may_go_out):
            return
    ctx.tx.edit(request).is_rebalancing = False


def wait(ctx: Context, request: Request) -> Wait:
    """What the instances that could not be updated or moved lack."""
    wait = Wait()
    if request.unsettled:
        cohorts = ctx.updates.cohorts(request)
        firsts = [(_first_free_to_move(each), each.is_in_doubt) for each in cohorts]
    else:
        firsts = [(each, True) for each in _surplus(ctx, request)[:1]]
    for old, is_in_doubt in firsts:
        if old is not None:
            demands = _replacing(ctx, old)
            with ctx.tx.trial(without=[old]):
                wait.extend(Wait.for_any(wait_for(ctx.planner, d, [old], 1) for d in demands))
        if is_in_doubt:
            wait.extend(Wait.for_any(doubts(ctx.planner, each) for each in demands_of(request)))
            if old and old.alternative is not None:  # Other instances may free more of a limit.
                wait.conditions.append(RetryCondition(NODES))
    return wait


def _try_elsewhere(ctx: Context, cohort: Cohort) -> None:
    """Updates or moves a cohort's instances by index, and stops at the first that fails."""
    for old in _members_to_try(cohort):
        if cohort.is_sweeping and old.index in cohort.untried:
            break  # The sweep comes to it next.
        if not old.is_pinned and (failure := _try(ctx, cohort, old)):
            if failure.has_room and not cohort.is_sweeping:
                cohort.sweep()
            break


def _try_the_untried(ctx: Context, cohort: Cohort) -> None:
    """Tries the instances whose own node has changed since they were last tried."""
    untried = cohort.untried
    while untried:
        if (own := cohort.member(untried.first)) is None:
            untried.remove(untried.first, untried.first + 1)
            continue
        if _must_await_successors(own):  # So must all instances that are not out already.
            own = next((each for each in cohort.members_out() if each.index in untried), None)
        if own is None or ((failure := _try(ctx, cohort, own)) and _stops_all(failure)):
            return


def _members_to_try(cohort: Cohort) -> Iterator[Allocation]:
    """A cohort's instances by index, without those that `max_unavailable` holds back."""
    for old in cohort.members():
        if _must_await_successors(old):
            yield from (each for each in cohort.members_out() if each.index > old.index)
            return
        yield old


def _must_await_successors(old: Allocation) -> bool:
    return not (old.may_go_out or _may_stay(old))


def _may_stay(old: Allocation) -> bool:
    """Whether an update in place could be all that an instance needs."""
    return old.state is OUTDATED and old.runs_the_latest


def _try(ctx: Context, cohort: Cohort, old: Allocation) -> Diagnosis | None:
    """Updates or moves one instance, or else says why not."""
    ctx.budget.check()
    demands, failure = _replacing(ctx, old), None
    if rooms := reserve.rooms_for(ctx, old.request):
        for demand in demands:
            demand.may_evict, demand.beside_own = False, old.state is not OUTDATED
            if demand.beside_own and len(rooms) >= MOST_AWAITED:
                demand.within = np.zeros(ctx.cell.table.size, np.bool_)
    with ctx.tx.trial(without=[old]):
        if (plan := _plan(ctx, demands, old)) is None:
            ctx.budget.left -= _FAILED_TRY * len(demands)
            failure = _diagnose(ctx, demands, old)
            cohort.is_in_doubt |= failure.has_room and not old.is_pinned
    if not (failure and _stops_all(failure)):
        is_like_its_neighbours = failure and not (
            failure.has_room or _may_differ_from_its_cohort(old)
        )
        cohort.tried(old.node.allocations.unordered() if is_like_its_neighbours else [old])
    if plan is not None:
        _carry_out(ctx, old, plan)
    return failure


def _plan(ctx: Context, demands: list[Demand], old: Allocation) -> Plan | None:
    """A plan for the evicted `old`. An update stays on its node if its own alternative can."""
    planner = ctx.planner
    own = planner.alternative_of(demands, old) if demands[0].may_stay else None
    if old.is_pinned or not old.may_go_out:
        return planner.in_place(own, old) if own else None
    if own and len(demands) > 1 and not old.is_drained:
        plan = planner.in_place(own, old)
        if plan or planner.is_only_longer(own, old):
            return plan
    return planner.plan_first(demands)


def _diagnose(ctx: Context, demands: list[Demand], old: Allocation) -> Diagnosis:
    """Why no alternative fits. It `has_room` if another instance of the cohort might do better."""
    found = [diagnose(ctx.planner, each, [old], 1) for each in demands]
    # An instance of another alternative gives back more or less of a limit that is short.
    is_mixed = old.alternative is not None and any(each.short for each in found)
    # An instance that may not go out was tried only in place, so its cohort must be tried again.
    has_room = is_mixed or not old.may_go_out or any(each.has_room for each in found)
    least_stuck = next((each for each in found if not each.incurable), found[0])
    return least_stuck._replace(has_room=has_room)


def _surplus(ctx: Context, request: Request) -> list[Allocation]:
    return balance.surplus(ctx.pipeline, demand_of(request))


def _balance(ctx: Context, old: Allocation) -> bool:
    """Moves an instance if that lowers the skew. Returns whether it did."""
    ctx.budget.left -= _FAILED_TRY
    pipeline, demand = ctx.pipeline, demand_of(old.request)
    before, demands = balance.excess(pipeline, demand), _replacing(ctx, old)
    with ctx.tx.trial(without=[old]):
        if (plan := ctx.planner.plan_first(demands)) is None:
            return False
        ctx.tx.allocate(old.request, [old.index], plan.placement, announce=False)
        if balance.excess(pipeline, demand) >= before:
            return False
    _carry_out(ctx, old, plan, "rebalanced")
    return True


def _carry_out(ctx: Context, old: Allocation, plan: Plan, reason: str | None = None) -> None:
    ctx.budget.left -= 2
    request, placement, is_move = old.request, plan.placement, old.state is not OUTDATED
    replaced, resized = ([], [old]) if plan.is_in_place else ([old], [])
    if not preempt.make_room(
        ctx,
        request,
        plan.victims,
        [(placement, 1)],
        replaced,
        resized=resized,
        is_move=is_move,
        reason=reason,
    ):
        return
    if not is_move and reserve.rooms_for(ctx, request):
        reserve.use(ctx, request, placement.node, 1)
    if plan.is_in_place:
        ctx.tx.announce([lifecycle.resize(ctx, old, placement)])
    else:
        lifecycle.place(ctx, request, [old.index], placement, old.id)


def _replacing(ctx: Context, old: Allocation) -> list[Demand]:
    is_outdated, may_stay = old.state is OUTDATED, _may_stay(old)
    # A move waits for room, and evicts nobody.
    demands = demands_in_place_of_own(ctx.cell, old.request, may_evict=is_outdated)
    return [replace(each, replaces=old, may_stay=may_stay) for each in demands]


def _first_free_to_move(cohort: Cohort) -> Allocation | None:
    return next((each for each in _members_to_try(cohort) if not each.is_pinned), None)


def _stops_all(failure: Diagnosis) -> bool:
    """Whether a quota or a pool stops every instance of the cohort alike."""
    return failure.incurable is not None and not failure.has_room


def _may_differ_from_its_cohort(allocation: Allocation) -> bool:
    has_items = any(grant.items for grant in allocation.grants + allocation.pools)
    return has_items or allocation.alternative is not None
