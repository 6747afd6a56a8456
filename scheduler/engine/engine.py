"""The engine's one entry point, and its rules.

- It has no I/O, no clock and no randomness. The same inputs give the same changes.
- A step applies its commands, fires the timers that are due, serves the queue, and commits.
- Config and node commands come before request commands in a step. So every grant is judged
  against the capacities that the step ends with, which are the ones that Redis checks.
- A handler raises InvalidEvent before it changes anything.
- A step's changes refer to live objects: store them before the next step.
"""

from collections.abc import Callable, Container, Hashable, Iterable
from typing import Any

from scheduler.actions.allocations import Allocations
from scheduler.actions.bookings import Bookings
from scheduler.actions.bulk import Bulk
from scheduler.actions.callers import Callers
from scheduler.actions.evictions import Evictions
from scheduler.actions.holds import Holds
from scheduler.actions.mover import Mover
from scheduler.actions.placer import Placer
from scheduler.actions.reserver import Reserver
from scheduler.actions.service_placer import ServicePlacer
from scheduler.actions.service_upkeep import ServiceUpkeep
from scheduler.actions.syncs import Syncs
from scheduler.engine import recovery
from scheduler.engine.cycle import Cycle
from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, clip, printable
from scheduler.events.outbound import Rejected
from scheduler.handlers import ownership
from scheduler.handlers.cleanups import Cleanups
from scheduler.handlers.closing import Closing
from scheduler.handlers.config import Config
from scheduler.handlers.cordons import Cordons
from scheduler.handlers.dependencies import Dependencies
from scheduler.handlers.exits import Exits
from scheduler.handlers.nodes import Nodes
from scheduler.handlers.requests import Requests
from scheduler.handlers.resolves import Resolves
from scheduler.handlers.services import Services
from scheduler.model.cell import Cell
from scheduler.model.changes import Changes
from scheduler.model.entities import Request, Waiter
from scheduler.model.options import EngineOptions
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.policy import order
from scheduler.policy.pipeline import Pipeline
from scheduler.queue.focus import Focus
from scheduler.queue.pending_events import PendingEvents
from scheduler.queue.queue import Queue
from scheduler.queue.updates import Updates
from scheduler.queue.wakeups import Wakeups
from scheduler.search.budget import Budget
from scheduler.search.planner import Planner
from scheduler.search.service_index import ServiceIndex
from scheduler.specs import catalog, network, quotas
from scheduler.specs.commands import Command, FromTenant, Input, Invalid, Origin, subject_of
from scheduler.specs.nodes import CordonState, ItemCordon, NodeSpec
from scheduler.specs.requests import Upsert

_ABOUT_A_WAITER = (Upsert, catalog.ResolveSpec, inbound.Release)
_EVENTS_PER_STEP = 2000  # From commands, and again from timers.
_MOST_BEHIND = 64  # Arrivals that have had no turn by a step's end, before input has to wait.


