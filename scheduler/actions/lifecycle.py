"""Starts and ends allocations outside a trial, and keeps the queue and the timers in step."""

from collections.abc import Iterable, Sequence
from math import inf

from scheduler.actions import handover, reserve, rollouts, suspicion, syncs, unavailable
from scheduler.actions.context import Context
from scheduler.events.inbound import Exited
from scheduler.model import edits
from scheduler.model.announcements import as_placed
from scheduler.model.change_set import Freed
from scheduler.model.entities import (
    Allocation,
    Eviction,
    FailedAttempt,
    Node,
    Notice,
    Placement,
    Request,
    Resolve,
)
from scheduler.model.instances import OUTDATED, PENDING, InstanceState
from scheduler.model.item_status import Cleanup
from scheduler.model.timeline import BOOKING, Owner
from scheduler.model.timers import Timer
from scheduler.policy import grants
from scheduler.policy.eviction import is_young
from scheduler.search.interruptions import interrupted_at

_VALUES_PER_UNIT = 16  # How many label values are ranked for one unit of the budget.


def place(
    ctx: Context,
    request: Request,
    indexes: Sequence[int],
    placement: Placement,
    replaces: str | None = None,
    announce: bool = True,
) -> list[Allocation]:
    """Allocates one placement to each of these instances, and sets their timers."""
    cell = ctx.cell
    if cell.planned or cell.items.planned or cell.timelines.booked:
        made = ctx.tx.allocate(request, indexes, placement, replaces, announce=False)
        for each in made:
            each.interrupted_at = interrupted_at(cell, each)
        ctx.tx.announce(made if announce else ())
    else:
        made = ctx.tx.allocate(request, indexes, placement, replaces, announce)
    _placed(ctx, made)
    return made


def resize(ctx: Context, old: Allocation, placement: Placement) -> Allocation:
    """Updates an allocation in place. The caller publishes it, once a gang is whole."""
    if ctx.cell.listings:
        syncs.before_change(ctx, old)
    new = ctx.tx.resize(old, placement)
    new.interrupted_at = interrupted_at(ctx.cell, new)
    ctx.timers.cancel(Timer.END, new.id)
    _placed(ctx, [new])
    if new.ends_at > old.ends_at:  # It may now outlast a drain's deadline.
        _review_drains(ctx, [new])
    return new


def end(
    ctx: Context,
    allocation: Allocation,
    reason: str,
    then: InstanceState | None,
    by: str | None = None,
    report: Exited | None = None,
) -> None:
    """Releases an allocation, and moves its instance to the state `then`.

    Unless `report` says that the work has stopped, its grants may stay out of use until its holder
    confirms that.
    """
    request = allocation.request
    if ctx.cell.listings:
        syncs.before_change(ctx, allocation)
    _before_its_end(ctx, allocation)
    if reason == "failed" and allocation.is_out_of_time(ctx.tx.now):
        reason = "time_limit"
    unavailable.leaves(ctx, allocation, reason)
    is_dirty = _begin_cleanup(ctx, allocation)
    holder, then = None if report else allocation.confirmer, None if request.closing else then
    ctx.tx.release(allocation, reason, by, then, is_dirty, report, holder)
    ctx.budget.has_decided = True
    if by is not None:
        eviction = Eviction(allocation.index, allocation.node.id, reason, by, ctx.tx.now)
        ctx.tx.edit(request).last_eviction = eviction
    if report and report.output and reason in ("failed", "time_limit"):
        about = allocation.index, allocation.node.id, report.code, report.output
        ctx.tx.edit(request).last_failure = FailedAttempt(*about, ctx.tx.now)
    if holder:
        handover.begin(ctx, allocation, holder, is_lost=reason == "node_lost")
    if allocation.notice:
        reserve.victim_left(ctx, allocation.id)
    if request.closing and not request.allocations:
        ctx.bulk.setdefault(request, None)  # The bulk work closes the request.
    if request.body.spec.gang and _is_milestone(len(request.allocations)):
        ctx.cell.touch(request.allocations.values())  # The gang is now a smaller victim.
    if request.service:
        _instance_ended(ctx, allocation)


