"""A service's own turn: moving drained instances, replacing outdated ones, keeping a minimum."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from msgspec import structs

from scheduler.actions.allocations import Allocations
from scheduler.actions.callers import Callers
from scheduler.actions.evictions import awaits_cleanup
from scheduler.actions.service_placer import SEARCH, ServicePlacer
from scheduler.model.entities import Allocation, Service
from scheduler.model.instances import MIGRATING
from scheduler.model.transaction import Transaction
from scheduler.policy.demand import Demand
from scheduler.policy.rules import Dependency
from scheduler.search.demands import beside_callers, demand_of, in_turn
from scheduler.search.planner import Planner
from scheduler.search.retry_conditions import (
    NODES,
    RetryCondition,
    Source,
    Wait,
    diagnose,
    doubts,
    wait_for,
)

_MOST_STUCK = 8  # Outdated instances that find no successor, after which the rest wait for them.
_arrival = attrgetter("arrival")


@dataclass
class ServiceUpkeep:
    tx: Transaction
    planner: Planner
    placer: ServicePlacer
    allocations: Allocations
    callers: Callers

    def serve(self, service: Service) -> None:
        """Raises Interrupted."""
        with self.planner.budget.part():
            self._migrate(service)
        with self.planner.budget.part():
            self._replace(service)
        while service.missing and service.may_start:
            self.planner.budget.check()
            demand = demand_of(service.request)
            plan = self.placer.plan(service, demand)
            if not (plan and self.placer.carry_out(service, demand, plan)):
                break
            self.placer.evictions.give_up(service.request)

    def wait(self, service: Service) -> Wait:
        """What a service lacks, whose turn has just left it waiting."""
        request, wait = service.request, Wait()
        if request.unsettled:
            wait.extend(self._wait_to_move(service))
        if service.missing and service.may_start:
            wait.extend(wait_for(self.planner, demand_of(request), (), 1))
        for old in () if service.awaited() else in_turn(service)[:_MOST_STUCK]:
            with beside_callers(self.tx.cell, service, old) as demand:
                wait.extend(self.placer.wait_for_instance(service, demand))
                if service.may_start_successor:
                    wait.extend(wait_for(self.planner, demand, (), 1))
            # Each of its other callers has needs of its own.
            wait.conditions.append(RetryCondition(Source("instance", service.spec.name)))
            wait.watch({Dependency.LINKS: 0, Dependency.PATHS: 0})
        if service.wanted:
            wait.conditions.append(RetryCondition(Source("start", service.spec.name)))
            wait.watch({Dependency.HOLD: 0} if request.standing else {})
        return wait

    def _wait_to_move(self, service: Service) -> Wait:
        request = service.request
        old = request.allocations[request.instances.in_state(MIGRATING).first]
        with self.tx.trial(without=[old]):
            demand = _moving(demand_of(request), old)
            wait = wait_for(self.planner, demand, [old], 1)
            has_room = diagnose(self.planner, demand, [old], 1).has_room
        if has_room:  # But not near its callers.
            wait.extend(doubts(self.planner, demand_of(request)))
            wait.watch({Dependency.PATHS: 0, Dependency.LINKS: 0})
            claims = [(each, each.amount) for each in demand.requirements.claims]
            wait.conditions.append(
                RetryCondition(NODES, claims, nodes=self.tx.cell.table.present())
            )
        return wait

    def _migrate(self, service: Service) -> None:
        """Moves instances off draining nodes, to where their first caller is still served."""
        cell, request, has_room = self.tx.cell, service.request, True
        for index in list(request.instances.in_state(MIGRATING)):
            if (old := request.allocations.get(index)) is None or old.state is not MIGRATING:
                continue
            if not old.callers:
                self.allocations.end(old, "drained", None)
                continue
            if not has_room:
                continue
            self.planner.budget.check()
            with self.tx.trial(without=[old]), beside_callers(cell, service, old) as demand:
                plan = self.planner.plan(_moving(demand, old))
                if plan is None:
                    anywhere = _moving(demand_of(request), old)
                    has_room = diagnose(self.planner, anywhere, [old], 1).has_room
            if plan and cell.grace_of(request):
                # Its callers then start another.
                self.allocations.end_with_notice([old], "drained")
            elif plan:
                self.planner.budget.left -= SEARCH
                self.allocations.end(old, "drained", None)
                if not awaits_cleanup(cell, plan.placement):
                    self.placer.start(service, index, plan.placement, old)

    def _replace(self, service: Service) -> None:
        """Gives each outdated instance in turn a successor, and then hands its callers over."""
        stuck: set[Allocation] = set()
        while len(stuck) < _MOST_STUCK and service.table.outdated and not service.awaited():
            if (
                old := next((each for each in in_turn(service) if each not in stuck), None)
            ) is None:
                return
            if not stuck or self.planner.budget.has_decided:
                self.planner.budget.check()
            if old.id in service.table.successors:
                self._hand_over(service, old)
            if old.callers and not self._start_successor(service, old):
                self._hand_over(service, old)  # Others may have room for them.
                stuck.update([old] if old.callers else ())

    def _start_successor(self, service: Service, old: Allocation) -> bool:
        if not service.may_start_successor:
            return False
        budget = self.planner.budget
        with beside_callers(self.tx.cell, service, old) as demand, budget.part():
            plan = self.placer.plan(service, demand)
        if is_started := bool(plan and self.placer.carry_out(service, demand, plan, old)):
            self.placer.evictions.give_up(service.request)
            budget.left -= SEARCH
        return is_started

    def _hand_over(self, service: Service, old: Allocation) -> None:
        """Answers its callers again, each with an instance that has started. The last ends it."""
        index, budget = self.placer.index, self.planner.budget
        is_ready = partial(service.has_started, old=old)
        alike = [sorted(each.values(), key=_arrival) for each in (old.callers or {}).values()]
        for asking in sorted(alike, key=lambda each: each[0].arrival):
            need = service.need_of(asking[0].query)
            for resolve in asking:
                with self.tx.cell.bandwidth.without(resolve.paths):
                    new = index.nearest(service, resolve, need, is_ready)
                if new is None:
                    break
                self.callers.bind(resolve, new, need)
                resolve.reused = True
                if resolve.answered:
                    self.callers.answer(resolve, service, need, index.rtt(need, new.node))
                budget.left -= 1
                if old.callers:
                    budget.check()
        if not old.callers:
            self.callers.vacate(old)


def _moving(demand: Demand, old: Allocation) -> Demand:
    return structs.replace(demand, replaces=old, may_evict=False)
