"""The engine's one entry point, and its rules.

- It has no I/O, no clock and no randomness. The same inputs give the same outcomes.
- A step applies its commands, fires the timers that are due, and then serves the queue.
- Config and node commands come before request commands in a step. So every grant is judged
  against the capacities that the step ends with, which are the ones that Redis checks.
- A handler raises InvalidEvent before it changes anything.
- An outcome refers to live objects: store it before the next step.
"""

from collections.abc import Callable, Iterable
from typing import Any

from scheduler.engine import (
    allocations,
    closing,
    config,
    exits,
    nodes,
    recovery,
    requests,
    resolves,
    services,
)
from scheduler.engine.context import Context, Policy
from scheduler.engine.dispatch import settle
from scheduler.engine.holds import Holds
from scheduler.engine.journal import Outcome
from scheduler.engine.notices import Notices
from scheduler.engine.timers import Timer
from scheduler.events import inbound
from scheduler.events.durations import timestamp
from scheduler.events.errors import InvalidEvent, clip, printable
from scheduler.events.outbound import Rejected
from scheduler.model.cell import Cell
from scheduler.specs import catalog, network
from scheduler.specs.commands import Command, Input, Invalid, Origin
from scheduler.specs.nodes import Admission, Announce
from scheduler.specs.requests import Upsert

Handler = Callable[[Context, Any], None]

_COMMANDS: dict[type, Handler] = {
    Announce: nodes.announce,
    Admission: nodes.admit,
    inbound.Heartbeat: nodes.heartbeat,
    inbound.RemoveNode: nodes.remove,
    inbound.Sync: nodes.sync,
    inbound.Started: exits.started,
    inbound.Exited: exits.exited,
    network.Readings: config.record_links,
    Upsert: requests.upsert,
    inbound.Release: closing.release,
    inbound.Renew: closing.renew,
    catalog.Inquiry: resolves.inquire,
    catalog.ServiceSpec: services.define,
    catalog.QuotaSpec: config.set_quota,
    catalog.PoolSpec: config.set_pool,
    inbound.RemoveService: services.remove,
    inbound.RemoveQuota: config.remove_quota,
    inbound.RemovePool: config.remove_pool,
}
_TIMERS: dict[Timer, Handler] = {
    Timer.NODE_TTL: nodes.ttl_passed,
    Timer.DRAIN_DEADLINE: nodes.deadline_passed,
    Timer.LOST_AFTER: nodes.grace_passed,
    Timer.LINK_TTL: config.link_expired,
    Timer.REQUEST_TTL: closing.ttl_passed,
    Timer.WAIT: closing.wait_passed,
    Timer.FORGET: closing.forget,
    Timer.RETRY: exits.delay_passed,
    Timer.FORGIVE: exits.forgive,
    Timer.IDLE: services.idle_passed,
}
_ABOUT_A_WAITER = (Upsert, catalog.Inquiry, inbound.Release)


class Engine:
    def __init__(self, cell: Cell, now: float, policy: Policy | None = None) -> None:
        policy = policy or Policy(cell.strategy)
        self.cell, cell.strategy = cell, policy.strategy
        self.context = Context(cell, policy)
        self._notices = Notices(self.context)
        self._holds = Holds(self.context)
        self._set_time(now)
        recovery.resume(self.context)

    @property
    def has_work(self) -> bool:
        """Whether another step is due at once, even with no commands."""
        return self.context.queue.has_work or self._notices.has_work

    @property
    def next_due(self) -> float:
        """When a step is next needed for a timer. Reviews need one every second or so besides."""
        return min(self.context.timers.next_due, self._notices.next_due)

    def step(
        self, inputs: Iterable[Input], now: float, heard_until: float | None = None
    ) -> Outcome:
        """Timers fire up to `heard_until`, before which every event is known to have been read."""
        ctx = self.context
        self._set_time(now)
        ctx.heard_until = now if heard_until is None else heard_until
        ctx.budget = ctx.policy.placements_per_step
        for command, origin in inputs:
            self._apply(command, origin)
        for kind, subject in ctx.timers.due(ctx.heard_until):
            _TIMERS[kind](ctx, subject)
        self._settle()
        self._notices.publish()
        self._holds.review()
        allocations.forget_withdrawn(ctx)
        self.cell.table.tidy()
        outcome, ctx.outcome = ctx.outcome, Outcome()
        return outcome

    def restart_timers(self, now: float) -> None:
        """After a time in which clients may not have been able to send."""
        self._set_time(now)
        self.context.timers.resume()

    def _set_time(self, now: float) -> None:
        ctx = self.context
        ctx.now = ctx.timers.now = now
        ctx.time = timestamp(now)

    def _settle(self) -> None:
        if self.context.moved_ends:
            resolves.paths_changed(self.context)
        settle(self.context)

    def _apply(self, command: Command, origin: Origin) -> None:
        if isinstance(command, _ABOUT_A_WAITER):
            self._answer_first(command.id)
        elif isinstance(command, Invalid):
            self._reject(command, origin)
            return
        try:
            _COMMANDS[type(command)](self.context, command)
        except InvalidEvent as error:
            self._reject(_as_invalid(command, error), origin)

    def _answer_first(self, name: str) -> None:
        """An earlier event for this id gets its own answer, however the two were batched."""
        waiter = self.cell.requests.get(name) or self.cell.resolves.get(name)
        if waiter is None:
            return
        if waiter in self.context.queue.untried:
            self._settle()
        if waiter in self.context.to_tell:
            self._notices.tell(waiter)

    def _reject(self, invalid: Invalid, origin: Origin) -> None:
        error = printable(clip(invalid.error, 2000))
        where = (origin.topic, origin.partition, origin.offset)
        self.context.publish(Rejected(invalid.request, error, *where, invalid.node, invalid.token))


def _as_invalid(command: Command, error: InvalidEvent) -> Invalid:
    if isinstance(command, Upsert | catalog.Inquiry):
        return Invalid(str(error), request=command.id, token=command.token)
    return Invalid(
        str(error), node=command.fingerprint.id if isinstance(command, Announce) else None
    )
