"""How many instances of a demand the nodes could take together."""

from collections.abc import Sequence

import numpy as np

from scheduler.model.cell import Cell
from scheduler.model.table import Ints
from scheduler.policy.demand import Demand
from scheduler.policy.filters.base import MANY, Filter


def slots(cell: Cell, demand: Demand, filters: Sequence[Filter], *, empty: bool = False) -> Ints:
    """How many more instances each node could take, now or with no other request on it."""
    passing = cell.table.all_of(f.mask_when_empty() if empty else f.mask() for f in filters)
    if demand.within is not None:
        passing &= demand.within
    found: Ints = passing.astype(np.int64) * MANY
    for each in filters:
        if (allowed := each.slots(empty=empty)) is not None:
            np.minimum(found, allowed, out=found)
    if empty:
        found -= cell.groups.own_counts(demand.request)
    return np.maximum(found, 0)


def in_any_order(filters: Sequence[Filter]) -> list[Filter]:
    """The filters whose refusal of a gang's first member holds for the later ones too."""
    return [each for each in filters if not each.order_matters]


def together(
    cell: Cell, demand: Demand, filters: Sequence[Filter], by_row: Ints, *, empty: bool = False
) -> int:
    """The most instances that nodes with these slots could take together, in any one domain."""
    bounds = [each.most(by_row, empty=empty) for each in in_any_order(filters)]
    return min([int(in_domain(cell, demand, by_row).max()), *bounds])


def in_domain(cell: Cell, demand: Demand, by_row: Ints) -> Ints:
    """For each row, the sum over all nodes that share its `same` labels."""
    codes = cell.table.domains(demand.requirements.same)
    return np.bincount(codes, by_row).astype(np.int64)[codes]
