"""A complete answer for one instance: its node and all its grants, within quota."""

from scheduler.filters.availability import NotHeld, Ready
from scheduler.filters.pipeline import Demand
from scheduler.filters.resources import Resource
from scheduler.model.entities import Allocation, Node, Request
from scheduler.placement import pools, quotas
from scheduler.placement.board import Board
from scheduler.placement.keeping import grant_of, grows, regrant
from scheduler.placement.picker import Picker
from scheduler.specs.asks import Grant

# The node, the grants on it, the pool grants, and what ranked the node first.
Slot = tuple[Node, tuple[Grant, ...], tuple[Grant, ...], str]


def find_slot(picker: Picker, demand: Demand, old: Allocation | None = None) -> Slot | None:
    """The best place for a new instance, or for one that replaces the vacated `old`."""
    shared = _cell_wide(picker, demand, old)
    if shared is None:
        return None
    board = picker.board(demand.placement)
    node, ranked_by = picker.pick(demand, board)
    return None if node is None else (node, board.strategy.grants(node), shared, ranked_by)


def deciding_board(picker: Picker, request: Request) -> Board | None:
    """The board, when at most one network need has a say besides. Holds are left aside."""
    placement = request.body.spec.placement
    is_simple = placement.is_solitary or placement.is_only_networked
    if placement.pools or not is_simple or request.history is not None:
        return None
    tenant = picker.cell.tenants.get(placement.tenant)
    return picker.board(placement) if tenant is None or tenant.quota is None else None


def slot_in_place(picker: Picker, demand: Demand, old: Allocation) -> Slot | None:
    """The vacated `old`, changed where it is. A node that takes no new work lets nothing grow."""
    node, grants, grown = old.node, [], False
    for ask in demand.placement.asks:
        stock, before = node.stocks.get(ask.resource), grant_of(old.grants, ask.resource)
        grant = regrant(stock, ask, before) if stock else None
        if grant is None:
            return None
        grants.append(grant)
        grown = grown or grows(grant, before)
    waived = Resource if grown else (Resource, Ready, NotHeld)
    if not all(f.passes(node) for f in picker.filters(demand) if not isinstance(f, waived)):
        return None
    shared = _cell_wide(picker, demand, old)
    return None if shared is None else (node, tuple(grants), shared, old.ranked_by)


def _cell_wide(picker: Picker, demand: Demand, old: Allocation | None) -> tuple[Grant, ...] | None:
    cell, placement = picker.cell, demand.placement
    if quotas.excess(cell, placement, 1, (old,) if old else ()):
        return None
    return pools.grant_all(cell, demand, old) if placement.pools else ()
