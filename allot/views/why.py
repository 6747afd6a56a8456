"""Why a request waits, or why it went where it did."""

from bisect import bisect_left
from collections import Counter
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from allot.views import state, stopping
from allot.views.cordons import is_offered, item_status
from allot.views.forecast import estimate_start, forecast_of
from allot.views.services import Services
from allot.views.tasks import tasks_of
from allot.views.types.allocations import AllocationView
from allot.views.types.why import (
    Advice,
    ExplainedAllocation,
    Explanation,
    FixView,
    LastEviction,
    LastFailure,
    MatchView,
    Move,
    NearMiss,
    NodeVerdicts,
    Obstacle,
    Verdict,
    Waiting,
)
from allot.views.values import shown_unit
from scheduler.events.durations import parse_time, timestamp
from scheduler.events.quantities import Unit, to_number
from scheduler.explain import wording
from scheduler.explain.future import waits_for
from scheduler.explain.histogram import Histogram
from scheduler.explain.moves import MOST_TRIES, fewest_moves
from scheduler.explain.reasons import explain
from scheduler.explain.rivals import may_come_first, rivals_of
from scheduler.explain.summary import about_eviction, summary
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Pools, Request, Waiter
from scheduler.model.timeline import HOLD
from scheduler.model.transaction import Transaction
from scheduler.policy import order
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter
from scheduler.policy.pipeline import Pipeline
from scheduler.search.demands import next_demand
from scheduler.search.selector import ONLY_FIT
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.requests import Requirements

_MISSES = 3
_HOLDERS = 5
_ITEMS = 10
_INSTANCES = 100
_MEANINGS = {
    ONLY_FIT: "it was the only node that fit",
    "pack": "the strategy pack (the fewest free devices, then the fullest node)",
    "spread": "the strategy spread (the emptiest node that fit)",
    "tight": "the strategy tight (the least capacity stranded)",
}


class Backlog(NamedTuple):
    """The requests that compete for room. Finding them means reading every request."""

    queue: list[Waiter]
    moving: list[Request]  # They have instances to replace, but are not in the queue.


def backlog_of(cell: Cell) -> Backlog:
    unsettled = [each for each in cell.requests.values() if each.instances.by_state]
    moving = [each for each in unsettled if each.since is None and each.unsettled]
    return Backlog(order.waiting(cell), moving)


def why(
    cell: Cell,
    waiter: Waiter,
    now: float,
    node: Node | None = None,
    *,
    is_quick: bool = False,
    backlog: Backlog | None = None,
) -> Explanation:
    """Explains a request or a resolve, with every filter's verdict on `node`. It only reads."""
    tx, pipeline = Transaction(cell), Pipeline(cell)
    tx.begin(now)
    ended = stopping.among(cell.stopping.get(waiter.id, ()))
    request = replace(state.waiter(cell, waiter), pending=None, stopping_total=len(ended))
    kept = state.by_start(cell.timelines.kept_for(waiter))
    view = Explanation(
        **asdict(request),
        reservations=state.first_reservations(cell, kept),
        reservations_total=len(kept),
        stopping=state.first_stopping(cell, ended),
        allocations=[],
    )
    if waiter.unplaced:
        view.waiting = _waiting(tx, pipeline, waiter, backlog or backlog_of(cell), is_quick)
    if isinstance(waiter, Request):
        view.last_eviction, view.tasks = _last_eviction(waiter), tasks_of(waiter)
        view.last_failure = _last_failure(waiter)
    shown, owner = _shown_allocations(waiter), cell.requests.get(waiter.owner)
    if owner and owner.service:
        services = Services(cell)
        view.of_service = services.summary(owner.service)
        view.allocations = [_placed(cell, a, services.instance(owner.service, a)) for a in shown]
    else:
        view.allocations = [_placed(cell, a, state.allocation(cell, a)) for a in shown]
    if owner:
        wanted = owner.body.spec.alternative(_alternative_to_explain(view.waiting, shown))
        view.match, view.units = _matches(wanted), _units(cell, owner)
        view.replace_on_item_loss = wanted.replace_on_item_loss
        if node is not None:
            filters = _verdicts(tx, pipeline, waiter, wanted, node)
            view.node = NodeVerdicts(id=node.id, filters=filters, alternative=wanted.alternative)
    return view


