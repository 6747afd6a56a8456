"""Running a workload under one strategy, and measuring what it leaves."""

import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from msgspec import Struct, structs

from allot.simulation.simulator import Simulator
from allot.views.overview import resource_use
from producers.encoding import encode
from scheduler.events.outbound import (
    Booked,
    Closed,
    OutboundEvent,
    Pending,
    Placed,
    Rejected,
    Released,
)
from scheduler.events.quantities import ONE
from scheduler.model.cell import Cell
from scheduler.model.options import EngineOptions
from scheduler.policy import order, sizes
from scheduler.policy.pipeline import Pipeline
from scheduler.resources import sized
from scheduler.resources.items import ItemState
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim
from scheduler.specs.commands import parse
from scheduler.specs.offers import positions
from scheduler.specs.requests import Requirements, Upsert

Event = Mapping[str, Any]
_POINTS = 40
_SHAPES = 256


class Run(Struct):
    """The results of one simulation. Figures by resource are percentages of capacity."""

    strategy: str
    placed: int
    pending: int
    rejected: list[str]
    used: dict[str, float]
    stranded: dict[str, float]
    pending_by_reason: dict[str, int]
    curve: list[tuple[int, dict[str, float]]]  # `used` after so many requests.
    seconds: float
    booked: int = 0  # Instances whose window is still to come.
    ended: int = 0  # Instances that reached their time limit.


class _Tally:
    """Counts what only the published events show."""

    def __init__(self) -> None:
        self.rejected: list[str] = []
        self.booked: dict[str, set[int]] = {}
        self.ended = 0

    def add(self, published: list[OutboundEvent]) -> None:
        for event in published:
            if isinstance(event, Rejected):
                self.rejected.append(event.error)
            elif isinstance(event, Booked):
                self.booked.setdefault(event.request, set()).add(event.index)
            elif isinstance(event, Placed | Pending | Closed):
                self.booked.pop(event.request, None)
            elif isinstance(event, Released):
                self.ended += event.reason == "time_limit"


