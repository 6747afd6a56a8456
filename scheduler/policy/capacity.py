"""How many instances of a demand the nodes could take together."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from scheduler.model.cell import Cell
from scheduler.model.entities import Node, Request
from scheduler.model.instances import OUTDATED
from scheduler.model.table import Ints
from scheduler.policy.demand import Demand
from scheduler.policy.filter import MANY, Filter
from scheduler.resources.resize import grant_of
from scheduler.specs.claims import Claim


def slots(cell: Cell, demand: Demand, filters: Sequence[Filter], *, empty: bool = False) -> Ints:
    """How many more instances each node could take, now or with no other request on it."""
    passing = cell.table.all_of(f.mask_when_empty() if empty else f.mask() for f in filters)
    if demand.within is not None:
        passing &= demand.within
    found: Ints = passing * np.int64(MANY)
    request = demand.request
    is_beside_own = empty and bool(request.allocations)
    is_mixed = is_beside_own and not _take_a_slot_each(cell, request)
    for each in filters:
        if (allowed := each.slots(empty=empty)) is not None:
            if is_beside_own and not (is_mixed and each.judges_grants):
                allowed = allowed - cell.groups.own_counts(request)
            np.minimum(found, allowed, out=found)
    for claim in demand.requirements.claims if is_mixed else ():
        key, compute = ("beside own", request.arrival, claim), partial(_beside_own, request, claim)
        np.minimum(found, cell.table.column(key, cell.table.changes, compute, 0), out=found)
    return np.maximum(found, 0)


def _take_a_slot_each(cell: Cell, request: Request) -> bool:
    """False if a running instance may be of another size, or may hold a cordoned item."""
    if request.lists_alternatives or request.instances.count(OUTDATED):
        return False
    running = request.allocations.values() if cell.items.cordoned else ()
    return not any(each.node.id in cell.items.by_node for each in running)


def _beside_own(request: Request, claim: Claim, node: Node) -> int:
    """How often a claim would fit a node that had only the request's own instances."""
    own = [each for each in node.allocations.unordered() if each.request is request]
    if not own or claim.resource not in node.resources:
        return MANY
    resource = node.resources[claim.resource].emptied()
    for each in own:
        if grant := grant_of(each.grants, claim.resource):
            resource.take(grant)
    return min(resource.slots(claim), MANY)


def in_any_order(filters: Sequence[Filter]) -> list[Filter]:
    """The filters whose refusal of a gang's first member also applies to the later members."""
    return [each for each in filters if not each.order_matters]


def together(
    cell: Cell, demand: Demand, filters: Sequence[Filter], by_row: Ints, *, empty: bool = False
) -> int:
    """The most instances that nodes with these slots could take together, in any one domain."""
    bounds = [each.most(by_row, empty=empty) for each in in_any_order(filters)]
    return min([int(_by_domain(cell, demand, by_row).max()), *bounds])


def in_domain(cell: Cell, demand: Demand, by_row: Ints) -> Ints:
    """For each row, the sum of `by_row` over all nodes that share its `same` labels."""
    return _by_domain(cell, demand, by_row)[cell.table.domains(demand.requirements.same)]


def _by_domain(cell: Cell, demand: Demand, by_row: Ints) -> Ints:
    if not (same := demand.requirements.same):
        return np.array([by_row.sum()], np.int64)
    return np.bincount(cell.table.domains(same), by_row).astype(np.int64)