def _last_eviction(request: Request) -> LastEviction | None:
    if (last := request.last_eviction) is None:
        return None
    message = about_eviction(last, request.body.spec.count)
    return LastEviction(
        index=last.index,
        node=last.node,
        reason=last.reason,
        by=last.by,
        at=timestamp(last.at),
        message=message,
    )


def _last_failure(request: Request) -> LastFailure | None:
    if (last := request.last_failure) is None:
        return None
    at = timestamp(last.at)
    return LastFailure(index=last.index, node=last.node, code=last.code, at=at, output=last.output)


def _shown_allocations(waiter: Waiter) -> list[Allocation]:
    """A resolve's instance, or the first of a request's allocations."""
    if instance := getattr(waiter, "instance", None):
        return [instance]
    running = waiter.placed() if isinstance(waiter, Request) else []
    running.sort(key=lambda each: each.notice is None)  # So that no notice is cut off.
    return running[:_INSTANCES]


def _alternative_to_explain(waiting: Waiting | None, running: list[Allocation]) -> int | None:
    """Returns the alternative that a request waits for, or else that of its first instance."""
    if waiting:
        return waiting.alternative
    return running[0].alternative if running else None


def _placed(cell: Cell, allocation: Allocation, view: AllocationView) -> ExplainedAllocation:
    """Adds to an allocation's view why its node was chosen, and which items are out of use."""
    *ranks, last = allocation.ranked_by.split(", then ")
    ranked_by = ", then ".join([*ranks, _MEANINGS.get(last, last)])
    out_of_use = [
        item_status(cell, key)
        for key in allocation.items
        if cell.items.of(key).closures or not is_offered(cell, key)
    ]
    return ExplainedAllocation(
        **asdict(view), ranked_by=ranked_by, item_statuses=out_of_use[:_ITEMS]
    )


def _matches(wanted: Requirements) -> list[MatchView]:
    claims = wanted.all_claims
    return [
        MatchView(
            resources=list(dict.fromkeys([claims[i].resource for i in each.members])),
            label=each.label,
            required=each.is_required,
        )
        for each in wanted.matches
    ]


def _units(cell: Cell, request: Request) -> dict[str, str]:
    """The units of the amounts that a request could ask for."""
    asked = [claim for each in request.body.spec.alternatives for claim in each.all_claims]
    return {each.resource: unit for each in asked if (unit := _unit(cell, each))}


def _unit(cell: Cell, claim: Claim) -> Unit:
    if not claim.size:
        return cell.unit_of(claim.resource)
    providers: list[Node | Pools] = [cell.pools, *cell.nodes.values()]
    offers = (of.offer for at in providers if (of := at.resources.get(claim.resource)))
    return next((each.unit for each in offers if each.items and each.unit), "")


def _waiting(
    tx: Transaction, pipeline: Pipeline, waiter: Waiter, backlog: Backlog, is_quick: bool
) -> Waiting:
    (queue, moving), now, place = backlog, tx.now, partial(order.fair_position, tx.cell)
    position = bisect_left(queue, place(waiter), key=place)
    ahead = (each for each in queue if may_come_first(tx.cell, each, waiter))
    others = ((each, each.placeable) for each in chain(ahead, moving) if each is not waiter)
    reason = explain(tx, pipeline, waiter, queue, rivals_of(tx.cell, waiter, others))
    estimate = estimate_start(tx, pipeline, waiter, queue, is_quick)
    holders = waits_for(tx.cell, estimate.kept)
    expected = forecast_of(tx.cell, waiter, estimate, holders)
    start = parse_time(expected.expected_start, "") if expected.expected_start else None
    is_for_room = reason.possible and reason.cause in ("no_fit", "gang")
    is_about_now = reason.fixes and reason.cause != "booking_conflict"
    held = tx.cell.timelines.kept_for(waiter, HOLD)
    return Waiting(
        **asdict(expected),
        summary=summary(waiter, reason, estimate, holders),
        cause=reason.cause,
        possible=reason.possible,
        nodes=reason.nodes,
        alternative=reason.alternative,
        message=reason.message(waiter.placeable, start),
        blocked=reason.blocked,
        fixes=[FixView(**asdict(fix)) for fix in reason.fixes],
        advice=[Advice(**each._asdict()) for each in reason.advice],
        hints=list(reason.hints),
        moves=_moves(tx, pipeline, waiter, is_quick) if is_for_room else [],
        seconds=round(max(now - (waiter.since or now), 0), 1),
        position=1 + position,
        queue=len(queue) + (waiter.since is None),
        holds=sorted({each.node.id for each in held if each.keeps_node}),
        nearest=_nearest_misses(tx, pipeline, waiter, reason.alternative) if is_about_now else [],
    )


