"""A service's own turn: moving drained instances, replacing outdated ones, keeping a minimum."""

from operator import attrgetter

from msgspec import structs

from scheduler.actions import callers, handover, preempt, reserve, resolver, rollouts
from scheduler.actions.context import Context
from scheduler.actions.reserve import awaits_cleanup
from scheduler.actions.resolver import SEARCH
from scheduler.model.entities import Allocation, Service
from scheduler.model.instances import MIGRATING
from scheduler.policy.demand import Demand
from scheduler.policy.reservations import with_present_shares
from scheduler.policy.rules import Dependency
from scheduler.search.budget import Interrupted
from scheduler.search.demands import demand_for_successor, demand_of, in_turn
from scheduler.search.retry_conditions import (
    NODES,
    RetryCondition,
    Source,
    Wait,
    diagnose,
    doubts,
    wait_for,
)

_MOST_STUCK = 8  # Once this many outdated instances find no successor, the rest are not tried.
_arrival = attrgetter("arrival")


def serve(ctx: Context, service: Service) -> None:
    """Moves drained instances, replaces outdated ones and starts missing ones.

    Raises Interrupted.
    """
    with ctx.budget.part():
        _migrate(ctx, service)
    were_out = len(service.out)
    with ctx.budget.part():
        _replace(ctx, service)
    while service.missing and service.may_start:
        ctx.budget.check()
        demand = demand_of(service.request)
        plan = resolver.plan_instance(ctx, service, demand)
        if not (plan and resolver.carry_out(ctx, service, demand, plan)):
            break
        reserve.give_up(ctx, service.request)
    if len(service.out) < were_out:
        raise Interrupted  # What max_unavailable held up may go in the next turn.


def wait(ctx: Context, service: Service) -> Wait:
    """What a service lacks. Call it right after a turn that left the service waiting."""
    request, wait = service.request, Wait()
    if request.unsettled:
        wait.extend(_wait_to_move(ctx, service))
    if service.missing and service.may_start:
        wait.extend(wait_for(ctx.planner, demand_of(request), (), 1))
    for old in in_turn(service)[:_MOST_STUCK]:
        demand = demand_for_successor(service, old)
        if old.callers:
            wait.extend(resolver.wait_for_instance(ctx, service, demand))
        if service.may_start_successor:
            wait.extend(wait_for(ctx.planner, demand, (), 1))
        # Each of the instance's other callers has needs of its own.
        wait.conditions.append(RetryCondition(Source("instance", service.spec.name)))
        wait.watch({Dependency.LINKS: 0, Dependency.PATHS: 0})
    if service.wanted:
        wait.conditions.append(RetryCondition(Source("start", service.spec.name)))
        is_awaited = request.standing or reserve.is_awaited_for(ctx, request)
        wait.watch({Dependency.HOLD: 0} if is_awaited else {})
    return wait


def _wait_to_move(ctx: Context, service: Service) -> Wait:
    request = service.request
    old = request.allocations[request.instances.in_state(MIGRATING).first]
    demand = _moving(ctx, demand_of(request), old)
    with ctx.tx.trial(without=[old]):
        wait = wait_for(ctx.planner, demand, [old], 1)
        has_room = diagnose(ctx.planner, demand, [old], 1).has_room
    if has_room:  # Some node has room, but not near the instance's callers.
        wait.extend(doubts(ctx.planner, demand_of(request)))
        wait.watch({Dependency.PATHS: 0, Dependency.LINKS: 0})
        claims = [(each, each.amount) for each in demand.requirements.claims]
        wait.conditions.append(RetryCondition(NODES, claims, nodes=ctx.cell.table.present()))
    return wait


def _migrate(ctx: Context, service: Service) -> None:
    """Moves instances off draining nodes. Those that are in use go within `max_unavailable`."""
    request, has_room = service.request, True
    is_held_up = request.unsettled and len(service.unavailable()) >= service.spec.max_unavailable
    for index in list(request.instances.in_state(MIGRATING)):
        if (old := request.allocations.get(index)) is None or old.state is not MIGRATING:
            continue
        is_in_use = bool(old.callers) or service.is_needed(old)
        # The instance's successor has yet to start, or would run a definition that has gone wrong.
        is_kept = old.id in service.table.successors or (
            service.pause is not None and old.id in service.table.outdated
        )
        if (is_in_use and (is_held_up or is_kept)) or (old.callers and not has_room):
            continue
        ctx.budget.check()
        if old.callers:
            has_room = _move_with_callers(ctx, service, old)
            continue
        if is_in_use:
            rollouts.take_out(ctx, service, old)
        preempt.move_out(ctx, [old], "drained")