def requeue(
    ctx: Context,
    allocations: Iterable[Allocation],
    reason: str,
    by: str | None = None,
    report: Exited | None = None,
) -> None:
    """Ends allocations whose instances should run again. A gang ends with any of its members."""
    losers: dict[Request, None] = {}
    for allocation in [each for each in allocations if not each.handover]:
        end(ctx, allocation, reason, PENDING, by, report)
        losers[allocation.request] = None
    for request in losers:
        if request.is_gang and not request.closing:
            break_gang(ctx, request, PENDING)
        ctx.enqueue(request)


def break_gang(ctx: Context, request: Request, then: InstanceState) -> None:
    """Ends a gang's members. The gang stays broken until any that are pinned or have notice end."""
    for allocation in request.placed():
        if not (allocation.is_pinned or allocation.notice):
            end(ctx, allocation, "gang_broken", then)
    ctx.tx.edit(request).is_broken = bool(request.allocations)


def weigh_again(ctx: Context, allocations: Iterable[Allocation]) -> None:
    """Has searches for victims weigh these allocations again, as their protection has changed."""
    ctx.cell.touch(allocations := list(allocations))
    ctx.tx.record(Freed(allocations))


def await_min_run(ctx: Context, allocations: Iterable[Allocation]) -> None:
    cell = ctx.cell
    for each in allocations:
        if is_young(cell, each):
            ctx.timers.at(Timer.MIN_RUN, each.id, (each.placed_at or 0.0) + cell.min_run)


def min_run_passed(ctx: Context, allocation_id: str) -> None:
    weigh_again(ctx, [ctx.cell.allocations[allocation_id]])


def end_with_notice(
    ctx: Context,
    allocations: Sequence[Allocation],
    reason: str,
    by: str | None = None,
    deadline: float | None = None,
) -> None:
    """Gives notice to the allocations that have a grace, and requeues the rest.

    An earlier notice stands. The deadline is the end of each allocation's grace, unless it is
    given.
    """
    cell, at_once = ctx.cell, []
    ctx.budget.left -= len(allocations)
    for each in allocations:
        if not each.notice and (grace := cell.grace_of(each.request)):
            give_notice(ctx, each, Notice(reason, deadline or ctx.tx.now + grace, by))
        elif not each.notice:
            at_once.append(each)
    gangs = {each.request: each.notice for each in allocations if each.request.is_gang}
    for gang, notice in gangs.items() if reason != "time_limit" else ():
        for each in gang.placed():
            if notice and not each.notice:
                give_notice(ctx, each, Notice("gang_broken", notice.deadline))
    requeue(ctx, at_once, reason, by)


def set_end_timers(ctx: Context, allocations: Sequence[Allocation]) -> None:
    """Sets the timers for the notice or the end of one request's allocations."""
    cell = ctx.cell
    for each in allocations:
        if each.leaves_at != inf:
            lead = 0 if each.notice else cell.notice_of_limit(each)
            ctx.timers.at(Timer.END, each.id, each.leaves_at - lead)
    if cell.timelines.booked and allocations:
        # A booking that these allocations run into may now have to give notice to some work.
        owners = [owner for each in allocations for owner in cell.timelines.owners_of(each)]
        for owner in dict.fromkeys(owners):
            if isinstance(owner, Node) or owner[0] == "pool" or cell.quota_of(owner[1]):
                schedule_booking_evictions(ctx, owner, until=max(a.leaves_at for a in allocations))
    if allocations and allocations[0].request.requirements.grace:
        _review_drains(ctx, allocations)


def _review_drains(ctx: Context, allocations: Sequence[Allocation]) -> None:
    """Has the drains of these allocations' nodes and items work out again when they must act."""
    cell = ctx.cell
    for node in dict.fromkeys([each.node.id for each in allocations]):
        if node in cell.planned or node in cell.cordons:
            ctx.timers.at(Timer.CORDON, node, ctx.tx.now)
    for each in allocations if cell.items.cordoned else ():
        for key in filter(cell.items.cordoned.__contains__, each.items):
            ctx.timers.at(Timer.CORDON, key, ctx.tx.now)