def _moves(tx: Transaction, pipeline: Pipeline, waiter: Waiter, is_quick: bool) -> list[Move]:
    moves = fewest_moves(tx, pipeline, waiter, MOST_TRIES // (8 if is_quick else 1))
    return [
        Move(request=old.request.id, index=old.index, node=old.node.id, to=to.id)
        for old, to in moves
    ]


def _nearest_misses(
    tx: Transaction, pipeline: Pipeline, waiter: Waiter, alternative: int | None
) -> list[NearMiss]:
    """Returns the nodes that come closest. A full node is closer than one that never fits."""
    table, wanted = tx.cell.table, tx.cell.requests[waiter.owner].body.spec.alternative(alternative)
    with next_demand(tx, waiter, wanted) as (demand, _):
        failures = Histogram(table, pipeline.filters(demand)).failures
        failing = [entry for entries in failures.values() for entry in entries]
        distance = np.where(table.present(), 0.0, np.inf)
        for each, fails in failing:
            closeness = each.closeness()
            distance += fails * (1 - (0 if closeness is None else closeness / (len(failing) + 1)))
            distance += 1.5 * ~each.mask_when_empty()
            if (resemblance := each.resemblance()) is not None:
                distance += 0.5 * fails * (1 - resemblance)
        rows = np.argsort(distance, kind="stable")[: min(_MISSES, len(tx.cell.nodes))]
        return [
            NearMiss(
                node=node.id,
                fails=[_verdict(f, node, demand) for f, _ in failing if not f.passes(node)],
            )
            for node in map(table.node, rows)
        ]


def _verdicts(
    tx: Transaction, pipeline: Pipeline, waiter: Waiter, wanted: Requirements, node: Node
) -> list[Verdict]:
    """Returns each filter's verdict. A fully placed request is judged without its own grants."""
    own = [a for a in stopping.running(node.allocations) if a.request.id == waiter.owner]
    with (
        tx.trial(without=[] if waiter.unplaced else own),
        next_demand(tx, waiter, wanted) as (demand, _),
    ):
        parts = [part for each in pipeline.filters(demand) for part in each.parts()]
        return [_verdict(each, node, demand) for each in sorted(parts, key=lambda f: f.name)]


def _verdict(test: Filter, node: Node, demand: Demand) -> Verdict:
    if test.passes(node):
        return Verdict(filter=test.name, passes=True)
    claims = {f"resource:{each.resource}": each for each in demand.requirements.claims}
    return Verdict(
        filter=test.name,
        passes=False,
        problem=wording.about_one(test, node),
        fix=test.remedy(node, demand).text
        or ("wait for room" if test.mask_when_empty()[node.row] else "use another node"),
        holders=_holders(test.cell, claims[test.name], node) if test.name in claims else [],
    )


def _holders(cell: Cell, claim: Claim, node: Node) -> list[Obstacle]:
    amounts: Counter[Request] = Counter()
    for allocation in node.allocations:
        for grant in allocation.grants:
            if grant.resource == claim.resource and _is_in_the_way(grant, claim, node):
                amounts[allocation.request] += grant.amount
    return [
        _obstacle(cell, request, claim.resource, amount)
        for request, amount in amounts.most_common(_HOLDERS)
    ]


def _obstacle(cell: Cell, holder: Request, resource: str, amount: int) -> Obstacle:
    handover = stopping.handover(next(iter(holder.allocations.values())))
    return Obstacle(
        request=holder.id,
        resource=resource,
        amount=to_number(amount),
        unit=shown_unit(resource, cell.unit_of(resource)),
        tenant=None if handover else holder.requirements.tenant,
        priority=None if handover else holder.priority,
        handover=handover,
    )


def _is_in_the_way(grant: Grant, claim: Claim, node: Node) -> bool:
    """Whether the claim could use some of what the grant holds."""
    if not grant.items:
        return bool(claim.amount)
    resource = node.resources[claim.resource]
    return any(
        item in part.named or (part.amount and resource.suits(item, part))
        for part in claim.parts or (claim,)
        for item in grant.items
    )
