"""A complete answer for one instance: its node and all its grants, within quota."""

from scheduler.filters.availability import NotHeld, Ready
from scheduler.filters.pipeline import Demand
from scheduler.filters.resources import Resource
from scheduler.model.entities import Allocation, Node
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


def depends_on_nodes_alone(picker: Picker, demand: Demand) -> bool:
    """Whether no quota, pool or other node has a say, holds aside."""
    tenant = picker.cell.tenants.get(demand.placement.tenant)
    return not (demand.placement.pools or (tenant and tenant.quota)) and picker.is_plain(demand)


def deciding_board(picker: Picker, demand: Demand) -> Board | None:
    """The board, when nothing else has a say. That is the common case, and worth a short cut."""
    if picker.cell.hold or not depends_on_nodes_alone(picker, demand):
        return None
    return picker.board(demand.placement)


def best_slot(board: Board) -> Slot | None:
    node, strategy = board.best(), board.strategy
    return None if node is None else (node, strategy.grants(node), (), strategy.name)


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
