"""Whether a waiting instance would use a scoped guarantee, which depends on where it goes.

A tenant is guaranteed 4 H100s, and asks for any GPU. On a node of H100s the instance would be
covered, and on a node of A100s it would be borrowed. So each kind of node is judged separately.

A gang reclaims on nodes of one kind.
"""

from collections.abc import Mapping
from enum import IntEnum
from functools import partial

import numpy as np

from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Ints, Mask
from scheduler.model.tenants import NO_TENANT
from scheduler.specs.claims import Claim
from scheduler.specs.offers import Offer
from scheduler.specs.quotas import Part
from scheduler.specs.requests import Requirements

_MOST_KINDS = 8  # How many kinds of node are judged separately.
_UNUSABLE = -1


class Overlap(IntEnum):
    """How much of what an instance could be granted lies within the scope of a guarantee."""

    OUTSIDE = 0
    PARTLY = 1
    WHOLLY = 2


OUTSIDE, PARTLY, WHOLLY = Overlap


def overlap(cell: Cell, wanted: Requirements, part: Part, rows: Mask | None = None) -> Overlap:
    """The overlap with a part, over all nodes that could take an instance, or those in `rows`."""
    if not part.where:
        return WHOLLY
    found = _by_row(cell, wanted, part)
    found = found[(found != _UNUSABLE) if rows is None else (found != _UNUSABLE) & rows]
    if not len(found):
        return OUTSIDE
    return Overlap(found[0]) if found.min() == found.max() else PARTLY


def kinds_of_nodes(cell: Cell, wanted: Requirements) -> list[Mask]:
    """The usable nodes, split into sets that overlap each scoped guarantee in the same way.

    The list is empty if there would be only one set. The sets that are furthest within the nearest
    guarantees come first.
    """
    guarantees = cell.tenants.get(wanted.tenant, NO_TENANT).guarantees
    parts = [each.part for each in guarantees if each.where and each.resource in wanted.usage]
    if not parts:
        return []
    overlaps = np.stack([_by_row(cell, wanted, part) for part in dict.fromkeys(parts)], axis=1)
    kinds = np.unique(overlaps[overlaps[:, 0] != _UNUSABLE], axis=0)[::-1][:_MOST_KINDS]
    return [(overlaps == kind).all(axis=1) for kind in kinds] if len(kinds) > 1 else []


def capacity(cell: Cell, part: Part) -> int:
    """How much of a part the nodes and the pools offer together."""
    if not part.where:
        return cell.total(part.resource)

    def on_node(node: Node) -> int:
        offer = node.fingerprint.offers.get(part.resource)
        return _capacity(part, offer, node.fingerprint.labels) if offer else 0

    column = cell.table.column(("capacity", part), cell.table.layout, on_node, 0)
    pool = cell.pools.specs.get(part.resource)
    return sum(column.tolist()) + (_capacity(part, pool.offer, {}) if pool else 0)


def _capacity(part: Part, offer: Offer, labels: Mapping[str, str]) -> int:
    if offer.items:
        return offer.capacity * part.items(offer.items, labels).bit_count() // offer.items.size
    return offer.capacity if part.has_amounts(labels) else 0


def _by_row(cell: Cell, wanted: Requirements, part: Part) -> Ints:
    key = "overlap", part, wanted.claims, wanted.constraints
    found: Ints = cell.table.column(key, cell.table.layout, partial(_on_node, wanted, part), -1)
    pool = cell.pools.specs.get(part.resource)
    for claim in wanted.pools:
        if pool and claim.resource == part.resource:
            in_pool = _overlap(part, claim, pool.offer, {})
            if any(each.resource == part.resource for each in wanted.claims):
                both = np.where(found == in_pool, in_pool, PARTLY)
                return np.where(found == _UNUSABLE, _UNUSABLE, both)
            return np.where(found == _UNUSABLE, _UNUSABLE, in_pool)
    return found


def _on_node(wanted: Requirements, part: Part, node: Node) -> int:
    labels, found = node.fingerprint.labels, OUTSIDE
    if not all(each.holds(labels.get(each.label)) for each in wanted.constraints):
        return _UNUSABLE
    for claim in wanted.claims:
        resource = node.resources.get(claim.resource)
        if resource is None or (
            resource.offer.capacity < claim.least and resource.offer.kind != "ratio"
        ):
            return _UNUSABLE
        if claim.resource == part.resource:
            if resource.offer.items and not _eligible(claim, resource.offer):
                return _UNUSABLE
            found = _overlap(part, claim, resource.offer, labels)
    return int(found)


def _overlap(part: Part, claim: Claim, offer: Offer, labels: Mapping[str, str]) -> Overlap:
    if not offer.items:
        return WHOLLY if part.has_amounts(labels) else OUTSIDE
    eligible = _eligible(claim, offer)
    if not (inside := eligible & part.items(offer.items, labels)):
        return OUTSIDE
    return WHOLLY if inside == eligible else PARTLY


def _eligible(claim: Claim, offer: Offer) -> int:
    """The set of the items that a claim could be granted."""
    found = 0
    for each in claim.parts or (claim,):
        if offer.items:
            found |= offer.items.set_of(each.named)
            found |= offer.items.matching(each.where) if each.amount else 0
    return found