def schedule_booking_evictions(
    ctx: Context, owner: Owner, after: float = -inf, until: float = inf
) -> None:
    """Has the bookings of a node, pool or quota give notice to the work in their way.

    This applies to the bookings that start between `after` and `until`, and within the longest
    grace from now. A later booking has a timer of its own.
    """
    cell, now = ctx.cell, ctx.tx.now
    for kept in cell.timelines.of(owner).reservations:
        is_near = now < kept.start <= now + cell.max_grace
        if kept.purpose is BOOKING and is_near and after < kept.start < until:
            ctx.timers.at(Timer.MAKE_WAY, kept.waiter.id, now)


def reopen(ctx: Context, resolve: Resolve) -> None:
    """Takes a resolve off its instance, and queues it for a new answer."""
    edits.bind(ctx.tx, resolve, None)
    resolve.answered, resolve.reused = False, True
    ctx.enqueue(resolve)


def _before_its_end(ctx: Context, allocation: Allocation) -> None:
    if allocation.leaves_at != inf:
        ctx.timers.cancel(Timer.END, allocation.id)
    if ctx.cell.min_run:
        ctx.timers.cancel(Timer.MIN_RUN, allocation.id)
    if allocation.node.down:
        ctx.timers.cancel(Timer.LOST_AFTER, allocation.id)
    if allocation.node.health:
        suspicion.follow_work(ctx, allocation.node)


def _instance_ended(ctx: Context, instance: Allocation) -> None:
    ctx.timers.cancel(Timer.IDLE, instance.id)
    for resolve in instance.resolves:
        reopen(ctx, resolve)
    rollouts.count_back_in(ctx, instance.request.service)
    if instance.request.since is not None or instance.request.needs_a_turn:
        ctx.enqueue(instance.request)


def _begin_cleanup(ctx: Context, allocation: Allocation) -> bool:
    """Closes the allocation's items that must be cleaned. Returns whether there are any."""
    if dirty := ctx.cell.to_clean(allocation):
        cleanup = Cleanup(as_placed(ctx.cell, allocation), tuple(dirty))
        edits.set_cleanup(ctx.tx, allocation.id, cleanup)
        reserve.await_cleanup(ctx.timers, allocation.id, cleanup)
    return bool(dirty)


def give_notice(ctx: Context, allocation: Allocation, notice: Notice) -> None:
    if ctx.cell.listings:
        syncs.before_change(ctx, allocation)
    unavailable.leaves(ctx, allocation, notice.reason)
    awaited_an_update = allocation.state is OUTDATED
    ctx.tx.give_notice(allocation, notice)
    ctx.timers.at(Timer.END, allocation.id, allocation.leaves_at)
    ctx.budget.has_decided = True
    # The allocation no longer counts towards a service's minimum, and no longer needs an update.
    if allocation.request.service or awaited_an_update:
        ctx.enqueue(allocation.request)


def _placed(ctx: Context, alike: list[Allocation]) -> None:
    first, timelines = alike[0], ctx.cell.timelines
    ctx.budget.left -= len(alike)
    if first.requirements.matches:
        ctx.budget.left -= _values_ranked(ctx, first) // _VALUES_PER_UNIT
    ctx.budget.has_decided = True
    if first.leaves_at != inf or first.request.body.spec.requirements.grace or timelines.booked:
        set_end_timers(ctx, alike)
    if ctx.cell.min_run:
        await_min_run(ctx, alike)
    if first.node.health:
        suspicion.follow_work(ctx, first.node)
    for each in alike if first.request.out else ():
        unavailable.placed(ctx, each)


def _values_ranked(ctx: Context, allocation: Allocation) -> int:
    """How many label values an allocation's matches could choose from, to charge the budget."""
    wanted = allocation.requirements
    resources, found = grants.live(ctx.cell, wanted, allocation.node), 0
    for match in wanted.matches:
        offered = [r.offer.items for i in match.members if (r := resources[i])]
        found += min([len(each.groups(match.label)) for each in offered if each], default=0)
    return found


def _is_milestone(size: int) -> bool:
    """True for every size up to 32, and for 16 sizes in each doubling above that."""
    return size % (1 << max(size.bit_length() - 5, 0)) == 0
