"""The size of claims that get more on one node than on another, such as one for all GPUs."""

from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Ints
from scheduler.resources import sized
from scheduler.resources.items import ItemState
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim
from scheduler.specs.requests import Requirements

_Size = Callable[[Claim, ResourceState | None], int]


def most(cell: Cell, requirements: Requirements) -> dict[str, int]:
    """The most of each resource that an instance could get, on any node."""
    return _usage(cell, requirements, is_most=True) if requirements.varies else requirements.usage


def least(cell: Cell, requirements: Requirements) -> dict[str, int]:
    """The least of each resource that an instance could get, on any node."""
    return _usage(cell, requirements, is_most=False) if requirements.varies else requirements.usage


def when_empty(claim: Claim, resource: ResourceState | None) -> int:
    """What the claim would get of a resource that nobody holds, or 0 if it would not fit."""
    empty = resource.emptied() if resource else None
    return empty.choose(claim).amount if empty and empty.fits(claim) else 0


def least_on(claim: Claim, node: Node) -> int:
    """The least that the claim could get on a node."""
    if claim.most == claim.total:
        return claim.total
    size_of = _least_share if claim.size else when_empty
    return size_of(claim, node.resources.get(claim.resource))


def most_for(cell: Cell, claim: Claim, slots: Ints, amount: int) -> int:
    """A bound on the instances that nodes with these slots can take for `amount` in all."""
    most = amount // claim.least
    if claim.most == claim.total or claim.size:
        return most
    # A claim for all items fits a node once, and the smallest nodes go furthest.
    each = np.maximum(_by_row(cell, claim, when_empty)[slots > 0], claim.total)
    return min(most, int(np.searchsorted(np.sort(each).cumsum(), amount, side="right")))


def _least_share(claim: Claim, resource: ResourceState | None) -> int:
    return sized.least_share(resource, claim) if isinstance(resource, ItemState) else 0


def _usage(cell: Cell, requirements: Requirements, *, is_most: bool) -> dict[str, int]:
    found = Counter[str]()
    for number, claim in enumerate(requirements.all_claims):
        size_of = _least_share if claim.size and not is_most else when_empty
        if claim.most == claim.total:
            size = claim.total
        elif number >= len(requirements.claims):
            size = size_of(claim, cell.pools.resources.get(claim.resource))
        else:
            key, compute = ("sizes", size_of, claim), partial(_sizes, cell, claim, size_of)
            size = cell.table.for_layout(key, compute).item(-1 if is_most else 0)
        found[claim.resource] += size or claim.least
    return found


def _sizes(cell: Cell, claim: Claim, size_of: _Size) -> NDArray[np.object_]:
    return np.array(sorted({*_by_row(cell, claim, size_of).tolist()} - {0}) or [0], object)


def _by_row(cell: Cell, claim: Claim, size_of: _Size) -> Ints:
    def on(node: Node) -> int:
        return size_of(claim, node.resources.get(claim.resource))

    blank = Fraction(0) if claim.size else 0  # An array of integers would cut a share short.
    return cell.table.column(("size", size_of, claim), cell.table.layout, on, blank)
