"""Starting and ending allocations for good, with what follows for the queue and the timers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import inf

from scheduler.actions.syncs import Syncs
from scheduler.events.inbound import Exited
from scheduler.model import edits
from scheduler.model.announcements import as_placed
from scheduler.model.entities import Allocation, Notice, Placement, Request, Resolve
from scheduler.model.instances import PENDING, InstanceState
from scheduler.model.item_status import Cleanup
from scheduler.model.timeline import BOOKING, Owner, owners_of
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.policy import grants
from scheduler.policy.eviction import is_young
from scheduler.queue.queue import Queue
from scheduler.queue.wakeups import Wakeups
from scheduler.search.budget import Budget
from scheduler.search.interruptions import interrupted_at

_VALUES_PER_UNIT = 16  # Of the budget.


@dataclass
class Allocations:
    tx: Transaction
    queue: Queue
    wakeups: Wakeups
    timers: Timers
    syncs: Syncs
    budget: Budget
    after_notice: Callable[[str], None] = lambda _: None  # When one that had it has ended.

    def place(
        self,
        request: Request,
        indexes: Sequence[int],
        placement: Placement,
        replaces: str | None = None,
        announce: bool = True,
    ) -> list[Allocation]:
        cell = self.tx.cell
        if cell.planned or cell.items.planned or cell.timelines.booked:
            made = self.tx.allocate(request, indexes, placement, replaces, announce=False)
            for each in made:
                each.interrupted_at = interrupted_at(cell, each)
            self.tx.announce(made if announce else ())
        else:
            made = self.tx.allocate(request, indexes, placement, replaces, announce)
        self._placed(made)
        return made

    def resize(self, old: Allocation, placement: Placement) -> Allocation:
        """Updates an allocation in place. The caller publishes it, once a gang is whole."""
        if self.tx.cell.listings:
            self.syncs.before_change(old)
        new = self.tx.resize(old, placement)
        new.interrupted_at = interrupted_at(self.tx.cell, new)
        self.timers.cancel(Timer.END, new.id)
        self._placed([new])
        self._freed(old)
        return new

    def end(
        self,
        allocation: Allocation,
        reason: str,
        then: InstanceState | None,
        by: str | None = None,
        report: Exited | None = None,
    ) -> None:
        """Releases an allocation, and moves its instance to the state `then`."""
        request = allocation.request
        if self.tx.cell.listings:
            self.syncs.before_change(allocation)
        if allocation.leaves_at != inf:
            self.timers.cancel(Timer.END, allocation.id)
            if reason == "failed" and allocation.is_out_of_time(self.tx.now):
                reason = "time_limit"
        if self.tx.cell.min_run:
            self.timers.cancel(Timer.MIN_RUN, allocation.id)
        is_dirty = self._begin_cleanup(allocation)
        self.tx.release(allocation, reason, by, None if request.closing else then, is_dirty, report)
        self._freed(allocation)
        if allocation.notice:
            self.after_notice(allocation.id)
        if request.body.spec.gang and _is_milestone(len(request.allocations)):
            self.tx.cell.touch(request.allocations.values())  # It is now a smaller victim.
        if allocation.node.down:
            self.timers.cancel(Timer.LOST_AFTER, allocation.id)
        if request.service:
            self._instance_ended(allocation)

    def requeue(
        self,
        allocations: Iterable[Allocation],
        reason: str,
        by: str | None = None,
        report: Exited | None = None,
    ) -> None:
        """Ends allocations whose instances should run again. A gang goes with any member."""
        losers: dict[Request, None] = {}
        for allocation in list(allocations):
            self.end(allocation, reason, PENDING, by, report)
            losers[allocation.request] = None
        for request in losers:
            if request.is_gang and not request.closing:
                self.break_gang(request, PENDING)
            self.queue.push(request)

    def break_gang(self, request: Request, then: InstanceState) -> None:
        """Ends a gang's members. It waits for those that are pinned or have notice."""
        for allocation in request.placed():
            if not (allocation.is_pinned or allocation.notice):
                self.end(allocation, "gang_broken", then)
        self.tx.edit(request).is_broken = bool(request.allocations)

    def expose(self, allocations: Iterable[Allocation]) -> None:
        """Acts on a change to who may evict these."""
        self.tx.cell.touch(allocations := list(allocations))
        self.wakeups.freed(allocations)

    def await_min_run(self, allocations: Iterable[Allocation]) -> None:
        cell = self.tx.cell
        for each in allocations:
            if is_young(cell, each):
                self.timers.at(Timer.MIN_RUN, each.id, (each.placed_at or 0.0) + cell.min_run)

    def min_run_passed(self, allocation_id: str) -> None:
        self.expose([self.tx.cell.allocations[allocation_id]])

    def end_with_notice(
        self,
        allocations: Sequence[Allocation],
        reason: str,
        by: str | None = None,
        deadline: float | None = None,
    ) -> None:
        """Gives notice to those with a grace, and requeues the rest. An earlier notice stands.

        The deadline is the end of each one's grace, unless it is given.
        """
        cell, at_once = self.tx.cell, []
        self.budget.left -= len(allocations)
        for each in allocations:
            if not each.notice and (grace := cell.grace_of(each.request)):
                self.give_notice(each, Notice(reason, deadline or self.tx.now + grace, by))
            elif not each.notice:
                at_once.append(each)
        gangs = {each.request: each.notice for each in allocations if each.request.is_gang}
        for gang, notice in gangs.items() if reason != "time_limit" else ():
            for each in gang.placed():
                if notice and not each.notice:
                    self.give_notice(each, Notice("gang_broken", notice.deadline))
        self.requeue(at_once, reason, by)

    def time(self, allocations: Sequence[Allocation]) -> None:
        """Sets the timers for the notice or the end of one request's allocations."""
        cell = self.tx.cell
        for each in allocations:
            if each.leaves_at != inf:
                lead = 0 if each.notice else cell.notice_of_limit(each)
                self.timers.at(Timer.END, each.id, each.leaves_at - lead)
        if (
            cell.timelines.booked
            and allocations
            and allocations[0].request.requirements.preemptible
        ):
            # A booking that they have run into may now owe someone notice.
            tenant = allocations[0].request.requirements.tenant
            for owner in dict.fromkeys(
                [o for each in allocations for o in owners_of(each, tenant)]
            ):
                if owner != ("tenant", tenant) or cell.tenants[tenant].quota:
                    self.schedule_booking_evictions(owner)
        for node in dict.fromkeys([a.node.id for a in allocations if a.request.requirements.grace]):
            if node in cell.planned or node in cell.cordons:
                self.timers.at(Timer.CORDON, node, self.tx.now)
        for each in allocations if cell.items.planned else ():
            for key in filter(cell.items.planned.__contains__, each.items):
                self.timers.at(Timer.CORDON, key, self.tx.now)

    def schedule_booking_evictions(self, owner: Owner) -> None:
        """Has the bookings of a node, pool or quota that start soon look at who is in their way."""
        cell, now = self.tx.cell, self.tx.now
        for kept in cell.timelines.of(owner).reservations:
            if kept.purpose is BOOKING and now < kept.start <= now + cell.max_grace:
                self.timers.at(Timer.MAKE_WAY, kept.waiter.id, now)

    def reopen(self, resolve: Resolve) -> None:
        """Takes a resolve off its instance, and queues it for a new answer."""
        self.wakeups.caller_left(resolve)
        edits.bind(self.tx, resolve, None)
        resolve.answered, resolve.reused = False, True
        self.queue.push(resolve)

    def _instance_ended(self, instance: Allocation) -> None:
        self.timers.cancel(Timer.IDLE, instance.id)
        for resolve in instance.resolves:
            self.reopen(resolve)
        if instance.request.since is not None or instance.request.unplaced:
            self.queue.push(instance.request)

    def _begin_cleanup(self, allocation: Allocation) -> bool:
        """Closes those of its items that must be cleaned. Returns whether there are any."""
        if dirty := self.tx.cell.to_clean(allocation):
            cleanup = Cleanup(as_placed(self.tx.cell, allocation), tuple(dirty))
            edits.set_cleanup(self.tx, allocation.id, cleanup)
            await_cleanup(self.timers, allocation.id, cleanup)
        return bool(dirty)

    def give_notice(self, allocation: Allocation, notice: Notice) -> None:
        if self.tx.cell.listings:
            self.syncs.before_change(allocation)
        self.tx.give_notice(allocation, notice)
        self.timers.at(Timer.END, allocation.id, allocation.leaves_at)
        self._freed(allocation)  # Its room can now be planned with.
        if allocation.request.service:
            self.queue.push(allocation.request)  # It no longer counts towards the minimum.

    def _placed(self, alike: list[Allocation]) -> None:
        first, timelines = alike[0], self.tx.cell.timelines
        self.budget.left -= len(alike)
        if first.request.body.spec.requirements.matches:
            self.budget.left -= self._values_ranked(first) // _VALUES_PER_UNIT
        self.budget.has_decided = True
        self.wakeups.placed(first, len(alike))
        if first.leaves_at != inf or first.request.body.spec.requirements.grace or timelines.booked:
            self.time(alike)
        if self.tx.cell.min_run:
            self.await_min_run(alike)

    def _values_ranked(self, allocation: Allocation) -> int:
        """At most how many values of its matches' labels there were to choose from."""
        wanted = allocation.request.requirements
        resources, found = grants.live(self.tx.cell, wanted, allocation.node), 0
        for match in wanted.matches:
            offered = [r.offer.items for i in match.members if (r := resources[i])]
            found += min([len(each.groups(match.label)) for each in offered if each], default=0)
        return found

    def _freed(self, allocation: Allocation) -> None:
        self.budget.has_decided = True
        self.wakeups.freed((allocation,))


def await_cleanup(timers: Timers, allocation: str, cleanup: Cleanup) -> None:
    for timeout in {timeout for _, timeout in cleanup.items}:
        timers.start(Timer.CLEANUP, (allocation, timeout), timeout)


def _is_milestone(size: int) -> bool:
    """True for all small sizes, and for larger ones about every sixteenth part."""
    return size % (1 << max(size.bit_length() - 5, 0)) == 0
