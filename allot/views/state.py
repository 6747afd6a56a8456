"""Nodes, requests, resolves and pools."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import Literal

import msgspec
from msgspec.structs import asdict, replace

from allot.views import stopping
from allot.views.cordons import (
    cordon,
    cordon_in_effect,
    first_item_statuses,
    items_with_status,
    planned_cordons,
)
from allot.views.drains import drain_of, drained_at, stays_for
from allot.views.links import place, reserved
from allot.views.resources import grants, resource, resource_detail
from allot.views.suspects import suspicion
from allot.views.types.allocations import (
    AllocationView,
    BaseAllocation,
    Instance,
    NoticeView,
    ReservationView,
    StoppingAllocation,
)
from allot.views.types.nodes import NodeDetail, NodeView
from allot.views.types.requests import (
    AlternativeView,
    Dependency,
    PendingReason,
    QueuedRequest,
    RequestView,
)
from allot.views.types.resources import PoolSummary, PoolView
from allot.views.values import moment
from scheduler.events.durations import timestamp
from scheduler.explain.unavailable import about_successors
from scheduler.model.cell import Cell
from scheduler.model.covers import is_borrowed
from scheduler.model.entities import Allocation, Node, Notice, Request, Resolve, Waiter
from scheduler.model.instances import BOOKED, EVICTING, FAILED, FINISHED
from scheduler.model.timeline import PAUSED, Reservation
from scheduler.resources.state import ResourceState
from scheduler.specs.network import NOWHERE

_RESERVATIONS_SHOWN = 100
_STOPPING_SHOWN = 100


def node(cell: Cell, each: Node) -> NodeView:
    fingerprint, ended = each.fingerprint, stopping.among(each.allocations)
    items = items_with_status(cell, each.id)
    return NodeView(
        id=each.id,
        status=each.status,
        cordon=cordon_in_effect(cell, each.id),
        planned=planned_cordons(cell, each.id),
        suspect=suspicion(each),
        address=fingerprint.address,
        site=fingerprint.site,
        labels={k: v for k, v in fingerprint.labels.items() if k not in ("node.id", "node.site")},
        taints=sorted(fingerprint.taints),
        reports=fingerprint.reports,
        machine=fingerprint.machine,
        commands=fingerprint.commands,
        instances=len(each.allocations) - len(ended),
        stopping=first_stopping(cell, ended),
        stopping_total=len(ended),
        resources={name: resource(cell, each.resources[name]) for name in sorted(each.resources)},
        item_statuses=first_item_statuses(cell, items),
        item_statuses_total=len(items),
    )


def node_in_full(cell: Cell, each: Node) -> NodeDetail:
    view = node(cell, each)
    granted = [(a, g) for a in each.allocations for g in a.grants]
    view.resources = {
        name: resource_detail(cell, of, granted, cell.items.of_resource(each.id, name))
        for name, of in sorted(each.resources.items())
    }
    kept = by_start(list(cell.timelines.of(each).reservations))
    return NodeDetail(
        **asdict(view),
        allocations=[allocation(cell, a) for a in stopping.running(each.allocations)],
        reservations=first_reservations(cell, kept),
        reservations_total=len(kept),
    )


def first_stopping(cell: Cell, ended: Sequence[Allocation]) -> list[StoppingAllocation]:
    return [stopping_allocation(cell, each) for each in ended[:_STOPPING_SHOWN]]


def stopping_allocation(cell: Cell, each: Allocation) -> StoppingAllocation:
    if (handover := stopping.handover(each)) is None:
        raise ValueError(f"the allocation {each.id} is not stopping")
    return StoppingAllocation(**asdict(_base_allocation(cell, each)), handover=handover)


def first_reservations(cell: Cell, kept: Sequence[Reservation]) -> list[ReservationView]:
    return [reservation(cell, each) for each in kept[:_RESERVATIONS_SHOWN]]


def by_start(kept: Sequence[Reservation]) -> list[Reservation]:
    """Returns the reservations that keep any room, the earliest first."""
    kept = [each for each in kept if each.purpose is not PAUSED]
    return sorted(kept, key=lambda each: (each.start, each.waiter.id, each.index, each.node.id))


def reservation(cell: Cell, each: Reservation) -> ReservationView:
    return ReservationView(
        purpose=each.purpose.value,
        request=each.waiter.id,
        tenant=each.tenant,
        node=each.node.id,
        keeps_node=each.keeps_node,
        instances=each.count,
        alternative=each.alternative,
        grants=grants(cell, each.grants, each.node.resources),
        pools=grants(cell, each.pools, cell.pools.resources),
        start_at=moment(each.start) if each.is_sure else None,
        ends_at=moment(each.end) if each.is_sure else None,
    )


def allocation(cell: Cell, each: Allocation) -> AllocationView:
    drain = drain_of(cell, each)
    return AllocationView(
        **asdict(_base_allocation(cell, each)),
        holder=each.request.body.spec.holder,
        placed_at=moment(each.placed_at),
        started=each.started,
        started_at=moment(each.started_at),
        ends_at=moment(each.ends_at),
        interrupted_at=moment(each.interrupted_at),
        borrowed=is_borrowed(cell, each),
        alternative=each.alternative,
        notice=_notice(each.notice) if each.notice else None,
        reserved=reserved(each.paths),
        drain=cordon(drain.terms, drain.subject) if drain else None,
        drained_at=moment(drain.ends_work_at) if drain else None,
        on_drain="finish" if each.finishes_on_drain else "move",
        stays_for=stays_for(cell, each),
    )


def instance(cell: Cell, each: Allocation) -> Instance:
    return Instance(**asdict(allocation(cell, each)), tenant=each.request.requirements.tenant)


def _notice(notice: Notice) -> NoticeView:
    return NoticeView(reason=notice.reason, by=notice.by, deadline=timestamp(notice.deadline))


def _base_allocation(cell: Cell, each: Allocation) -> BaseAllocation:
    return BaseAllocation(
        allocation=each.id,
        request=each.request.id,
        index=each.index,
        node=each.node.id,
        fence=each.fence,
        grants=grants(cell, each.grants, each.node.resources),
        pools=grants(cell, each.pools, cell.pools.resources),
    )


def find_waiter(cell: Cell, name: str) -> Waiter | None:
    """The request or resolve with this id, or else the request of this running allocation."""
    found = cell.allocations.get(name)
    return cell.waiter(name) or (found.request if found and not found.handover else None)


def waiter(cell: Cell, each: Waiter) -> RequestView:
    view = _request(cell, each) if isinstance(each, Request) else _resolve(cell, each)  # type: ignore[arg-type]
    view.since = moment(each.since)
    if pending := each.last_pending:
        view.pending = PendingReason(
            cause=pending.cause,
            possible=pending.possible,
            message=pending.message,
            nodes=pending.nodes,
            blocked=pending.blocked,
            fixes=[replace(fix, suggest=msgspec.to_builtins(fix.suggest)) for fix in pending.fixes],
            expected_start=pending.expected_start,
            alternative=pending.alternative,
        )
    return view


def queued(cell: Cell, each: Waiter, position: int) -> QueuedRequest:
    explained_at = each.last_pending.time if each.last_pending else None
    return QueuedRequest(**asdict(waiter(cell, each)), position=position, explained_at=explained_at)


def _request(cell: Cell, each: Request) -> RequestView:
    wanted, running = each.requirements, each.allocations.values()
    bookings = cell.timelines.windows_of(each)
    last_end = max([a.ends_at for a in running], default=inf)
    return RequestView(
        id=each.id,
        type="service" if each.service else "allocate",
        status=_status(each),
        tenant=wanted.tenant,
        user=wanted.user or None,
        suspended=each.body.spec.suspended,
        priority=each.priority,
        count=len(each.allocations) + each.unplaced if each.service else each.body.spec.count,
        placed=len(each.allocations),
        unplaced=each.unplaced,
        booked=each.instances.count(BOOKED),
        evicting=each.instances.count(EVICTING),
        finished=each.instances.count(FINISHED),
        failed=each.instances.count(FAILED),
        stopping_total=len(cell.stopping.get(each.id, ())),
        holder=each.body.spec.holder,
        locked=each.is_locked,
        retries=_retries(each.body.spec.retries),
        max_running=each.body.spec.max_running,
        on_failure="continue" if each.body.spec.continues else "close",
        max_unavailable=each.body.spec.max_unavailable,
        unavailable=len(each.out) if each.body.spec.max_unavailable else None,
        moves_wait=about_successors(each) if each.awaits_successors else None,
        after=[
            Dependency(request=after.request, on=after.on, met=after not in each.unmet)
            for after in each.body.spec.after
        ],
        alternatives=_alternatives(each),
        borrowed=sum([is_borrowed(cell, a) for a in running]),
        nodes=sorted({a.node.id for a in running} | {r.node.id for r in bookings}),
        run_for=_run_for(each),
        grace=cell.grace_of(each),
        start_at=moment(wanted.start_at),
        ends_at=moment(wanted.ends_at(inf) if wanted.is_booking else last_end),
        drained_at=drained_at(cell, running),
        body=msgspec.json.decode(each.body.written),
        meta=each.meta,
    )


def _retries(most: float | None) -> int | Literal["unlimited"] | None:
    if most is None:
        return None
    return "unlimited" if most == inf else int(most)


def _alternatives(request: Request) -> list[AlternativeView]:
    if not request.lists_alternatives:
        return []
    placed = Counter([each.alternative for each in request.allocations.values()])
    return [
        AlternativeView(
            run_for=each.run_for,
            after_waiting=each.after_waiting,
            counts=each.after_waiting <= request.waited,
            placed=placed[each.alternative],
        )
        for each in request.body.spec.alternatives
    ]


def _run_for(request: Request) -> float | None:
    """Returns a request's time limit, or None if its alternatives have different limits."""
    limits = {each.run_for for each in request.body.spec.alternatives}
    return limits.pop() if len(limits) == 1 else None


