"""The life of an allocation. Every real change to one goes through here, and is journalled."""

from collections.abc import Iterable

from msgspec import structs

from scheduler.engine.context import Context
from scheduler.engine.timers import Timer
from scheduler.events.outbound import Gang, Leader, Placed, Released
from scheduler.model.entities import Allocation, Request, Resolve
from scheduler.model.stock import Stock
from scheduler.placement.planner import Slot
from scheduler.placement.victims import Victim, members
from scheduler.specs.asks import Grant
from scheduler.specs.offers import WITHDRAWN


def grant(
    ctx: Context, request: Request, index: int, slot: Slot, replaces: str | None = None
) -> Allocation:
    """The caller announces it."""
    (allocation,) = made = _made(ctx, request, [index], slot)
    allocation.replaces = replaces
    _enter(ctx, made)
    return allocation


def place(ctx: Context, request: Request, indexes: list[int], slot: Slot) -> None:
    """Grants and announces waiting instances. Several can share only a slot without items."""
    made = _made(ctx, request, indexes, slot)
    _enter(ctx, made)
    ctx.outcome.requests.add(request.id)
    ctx.publish(first := as_placed(made[0]))
    for each in made[1:]:
        ctx.publish(structs.replace(first, index=each.index, allocation=each.id))


def update(ctx: Context, old: Allocation, slot: Slot) -> Allocation:
    """Changes what an allocation holds, keeping its id and node."""
    new = structs.replace(old, grants=slot[1], pools=slot[2], revision=old.request.revision)
    ctx.cell.vacate(old)
    _enter(ctx, [new])
    _left(ctx, old)
    old.request.stale.pop(old.index, None)
    return new


def end(ctx: Context, allocation: Allocation, reason: str, by: str | None = None) -> None:
    """The caller decides what becomes of the instance."""
    request, node = allocation.request, allocation.node
    ctx.cell.vacate(allocation)
    _left(ctx, allocation)
    request.stale.pop(allocation.index, None)
    request.moving.pop(allocation.index, None)
    if node.down:
        ctx.timers.cancel(Timer.LOST_AFTER, allocation.id)
    ctx.publish(
        Released(request.id, allocation.index, allocation.id, node.id, reason, by, request.token)
    )
    if request.service:
        ctx.timers.cancel(Timer.IDLE, allocation.id)
        for resolve in callers_of(allocation):
            reopen(ctx, resolve)


def lose(
    ctx: Context, allocations: Iterable[Allocation], reason: str, by: str | None = None
) -> None:
    """Ends allocations whose instances should run again. A gang goes with any of its members."""
    losers: dict[Request, None] = {}
    for allocation in list(allocations):
        _requeue(ctx, allocation, reason, by)
        losers[allocation.request] = None
    for request in losers:
        for allocation in in_order(request) if request.body.spec.gang else ():
            _requeue(ctx, allocation, "gang_broken", None)
        ctx.queue.push(request)


def evict(ctx: Context, victims: list[Victim], by: str) -> None:
    lose(ctx, [each for victim in victims for each in members(victim)], "preempted", by)


def announce(ctx: Context, allocation: Allocation) -> None:
    ctx.publish(as_placed(allocation))


def as_placed(allocation: Allocation) -> Placed:
    request, node = allocation.request, allocation.node
    spec = request.body.spec
    return Placed(
        request.id,
        allocation.index,
        allocation.id,
        spec.placement.tenant,
        node.id,
        node.fingerprint.address,
        allocation.meta,
        {each.resource: each.published for each in allocation.grants},
        {each.resource: each.published for each in allocation.pools} if allocation.pools else {},
        # An allocation that awaits an update does not answer the new body.
        request.token if allocation.revision == request.revision else None,
        request.done if request.history else 0,
        allocation.replaces,
        _gang(request) if spec.gang else None,
        request.service,
        allocation.image,
    )


def in_order(request: Request) -> list[Allocation]:
    return [request.allocations[index] for index in sorted(request.allocations)]


