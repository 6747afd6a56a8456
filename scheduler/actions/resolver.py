"""A resolve's turn, in which it is answered with the nearest instance or with a new one.

An instance that is still starting takes callers too, so a burst of callers starts no more instances
than it needs. During a rollout, `prefer_rtt_ms` alone starts no instance.
"""

import math
from functools import partial

from msgspec import structs

from scheduler.actions import callers, lifecycle, preempt, reserve, rollouts
from scheduler.actions.context import Context
from scheduler.model.entities import Allocation, Placement, Resolve, Service
from scheduler.policy import bandwidth
from scheduler.policy.demand import Demand
from scheduler.policy.filters.network import path_watches
from scheduler.policy.rules import Dependency
from scheduler.search.demands import demand_for_caller
from scheduler.search.planner import Plan
from scheduler.search.retry_conditions import RetryCondition, Source, Wait, wait_for, wait_for_links
from scheduler.specs.claims import Claim
from scheduler.specs.network import Need

SEARCH = 12  # In units of the budget, since each caller has paths of its own.
ONE_MORE = [(Claim("", 1), 1)]


def serve(ctx: Context, resolve: Resolve) -> None:
    """Finds or starts the resolve's instance, and publishes it once it may be used."""
    service = ctx.cell.services.get(resolve.query.service)
    if service is None:
        return
    need = service.need_of(resolve.query)
    ctx.budget.owed += 1
    if (instance := resolve.instance) is None:
        if (instance := _choose(ctx, service, resolve, need)) is None:
            return
        callers.bind(ctx, resolve, instance, need)
        if resolve.standing:
            reserve.give_up(ctx, resolve)
        if instance.id in service.table.outdated:
            ctx.enqueue(service.request)  # The instance's successor has one more caller to serve.
    callers.answer(ctx, resolve, service, need, ctx.service_index.rtt(need, instance.node))


def wait(ctx: Context, resolve: Resolve) -> Wait:
    """What a resolve lacks. Call it right after a turn that left the resolve waiting."""
    service = ctx.cell.services.get(resolve.query.service)
    if service is None or resolve.instance:
        return Wait()
    need = service.need_of(resolve.query)
    demand = demand_for_caller(service, need, resolve)
    wait = wait_for_instance(ctx, service, demand)
    if service.may_start:
        wait.extend(wait_for(ctx.planner, demand, (), 1))
    else:
        wait.conditions.append(RetryCondition(Source("start", service.spec.name), ONE_MORE))
    return wait


def wait_for_instance(ctx: Context, service: Service, demand: Demand) -> Wait:
    """What could let a running instance take the caller that a demand is for."""
    cell, need = ctx.cell, demand.requirements.network[-1]
    near = cell.paths.meeting(need, bandwidth.left_for(cell, demand))
    judges = [(("path", need), partial(cell.paths.meets, need))]
    wait = Wait(
        [RetryCondition(Source("instance", service.spec.name), ONE_MORE, nodes=near, judges=judges)]
    )
    wait.watch(path_watches(cell, need))
    if need.perf.least_mbps is not None:
        alone = structs.replace(
            demand, requirements=structs.replace(demand.requirements, network=(need,))
        )
        wait.extend(wait_for_links(cell, alone, is_for_one=True))
    if reserve.is_awaited_for(ctx, service.request):
        wait.watch({Dependency.HOLD: 0})
    return wait


def plan_instance(ctx: Context, service: Service, demand: Demand) -> Plan | None:
    """A plan for one more instance. Raises Interrupted."""
    ctx.budget.owed += SEARCH
    # A service evicts for only one new instance at a time.
    demand.may_evict &= not reserve.is_awaited_for(ctx, service.request)
    return ctx.planner.plan(demand)


def carry_out(
    ctx: Context, service: Service, demand: Demand, plan: Plan, replaces: Allocation | None = None
) -> Allocation | None:
    """Starts the planned instance, unless its victims must leave first."""
    if not preempt.make_room(ctx, demand.waiter, plan.victims, [(plan.placement, 1)]):
        return None
    return start(ctx, service, service.table.first_vacant, plan.placement, replaces)


def start(
    ctx: Context, service: Service, index: int, placement: Placement, replaces: Allocation | None
) -> Allocation:
    old = replaces.id if replaces else rollouts.first_without_successor(service)
    (instance,) = lifecycle.place(ctx, service.request, [index], placement, old)
    # An instance that was kept for `min_instances` may now end when it is idle.
    has_one_spare = service.spec.min_instances and service.spare == 1
    for each in service.request.placed() if has_one_spare else [instance]:
        callers.time_if_idle(ctx, service, each)
    rollouts.count_back_in(ctx, service)
    return instance


def _choose(ctx: Context, service: Service, resolve: Resolve, need: Need) -> Allocation | None:
    """A running instance, or else a new one, or else one that other callers avoid."""
    index = ctx.service_index

    def is_trusted(instance: Allocation) -> bool:
        return not callers.is_avoided(ctx, service, instance)

    if (found := index.nearest(service, resolve, need, is_trusted)) is None:
        started = _start_for(ctx, service, resolve, need, may_evict=True)
        if started or not ctx.avoided or reserve.is_awaited_for(ctx, service.request):
            return started
        return index.nearest(service, resolve, need)
    perf = need.perf
    if perf.prefer_rtt_ms is None or index.rtt(need, found.node) <= perf.prefer_rtt_ms:
        return found
    if service.is_rolling_out:  # A new instance may never start, and this one serves.
        return found
    limit = min(perf.prefer_rtt_ms, perf.given.get("max_rtt_ms", math.inf))
    near = structs.replace(need, perf=structs.replace(perf, max_rtt_ms=limit))
    if service.expects_start and (starting := index.nearest(service, resolve, near, is_trusted)):
        return starting
    return _start_for(ctx, service, resolve, near, may_evict=False) or found


def _start_for(
    ctx: Context, service: Service, resolve: Resolve, need: Need, *, may_evict: bool
) -> Allocation | None:
    if not service.may_start:
        return None
    demand = demand_for_caller(service, need, resolve)
    demand.may_evict = may_evict
    plan = plan_instance(ctx, service, demand)
    if started := plan and carry_out(ctx, service, demand, plan):
        resolve.reused = False
        if service.request.since is not None or service.request.unsettled:
            ctx.enqueue(service.request)  # The service may lack nothing now.
    return started or None