def _status(each: Request) -> str:
    if each.allocations:
        return "partly placed" if each.unplaced else "placed"
    if each.instances.count(BOOKED):
        return "partly booked" if each.unplaced else "booked"
    return "pending" if each.unplaced else "placed"


def _resolve(cell: Cell, each: Resolve) -> RequestView:
    query, service = each.query, cell.services.get(each.query.service)
    return RequestView(
        id=each.id,
        type="resolve",
        status="resolved" if each.answered else "pending",
        service=query.service,
        tenant=each.tenant or (service.spec.requirements.tenant if service else None),
        priority=each.priority,
        count=1,
        placed=int(each.answered),
        unplaced=each.unplaced,
        nodes=[each.instance.node.id] if each.instance else [],
        allocation=each.instance.id if each.instance else None,
        index=each.instance.index if each.instance else None,
        from_=None if query.caller == NOWHERE else place(query.caller),
        perf=(service.need_of(query).perf if service else query.perf).given,
        avoid=list(query.avoid),
        reserved=reserved(each.paths),
    )


def pool(cell: Cell, name: str) -> PoolView:
    each, holders = cell.pools.resources[name], cell.pools.holders[name]
    held = [(a, g) for a in holders for g in a.pools]
    items, ended = items_with_status(cell, "", name), stopping.among(holders)
    return PoolView(
        **asdict(resource_detail(cell, each, held, cell.items.of_resource("", name))),
        name=name,
        item_statuses=first_item_statuses(cell, items),
        item_statuses_total=len(items),
        stopping=first_stopping(cell, ended),
        stopping_total=len(ended),
    )


def pool_summary(cell: Cell, each: ResourceState) -> PoolSummary:
    return PoolSummary(**asdict(resource(cell, each)), name=each.name)