class Engine:
    def __init__(self, cell: Cell, now: float, options: EngineOptions | None = None) -> None:
        self.cell = cell
        options = options or EngineOptions(cell.strategy)
        cell.strategy, cell.queue_order = options.strategy, options.queue_order
        cell.max_grace, cell.now = options.max_grace, now
        cell.half_life, cell.min_run = options.half_life, options.min_run
        cell.history.keep = options.keep_history
        cell.shares.clear()
        tx = self._tx = Transaction(cell)
        timers = self._timers = Timers(now, lambda name: cell.requests[name].arrival)
        budget = self._budget = Budget()
        pipeline, index = Pipeline(cell), ServiceIndex(cell)
        planner = Planner(tx, pipeline, budget)
        wakeups, updates = Wakeups(cell), Updates()
        self._wakeups, self._queue = wakeups, (queue := Queue(pipeline, wakeups, updates))
        focus = self.focus = Focus()
        pending = PendingEvents(tx, pipeline, queue, wakeups, focus, options.publishes_pending)
        reserver = Reserver(tx, queue, wakeups, pending)
        self._pending, self._work_per_step = pending, options.work_per_step
        syncs = self._syncs = Syncs(tx, options.instances_per_step)
        allocations = Allocations(tx, queue, wakeups, timers, syncs, budget)
        evictions = Evictions(tx, queue, updates, allocations, reserver)
        self._holds = Holds(planner, reserver, evictions, timers, options)
        bookings = Bookings(planner, queue, timers, allocations, reserver)
        bulk = self._bulk = Bulk(tx, timers, allocations, options.instances_per_step)
        mover = Mover(tx, planner, allocations, updates, budget, evictions)
        placer = Placer(tx, planner, allocations, mover, budget, evictions, bookings, queue)
        callers = Callers(tx, queue, timers, allocations)
        service_placer = ServicePlacer(tx, planner, index, allocations, callers, evictions)
        placers = (
            placer,
            service_placer,
            ServiceUpkeep(tx, planner, service_placer, allocations, callers),
        )
        basics = tx, queue, timers, pending, evictions, allocations
        resolves = self._resolves = Resolves(*basics, callers)
        after = Dependencies(tx, queue, wakeups)
        closing = self._closing = Closing(*basics, resolves, placer, bulk, bookings, after)
        requests = Requests(*basics, closing, placer, bulk, planner.selector, bookings, after)
        services = Services(tx, queue, timers, evictions, allocations, closing, requests, resolves)
        cordons = Cordons(tx, queue, wakeups, timers, allocations, bookings, updates)
        cleanups, waking = Cleanups(tx, timers, cordons, evictions), (tx, queue, wakeups, timers)
        nodes = Nodes(*waking, allocations, resolves, syncs, cordons, bookings, evictions, cleanups)
        exits = Exits(*waking, allocations, closing, bookings)
        config = self._config = Config(*waking, resolves, bookings, allocations)
        self._cycle = Cycle(queue, wakeups, budget, *placers, pending, closing, evictions, focus)
        # By the type of a command, or the kind of a timer.
        self._handlers: dict[type | Timer, Callable[[Any], None]] = {
            NodeSpec: nodes.upsert,
            CordonState: cordons.set,
            ItemCordon: cordons.set_for_item,
            inbound.Cleaned: cleanups.cleaned,
            inbound.Heartbeat: nodes.heartbeat,
            inbound.RemoveNode: nodes.remove,
            inbound.Sync: nodes.sync,
            inbound.Started: exits.started,
            inbound.Exited: exits.exited,
            network.Measurements: config.record_links,
            Upsert: requests.upsert,
            inbound.Release: closing.release,
            inbound.Renew: closing.renew,
            catalog.ResolveSpec: resolves.upsert,
            catalog.ServiceSpec: services.upsert,
            quotas.QuotaSpec: config.set_quota,
            catalog.PoolSpec: config.set_pool,
            inbound.RemoveService: services.remove,
            inbound.RemoveQuota: config.remove_quota,
            inbound.RemovePool: config.remove_pool,
            Timer.NODE_TTL: nodes.ttl_passed,
            Timer.DRAIN_DEADLINE: cordons.deadline_passed,
            Timer.CORDON: cordons.time_passed,
            Timer.CLEANUP: cleanups.timed_out,
            Timer.START: bookings.time_passed,
            Timer.MAKE_WAY: bookings.make_way,
            Timer.REBOOK: bookings.look_again,
            Timer.END: exits.end_passed,
            Timer.MIN_RUN: allocations.min_run_passed,
            Timer.LOST_AFTER: nodes.lost_after_passed,
            Timer.LINK_TTL: config.link_expired,
            Timer.REQUEST_TTL: closing.ttl_passed,
            Timer.WAIT: closing.wait_passed,
            Timer.FORGET: closing.forget,
            Timer.RETRY: exits.delay_passed,
            Timer.FORGIVE: exits.forgive,
            Timer.IDLE: callers.idle_passed,
        }
        self._is_paused = self._is_behind = False
        order.rank_again(cell)
        recovery.resume(allocations, bulk, planner.selector)

    @property
    def has_work(self) -> bool:
        """Whether another step is due at once, even with no commands."""
        is_left = self.cell.listings or self.cell.history.next_due <= self._tx.now
        return self._is_paused or bool(is_left) or self._queue.has_work or self._pending.has_work

    @property
    def next_due(self) -> float:
        """When a step is next needed for a timer. Reviews need one every second or so besides."""
        parts = self._timers, self._pending, self._holds, self.cell.history
        return min([each.next_due for each in parts])

    @property
    def version(self) -> Hashable:
        """A value that changes when a view of the cell is out of date."""
        return self._wakeups.version, self.cell.seq

    @property
    def wants_input(self) -> bool:
        """Whether the step in progress should be given more commands."""
        events = self._tx.event_count + self._syncs.listed
        return events < _EVENTS_PER_STEP and not self._is_behind

    def step(
        self,
        inputs: Iterable[Input],
        now: float,
        heard_until: float | None = None,
        to_park: Container[str] = (),
    ) -> Changes:
        """Decides one batch, and returns what to store and publish.

        Timers fire up to `heard_until`, before which every event is known to have been read. The
        requests in `to_park` are set aside at their turn. After any exception, load a new engine.
        """
        timers = self._timers
        self._tx.begin(now)
        timers.now = now
        timers.heard_until = now if heard_until is None else heard_until
        self._budget.begin_step(self._work_per_step)
        self._cycle.to_park, self._is_behind = to_park, self._queue.has_new_waiters(_MOST_BEHIND)
        for sent, origin in inputs:
            command = ownership.admit(self.cell, sent) if isinstance(sent, FromTenant) else sent
            if isinstance(command, _ABOUT_A_WAITER) and (waiter := self.cell.waiter(command.id)):
                self._answer_earlier(waiter, command)
            self._apply(command, origin)
        has_fired_all = self._fire_timers()
        self._bulk.run(self._closing.carry_on)
        self._is_paused = not (has_fired_all and self._run_cycle())
        if self._wakeups.has_hold_news:
            self._holds.review()  # What is stored must be up to date, even if the cycle is paused.
            self._is_paused = True
        self._syncs.run()
        self._pending.publish()
        return self._tx.commit()

    def postpone_timers(self, start: float, end: float) -> None:
        """Leaves a time in which clients could not be heard out of every timer."""
        self._timers.postpone((start, end))

    def _fire_timers(self) -> bool:
        """Fires the timers that are due, up to a bound. Returns whether that was all of them."""
        most = self._tx.event_count + _EVENTS_PER_STEP
        least = self._budget.left - _EVENTS_PER_STEP
        for kind, subject in self._timers.due():
            self._handlers[kind](subject)
            if self._tx.event_count >= most or self._budget.left < least:
                return False
        return True

    def _run_cycle(self, *, fires_timers: bool = True) -> bool:
        """Gives turns while the budget lasts. Returns whether the cycle has come to rest."""
        wakeups, holds, timers, budget = self._wakeups, self._holds, self._timers, self._budget
        if self.cell.queue_order != "arrival":
            for waiter in filter(self._queue.__contains__, order.rank_again(self.cell)):
                self._queue.push(waiter)
        self._queue.reorder()
        self._config.follow_links()
        self._resolves.follow_paths()
        budget.left = max(budget.left, 1)  # However much the inputs took, the cycle gets further.
        is_review_due = holds.next_due <= self._tx.now
        # A large release or scale-down comes first, so that the turns see all the room it frees.
        while not self._bulk.requests:
            if fires_timers and timers.next_due <= timers.heard_until:
                if not self._fire_timers():
                    return False
            elif is_review_due or wakeups.has_hold_news:
                is_review_due, left = False, budget.left
                if not holds.review():
                    return False
                budget.left = max(budget.left, min(left, 1))  # A review alone is no progress.
            elif budget.left <= 0:
                return False
            elif not self._cycle.take_turn():
                return True
        return False

    def _answer_earlier(self, waiter: Waiter, command: Command) -> None:
        """Gives an earlier event for this id its own answer, however the two were batched."""
        if isinstance(waiter, Request) and waiter.closing:
            if not (isinstance(command, inbound.Release) and command.token in (None, waiter.token)):
                self._bulk.finish(waiter)
                self._closing.carry_on(waiter)
            return
        if waiter in self._queue.untried and waiter not in self._queue.unfinished:
            self._run_cycle(fires_timers=False)
        self._pending.flush(waiter)

    def _apply(self, command: Command, origin: Origin) -> None:
        if type(command) is Invalid:
            self._reject(command, origin)
            return
        try:
            self._handlers[type(command)](command)
        except InvalidEvent as error:
            self._reject(_as_invalid(command, error), origin)

    def _reject(self, invalid: Invalid, origin: Origin) -> None:
        error = printable(clip(invalid.error, 2000))
        where = (origin.topic, origin.partition, origin.offset)
        self._tx.publish(Rejected(invalid.request, error, *where, invalid.node, invalid.token))


def _as_invalid(command: Command, error: InvalidEvent) -> Invalid:
    if isinstance(command, Upsert | catalog.ResolveSpec):
        return Invalid(str(error), request=command.id, token=command.token)
    if isinstance(command, NodeSpec):
        return Invalid(str(error), node=command.fingerprint.id)
    return Invalid(f"{error}{subject_of(command)}")