def run(events: Sequence[Event], options: EngineOptions, elapse: float | None = None) -> Run:
    """Applies the events at the present moment, and then lets `elapse` seconds pass."""
    cell = Cell()
    simulator = Simulator(cell, float(int(time.time())), options)
    if elapse is not None:  # No heartbeats come, and the nodes should outlive that.
        events = [{**each, "ttl": None} if each["type"] == "node" else each for each in events]
    step, curve, tally = max(len(events) // _POINTS, 1), [], _Tally()
    began = time.perf_counter()
    for start in range(0, len(events), step):
        tally.add(simulator.send(events[start : start + step]))
        curve.append((cell.arrivals, _used(cell)))
    if elapse is not None:
        tally.add(simulator.run_until(simulator.now + elapse))
    tally.add(simulator.wait(2))
    seconds = time.perf_counter() - began
    reasons: Counter[str] = Counter()
    for waiter in order.waiting(cell):
        if pending := waiter.last_pending:
            fix = " and ".join(pending.fixes[0].relax) if pending.fixes else pending.cause
            reasons[f"{fix} ({'not yet' if pending.possible else 'never'})"] += waiter.unplaced
    stranded = _stranded(cell)
    return Run(
        options.strategy,
        len(cell.allocations),
        reasons.total(),
        tally.rejected,
        _used(cell),
        stranded,
        dict(reasons.most_common()),
        curve,
        seconds,
        sum(map(len, tally.booked.values())),
        tally.ended,
    )


def mean(runs: Sequence[Run]) -> Run:
    """Averages the runs. The curve and the reasons are those of the first."""

    def average(figures: list[dict[str, float]]) -> dict[str, float]:
        return {name: fmean(each.get(name, 0) for each in figures) for name in figures[0]}

    return structs.replace(
        runs[0],
        placed=round(fmean(each.placed for each in runs)),
        pending=round(fmean(each.pending for each in runs)),
        booked=round(fmean(each.booked for each in runs)),
        ended=round(fmean(each.ended for each in runs)),
        used=average([each.used for each in runs]),
        stranded=average([each.stranded for each in runs]),
        seconds=fmean(each.seconds for each in runs),
    )


def _used(cell: Cell) -> dict[str, float]:
    usage = resource_use(cell).items()
    return {name: 100 * float(u.used) / float(u.capacity) for name, u in usage if u.capacity}


def _stranded(cell: Cell) -> dict[str, float]:
    """Returns the percentage of each resource that is free but unusable.

    A free amount is unusable as far as a request cannot use it, on average over the requests that
    ask for the resource.
    """
    pipeline = Pipeline(cell)
    counts: Counter[bytes] = Counter()
    shapes: dict[bytes, Requirements] = {}
    for request in cell.requests.values():
        for each in request.body.spec.alternatives:
            counts[each.shape] += request.body.spec.count
            shapes[each.shape] = each
    reach: Counter[str] = Counter()
    asked: Counter[str] = Counter()
    for shape, count in counts.most_common(_SHAPES):
        filters = pipeline.profile(shapes[shape]).local
        rows = cell.table.all_of(each.mask() for each in filters).nonzero()[0]
        for claim in shapes[shape].claims:
            resources = (cell.table.node(row).resources[claim.resource] for row in rows)
            reach[claim.resource] += count * sum(
                _reachable(resource, claim) for resource in resources
            )
            asked[claim.resource] += count
    usage = resource_use(cell)
    return {
        name: max(100 - used - 100 * reach[name] / asked[name] / ONE / capacity, 0)
        for name, used in _used(cell).items()
        if asked[name] and (capacity := float(usage[name].capacity))
    }


def _reachable(resource: ResourceState, claim: Claim) -> int:
    if not isinstance(resource, ItemState) or claim.named:
        return max(resource.free, 0)
    if not claim.is_simple:
        usable = [
            at
            for at in positions(resource.open)
            for part in claim.parts or (claim,)
            if _has_room(resource, part, at)
        ]
        return sum([ONE - resource.held.get(resource.items.name(at), 0) for at in set(usable)])
    shares = [free for free, _ in resource.partly_free(claim) if free >= claim.amount]
    return resource.unnamed_free(claim).bit_count() * ONE + sum(shares)


def _has_room(resource: ItemState, claim: Claim, position: int) -> bool:
    item = resource.items.name(position)
    share = sized.share_of(resource, claim, position) if claim.size else min(claim.total, ONE)
    return resource.suits(item, claim) and share <= ONE - resource.held.get(item, 0)


def at_load(events: Sequence[Event], resource: str, load: float, seed: int) -> list[Event]:
    """Resamples the requests until they ask for `load` times the capacity of `resource`.

    They are shuffled, then repeated or dropped at random. Raises ValueError if no node offers
    the resource, or no request asks for it.
    """
    generator = random.Random(seed)
    setup = [each for each in events if each["type"] not in ("allocate", "release", "renew")]
    cell = Cell()
    Simulator(cell, 1.0).send(setup)
    requests = [(e, _asked(cell, e, resource)) for e in events if e["type"] == "allocate"]
    offered = resource_use(cell).get(resource)
    target = load * ONE * float(offered.capacity if offered else 0)
    total = sum(amount for _, amount in requests)
    if not (target and total):
        raise ValueError(f"no node offers {resource}, or no request asks for it")
    drawn = generator.sample(requests, len(requests))
    while total > target:
        total -= drawn.pop(generator.randrange(len(drawn)))[1]
    while total + (extra := generator.choice(requests))[1] <= target:
        drawn.append((dict(extra[0]) | {"id": f"repeat-{len(drawn)}"}, extra[1]))
        total += extra[1]
    return [*setup, *(event for event, _ in drawn)]


def _asked(cell: Cell, event: Event, resource: str) -> int:
    command = parse(encode(event).value, "requests")
    spec = command.body.spec if isinstance(command, Upsert) else None
    return sizes.most(cell, spec.requirements).get(resource, 0) * spec.count if spec else 0
