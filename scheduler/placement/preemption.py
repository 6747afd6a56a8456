"""Finding the evictions that would let one instance in."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from math import inf, nan

import numpy as np
from msgspec.structs import replace

from scheduler.events.quantities import ONE
from scheduler.filters.groups import MaxPerNode, MaxSkew
from scheduler.filters.pipeline import Demand, all_of
from scheduler.filters.resources import Resource
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Request
from scheduler.model.table import Floats, Mask, Table
from scheduler.placement import gaps, pools
from scheduler.placement.picker import Picker
from scheduler.placement.planner import find_slot
from scheduler.placement.victims import Gap, Victim, choose, members, priority_of, victim_of

_PER_PRIORITY = 2**21  # In a cost, one step of priority outweighs any number of victims.
_NODES_TRIED = 64
_ALIKE = 32


def could_preempt(cell: Cell, demand: Demand) -> bool:
    placement = demand.placement
    return placement.preempt and min(cell.preemptible, default=inf) < placement.priority


def find_victims(
    picker: Picker, demand: Demand, old: Allocation | None = None
) -> list[Victim] | None:
    """For an instance that fits nowhere. `old`, if it replaces one, is vacated."""
    cell = picker.cell
    if not could_preempt(cell, demand):
        return None
    short = pools.lacking(cell, demand, 1, (old,) if old else ())
    if any(ask.resource not in cell.pools for ask in short):
        return None
    quota = gaps.in_quota(cell, demand, old)
    shared = quota + [gaps.in_pool(cell, demand, ask, old) for ask in short]
    if shared:
        holders = [each for ask in short for each in cell.pools[ask.resource].holders]
        holders += _tenants_own(cell, demand) if quota else ()
        options = _with_shared(picker, demand, shared, _evictable(demand, holders))
    else:
        options = (victims for _, victims in _by_node(picker, demand))
    for victims in chain(islice(options, _NODES_TRIED), _for_skew(picker, demand)):
        if (
            not shared
            and picker.is_plain(demand)
            and not any(isinstance(v, Request) for v in victims)
        ):
            return victims
        # An eviction can reach beyond its node, and shift a skew or take a network target away.
        if needed := spare(cell, victims, lambda: find_slot(picker, demand, old) is not None):
            return needed
    return None


def spare(cell: Cell, victims: list[Victim], fits: Callable[[], bool]) -> list[Victim] | None:
    """The victims without whom it no longer `fits`, or None if it does not fit even with all."""
    gone = {victim: members(victim) for victim in victims}
    for allocations in gone.values():
        for allocation in allocations:
            cell.vacate(allocation)
    enough = fits()
    for victim in sorted(victims, key=priority_of, reverse=True) if enough else ():
        for allocation in gone[victim]:
            cell.occupy(allocation)
        if fits():
            del gone[victim]
        else:
            for allocation in gone[victim]:
                cell.vacate(allocation)
    for allocations in gone.values():
        for allocation in allocations:
            cell.occupy(allocation)
    return list(gone) if enough else None


def cost_of(victims: list[Victim]) -> float:
    """Orders sets of victims. Of two that are otherwise equal, the one with a gang costs more."""
    if not victims:
        return -inf
    has_gang = any(isinstance(victim, Request) for victim in victims)
    return max(map(priority_of, victims)) * _PER_PRIORITY + 2 * len(victims) + has_gang


def _evictable(demand: Demand, allocations: Iterable[Allocation]) -> list[Allocation]:
    below = demand.placement.priority
    return [
        each
        for each in allocations
        if (placement := each.request.body.spec.placement).priority < below
        and placement.preemptible
    ]


def _tenants_own(cell: Cell, demand: Demand) -> Iterator[Allocation]:
    for priority, tenants in cell.preemptible.items():
        if priority < demand.placement.priority:
            yield from tenants.get(demand.placement.tenant, ())


def _with_shared(
    picker: Picker, demand: Demand, shared: list[Gap], holders: list[Allocation]
) -> Iterator[list[Victim]]:
    """Options when a quota or pool is short. One victim may free both that and a node."""
    cell = picker.cell
    least = _choose_among_many(picker, demand, holders, shared)
    if least is None:
        return
    with cell.without(each for victim in least for each in members(victim)):
        enough = picker.pick(demand, picker.board(demand.placement))[0] is not None
    if enough:
        yield least
        return
    open_to = _open_nodes(picker, demand)
    homes = dict.fromkeys(a.node for a in sorted(holders, key=lambda a: a.request.priority))
    nodes = list(islice((node for node in homes if open_to[node.row]), _NODES_TRIED))
    nodes += [node for node, _ in islice(_by_node(picker, demand), 1)]
    budget = max(1, _NODES_TRIED * 256 // len(holders))  # Each try looks at every holder.
    picker.effort += len(holders) * min(len(nodes), budget + 1)
    options = [
        choose(
            holders + _evictable(demand, node.allocations.values()),
            shared + gaps.on_node(cell, demand, node),
        )
        for node in nodes[:-1][:budget] + nodes[-1:]
    ]
    yield from sorted((victims for victims in options if victims), key=cost_of)


def _choose_among_many(
    picker: Picker, demand: Demand, holders: list[Allocation], shared: list[Gap]
) -> list[Victim] | None:
    """Holders with equal needs free the same, so the youngest few speak for the rest."""
    picker.effort += len(holders) // 8
    if not any(ask.needs_items or ask.is_share for ask in demand.placement.pools):
        alike: dict[object, list[Allocation]] = {}
        for each in holders:
            request = each.request
            is_own_kind = request.body.spec.gang or request.stale or request.service
            alike.setdefault(each if is_own_kind else request.placement.key, []).append(each)
        few = choose([each for group in alike.values() for each in group[-_ALIKE:]], shared)
        cut = [group[0].request.priority for group in alike.values() if len(group) > _ALIKE]
        if few and len(few) < _ALIKE and max(map(priority_of, few)) <= min(cut, default=inf):
            return few
    picker.effort += len(holders)
    return choose(holders, shared)


def _for_skew(picker: Picker, demand: Demand) -> Iterator[list[Victim]]:
    """Options that evict members of the group itself, where it has too many."""
    cell = picker.cell
    skews = [each for each in picker.filters(demand) if isinstance(each, MaxSkew)]
    members_of = (each.allocations.values() for each in cell.members(demand.request.group))
    if not (skews and (own := _evictable(demand, chain.from_iterable(members_of)))):
        return
    level = replace(demand, placement=replace(demand.placement, spread=()))
    rows = np.flatnonzero(_open_nodes(picker, level) & ~_open_nodes(picker, demand))
    options = []
    for node in map(cell.table.node, rows[:_NODES_TRIED]):
        picker.effort += len(own)
        needed = gaps.on_node(cell, demand, node) + gaps.in_skew(demand, skews, node)
        options.append(choose(own + _evictable(demand, node.allocations.values()), needed))
    yield from sorted(filter(None, options), key=cost_of)


def _open_nodes(picker: Picker, demand: Demand) -> Mask:
    """The nodes on which evictions could be enough."""
    masks = (
        f.mask_when_empty() if isinstance(f, Resource | MaxPerNode) else f.mask()
        for f in picker.filters(demand)
    )
    mask = all_of(picker.cell.table, masks)
    return mask if demand.within is None else mask & demand.within


def _by_node(picker: Picker, demand: Demand) -> Iterator[tuple[Node, list[Victim]]]:
    """Each node's cheapest victims, cheapest first.

    Nodes are tried in order of a lower bound on their cost, and exact costs are kept until the
    node changes, so a search usually works out one or two nodes and still misses none.
    """
    cell, placement, table = picker.cell, demand.placement, picker.cell.table
    if placement.max_per_node is None:
        key = ("victims", placement.shape, placement.priority)
        exact = table.column(key, table.changes, lambda _: nan, nan).read()
    else:
        exact = np.full(table.size, nan)
    costs = np.where(np.isnan(exact), _lower_bounds(picker, demand), exact)
    costs[~_open_nodes(picker, demand)] = inf
    while (lowest := costs[row := costs.argmin()]) < inf:
        if not picker.is_plain(demand):
            row = picker.narrow(demand, np.flatnonzero(costs == lowest))[0][0]
        node = table.node(row)
        picker.effort += len(node.allocations)
        victims = choose(
            _evictable(demand, node.allocations.values()), gaps.on_node(cell, demand, node)
        )
        costs[row] = exact[row] = inf if victims is None else cost_of(victims)
        if victims is not None and costs[row] <= lowest:
            costs[row] = inf
            yield node, victims


def _lower_bounds(picker: Picker, demand: Demand) -> Floats:
    table = picker.cell.table
    lowest = table.column("lowest priority", table.changes, _lowest_priority, inf).read()
    fewest = np.zeros(table.size)
    for each in picker.board(demand.placement).filters:
        if isinstance(each, Resource) and not each.ask.is_share:
            lacking = each.ask.amount - np.maximum(each.room(), 0)
            largest = _largest_victim(table, each.ask.resource)
            np.maximum(fewest, np.ceil(lacking / largest - 1e-9), out=fewest)
    bounds = lowest * _PER_PRIORITY + 2 * np.clip(fewest, 1, _PER_PRIORITY // 4)
    bounds[lowest >= demand.placement.priority] = inf
    bounds[picker.board(demand.placement).costs() < inf] = -inf  # It may need no victim of its own.
    return bounds  # type: ignore[no-any-return]


def _lowest_priority(node: Node) -> float:
    placements = (each.request.body.spec.placement for each in node.allocations.values())
    return min((each.priority for each in placements if each.preemptible), default=inf)


def _largest_victim(table: Table, resource: str) -> Floats:
    def largest(node: Node) -> float:
        freed: Counter[Victim] = Counter()
        for allocation in node.allocations.values():
            for grant in allocation.grants:
                if grant.resource == resource:
                    # The last share to leave an item frees all of it.
                    freed[victim_of(allocation)] += max(grant.amount, len(grant.items) * ONE)
        return max(freed.values(), default=1)

    return table.column(("largest victim", resource), table.changes, largest, 1.0).read()
