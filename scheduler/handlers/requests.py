"""`allocate` and `update`: new requests, repeats and updates."""

from collections.abc import Container
from itertools import count, filterfalse, islice

from msgspec.structs import replace

from scheduler.actions import after_waiting, allocate, bookings, bulk, lifecycle, reserve, suspend
from scheduler.actions.context import Context
from scheduler.events import inbound
from scheduler.events.durations import show_time
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.outbound import Closed
from scheduler.handlers import closing, dependencies, terms, tokens
from scheduler.handlers.admission import check_items, check_new, check_quota
from scheduler.handlers.nodes import await_loss
from scheduler.model import edits
from scheduler.model.accounts import NO_USER
from scheduler.model.change_set import Dequeued, LimitChanged, Repeated
from scheduler.model.entities import Request
from scheduler.model.instances import BACKOFF, BOOKED, FAILED, OUTDATED, PENDING, TIMED_OUT
from scheduler.model.timers import Timer
from scheduler.policy import order
from scheduler.search.reservation_victims import booking_that_needs
from scheduler.specs import request_updates
from scheduler.specs.requests import RequestSpec, Requirements, Upsert


def upsert(ctx: Context, command: Upsert, cleared: Container[str] = ()) -> None:
    """Opens, repeats or updates a request. `cleared` are the fields that an `update` removes."""
    spec = command.body.spec
    for each in spec.alternatives:
        if each.is_bulky:
            prefix = "" if each.alternative is None else f"alternatives[{each.alternative}]."
            check_items(ctx.cell, each, prefix)
    request = ctx.cell.requests.get(command.id)
    if request is None:
        if command.update_only:
            problem = f"{quote(command.id)} is not an open request"
            raise InvalidEvent("update_only", f"{problem}; leave this out to open it")
        if ctx.cell.quotas_with_terms:
            command = replace(command, body=terms.completed(ctx.cell, command.body, None, ()))
        _create(ctx, command)
        return
    _check_may_change(request, command)
    tokens.check_is_not_late(ctx.cell, request, command)
    command = replace(command, body=terms.completed(ctx.cell, command.body, request, cleared))
    spec = command.body.spec
    if spec != request.body.spec:
        _check_times(ctx, spec.requirements, request)
        check_quota(ctx.cell, spec.requirements, request, "")
        _check_dependencies(spec, request)
    ctx.tx.edit(request).token = command.token
    if not command.force and command.token is not None:
        request.tokens = tuple(dict.fromkeys([request.tokens[0], command.token]))
    ctx.timers.set(Timer.REQUEST_TTL, request.id, spec.ttl)
    if request.parked:
        request.parked = False
        ctx.enqueue(request)
    if spec == request.body.spec and command.meta == request.meta:
        _answer(ctx, request, is_announced=True)
        bookings.repeat(ctx, request)
    else:
        _update(ctx, request, command)


def update(ctx: Context, event: inbound.Update) -> None:
    """Applies an `update`. One with no token is an operator's, and keeps the request's token."""
    request = ctx.cell.requests.get(event.id)
    if request is None:
        raise InvalidEvent("id", f"{quote(event.id)} is not an open request; submit it again")
    terms.check_update(ctx.cell, request, event)
    command = request_updates.as_upsert(request.body, request.meta, event)
    if event.token is None:
        _check_ttl(request, command)
    command.token = request.token if event.token is None else event.token
    command.force, command.update_only = event.force or event.token is None, True
    upsert(ctx, command, [*event.clear, *[k for k, value in event.set.items() if value is None]])


def _check_may_change(request: Request, command: Upsert) -> None:
    spec = command.body.spec
    if command.create_only and (command.token is None or command.token not in request.tokens):
        problem = f"{quote(command.id)} is open with another token"
        raise InvalidEvent("create_only", f"{problem}; wait until it closes, or use another id")
    tokens.check_owner(request, command.token, force=command.force)
    if not command.force:
        _check_user(request, spec.requirements.user)
        _check_ttl(request, command)
    if request.closing:
        problem = f"{quote(command.id)} has expired, and its instances have their grace"
        raise InvalidEvent("id", f"{problem}; send it again once it has closed")
    if spec.requirements.tenant != request.requirements.tenant:
        owner = quote(request.requirements.tenant)
        raise InvalidEvent("tenant", f"the open request belongs to {owner}; release it first")
    if spec.holder != request.body.spec.holder and request.allocations:
        raise InvalidEvent("holder", "cannot change while the request runs; release it first")


