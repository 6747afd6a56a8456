"""The engine's one entry point, and its rules.

- It has no I/O, no clock and no randomness. The same inputs give the same changes.
- A step applies its commands, fires the timers that are due, serves the queue, and commits.
- Config and node commands come before request commands in a step. So every grant is judged
  against the capacities that the step ends with, which are the ones that Redis checks.
- A handler raises InvalidEvent before it changes anything.
- A step's changes refer to live objects: store them before the next step.
"""

from collections.abc import Container, Iterable

from scheduler.actions import bulk, syncs
from scheduler.actions.context import Context
from scheduler.cycle.loop import Cycle
from scheduler.engine import auditing, recovery
from scheduler.events import inbound
from scheduler.events.errors import InvalidEvent, clip, printable
from scheduler.events.outbound import Rejected
from scheduler.handlers import closing, config, ownership, resolves
from scheduler.handlers.table import HANDLERS
from scheduler.model.cell import Cell
from scheduler.model.changes import Changes
from scheduler.model.entities import Request, Waiter
from scheduler.model.options import EngineOptions
from scheduler.model.timers import Timer
from scheduler.policy import order
from scheduler.specs import catalog
from scheduler.specs.commands import Command, Input, Invalid, Origin, Restricted, subject_of
from scheduler.specs.nodes import NodeSpec
from scheduler.specs.requests import Upsert

_ABOUT_A_WAITER = (Upsert, catalog.ResolveSpec, inbound.Update, inbound.Release)
_EVENTS_PER_STEP = 2000  # The bound applies once to commands, and once to timers.
_MOST_BEHIND = 64  # Input waits once this many new waiters have had no turn by a step's end.


