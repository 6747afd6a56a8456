"""A resolve's turn, which the nearest instance or a new one answers."""

import math
from functools import partial

from msgspec import structs

from scheduler.actions import (
    callers,
    lifecycle,
    preempt,
    reserve,
)
from scheduler.actions.context import Context
from scheduler.model.entities import Allocation, Placement, Resolve, Service, Waiter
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
    instance = resolve.instance or ctx.service_index.nearest(service, resolve, need)
    rtt = ctx.service_index.rtt(need, instance.node) if instance else math.nan
    if resolve.instance is None:
        nearest = rtt if instance else None
        if started := _start_if_better(ctx, service, resolve, need, nearest):
            instance, rtt, resolve.reused = (
                started,
                ctx.service_index.rtt(need, started.node),
                False,
            )
            if service.request.since is not None:
                ctx.enqueue(service.request)  # It may lack no more.
        if instance is None:
            return
        callers.bind(ctx, resolve, instance, need)
        if resolve.standing:
            reserve.give_up(ctx, resolve)
    callers.answer(ctx, resolve, service, need, rtt)


def wait(ctx: Context, resolve: Resolve) -> Wait:
    """What a resolve lacks, whose turn has just left it waiting."""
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
    # Nobody is evicted for one while room is made for any.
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
    old = replaces.id if replaces else None
    (instance,) = lifecycle.place(ctx, service.request, [index], placement, old)
    # One of those that were kept as the minimum may now go.
    has_one_spare = service.spec.min_instances and service.spare == 1
    for each in service.request.placed() if has_one_spare else [instance]:
        callers.time_if_idle(ctx, service, each)
    return instance


def _start_if_better(
    ctx: Context,
    service: Service,
    resolve: Waiter,
    need: Need,
    nearest: float | None,
) -> Allocation | None:
    """Starts an instance, unless one that would do is `nearest` ms away and near enough."""
    perf = need.perf
    if nearest is not None:
        if perf.prefer_rtt_ms is None or nearest <= perf.prefer_rtt_ms:
            return None
        limit = min(perf.prefer_rtt_ms, perf.given.get("max_rtt_ms", math.inf))
        need = structs.replace(need, perf=structs.replace(perf, max_rtt_ms=limit))
    if not service.may_start:
        return None
    demand = demand_for_caller(service, need, resolve)
    demand.may_evict = nearest is None  # A preference evicts nobody.
    plan = plan_instance(ctx, service, demand)
    return carry_out(ctx, service, demand, plan) if plan else None