def _move_with_callers(ctx: Context, service: Service, old: Allocation) -> bool:
    """Moves an instance to a node that serves its first caller. Returns whether any has room."""
    cell, request = ctx.cell, service.request
    demand = structs.replace(demand_for_successor(service, old), brought=())
    # Unlike in a rollout, all callers give their bandwidth back before the successor is placed.
    with cell.bandwidth.without([grant for each in old.resolves for grant in each.paths]):
        near, anywhere = _moving(ctx, demand, old), _moving(ctx, demand_of(request), old)
        with ctx.tx.trial(without=[old]):
            if (plan := ctx.planner.plan(near)) is None:
                return diagnose(ctx.planner, anywhere, [old], 1).has_room
    rollouts.take_out(ctx, service, old)
    # If the instance gets notice, its callers start another instance later.
    if preempt.move_out(ctx, [old], "drained", gives_notice=True):
        ctx.budget.left -= SEARCH
        is_stopping = handover.in_the_way(cell, [old], [(plan.placement, 1)])
        if not (is_stopping or awaits_cleanup(cell, plan.placement)):
            resolver.start(ctx, service, old.index, plan.placement, old)
    return True


def _replace(ctx: Context, service: Service) -> None:
    """Gives each outdated instance in turn a successor, and then hands its callers over."""
    stuck: set[Allocation] = set()
    while len(stuck) < _MOST_STUCK and service.table.outdated:
        if (old := next((each for each in in_turn(service) if each not in stuck), None)) is None:
            return
        if not stuck:
            ctx.budget.check()
        if old.id in service.table.successors or not old.callers:
            _hand_over(ctx, service, old)
        if service.is_replaceable(old) and not _start_successor(ctx, service, old):
            ctx.budget.end_if_decided()
            _hand_over(ctx, service, old)  # Other instances may have room for the callers.
            stuck.update([old] if service.is_replaceable(old) else ())
        ctx.budget.end_if_decided()  # The stuck instances may have a successor now.


def _start_successor(ctx: Context, service: Service, old: Allocation) -> bool:
    if not service.may_start_successor:
        return False
    budget, demand = ctx.budget, demand_for_successor(service, old)
    with budget.part():
        plan = resolver.plan_instance(ctx, service, demand)
    if is_started := bool(plan and resolver.carry_out(ctx, service, demand, plan, old)):
        reserve.give_up(ctx, service.request)
        budget.left -= SEARCH
    return is_started


def _hand_over(ctx: Context, service: Service, old: Allocation) -> None:
    """Moves an outdated instance's callers to started instances, and vacates it after the last."""
    index, budget = ctx.service_index, ctx.budget

    def is_ready(new: Allocation) -> bool:
        is_sound = not (new.id in service.table.outdated or callers.is_avoided(ctx, service, new))
        return is_sound and not new.notice and service.has_started(new, old)

    alike = [sorted(each.values(), key=_arrival) for each in (old.callers or {}).values()]
    for asking in sorted(alike, key=lambda each: each[0].arrival):
        need = service.need_of(asking[0].query)
        for resolve in asking:
            with ctx.cell.bandwidth.without(resolve.paths):
                new = index.nearest(service, resolve, need, is_ready)
            if new is None:
                break
            callers.bind(ctx, resolve, new, need)
            resolve.reused = True
            if resolve.answered:
                callers.answer(ctx, resolve, service, need, index.rtt(need, new.node))
            budget.left -= 1
            if old.callers:
                budget.check()
    if not old.callers:
        callers.vacate(ctx, old)


def _moving(ctx: Context, demand: Demand, old: Allocation) -> Demand:
    """The demand that moves `old`, with no evictions. Call it before the trial without `old`."""
    return structs.replace(with_present_shares(ctx.cell, demand), replaces=old, may_evict=False)
