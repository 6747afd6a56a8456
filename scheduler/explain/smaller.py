"""The largest claim with which all of a gang would fit."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from scheduler.events.quantities import BYTE_RESOURCES, MIB, ONE
from scheduler.model.cell import Cell
from scheduler.model.table import Ints
from scheduler.policy import capacity
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Remedy
from scheduler.policy.filters.resources import asking_for, room
from scheduler.policy.pipeline import Pipeline
from scheduler.specs.claims import Claim


def smaller_claims(pipeline: Pipeline, demand: Demand) -> Iterator[Remedy]:
    """For each resource that alone keeps the gang out, how much of it every member could have."""
    cell = pipeline.cell
    parts = [part for each in pipeline.filters(demand) for part in each.parts()]
    for claim in demand.requirements.claims:
        if claim.divides_room:
            others = [each for each in parts if each.name != f"resource:{claim.resource}"]
            slots = capacity.slots(cell, demand, others)
            if 0 < (amount := _most(cell, demand, claim, slots)) < claim.amount:
                smaller = replace(claim, amount=amount)
                yield asking_for(smaller, cell.unit_of(smaller.resource))


def _most(cell: Cell, demand: Demand, claim: Claim, slots: Ints) -> int:
    free = np.maximum(room(cell, claim), 0)
    is_in_bytes = claim.resource in BYTE_RESOURCES or cell.unit_of(claim.resource) == "bytes"
    if is_in_bytes:
        step = MIB * ONE
    elif claim.amount % ONE:
        step = 1
    else:
        step = ONE

    def is_too_much(amount: int) -> bool:
        fitting = capacity.in_domain(cell, demand, np.minimum(free // amount, slots))
        return bool(fitting.max() < demand.instances)

    return step * bisect_left(range(step, claim.amount + 1, step), True, key=is_too_much)
