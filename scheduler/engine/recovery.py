"""Resumes a cell that was loaded: sets its timers, and queues every waiter again.

A timer that an earlier storage format does not have starts afresh.
"""

from math import inf
from operator import attrgetter

from msgspec.structs import replace

from scheduler.actions import after_waiting, callers, handover, lifecycle, reserve, suspicion
from scheduler.actions.bookings import set_timers
from scheduler.actions.context import Context
from scheduler.handlers import resolves
from scheduler.handlers.exits import FORGIVEN_AFTER, delay_for
from scheduler.handlers.nodes import await_loss, running_on
from scheduler.handlers.tokens import REMEMBERED_FOR
from scheduler.model import edits
from scheduler.model.entities import Request
from scheduler.model.instances import BACKOFF
from scheduler.model.timers import Timer, Timers
from scheduler.specs.nodes import Subject


def resume(ctx: Context) -> None:
    cell, timers = ctx.cell, ctx.timers
    for kept in cell.timelines.held.values():
        reserve.index_victims(ctx, kept)
    _resume_nodes(ctx)
    for key, measurement in cell.links.measurements.items():
        timers.set(Timer.LINK_TTL, key, measurement.ttl)
    for name, closed in cell.closed.items():
        timers.at(Timer.FORGET, name, (closed.at or cell.now) + REMEMBERED_FOR)
    for request in sorted(cell.requests.values(), key=attrgetter("arrival")):
        if not request.closing:
            _resume_request(request, timers)
            set_timers(cell, timers, request)
            after_waiting.set_timer(ctx, request)
        if cell.timelines.by_owner:
            lifecycle.set_end_timers(ctx, list(request.allocations.values()))
        if cell.min_run:
            lifecycle.await_min_run(ctx, request.placed())
        if (
            request.closing or request.surplus or request.is_announcing
        ) and not request.is_expiring:
            ctx.bulk[request] = None
        elif request.needs_a_turn or request.since is not None or request.standing:
            ctx.enqueue(request)
    _resume_services(ctx)
    timers.drop_orphans()


def _resume_services(ctx: Context) -> None:
    cell, timers = ctx.cell, ctx.timers
    for resolve in cell.resolves.values():
        resolves.index(ctx, resolve)
        timers.set(Timer.REQUEST_TTL, resolve.id, resolve.ttl)
        if not resolve.answered:
            ctx.enqueue(resolve)
    for service in cell.services.values():
        for instance in service.request.placed():
            is_timed = timers.resume(Timer.IDLE, instance.id) or instance.notice
            if not is_timed and callers.is_spare(service, instance):
                callers.time_if_idle(ctx, service, instance)


def _resume_nodes(ctx: Context) -> None:
    cell, timers = ctx.cell, ctx.timers
    subjects: list[Subject] = [*cell.cordons, *cell.planned, *cell.items.cordoned]
    for subject in subjects:
        cordon, *planned = cell.closures(subject)
        if cordon.deadline is not None and cordon.start_at is None:
            edits.set_cordons(ctx.tx, subject, replace(cordon, start_at=cell.now), planned)
        timers.at(Timer.CORDON, subject, -inf)
    for name, cleanup in cell.items.cleanups.items():
        reserve.await_cleanup(timers, name, cleanup)
    for stopping in cell.stopping.values():
        for each in stopping:
            handover.set_timers(ctx, each)
    for node in cell.nodes.values():
        suspicion.set_timer(ctx, node)
        if node.down:
            for allocation in running_on(node):
                await_loss(timers, allocation)
        else:
            timers.set(Timer.NODE_TTL, node.id, node.fingerprint.ttl)


def _resume_request(request: Request, timers: Timers) -> None:
    if (ttl := request.body.spec.ttl) is not None:
        timers.start(Timer.REQUEST_TTL, request.id, ttl)
    if request.failures and not timers.resume(Timer.FORGIVE, request.id):
        timers.start(Timer.FORGIVE, request.id, FORGIVEN_AFTER)
    failed = request.instances.in_state(BACKOFF)
    untimed = [index for index in failed if not timers.resume(Timer.RETRY, (request.id, index))]
    if not request.is_gang or len(untimed) == len(failed):  # A gang's members share one delay.
        for index in untimed:
            timers.start(Timer.RETRY, (request.id, index), delay_for(request, index))
