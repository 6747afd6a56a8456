"""What runs and what is to come, as spans of time."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import nsmallest
from math import inf
from typing import NamedTuple

from allot.views.bookings import timed_closures
from allot.views.cordons import cordon, subject
from allot.views.drains import drained_at
from allot.views.types.calendar import SpanView
from allot.views.values import moment
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Waiter, items_of
from scheduler.model.timeline import Reservation
from scheduler.specs.nodes import CordonState, ItemKey, Subject

_PLACES_SHOWN = 5


class Span(NamedTuple):
    kind: str
    start: float | None
    end: float
    of: tuple[str, str, int] | tuple[Subject, CordonState]  # A request, its tenant and instances.
    running: Sequence[Allocation] = ()
    kept: Sequence[Reservation] = ()

    def view(self, cell: Cell) -> SpanView:
        view = SpanView(kind=self.kind, start_at=moment(self.start), ends_at=moment(self.end))
        if len(self.of) == 2:
            view.cordon = cordon(self.of[1], self.of[0])
        else:
            view.request, view.tenant, view.instances = self.of
            view.drained_at = drained_at(cell, self.running)
            self._add_places(view)
        return view

    def _add_places(self, view: SpanView) -> None:
        nodes = {each.node.id for each in self.running}
        nodes.update(each.node.id for each in self.kept if each.keeps_node)
        items = {key for each in self.running for key in each.items}
        for each in self.kept:
            items.update(items_of(each.node, each.grants if each.keeps_node else (), each.pools))
        view.nodes, view.nodes_total = nsmallest(_PLACES_SHOWN, nodes), len(nodes)
        view.items = [subject(key) for key in nsmallest(_PLACES_SHOWN, items)]
        view.items_total = len(items)


class Timeline:
    """What is kept or planned, by its start, and then what runs, by its end.

    A large cell runs many requests, so their spans are made only for the slice that is asked for.
    """

    def __init__(self, cell: Cell, tenant: str | None, node: Node | None, kind: str | None) -> None:
        self._cell, self._node = cell, node
        planned = [*_kept(cell, tenant, node), *(_closures(cell, node) if tenant is None else ())]
        self._planned = [each for each in planned if kind in (None, each.kind)]
        self._planned.sort(key=lambda each: each.start or 0.0)
        self._ends = _last_ends(cell, tenant, node) if kind in (None, "running") else {}

    def __len__(self) -> int:
        return len(self._planned) + len(self._ends)

    def __getitem__(self, part: slice) -> list[Span]:
        start, stop, _ = part.indices(len(self))
        planned = len(self._planned)
        earliest = nsmallest(stop - planned, zip(self._ends.values(), self._ends, strict=True))
        running = [self._running(name) for _, name in earliest[max(start - planned, 0) :]]
        return self._planned[start:stop] + running

    def _running(self, name: str) -> Span:
        request = self._cell.requests[name]
        held = [each for each in request.allocations.values() if self._node in (None, each.node)]
        start = min([each.placed_at for each in held if each.placed_at], default=None)
        of = name, request.requirements.tenant, len(held)
        return Span("running", start, self._ends[name], of, running=held)


def _last_ends(cell: Cell, tenant: str | None, node: Node | None) -> dict[str, float]:
    """When the last allocation of each running request leaves, by the request's id."""
    found: Iterable[Allocation] = node.allocations if node else cell.allocations.values()
    if tenant is not None:
        found = [each for each in found if each.request.body.spec.requirements.tenant == tenant]
    ends: dict[str, float] = {}
    for each in found:
        name = each.request.id
        if not each.handover and (name not in ends or each.leaves_at > ends[name]):
            ends[name] = each.leaves_at
    return ends


def _kept(cell: Cell, tenant: str | None, node: Node | None) -> Iterator[Span]:
    waiters: list[Waiter] = [*cell.timelines.held, *cell.timelines.booked]
    for waiter in sorted(waiters, key=lambda each: each.id):
        kept: list[Reservation] = [
            each
            for each in cell.timelines.kept_for(waiter)
            if tenant in (None, each.tenant)
            and (node is None or (node is each.node and each.keeps_node))
        ]
        if kept:
            is_sure = all(each.is_sure for each in kept)
            start = min([each.start for each in kept]) if is_sure else None
            end = max([each.end for each in kept]) if is_sure else inf
            of = waiter.id, kept[0].tenant, sum([each.count for each in kept])
            yield Span(kept[0].purpose.value, start, end, of, kept=kept)


def _closures(cell: Cell, node: Node | None) -> Iterator[Span]:
    for of, each in timed_closures(cell, with_deadlines=True):
        if node is None or node.id == (of.node if isinstance(of, ItemKey) else of):
            kind = "drain" if each.mode == "draining" else "cordon"
            yield Span(kind, each.start_at, each.ends, (of, each))
