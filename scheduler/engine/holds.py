"""Holds: keeping room for the first request that has waited long, so that it is not starved."""

import numpy as np

from scheduler.engine.context import Context
from scheduler.engine.queue import Line
from scheduler.filters.pipeline import Demand
from scheduler.model.entities import Hold, Node, Waiter
from scheduler.placement.demands import next_demand
from scheduler.placement.picker import Picker
from scheduler.placement.ranking import domains

_CAUSES = ("no_fit", "gang", "pool")  # What others' leaving can cure, quotas aside.
_REVIEW_EVERY = 0.2


class Holds:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._passed_over: set[Waiter] = set()
        self._progress_at = 0.0
        self._reviewed_at = 0.0
        self._chosen_at = (-1, -1)

    def review(self) -> None:
        ctx, cell = self._ctx, self._ctx.cell
        if ctx.hold_progressed:
            self._progress_at, ctx.hold_progressed = ctx.now, False
        pause = _REVIEW_EVERY * (1 + len(ctx.queue.lines) // 1000)
        if not ctx.queue.lines or ctx.queue.has_work or ctx.now < self._reviewed_at + pause:
            return
        before = cell.hold
        if before and ctx.queue.line_of[before.waiter].reason is None:
            return  # It has just been loaded, and is still to be explained.
        self._reviewed_at = ctx.now
        stalled_since = max(self._progress_at, ctx.timers.resumed_at)
        if before and ctx.heard_until >= stalled_since + ctx.policy.hold_for:
            self._passed_over.add(before.waiter)
            self._progress_at = ctx.now
        waiter = self._first()
        if waiter is None and self._passed_over:
            self._passed_over.clear()
            waiter = self._first()
        self._passed_over &= ctx.queue.line_of.keys()
        if waiter is not (before.waiter if before else None):
            self._progress_at = ctx.now
        elif waiter is None or self._chosen_at == (cell.table.layout.end, waiter.unplaced):
            return
        self._hold_for(waiter)

    def _hold_for(self, waiter: Waiter | None) -> None:
        ctx, cell = self._ctx, self._ctx.cell
        before, cell.hold, ctx.outcome.hold = cell.hold, None, True
        if waiter is not None:
            kept = before.nodes if before and before.waiter is waiter else set()
            with next_demand(cell, waiter) as (demand, _):
                wanted = max(demand.instances, waiter.unplaced)
                nodes = _nodes_for(ctx.picker, demand, wanted, kept)
            cell.hold = Hold(waiter, demand.placement, demand.instances, nodes)
            self._chosen_at = (cell.table.layout.end, waiter.unplaced)
            if before and before.waiter is waiter and nodes == kept:
                return
        ctx.rules_changed()

    def _first(self) -> Waiter | None:
        firsts = (self._first_in(line) for line in self._ctx.queue.lines.values())
        return min(filter(None, firsts), key=lambda waiter: waiter.order, default=None)

    def _first_in(self, line: Line) -> Waiter | None:
        if (
            line.reason is None
            or not line.reason.others_can_help
            or line.reason.cause not in _CAUSES
        ):
            return None
        if self._has_earned_it(head := line.head()[1]):
            return head
        # Members are in the order in which they began to wait, so the rest are newer still.
        oldest = next((each for each in line.members if each not in self._passed_over), None)
        return oldest if oldest and self._has_earned_it(oldest) else None

    def _has_earned_it(self, waiter: Waiter) -> bool:
        ctx = self._ctx
        if waiter.since is None or waiter in self._passed_over:
            return False
        if ctx.cell.hold and ctx.cell.hold.waiter is waiter:
            return True
        return ctx.heard_until >= max(waiter.since, ctx.timers.resumed_at) + ctx.policy.hold_after


def _nodes_for(picker: Picker, demand: Demand, wanted: int, kept: set[Node]) -> set[Node]:
    """Enough nodes for the waiting instances, those nearest to having room first."""
    table = picker.cell.table
    slots = picker.slots(demand, empty=True)
    closeness = np.zeros(table.size)
    for each in picker.board(demand.placement).filters:
        if (values := each.closeness()) is not None:
            closeness += values
    closeness[[node.row for node in kept]] = np.inf
    rows = np.flatnonzero((slots > 0) & (picker.slots_in_domain(demand, slots) >= demand.instances))
    rows = rows[np.argsort(-closeness[rows], kind="stable")]
    codes = domains(table, demand.placement.same)
    rows = rows[codes[rows] == codes[rows[:1]]]
    enough = int(np.searchsorted(np.cumsum(slots[rows]), wanted)) + 1
    return {table.node(row) for row in rows[:enough]}
