"""`allocate`: new requests, repeats and updates."""

from itertools import count, islice

from scheduler.engine import allocations, closing, nodes
from scheduler.engine.context import Context
from scheduler.engine.timers import Timer
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.outbound import Closed
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Request
from scheduler.specs.asks import check_item_total
from scheduler.specs.requests import Body, Placement, Upsert

_USUALLY_ITEMS = ("port", "ports")


def upsert(ctx: Context, command: Upsert) -> None:
    spec = command.body.spec
    if spec.placement.is_bulky:
        check_items(ctx.cell, spec.placement, "")
    request = ctx.cell.requests.get(command.id)
    if request is None:
        _create(ctx, command)
        return
    if spec.placement.tenant != request.placement.tenant:
        owner = quote(request.placement.tenant)
        raise InvalidEvent("tenant", f"the open request belongs to {owner}; release it first")
    request.token = command.token
    ctx.save(request)
    ctx.timers.set(Timer.REQUEST_TTL, request.id, spec.ttl)
    if request.parked:
        request.parked = False
        ctx.queue.push(request)
    if spec == request.body.spec and command.meta == request.meta:
        _announce(ctx, request, allocations.in_order(request))
    else:
        _change(ctx, request, command)


def check_items(cell: Cell, placement: Placement, prefix: str) -> None:
    """Only the cell knows whether a bare number counts items."""

    def is_items(name: str) -> bool:
        offered = cell.offered[name]
        return cell.offered_as_items[name] == offered if offered else name in _USUALLY_ITEMS

    asks = [ask for ask in placement.asks if ask.needs_items or is_items(ask.resource)]
    check_item_total(asks, f"{prefix}resources")
    pools = cell.pools
    asks += [
        a for a in placement.pools if a.resource in pools and pools[a.resource].stock.offer.items
    ]
    check_item_total(asks, f"{prefix}pools")


def _create(ctx: Context, command: Upsert) -> None:
    cell, spec = ctx.cell, command.body.spec
    if command.id in cell.resolves:
        raise InvalidEvent("id", "is an open resolve; release it first, or use another id")
    if ended := cell.ended.get(command.id):
        if ended.body.spec == spec and ended.meta == command.meta:
            ctx.publish(Closed(command.id, ended.reason, command.token))
            return
        closing.forget(ctx, command.id)
    cell.arrivals += 1
    request = Request(
        id=command.id,
        arrival=cell.arrivals,
        token=command.token,
        body=command.body,
        meta=command.meta,
        waiting={0: ctx.now} if spec.count == 1 else dict.fromkeys(range(spec.count), ctx.now),
    )
    cell.add_request(request)
    ctx.picker.learn(spec.placement, spec.count)
    ctx.outcome.requests.add(request.id)
    if spec.ttl is not None:
        ctx.timers.start(Timer.REQUEST_TTL, request.id, spec.ttl)
    ctx.queue.push(request)


def _change(ctx: Context, request: Request, command: Upsert) -> None:
    before, spec = request.body.spec, command.body.spec
    outdated = spec.placement.demands != before.placement.demands or command.meta != request.meta
    ctx.queue.remove(request)
    rebody(ctx, request, command.body)
    request.meta = command.meta
    _start_afresh(ctx, request)
    if spec.count < before.count:
        _scale_down(ctx, request, before.count - spec.count)
    else:
        _scale_up(ctx, request, spec.count - before.count)
    if outdated:
        request.revision += 1
        request.stale = dict.fromkeys(sorted(request.allocations))
    # The rest are announced as they are updated, and a gang only when it is whole.
    unchanged = not request.stale and not (spec.gang and request.waiting)
    _announce(ctx, request, allocations.in_order(request) if unchanged else [])
    closing.carry_on(ctx, request, "finished")


def rebody(ctx: Context, request: Request, body: Body) -> None:
    """Swaps the body, and files the allocations under its priority and group."""
    cell, before = ctx.cell, request.placement
    with cell.without(request.allocations.values()):
        cell.remove_request(request)
        request.body = body
        cell.add_request(request)
    if request.placement.lost_after != before.lost_after:
        for allocation in request.allocations.values():
            if allocation.node.down:
                nodes.await_loss(ctx, allocation)
    ctx.drop_hold(request)
    if request.allocations:
        ctx.rules_changed()  # It may have become a victim, or left a group.


def _start_afresh(ctx: Context, request: Request) -> None:
    """A new body may be the cure, so instances that failed or gave up get another go."""
    if history := request.history:
        for index in history.delayed:
            ctx.timers.cancel(Timer.RETRY, (request.id, index))
        request.waiting |= dict.fromkeys(history.delayed | history.dropped, ctx.now)
        history.delayed, history.dropped, history.failures = set(), set(), {}


def _scale_up(ctx: Context, request: Request, more: int) -> None:
    finished = request.history.finished if request.history else ()
    taken = {*request.allocations, *request.waiting, *finished}
    request.waiting |= dict.fromkeys(islice((i for i in count() if i not in taken), more), ctx.now)


def _scale_down(ctx: Context, request: Request, fewer: int) -> None:
    finished = request.history.finished if request.history else set()
    order = sorted(request.waiting, reverse=True)
    order += sorted((*request.allocations, *finished), reverse=True)
    for index in order[:fewer]:
        request.waiting.pop(index, None)
        finished.discard(index)
        if allocation := request.allocations.get(index):
            allocations.end(ctx, allocation, "scaled_down")


def _announce(ctx: Context, request: Request, placed: list[Allocation]) -> None:
    for allocation in placed:
        allocations.announce(ctx, allocation)
    if request.since is not None:
        ctx.to_tell[request] = True
