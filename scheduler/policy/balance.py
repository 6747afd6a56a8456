"""Which of a request's instances put its group over `max_skew`.

These instances are moved after the request's `count` is lowered. A gang is not moved, and a request
with alternatives is balanced by its first alternative.
"""

import numpy as np

from scheduler.model.entities import Allocation
from scheduler.policy.demand import Demand
from scheduler.policy.filters.groups import MaxSkew
from scheduler.policy.pipeline import Pipeline

_NODES_TRIED = 16


def excess(pipeline: Pipeline, demand: Demand) -> list[int]:
    """For each level of `spread` that has a `max_skew`, how many instances exceed it."""
    return [each.total_excess() for each in _skews(pipeline, demand)]


def surplus(pipeline: Pipeline, demand: Demand) -> list[Allocation]:
    """The instances to move: the one with the highest index on each of the fullest nodes."""
    cell, request, skews = pipeline.cell, demand.request, _skews(pipeline, demand)
    excesses = [each.excess() for each in skews]
    rows = np.flatnonzero((cell.groups.own_counts(request) > 0) & (sum(excesses) > 0))
    counts = cell.groups.counts(request.group)
    fullest_first = np.lexsort([-each[rows] for each in (counts, *reversed(excesses))])
    nodes = map(cell.table.node, rows[fullest_first[:_NODES_TRIED]])
    owned = ([a for a in node.allocations.unordered() if a.request is request] for node in nodes)
    return [max(here, key=lambda each: each.index) for here in owned]


def _skews(pipeline: Pipeline, demand: Demand) -> list[MaxSkew]:
    local = pipeline.profile(demand.requirements).local
    return list(MaxSkew.for_demand(pipeline.cell, demand, local))
