"""Which filters apply to an instance."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from scheduler.filters.availability import NotHeld, Ready, Untainted
from scheduler.filters.base import Filter
from scheduler.filters.groups import MaxPerNode, MaxSkew
from scheduler.filters.labels import Constraint, Same
from scheduler.filters.network import Bandwidth, RoundTrip
from scheduler.filters.resources import Resource
from scheduler.model.cell import Cell
from scheduler.model.entities import Hold, Node, Request
from scheduler.model.paths import PathFinder
from scheduler.model.table import Mask, Table
from scheduler.specs.network import Need
from scheduler.specs.requests import Placement


class Demand(Struct):
    """The search for one instance's node."""

    request: Request
    placement: Placement
    order: int  # The place in the queue of whoever asks.
    instances: int = 1  # How many more are wanted, this one included.
    caller: Need | None = None  # Of a resolve.
    within: Mask | None = None  # The only nodes to try.

    @property
    def needs(self) -> tuple[Need, ...]:
        return (*self.placement.network, self.caller) if self.caller else self.placement.network

    def hold_ahead(self, cell: Cell) -> Hold | None:
        return cell.hold if cell.hold and cell.hold.waiter.order < self.order else None


def fixed_filters(table: Table, placement: Placement) -> list[Filter]:
    """Filters that look at one node alone, and not at what it holds.

    Their verdicts are kept until the node is redefined, and serve every request that sets the
    same tolerations and constraints.
    """
    return [
        Ready(table),
        Untainted(table, placement.tolerations),
        *(Constraint(table, condition) for condition in placement.constraints),
    ]


def situational_filters(
    cell: Cell, finder: PathFinder, demand: Demand, local: list[Filter]
) -> Iterator[Filter]:
    """Filters that depend on other nodes or requests. They hold for this moment only."""
    table, request, placement = cell.table, demand.request, demand.placement
    if hold := demand.hold_ahead(cell):
        yield NotHeld(table, hold)
    if placement.max_per_node is not None:
        yield MaxPerNode(cell, request, placement.max_per_node)
    for level in placement.spread:
        if level.max_skew is not None:
            counted = all_of(table, (f.mask() for f in local if not isinstance(f, Resource)))
            yield MaxSkew(cell, request, level.label, level.max_skew, counted)
    for label in placement.same:
        yield Same(table, label, anchor(request))
    for need in demand.needs:
        if need.perf.max_rtt_ms is not None:
            yield RoundTrip(table, need.end, finder.paths(need), need.perf.max_rtt_ms)
        if need.perf.min_bandwidth_mbps is not None:
            yield Bandwidth(table, need.end, finder.paths(need), need.perf.min_bandwidth_mbps)


def anchor(request: Request) -> Node | None:
    """The node of the lowest up-to-date instance, which settles the values of the `same` labels."""
    running = request.allocations
    if (first := running.get(0)) is None or first.revision != request.revision:
        settled = (index for index, each in running.items() if each.revision == request.revision)
        first = running.get(min(settled, default=-1))
    return first.node if first else None


def all_of(table: Table, masks: Iterable[Mask]) -> Mask:
    passing = table.present().copy()
    for mask in masks:
        passing &= mask
    return passing
