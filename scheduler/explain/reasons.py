"""The whole reason that a request or a resolve waits."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from scheduler.events.durations import show_duration, show_time
from scheduler.events.outbound import Blocked, Fix
from scheduler.explain import limits, wording
from scheduler.explain.advice import Advice, Adviser
from scheduler.explain.cycles import describe_cycle
from scheduler.explain.dependencies import about_its_own_terms
from scheduler.explain.future import about_the_future
from scheduler.explain.gangs import about_the_gang
from scheduler.explain.handovers import about_handover, stopping_in_the_way
from scheduler.explain.histogram import Histogram, as_fix
from scheduler.explain.rivals import ALONE, Rivals
from scheduler.explain.services import (
    at_its_limit,
    fewest_callers,
    no_successor,
    why_an_instance_is_wanted,
)
from scheduler.explain.sharing import about_the_guarantee, about_the_queue
from scheduler.explain.stranding import strands_too_much
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Request, Resolve, Waiter
from scheduler.model.instances import BACKOFF, OUTDATED, PENDING
from scheduler.model.transaction import Transaction
from scheduler.policy import capacity, pools, quotas
from scheduler.policy.demand import Demand
from scheduler.policy.pipeline import Pipeline
from scheduler.policy.rules import Dependency
from scheduler.search.demands import next_demand
from scheduler.search.gang_room import room_for
from scheduler.specs.requests import Requirements

LACKS = ("no_fit", "gang", "quota", "pool")  # The causes that end when other work leaves.
_OF_THE_WHOLE_REQUEST = (
    "awaiting_eviction",
    "handover",
    "start_at",
    "backoff",
    "node_down",
    "no_nodes",
)
_PARKED = (
    "it is set aside, because serving it hung or stopped the scheduler, or reserving for it failed "
    "twice; see the scheduler's log for which, then send the request again, after allot check "
    "--repair if totals in Redis were edited"
)


class Reason(Struct, frozen=True):
    cause: str
    possible: bool
    headline: str  # The message's first sentence, without the expected start.
    nodes: int
    blocked: list[Blocked]
    fixes: list[Fix]
    details: str = ""
    advice: Sequence[Advice] = ()  # Changes that were verified to place the waiter.
    hints: Sequence[str] = ()  # Changes that may help, and were not verified.
    alternative: int | None = None  # The alternative that this describes, if the request lists any.
    others: Sequence[str] = ()  # A sentence about each other alternative.
    need: str = ""  # What an instance lacks on the nodes that could serve it, as in "4 free gpu".
    has_no_remedy: bool = False  # Whether remedies were looked for, and there is none.

    def message(self, wanted: int, start: float | None = None) -> str:
        """The whole message, for a waiter with `wanted` instances to place and this `start`."""
        until = f", until {show_time(start)}" if start and self.cause in LACKS else ""
        offer = "" if self.cause == "booking_conflict" else wording.offer(self.advice, wanted)
        hints = "" if offer else wording.hints(self.hints)
        if self.has_no_remedy:
            hints = "Only waiting or a higher priority will help"
        return wording.sentences(self.headline + until, self.details, offer, hints, *self.others)


class _Cause(NamedTuple):
    name: str
    headline: str = ""  # If it is empty, the headline comes from the nodes' verdicts.
    tells_of_nodes: bool = False  # Whether the message goes on with the nodes' verdicts.


def explain(
    tx: Transaction,
    pipeline: Pipeline,
    waiter: Waiter,
    queue: Iterable[Waiter] | None = (),
    rivals: Rivals | None = ALONE,
) -> Reason:
    """Why the waiter waits. The cell is left as it was.

    If `queue` is None, the reason does not say who is ahead. If `rivals` is None, only `cause` and
    `possible` are sure to be filled in, which is faster.
    """
    cell = tx.cell
    if waiter.parked:
        return _regardless_of_nodes(cell, "parked", False, _PARKED)
    if isinstance(waiter, Resolve) and (
        reason := _about_the_service(tx, pipeline, waiter, rivals or ALONE)
    ):
        return reason
    if isinstance(waiter, Request) and (own := about_its_own_terms(cell, waiter)):
        return _regardless_of_nodes(cell, *own)
    if isinstance(waiter, Request) and waiter.service and (full := no_successor(waiter.service)):
        reason = _regardless_of_nodes(cell, "max_instances", True, full)
        return replace(reason, hints=[f"raise max_instances to {len(waiter.allocations)}"])
    request = cell.requests[waiter.owner]
    ahead = "" if queue is None else about_the_queue(cell, waiter, queue)
    reasons = [
        _about_one(tx, pipeline, waiter, each, ahead, rivals)
        for each in request.body.spec.alternatives
    ]
    if not request.lists_alternatives or reasons[0].cause in _OF_THE_WHOLE_REQUEST:
        return reasons[0]
    return _about_alternatives(cell, request, reasons)


def _about_alternatives(cell: Cell, request: Request, reasons: list[Reason]) -> Reason:
    """The whole reason of the alternative that it waits for, and a sentence for each other one."""
    counting = [each.alternative or 0 for each in request.alternatives]
    kept = [each.alternative or 0 for each in cell.timelines.kept_for(request)[:1]]
    possible = [index for index in counting if reasons[index].possible]
    main = (kept or possible or counting or [0])[0]
    briefs = []
    for index, wanted in enumerate(request.body.spec.alternatives):
        never = "" if reasons[index].possible else ", and cannot fit as the cell stands"
        if index in counting:
            briefs.append(f"alternative {index}: {reasons[index].headline}")
        else:
            wait = show_duration(wanted.after_waiting)
            briefs.append(f"alternative {index} counts after a wait of {wait}{never}")
    reason = reasons[main]
    if main not in counting:
        reason = _regardless_of_nodes(cell, "after_waiting", True, "")
    return replace(
        reason,
        possible=any(each.possible for each in reasons),
        headline=briefs.pop(main),
        others=[each[0].upper() + each[1:] for each in briefs],
        alternative=main,
    )


def _about_one(
    tx: Transaction,
    pipeline: Pipeline,
    waiter: Waiter,
    wanted: Requirements,
    ahead: str,
    rivals: Rivals | None,
) -> Reason:
    cell = tx.cell
    if found := about_the_future(cell, pipeline, waiter, wanted):
        is_for_room = found.cause == "booking_conflict"
        guarantee = about_the_guarantee(cell, waiter, wanted, found.cause) if is_for_room else ""
        reason = _regardless_of_nodes(cell, found.cause, True, found.message)
        return replace(
            reason, fixes=[found.fix] if found.fix else [], details=guarantee, advice=found.advice
        )
    return _about_room(tx, pipeline, waiter, wanted, ahead, rivals)


def _about_room(
    tx: Transaction,
    pipeline: Pipeline,
    waiter: Waiter,
    alternative: Requirements,
    ahead: str,
    rivals: Rivals | None,
) -> Reason:
    cell, wanted, purpose = tx.cell, waiter.placeable, why_an_instance_is_wanted(waiter)
    backoff = _backoff(cell.requests[waiter.owner])
    with next_demand(tx, waiter, alternative) as (demand, replaced):
        if replaced and (message := limits.why_no_longer_run(cell, demand, replaced)):
            return _regardless_of_nodes(cell, "would_delay", True, message)
        if not backoff and (stopping := stopping_in_the_way(tx, pipeline, demand)):
            message = about_handover(stopping, is_kept=False)
            return _regardless_of_nodes(cell, "handover", True, message)
        filters = pipeline.filters(demand)
        histogram = Histogram(cell.table, filters)
        without_pauses = replace(demand, minds_pauses=False)
        held_up = backoff or _pinned(replaced) or _leaving(replaced)
        cause = _Cause(*held_up) if held_up else _cause(pipeline, demand, replaced, histogram)
        is_possible = _fits_beside_its_own(pipeline, without_pauses) or (
            bool(demand.request.allocations) and _fits_alone(pipeline, without_pauses)
        )
        if rivals is None:
            return Reason(cause.name, is_possible, "", histogram.nodes, [], [])
        lasting = pipeline.filters(without_pauses) if cell.suspects else filters
        could_serve = histogram.among(cell.table.all_of(f.mask_when_empty() for f in lasting))
        headline, details = _in_words(pipeline, demand, cause, histogram, could_serve)
        # The trial has taken out the replaced, so the guarantee is judged without them.
        guarantee = about_the_guarantee(cell, waiter, alternative, cause.name)
        cycle = describe_cycle(cell.paths, demand.request)
        change = "The change waits, and what runs stays as it is" if replaced else ""
        misses = histogram.misses(demand)
        adviser = Adviser(tx, pipeline, demand, replaced, rivals, wanted)
        is_due = not held_up and histogram.nodes and (demand.requirements.start_at or 0) <= cell.now
        found = [adviser.for_miss(each) if is_due else [] for each in misses]
        hints = [] if held_up or cycle else list(limits.hints(cell, demand, replaced))
        hints += [
            wording.hint(r)
            for r, each in zip(misses, found, strict=True)
            if not (each or held_up or cycle)
        ]
        advice = {each.text: each for each in chain(*found, adviser.others() if is_due else ())}
        is_for_room = is_possible and cause.name in ("no_fit", "gang") and not (held_up or cycle)
        return Reason(
            cause.name,
            is_possible,
            headline,
            histogram.nodes,
            histogram.blocked(),
            [as_fix(r, _fit(each, cause.name)) for r, each in zip(misses, found, strict=True)],
            wording.sentences(details, cycle, guarantee, ahead, change, purpose),
            list(advice.values()),
            [each for each in dict.fromkeys(hints) if each and each not in advice],
            need=wording.need(could_serve) if cause.name == "no_fit" else "",
            has_no_remedy=is_for_room and not (advice or any(hints)),
        )


def _fit(advice: list[Advice], cause: str) -> int:
    """On how many nodes a fix alone places it."""
    return advice[0].nodes if advice and cause in ("no_fit", "gang") else 0


def _regardless_of_nodes(cell: Cell, cause: str, possible: bool, message: str) -> Reason:
    nodes = len(cell.nodes)
    return Reason(cause, possible, message, nodes, [Blocked([], nodes)] if nodes else [], [])


def _about_the_service(
    tx: Transaction, pipeline: Pipeline, resolve: Resolve, rivals: Rivals
) -> Reason | None:
    cell, name = tx.cell, resolve.query.service
    service = cell.services.get(name)
    if service is None:
        message = f"there is no service {name}; send a service event to add it"
        return _regardless_of_nodes(cell, "unknown_service", False, message)
    if resolve.instance:
        node = resolve.instance.node.id
        message = f"an instance of {name} is placed on {node}, and has not reported started"
        return _regardless_of_nodes(cell, "starting", True, message)
    running, most = len(service.request.allocations), service.spec.max_instances
    if running < most:
        return None
    with next_demand(tx, resolve) as (demand, _):
        if most and not (_fits_alone(pipeline, demand) and _has_bandwidth(pipeline, demand)):
            return None
        adviser = Adviser(tx, pipeline, demand, (), rivals, 1)
        advice = list(adviser.others()) if cell.nodes and not _backoff(service.request) else []
        hints = [] if advice else limits.more_instances(demand)
    if (callers := fewest_callers(cell, service, resolve)) is not None:
        hints.append(f"raise callers_per_instance to {callers + 1}")
    reason = _regardless_of_nodes(
        cell, "max_instances", most > 0, at_its_limit(cell, service, resolve)
    )
    return replace(reason, advice=advice, hints=hints)


def _has_bandwidth(pipeline: Pipeline, demand: Demand) -> bool:
    """Whether enough bandwidth is left on the path to some node that could serve the caller."""
    masks = []
    for each in pipeline.filters(demand):
        is_on_a_path = Dependency.PATHS in each.dependencies(demand.requirements)
        masks.append(each.mask() if is_on_a_path else each.mask_when_empty())
    return bool(pipeline.cell.table.all_of(masks).any())


def _backoff(request: Request) -> tuple[str, str] | None:
    """The cause and message, if all that the request waits for is the delay after a failure."""
    others_wait = request.instances.count(PENDING, OUTDATED) and not request.is_gang
    if others_wait or not request.instances.count(BACKOFF):
        return None
    node = next(reversed(request.failures.by_node), None) if request.failures else None
    return "backoff", f"it failed{f' on {node}' if node else ''}, and is tried again after a delay"


def _pinned(replaced: Sequence[Allocation]) -> tuple[str, str] | None:
    """The cause and message, if an instance that would have to be replaced is pinned."""
    if (node := next((each.node.id for each in replaced if each.is_pinned), None)) is None:
        return None
    problem = f"it may still run on {node}, which is down, and its lost_after is never"
    return "node_down", f"{problem}; bring {node} back up, or remove it"


def _leaving(replaced: Sequence[Allocation]) -> tuple[str, str] | None:
    """The cause and message, if a gang waits for members of its own that have notice."""
    if not (deadlines := [each.leaves_at for each in replaced if each.notice]):
        return None
    return "gang", f"it starts again once its members have left, by {show_time(max(deadlines))}"


def _cause(
    pipeline: Pipeline, demand: Demand, replaced: Sequence[Allocation], histogram: Histogram
) -> _Cause:
    cell = pipeline.cell
    if message := limits.over_quota(cell, demand, replaced) or limits.over_scoped_limit(
        pipeline, demand
    ):
        return _Cause("quota", message, True)
    if _needs_a_suspect(pipeline, demand):
        message = "it needs a suspect node, which takes one instance after each pause"
        return _Cause("no_fit", message, True)
    if message := strands_too_much(pipeline, demand):
        return _Cause("quota", message)
    if message := limits.short_of_pools(cell, demand, replaced):
        return _Cause("pool", message, True)
    if not histogram.nodes:
        return _Cause("no_nodes", "the cell has no nodes; send a node event, or start allot agent")
    is_gang = demand.request.is_gang and demand.instances > 1
    return _Cause("gang" if is_gang and histogram.passing else "no_fit", "", True)


def _in_words(
    pipeline: Pipeline, demand: Demand, cause: _Cause, histogram: Histogram, could_serve: Histogram
) -> tuple[str, str]:
    """The headline and the details."""
    if not cause.tells_of_nodes:
        return cause.headline, ""
    nodes = wording.tally(could_serve if could_serve.nodes else histogram)
    nodes = wording.sentences(nodes, wording.the_rest(histogram, could_serve))
    if cause.name in ("quota", "pool"):
        return cause.headline, "" if histogram.passing or not histogram.nodes else f"Also, {nodes}"
    if cause.headline:
        return cause.headline, nodes
    if cause.name == "gang":
        details = nodes if histogram.passing < could_serve.nodes else ""
        return about_the_gang(pipeline, demand), details
    if demand.instances > 1:
        need = f"gang needs {demand.instances:,} instances at once"
        if (
            could_serve.nodes
            and (most := room_for(pipeline, demand, empty=True)) < demand.instances
        ):
            return f"the {need}, and even an empty cell has room for {most:,}", nodes
        nodes = wording.sentences(nodes, f"The {need}")
    return wording.headline(histogram, could_serve), nodes


def _needs_a_suspect(pipeline: Pipeline, demand: Demand) -> bool:
    if not pipeline.cell.suspects or _fits_beside_its_own(pipeline, demand):
        return False
    return _fits_beside_its_own(pipeline, replace(demand, minds_pauses=False))


def _fits_alone(pipeline: Pipeline, demand: Demand) -> bool:
    """Whether it would fit with nothing else allocated. Its own instances may finish, too."""
    alone = replace(demand.request, allocations={})
    return _fits_beside_its_own(pipeline, replace(demand, request=alone))


def _fits_beside_its_own(pipeline: Pipeline, demand: Demand) -> bool:
    """Whether it would fit if no other request held anything."""
    cell, running = pipeline.cell, len(demand.request.allocations)
    if not (
        quotas.fits_when_empty(cell, demand.requirements, demand.instances + running)
        and pools.fits_when_empty(cell, demand, demand.instances + running)
    ):
        return False
    if demand.instances > 1:
        return room_for(pipeline, demand, empty=True) >= demand.instances
    filters = pipeline.filters(demand)
    passing = cell.table.all_of(each.mask_when_empty() for each in filters)
    if np.count_nonzero(passing) > running:
        return True  # At least one of those nodes has none of its instances.
    return bool(passing.any() and capacity.slots(cell, demand, filters, empty=True).any())