def callers_of(allocation: Allocation) -> list[Resolve]:
    return [each for asking in (allocation.callers or {}).values() for each in asking.values()]


def reopen(ctx: Context, resolve: Resolve) -> None:
    """The resolve needs a new answer."""
    resolve.instance, resolve.answered, resolve.reused = None, False, True
    ctx.save(resolve)
    ctx.queue.push(resolve)


def _gang(request: Request) -> Gang:
    first = request.allocations.get(0) or request.allocations[min(request.allocations)]
    grants = {each.resource: each.published for each in first.grants}
    leader = Leader(first.node.id, first.node.fingerprint.address, grants)
    # Members that a raised count still waits for are not in this attempt.
    return Gang(request.attempt, request.body.spec.count - len(request.waiting), leader)


def _requeue(ctx: Context, allocation: Allocation, reason: str, by: str | None) -> None:
    end(ctx, allocation, reason, by)
    request = allocation.request
    if not request.service:  # A service's instances are started by its resolves.
        request.waiting[allocation.index] = ctx.now
        ctx.save(request)


def _made(ctx: Context, request: Request, indexes: list[int], slot: Slot) -> list[Allocation]:
    cell, made = ctx.cell, []
    node, grants, pools, ranked_by = slot
    meta, revision, waiting = request.meta, request.revision, request.waiting
    for index in indexes:
        cell.serial = serial = cell.serial + 1
        name = f"{cell.incarnation}-{serial}"
        made.append(
            Allocation(name, request, index, node, grants, pools, ranked_by, meta, revision, serial)
        )
        waiting.pop(index, None)
    return made


def _enter(ctx: Context, alike: list[Allocation]) -> None:
    cell, outcome, first = ctx.cell, ctx.outcome, alike[0]
    cell.occupy_alike(alike)
    for allocation in alike:
        outcome.granted[allocation] = None
    ctx.queue.placed(first.request)
    ctx.budget -= len(alike)
    ctx.version += 1
    for each in first.grants:
        if each.items:
            _items_changed(ctx, first.node.stocks[each.resource]).note_granted(each)
    for each in first.pools:
        if each.items:
            _items_changed(ctx, cell.pools[each.resource].stock).note_granted(each)
    if cell.hold is not None and cell.hold.waiter is first.request:
        ctx.hold_progressed = True


def _left(ctx: Context, allocation: Allocation) -> None:
    outcome, node, hold = ctx.outcome, allocation.node, ctx.cell.hold
    if allocation in outcome.granted:
        del outcome.granted[allocation]
    else:
        outcome.freed.append(allocation)
    outcome.amended.pop(allocation, None)
    ctx.queue.gained(node)
    ctx.version += 1
    for each in allocation.grants:
        if _freed(ctx, node.stocks[each.resource], each):
            ctx.withdrawn.add(node)
    for each in allocation.pools:
        if _freed(ctx, ctx.cell.pools[each.resource].stock, each):
            outcome.pools.add(each.resource)
    if hold and node in hold.nodes:
        ctx.hold_progressed = True


def _freed(ctx: Context, stock: Stock, grant: Grant) -> bool:
    """Whether the stock is no longer offered."""
    if grant.items:
        _items_changed(ctx, stock).note_freed(grant)
    return stock.offer is WITHDRAWN


def _items_changed(ctx: Context, stock: Stock) -> Stock:
    ctx.outcome.item_stocks[stock] = None
    return stock


def forget_withdrawn(ctx: Context) -> None:
    """Drops stocks that are neither offered nor held. Not sooner: a move may keep its grant."""
    cell = ctx.cell
    for node in ctx.withdrawn:
        for name in [name for name, stock in node.stocks.items() if stock.is_obsolete]:
            del node.stocks[name]
            ctx.outcome.nodes.add(node.id)
    ctx.withdrawn.clear()
    for name in ctx.outcome.pools:
        if name in cell.pools and cell.pools[name].stock.is_obsolete:
            del cell.pools[name]
