"""What comes before the strategy in choosing a node. Each rank keeps the best rows of the last."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler.filters.labels import Constraint
from scheduler.filters.pipeline import Demand
from scheduler.model.cell import Cell
from scheduler.model.entities import History
from scheduler.model.paths import PathFinder
from scheduler.model.table import Ints, Table

Rank = tuple[str, NDArray[Any]]  # A name, and a value for each row. Lower is better.

_LAST = 2**40


def ranks(cell: Cell, finder: PathFinder, demand: Demand) -> Iterator[Rank]:
    request, placement = demand.request, demand.placement
    if request.history and request.history.failing_nodes:
        yield "recent failures", _failures(cell, request.history)
    if demand.caller:
        yield "nearness to the caller", np.nan_to_num(finder.paths(demand.caller).rtt, nan=np.inf)
    if placement.spread:
        yield from _spread(cell, demand)
    for need in placement.network:
        if need.perf.prefer_rtt_ms is not None:
            yield "prefer_rtt_ms", ~(finder.paths(need).rtt <= need.perf.prefer_rtt_ms)
    if placement.prefer:
        met = (Constraint(cell.table, test).mask() * weight for test, weight in placement.prefer)
        yield "prefer", -sum(met, np.zeros(cell.table.size, np.int64))


def _failures(cell: Cell, history: History) -> Ints:
    counts = np.zeros(cell.table.size, np.int64)
    latest = next(reversed(history.failing_nodes))
    for name, count in history.failing_nodes.items():
        if node := cell.nodes.get(name):
            counts[node.row] = _LAST if name == latest else count
    return counts


def _spread(cell: Cell, demand: Demand) -> Iterator[Rank]:
    """Level by level, the instances that a node's domain has already. Unlabelled nodes go last."""
    table, census = cell.table, cell.census(demand.request.group)
    labels = [level.label for level in demand.placement.spread]
    for depth, label in enumerate(labels, 1):
        codes = domains(table, labels[:depth])
        counts = np.bincount(codes, census)[codes]
        yield f"spread over {label}", np.where(table.label(label).read() > 0, counts, _LAST)


def domains(table: Table, labels: list[str] | tuple[str, ...]) -> Ints:
    """A small code for each row, equal for the nodes that agree on all these labels."""
    codes = np.zeros(table.size, np.int64)
    for label in labels:
        column = table.label(label)
        inner = column.read()
        codes = codes * len(column.values) + inner
        if codes.max() > 4 * table.size:
            codes = np.unique(codes, return_inverse=True)[1]
    return codes
