"""The whole reason that a request or a resolve waits."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from scheduler.events.outbound import Blocked, Fix
from scheduler.explain import limits, wording
from scheduler.explain.cycles import describe_cycle
from scheduler.explain.histogram import Histogram, as_fix
from scheduler.filters.pipeline import Demand, all_of
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Resolve, Waiter
from scheduler.placement import gangs
from scheduler.placement.demands import next_demand
from scheduler.placement.picker import Picker

_PARKED = (
    "it is set aside, because reserving for it failed twice, as when totals in Redis were edited; "
    "see the scheduler's log, run allot check --repair, then send the request again"
)


class Reason(Struct, frozen=True):
    cause: str
    possible: bool
    message: str
    nodes: int
    blocked: list[Blocked]
    fixes: list[Fix]
    others_can_help: bool = False  # Whether it would fit beside its own instances alone.


def explain(picker: Picker, waiter: Waiter) -> Reason:
    cell = picker.cell
    if waiter.parked:
        return _regardless_of_nodes(cell, "parked", False, _PARKED)
    if isinstance(waiter, Resolve) and (reason := _about_the_service(picker, waiter)):
        return reason
    with next_demand(cell, waiter) as (demand, replaced):
        histogram = Histogram(cell.table, picker.filters(demand))
        cause, message = _cause(picker, demand, replaced, histogram)
        cycle = describe_cycle(picker.finder, demand.request)
        remedies = histogram.remedies()
        advice = wording.advice(remedies) if cause == "no_fit" and not cycle else ""
        change = "The change waits, and what runs stays as it is" if replaced else ""
        others_can_help = _fits_beside_its_own(picker, demand)
        return Reason(
            cause,
            others_can_help or (bool(demand.request.allocations) and _fits_alone(picker, demand)),
            wording.sentences(message, cycle, advice, change),
            histogram.nodes,
            histogram.blocked(),
            [as_fix(remedy) for remedy in remedies],
            others_can_help,
        )


def _regardless_of_nodes(cell: Cell, cause: str, possible: bool, message: str) -> Reason:
    nodes = len(cell.nodes)
    return Reason(cause, possible, message, nodes, [Blocked([], nodes)] if nodes else [], [])


def _about_the_service(picker: Picker, resolve: Resolve) -> Reason | None:
    cell, name = picker.cell, resolve.question.service
    service = cell.services.get(name)
    if service is None:
        message = f"there is no service {name}; send a service event to add it"
        return _regardless_of_nodes(cell, "unknown_service", False, message)
    if resolve.instance:
        node = resolve.instance.node.id
        message = f"an instance of {name} is placed on {node}, and has not reported started"
        return _regardless_of_nodes(cell, "starting", True, message)
    running, most = len(service.request.allocations), service.spec.max_instances
    with next_demand(cell, resolve) as (demand, _):
        is_in_the_way = running >= most and (not most or _fits_alone(picker, demand))
    if is_in_the_way:
        message = (
            f"{name} has {wording.plural(running, 'instance')} and none meets the caller's needs; "
            f"raise max_instances to {running + 1}, or relax perf"
        )
        return _regardless_of_nodes(cell, "max_instances", most > 0, message)
    return None


def _cause(
    picker: Picker, demand: Demand, replaced: Sequence[Allocation], histogram: Histogram
) -> tuple[str, str]:
    cell, request = picker.cell, demand.request
    if request.history and request.delayed and not (request.waiting or request.stale):
        node = next(reversed(request.history.failing_nodes), None)
        return (
            "backoff",
            f"it failed{f' on {node}' if node else ''}, and is tried again after a delay",
        )
    also = "" if histogram.passing or not histogram.nodes else f"Also, {wording.tally(histogram)}"
    if message := limits.over_quota(cell, demand, replaced):
        return "quota", wording.sentences(message, also)
    if message := limits.short_of_pools(cell, demand, replaced):
        return "pool", wording.sentences(message, also)
    if not histogram.nodes:
        return "no_nodes", "the cell has no nodes; send a node event, or start allot agent"
    if request.body.spec.gang and demand.instances > 1:
        return "gang" if histogram.passing else "no_fit", _gang_message(picker, demand, histogram)
    return "no_fit", wording.tally(histogram)


def _gang_message(picker: Picker, demand: Demand, histogram: Histogram) -> str:
    room, size = gangs.room_for(picker, demand), demand.instances
    where = f" with the same {' and '.join(demand.placement.same)}" if demand.placement.same else ""
    found = (
        f"there is room for {room}" if room < size else "no arrangement was found within max_skew"
    )
    cure = f"; add room, or lower count to {room}" if 0 < room < size else ""
    need = f"the gang needs {size} instances at once{where}, and {found}{cure}"
    return wording.sentences(need, wording.tally(histogram))


def _fits_alone(picker: Picker, demand: Demand) -> bool:
    """Whether it would fit with nothing else allocated. Its own instances may finish, too."""
    alone = replace(demand.request, allocations={})
    return _fits_beside_its_own(picker, replace(demand, request=alone))


def _fits_beside_its_own(picker: Picker, demand: Demand) -> bool:
    """Whether it would fit if no other request held anything."""
    cell, request = picker.cell, demand.request
    if not limits.within_limits_when_empty(cell, demand):
        return False
    if demand.instances > 1:
        return gangs.room_for(picker, demand, empty=True) >= demand.instances
    passing = all_of(cell.table, (each.mask_when_empty() for each in picker.filters(demand)))
    if np.count_nonzero(passing) > len(request.allocations):
        return True  # One of them holds none of its instances.
    return bool(passing.any() and picker.slots(demand, empty=True).any())