def _check_user(request: Request, user: str) -> None:
    if user and (owner := request.requirements.user) not in (user, NO_USER):
        problem = f"{quote(request.id)} is open, and belongs to {quote(owner)}"
        raise InvalidEvent("user", f'{problem}; use another id, or add "force": true')


def _check_ttl(request: Request, command: Upsert) -> None:
    """Lets only a request's own client shorten or remove its `ttl`.

    The client renews at the pace of its `ttl`, and only the `ttl` frees its grants if it dies.
    """
    before, ttl = request.body.spec, command.body.spec.ttl or 0.0
    is_shorter = ttl < (before.ttl or 0.0)
    if is_shorter and before.holder == "client" and command.token not in request.tokens:
        problem = "only its client can shorten or remove it"
        raise InvalidEvent("ttl", f"{problem}; keep the ttl, or send the request's token")


def body_changed(ctx: Context, request: Request, before: Requirements) -> None:
    """Acts on what a request's new body means for its timers and for other waiters."""
    if request.requirements.lost_after != before.lost_after:
        for allocation in request.placed():
            if allocation.node.down:
                await_loss(ctx.timers, allocation)
        ctx.tx.reassess(request.allocations.values())
    after = request.requirements
    has_alternatives = before.alternative is not None or after.alternative is not None
    if has_alternatives or (after.grace, after.run_for) != (before.grace, before.run_for):
        lifecycle.set_end_timers(ctx, request.placed())
    # A hold is not given up, so it keeps its place among holds.
    if reserve.rooms_for(ctx, request):
        reserve.give_up(ctx, request)
    allocate.forget(ctx, request)
    if _victim_traits(request.requirements) != _victim_traits(before):
        lifecycle.weigh_again(ctx, request.placed())
        if ctx.cell.guaranteed and not before.preemptible:
            ctx.tx.record(LimitChanged("unguaranteed", ""))


def _create(ctx: Context, command: Upsert) -> None:
    tx, cell = ctx.tx, ctx.cell
    spec = command.body.spec
    if command.id in cell.resolves:
        raise InvalidEvent("id", "is an open resolve; release it first, or use another id")
    if closed := tokens.repeated_run(cell, command):
        tenant = spec.requirements.tenant
        tx.publish(Closed(command.id, closed.reason, command.token, *closed.results, tenant))
        return
    if spec.requirements.start_at is not None:
        _check_times(ctx, spec.requirements, None)
    check_new(cell, spec)
    request = edits.add_request(tx, command)
    if cell.queue_order != "arrival":
        request.rank = order.rank(cell, request)
    if spec.requirements.start_at is not None:
        bookings.open(ctx, request)
    if spec.after:
        dependencies.judge(ctx, request)
    if spec.ttl is not None:
        ctx.timers.start(Timer.REQUEST_TTL, request.id, spec.ttl)
    ctx.enqueue(request)


def _update(ctx: Context, request: Request, command: Upsert) -> None:
    before, spec = request.body.spec, command.body.spec
    is_revised = spec.revision_key != before.revision_key
    is_revised = is_revised or command.meta != request.meta
    ctx.tx.record(Dequeued(request))
    since = None if _keeps_its_bookings(before, spec) else bookings.take_back(ctx, request)
    ctx.tx.set_body(request, command.body)
    request.rank = order.rank(ctx.cell, request)
    bookings.open(ctx, request)
    bookings.repeat(ctx, request)
    request.meta = command.meta
    body_changed(ctx, request, before.requirements)
    if spec.after != before.after:
        dependencies.judge(ctx, request, before.after)
    _retry_failed_and_timed_out(ctx, request, is_revised or spec.retries != before.retries)
    ctx.timers.cancel(Timer.WAIT, request.id)
    if before.suspended:  # Time under suspension does not count against `wait`.
        request.instances.set_waits(((0, ctx.tx.now),))
    elif before.wait is None and spec.wait is not None:
        # Without `wait`, the time of each instance was not stored.
        request.instances.set_waits(((0, request.since or ctx.tx.now),))
    after_waiting.set_timer(ctx, request)
    if (more := spec.count - len(request.instances.by_index)) > 0:
        vacant = filterfalse(request.instances.by_index.__contains__, count())
        ctx.tx.move(request, list(islice(vacant, more)), PENDING)
    is_skewed = spec.requirements.has_max_skew and not spec.gang
    request.is_rebalancing = is_skewed and (request.is_rebalancing or more < 0)
    request.is_broken &= spec.gang
    if spec.gang != before.gang:
        lifecycle.weigh_again(ctx, request.placed())
    request.is_announcing = False
    bulk.begin(ctx, request)
    if is_revised:
        request.revision += 1
        ctx.tx.reassess(request.allocations.values())
    _follow_drain_terms(ctx, request, before)
    if spec.suspended:
        suspend.suspend(ctx, request)
    # Outdated instances are announced as they are updated, and a gang only when it is whole.
    is_changing = request.instances.count(OUTDATED) or (spec.gang and request.pending)
    if since is not None and spec.requirements.is_booking and not request.surplus:
        _book_again(ctx, request, since)
    _answer(ctx, request, is_announced=not is_changing)
    if request.instances.count(FAILED) and not spec.continues:
        closing.close(ctx, request, "failed")
    else:
        closing.close_if_done(ctx, request)


