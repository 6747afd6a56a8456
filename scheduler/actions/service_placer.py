"""A resolve's turn, which the nearest instance or a new one answers."""

import math
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from scheduler.actions.allocations import Allocations
from scheduler.actions.callers import Callers
from scheduler.actions.evictions import Evictions
from scheduler.model.entities import Allocation, Placement, Resolve, Service, Waiter
from scheduler.model.transaction import Transaction
from scheduler.policy import bandwidth
from scheduler.policy.demand import Demand
from scheduler.policy.filters.bandwidth import Bandwidth
from scheduler.policy.filters.network import path_watches
from scheduler.policy.rules import Dependency
from scheduler.search.demands import demand_for_caller
from scheduler.search.planner import Plan, Planner
from scheduler.search.retry_conditions import RetryCondition, Source, Wait, wait_for, wait_for_links
from scheduler.search.service_index import ServiceIndex
from scheduler.specs.claims import Claim
from scheduler.specs.network import Need

SEARCH = 12  # In units of the budget, since each caller has paths of its own.
ONE_MORE = [(Claim("", 1), 1)]


@dataclass
class ServicePlacer:
    tx: Transaction
    planner: Planner
    index: ServiceIndex
    allocations: Allocations
    callers: Callers
    evictions: Evictions

    def serve(self, resolve: Resolve) -> None:
        """Finds or starts the resolve's instance, and publishes it once it may be used."""
        service = self.tx.cell.services.get(resolve.query.service)
        if service is None:
            return
        need = service.need_of(resolve.query)
        self.planner.budget.owed += 1
        instance = resolve.instance or self.index.nearest(service, resolve, need)
        rtt = self.index.rtt(need, instance.node) if instance else math.nan
        if resolve.instance is None:
            nearest = rtt if instance else None
            if started := self._start_if_better(service, resolve, need, nearest):
                instance, rtt, resolve.reused = started, self.index.rtt(need, started.node), False
                if service.request.since is not None:
                    self.allocations.queue.push(service.request)  # It may lack no more.
            if instance is None:
                return
            self.callers.bind(resolve, instance, need)
            if resolve.standing:
                self.evictions.give_up(resolve)
        self.callers.answer(resolve, service, need, rtt)

    def wait(self, resolve: Resolve) -> Wait:
        """What a resolve lacks, whose turn has just left it waiting."""
        service = self.tx.cell.services.get(resolve.query.service)
        if service is None or resolve.instance:
            return Wait()
        need = service.need_of(resolve.query)
        demand = demand_for_caller(service, need, resolve)
        wait = self.wait_for_instance(service, demand)
        if service.may_start:
            wait.extend(wait_for(self.planner, demand, (), 1))
        else:
            wait.conditions.append(RetryCondition(Source("start", service.spec.name), ONE_MORE))
        return wait

    def wait_for_instance(self, service: Service, demand: Demand) -> Wait:
        """What could let a running instance take the caller that a demand is for."""
        cell, need = self.tx.cell, demand.requirements.network[-1]
        near = cell.paths.meeting(need, bandwidth.left_for(cell, demand))
        judges = [(("path", need), partial(cell.paths.meets, need))]
        wait = Wait(
            [
                RetryCondition(
                    Source("instance", service.spec.name), ONE_MORE, nodes=near, judges=judges
                )
            ]
        )
        wait.watch(path_watches(cell, need))
        if need.perf.least_mbps is not None:
            alone = structs.replace(
                demand, requirements=structs.replace(demand.requirements, network=(need,))
            )
            wait.extend(wait_for_links([Bandwidth(cell, alone, need)], is_for_one=True))
        if self.evictions.is_awaited_for(service.request):
            wait.watch({Dependency.HOLD: 0})
        return wait

    def plan(self, service: Service, demand: Demand) -> Plan | None:
        """A plan for one more instance. Raises Interrupted."""
        self.planner.budget.owed += SEARCH
        # Nobody is evicted for one while room is made for any.
        demand.may_evict &= not self.evictions.is_awaited_for(service.request)
        return self.planner.plan(demand)

    def carry_out(
        self, service: Service, demand: Demand, plan: Plan, replaces: Allocation | None = None
    ) -> Allocation | None:
        """Starts the planned instance, unless its victims must leave first."""
        if not self.evictions.make_room(demand.waiter, plan.victims, [(plan.placement, 1)]):
            return None
        return self.start(service, service.table.first_vacant, plan.placement, replaces)

    def start(
        self, service: Service, index: int, placement: Placement, replaces: Allocation | None
    ) -> Allocation:
        old = replaces.id if replaces else None
        (instance,) = self.allocations.place(service.request, [index], placement, old)
        self.planner.selector.learn(service.spec.requirements, 1)
        # One of those that were kept as the minimum may now go.
        has_one_spare = service.spec.min_instances and service.spare == 1
        for each in service.request.placed() if has_one_spare else [instance]:
            self.callers.time_if_idle(service, each)
        return instance

    def _start_if_better(
        self,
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
        plan = self.plan(service, demand)
        return self.carry_out(service, demand, plan) if plan else None