class Engine:
    def __init__(self, cell: Cell, now: float, options: EngineOptions | None = None) -> None:
        self.cell = cell
        options = options or EngineOptions(cell.strategy)
        cell.strategy, cell.queue_order = options.strategy, options.queue_order
        cell.max_grace, cell.now = options.max_grace, now
        cell.half_life, cell.min_run = options.half_life, options.min_run
        cell.history.keep, cell.history.usage_label = options.keep_history, options.usage_label
        cell.shares.clear()
        ctx = self._ctx = Context(cell, options)
        cycle = self._cycle = Cycle(ctx)
        self.focus = cycle.focus
        self._is_paused = self._is_behind = False
        order.rank_again(cell)
        recovery.resume(ctx)
        cycle.follow_changes()

    @property
    def has_work(self) -> bool:
        """Whether another step is due at once, even with no commands."""
        cell, cycle = self.cell, self._cycle
        has_chores = cell.listings or cell.history.next_due <= self._ctx.tx.now
        return self._is_paused or bool(has_chores) or cycle.queue.has_work or cycle.pending.has_work

    @property
    def next_due(self) -> float:
        """When a timer next needs a step. Reviews also need a step every second or so."""
        parts = self._ctx.timers, self._cycle.pending, self._cycle.holds, self.cell.history
        return min([each.next_due for each in parts])

    @property
    def wants_input(self) -> bool:
        """Whether the step in progress should be given more commands."""
        events = self._ctx.tx.event_count + self._ctx.listed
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
        requests in `to_park` are parked at their turn. After any exception, load a new engine.
        """
        ctx, cycle = self._ctx, self._cycle
        ctx.tx.begin(now)
        ctx.timers.now = now
        ctx.timers.heard_until = now if heard_until is None else heard_until
        ctx.budget.begin_step(ctx.options.work_per_step)
        cycle.to_park, self._is_behind = to_park, cycle.queue.has_new_waiters(_MOST_BEHIND)
        for sent, origin in inputs:
            if isinstance(sent, Restricted):
                command, ctx.sender = ownership.admit(self.cell, sent), sent.scope.tenant
            else:
                command, ctx.sender = sent, None
            is_audited = type(command) in auditing.ALWAYS_AUDITED
            if isinstance(command, _ABOUT_A_WAITER) and (waiter := self.cell.waiter(command.id)):
                self._answer_earlier_event(waiter, command)
                is_audited = auditing.is_audited(command, waiter)
            self._apply(command, origin, is_audited)
            cycle.follow_changes()
        has_fired_all = self._fire_timers()
        if done := bulk.run(ctx):
            closing.carry_on(ctx, done)
        cycle.follow_changes()
        self._is_paused = not (has_fired_all and self._run_cycle())
        if cycle.holds.news.is_any:
            cycle.review_holds()  # What is stored must be up to date, even if the cycle is paused.
            self._is_paused = True
        syncs.run(ctx)
        cycle.pending.publish()
        return ctx.tx.commit()

    def postpone_timers(self, start: float, end: float) -> None:
        """Extends the timers that wait for clients, by a time when clients could not be heard."""
        self._ctx.timers.postpone((start, end))

    def _fire_timers(self) -> bool:
        """Fires the timers that are due, up to a bound. Returns whether that was all of them."""
        ctx = self._ctx
        most_events = ctx.tx.event_count + _EVENTS_PER_STEP
        least_budget = ctx.budget.left - _EVENTS_PER_STEP
        for kind, subject in ctx.timers.due():
            if kind is Timer.WAIT:  # A request is told why it waited before it times out.
                self._cycle.pending.flush(self.cell.requests[subject])
            HANDLERS[kind](ctx, subject)
            self._cycle.follow_changes()
            if ctx.tx.event_count >= most_events or ctx.budget.left < least_budget:
                return False
        return True

    def _run_cycle(self, *, fires_timers: bool = True) -> bool:
        """Gives turns while the budget lasts. Returns whether no waiter is left to try."""
        ctx, cycle = self._ctx, self._cycle
        timers, budget, news = ctx.timers, ctx.budget, cycle.holds.news
        if self.cell.queue_order != "arrival":
            for waiter in filter(cycle.queue.__contains__, order.rank_again(self.cell)):
                ctx.enqueue(waiter)
        config.follow_links(ctx)
        resolves.follow_paths(ctx)
        cycle.follow_changes()
        cycle.queue.reorder()
        budget.left = max(budget.left, 1)  # The cycle makes progress however much the inputs cost.
        is_review_due = cycle.holds.next_due <= ctx.tx.now
        # A large release or scale-down comes first, so that the turns see all the room it frees.
        while not ctx.bulk:
            if fires_timers and timers.next_due <= timers.heard_until:
                if not self._fire_timers():
                    return False
            elif is_review_due or news.is_any:
                is_review_due, left = False, budget.left
                if not cycle.review_holds():
                    return False
                # A review must leave budget for a turn.
                budget.left = max(budget.left, min(left, 1))
            elif budget.left <= 0:
                return False
            elif not cycle.take_turn():
                return True
        return False

    def _answer_earlier_event(self, waiter: Waiter, command: Command) -> None:
        """Answers the earlier event for a waiter, before the next command for its id is applied.

        So each event gets its own answer, even if both events came in one batch.
        """
        queue = self._cycle.queue
        if isinstance(waiter, Request) and waiter.closing:
            is_repeated_release = isinstance(command, inbound.Release) and (
                command.token in (None, waiter.token)
            )
            if not (is_repeated_release or waiter.is_expiring):
                bulk.finish(self._ctx, waiter)
                closing.carry_on(self._ctx, waiter)
            return
        if waiter in queue.untried and waiter not in queue.unfinished:
            self._run_cycle(fires_timers=False)
        self._cycle.pending.flush(waiter)

    def _apply(self, command: Command, origin: Origin, is_audited: bool) -> None:
        if type(command) is Invalid:
            self._reject(command, origin)
            return
        handler = auditing.handle if is_audited else HANDLERS[type(command)]
        try:
            handler(self._ctx, command)
        except InvalidEvent as error:
            self._reject(_as_invalid(command, error), origin)

    def _reject(self, invalid: Invalid, origin: Origin) -> None:
        error = printable(clip(invalid.error, 2000))
        where = (origin.topic, origin.partition, origin.offset)
        whose = invalid.node, invalid.token, invalid.machine, self._ctx.sender
        self._ctx.tx.publish(Rejected(invalid.request, error, *where, *whose))


def _as_invalid(command: Command, error: InvalidEvent) -> Invalid:
    if isinstance(command, (*_ABOUT_A_WAITER, inbound.Renew)):
        return Invalid(str(error), request=command.id, token=command.token)
    if isinstance(command, NodeSpec):
        return Invalid(str(error), node=command.fingerprint.id, machine=command.fingerprint.machine)
    if isinstance(command, inbound.Heartbeat):
        return Invalid(str(error), node=command.id, machine=command.machine)
    return Invalid(f"{error}{subject_of(command)}")