def _book_again(ctx: Context, request: Request, since: int) -> None:
    """Books a changed request at once, before another request can take its former room."""
    if (request.requirements.start_at or 0.0) > ctx.tx.now and not request.is_held_back:
        bookings.book(ctx, request, since)


def _check_times(ctx: Context, wanted: Requirements, request: Request | None) -> None:
    now = ctx.tx.now
    if wanted.is_booking and (end := wanted.ends_at(now)) <= now:
        raise InvalidEvent("start_at", f"the window ended at {show_time(end)}; give a later one")
    if request and request.allocations and (wanted.start_at or 0.0) > now:
        raise InvalidEvent(
            "start_at", "the request is running; release it first, or use another id"
        )
    if request is None or wanted.preemptible or not request.requirements.preemptible:
        return
    # The request stops being preemptible, so it must not be in the way of a booking.
    for each in request.placed() if ctx.cell.timelines.booked else ():
        if booking := booking_that_needs(ctx.cell, each):
            problem = f"it holds what {quote(booking.waiter.id)} has booked"
            raise InvalidEvent("preemptible", f"{problem}; lower run_for first, or release it")


def _answer(ctx: Context, request: Request, *, is_announced: bool) -> None:
    """Answers an `allocate`: with `placed` if `is_announced`, and then `pending` if it waits."""
    if is_announced and request.is_gang and not request.surplus:
        ctx.tx.announce(request.placed())
    elif is_announced:
        request.is_announcing = True
        if not bulk.begin(ctx, request):
            ctx.tx.record(Dequeued(request))
    ctx.tx.record(Repeated(request))


def _retry_failed_and_timed_out(ctx: Context, request: Request, is_other_work: bool) -> None:
    """Makes failed and timed-out instances pending again, since a new body may cure them.

    Instances that are out of retries are included only with `is_other_work`: when the work or its
    `retries` has changed.
    """
    if is_other_work:
        ctx.tx.move(request, list(request.instances.in_state(FAILED)), PENDING)
    failed, timed_out = map(request.instances.in_state, (BACKOFF, TIMED_OUT))
    for index in failed:
        ctx.timers.cancel(Timer.RETRY, (request.id, index))
    ctx.tx.move(request, [*failed, *timed_out], PENDING)
    if request.failures:
        failures = request.failures
        failures.by_instance.clear()
        failures.by_node = dict.fromkeys(failures.by_node, 1)  # These nodes remain a last choice.


def _check_dependencies(spec: RequestSpec, request: Request) -> None:
    has_begun = request.allocations or request.instances.count(BOOKED)
    if has_begun and not set(spec.after) <= set(request.body.spec.after):
        raise InvalidEvent("after", "the request has begun; release it first, or use another id")


def _keeps_its_bookings(before: RequestSpec, after: RequestSpec) -> bool:
    is_alike = after.revision_key == before.revision_key
    has_all = after.count == before.count if after.gang else after.count >= before.count
    may_be_held_back = after.suspended or not set(after.after) <= set(before.after)
    return is_alike and has_all and after.gang == before.gang and not may_be_held_back


def _follow_drain_terms(ctx: Context, request: Request, before: RequestSpec) -> None:
    """Acts on an update of what decides whether instances move, and how many at once."""
    spec, was_preemptible = request.body.spec, before.requirements.preemptible
    if (spec.on_drain, spec.requirements.preemptible) != (before.on_drain, was_preemptible):
        ctx.tx.reassess(request.allocations.values())
    if spec.max_unavailable is None:
        request.out = frozenset()


def _victim_traits(requirements: Requirements) -> object:
    """The requirements of running instances that matter to other waiters."""
    return (
        requirements.priority,
        requirements.preemptible,
        requirements.group,
        requirements.lost_after,
    )
