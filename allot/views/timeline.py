"""What runs and what is to come, as spans of time."""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from math import inf
from typing import NamedTuple

from allot.views import stopping
from allot.views.bookings import timed_closures
from allot.views.cordons import cordon, subject
from allot.views.drains import drained_at
from allot.views.types.calendar import SpanView
from allot.views.values import moment
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Request, Waiter, items_of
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


def timeline(cell: Cell, tenant: str | None, node: Node | None, kind: str | None) -> list[Span]:
    """What is kept or planned, by its start, and then what runs, by its end."""
    planned = [*_kept(cell, tenant, node), *(_closures(cell, node) if tenant is None else ())]
    planned.sort(key=lambda each: each.start or 0.0)
    running = list(_running(cell, tenant, node)) if kind in (None, "running") else []
    running.sort(key=lambda each: (each.end, each.of[0]))
    return [each for each in planned + running if kind in (None, each.kind)]


def _running(cell: Cell, tenant: str | None, node: Node | None) -> Iterator[Span]:
    by_request: dict[Request, list[Allocation]] = {}
    for each in stopping.running(node.allocations if node else cell.allocations.values()):
        by_request.setdefault(each.request, []).append(each)
    for request, held in by_request.items():
        if tenant in (None, owner := request.requirements.tenant):
            start = min([each.placed_at for each in held if each.placed_at], default=None)
            end = max([each.leaves_at for each in held])
            yield Span("running", start, end, (request.id, owner, len(held)), running=held)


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
    for of, each in timed_closures(cell):
        if node is None or node.id == (of.node if isinstance(of, ItemKey) else of):
            kind = "drain" if each.mode == "draining" else "cordon"
            yield Span(kind, each.start_at, each.ends, (of, each))
