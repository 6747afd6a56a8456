"""A cheap bound on when each node will have room for a claim, so that few need an exact look."""

from functools import partial
from math import inf

from msgspec.structs import replace

from scheduler.events.quantities import ONE
from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Floats
from scheduler.policy import eviction
from scheduler.resources.resize import grant_of
from scheduler.search.room import give_back
from scheduler.specs.claims import Claim

_DIGITS = 4  # An amount is rounded down to this many bits, so that near sizes share a column.


def first_room(cell: Cell, claim: Claim, preempts_below: float) -> Floats:
    """For each row, a time before which the claim cannot fit, even with evictions."""
    if (dropped := (whole := claim.amount // ONE).bit_length() - _DIGITS) > 0 and claim.is_simple:
        claim = replace(claim, amount=(whole >> dropped << dropped) * ONE)
    preempts_below = max(
        [level + 1 for level in cell.preemptible if level < preempts_below], default=-inf
    )
    compute = partial(_first_room, cell, claim, preempts_below)
    return cell.table.column(
        ("first room", claim, preempts_below), cell.table.changes, compute, inf
    )


def _first_room(cell: Cell, claim: Claim, preempts_below: float, node: Node) -> float:
    if (resource := node.resources.get(claim.resource)) is None:
        return inf
    if node.id in cell.items.by_node:
        resource = resource.reopened()
    if resource.room(claim) >= claim.amount:
        return -inf
    ending = cell.timelines.of(node).ending
    lower = (
        eviction.below(preempts_below, node.allocations.unordered())
        if preempts_below > -inf
        else ()
    )
    if not (ending or lower):
        return inf
    resource = resource.copy()
    if lower:
        give_back(resource, lower)
        if resource.fits(claim):
            return -inf
    evicted = set(lower)
    for each in ending:
        if each not in evicted and (grant := grant_of(each.grants, claim.resource)):
            resource.take(grant, -1)
            if resource.room(claim) >= claim.amount:
                return each.leaves_at
    return inf
