"""`resolve`: opening and repeating resolves, and reopening those whose instance no longer fits."""

from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from scheduler.actions import callers, lifecycle, reserve, rollouts
from scheduler.actions.context import Context
from scheduler.events.errors import InvalidEvent
from scheduler.events.quantities import ONE
from scheduler.model import edits
from scheduler.model.change_set import Repeated
from scheduler.model.entities import Allocation, Node, Resolve, Service
from scheduler.model.timers import Timer
from scheduler.policy import order
from scheduler.specs.catalog import Query, ResolveSpec
from scheduler.specs.network import Endpoint


def upsert(ctx: Context, spec: ResolveSpec) -> None:
    cell = ctx.cell
    if spec.id in cell.requests:
        raise InvalidEvent("id", "is an open request; release it first, or use another id")
    is_new = spec.id not in cell.resolves
    resolve = cell.resolves.get(spec.id) or edits.add_resolve(ctx.tx, spec.id, spec.query)
    if is_new:
        resolve.tenant = spec.tenant
        index(ctx, resolve)
    ctx.tx.edit(resolve).rank = order.rank(cell, resolve)
    service, before = cell.services.get(spec.query.service), resolve.query
    if service and spec.query.avoid:
        newly = [name for name in spec.query.avoid if is_new or name not in before.avoid]
        rollouts.note_avoided(ctx, service, newly)
    if resolve.query != spec.query or (resolve.instance and resolve.instance.node.down):
        callers.unbind(ctx, resolve)
        reserve.give_up(ctx, resolve)
        _unindex(ctx, resolve)
        resolve.query, resolve.reused = spec.query, True
        index(ctx, resolve)
    if spec.query.avoid:
        callers.end_avoided(ctx, spec.query)
    if before.service != spec.query.service:
        rollouts.count_back_in(ctx, cell.services.get(before.service))
    resolve.priority = service.spec.requirements.priority if service else 0
    resolve.ttl, resolve.token = spec.ttl, spec.token
    resolve.answered = resolve.parked = False
    ctx.timers.set(Timer.REQUEST_TTL, resolve.id, resolve.ttl)
    ctx.enqueue(resolve)
    ctx.tx.record(Repeated(resolve))


def remove(ctx: Context, resolve: Resolve) -> None:
    callers.unbind(ctx, resolve)
    _unindex(ctx, resolve)
    edits.remove_resolve(ctx.tx, resolve)
    rollouts.count_back_in(ctx, ctx.cell.services.get(resolve.query.service))


def note_moved(ctx: Context, end: Endpoint) -> None:
    """Records that paths to this end have changed, for `follow_paths`."""
    if ctx.resolves_by_caller:
        ctx.moved_ends[end] = None


def follow_paths(ctx: Context) -> None:
    """Acts on all paths that have changed, once for a whole batch."""
    if not ctx.moved_ends:
        return
    cell, moved, ctx.moved_ends = ctx.cell, ctx.moved_ends, {}
    if any(end.kind == "site" for end in moved):
        for service in cell.services.values():
            recheck(ctx, service)
        return
    for end in moved:
        for resolve in list(ctx.resolves_by_caller.get(end, ())):
            if resolve.instance:
                _recheck(ctx, resolve.instance, [resolve.query])
        for each in node.allocations if (node := cell.nodes.get(end.name)) else ():
            _recheck(ctx, each, each.callers or ())


def recheck(ctx: Context, service: Service) -> None:
    """Reopens the resolves whose instance no longer meets their hard needs."""
    for instance in service.request.placed():
        _recheck(ctx, instance, instance.callers or ())


def leave_down_node(ctx: Context, node: Node) -> None:
    """Reopens the resolves that still wait for an instance to start on a node that is down."""
    bound = [each for instance in node.allocations for each in instance.resolves]
    for resolve in sorted(bound, key=attrgetter("arrival")):
        if resolve.instance and not resolve.answered:
            _reopen(ctx, resolve)


def follow_service(ctx: Context, service: Service) -> None:
    """Checks each caller again after a service has changed, and reopens those that must leave."""
    recheck(ctx, service)
    bound = [each for instance in service.request.placed() for each in instance.resolves]
    for resolve in sorted(bound, key=attrgetter("arrival")):
        if resolve.instance and not _may_stay(ctx, service, resolve, resolve.instance):
            _reopen(ctx, resolve)


def _may_stay(ctx: Context, service: Service, resolve: Resolve, instance: Allocation) -> bool:
    """Whether a caller may stay on its instance. If so, it gets the bandwidth it now needs."""
    cell, need = ctx.cell, service.need_of(resolve.query)
    if (
        instance.id in service.table.outdated
        and service.spec.await_start
        and not (instance.started or resolve.answered)
    ):
        return False  # The instance may never start.
    if (paths := cell.paths.grants((need,), instance.node)) == resolve.paths:
        return True
    if paths and (more := paths[0].amount - sum([each.amount for each in resolve.paths])) > 0:
        key = cell.bandwidth.link_of(paths[0].path)
        if round(((key and cell.links.left_of(key)) or 0.0) * ONE) < more:
            return False
    callers.bind(ctx, resolve, instance, need)
    return True


def _recheck(ctx: Context, instance: Allocation, queries: Iterable[Query]) -> None:
    service, by_query = instance.request.service, instance.callers
    for query in list(queries):
        if not (service and by_query):
            return
        need = service.need_of(query)
        if need.perf.reserves:  # A link that shrinks takes no reserved bandwidth away.
            need = replace(need, perf=replace(need.perf, reserve_mbps=None))
        if not ctx.cell.paths.meets(need, instance.node):
            for resolve in list(by_query[query].values()):
                _reopen(ctx, resolve)


def _reopen(ctx: Context, resolve: Resolve) -> None:
    callers.unbind(ctx, resolve)
    lifecycle.reopen(ctx, resolve)


def of_service(ctx: Context, name: str) -> list[Resolve]:
    """The open resolves that ask for a service, by arrival."""
    return sorted(ctx.resolves_by_service.get(name, ()), key=attrgetter("arrival"))


def index(ctx: Context, resolve: Resolve) -> None:
    ctx.resolves_by_caller.setdefault(resolve.query.caller, {})[resolve] = None
    ctx.resolves_by_service.setdefault(resolve.query.service, {})[resolve] = None
    callers.count_avoided(ctx, resolve.query, 1)


def _unindex(ctx: Context, resolve: Resolve) -> None:
    query = resolve.query
    del ctx.resolves_by_caller[query.caller][resolve]
    if not ctx.resolves_by_caller[query.caller]:
        del ctx.resolves_by_caller[query.caller]
    del ctx.resolves_by_service[query.service][resolve]
    if not ctx.resolves_by_service[query.service]:
        del ctx.resolves_by_service[query.service]
    callers.count_avoided(ctx, query, -1)
