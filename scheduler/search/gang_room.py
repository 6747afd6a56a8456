"""How many of a gang's members the cell could take, which is cheap to count."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.model.entities import Allocation, Request
from scheduler.model.index_set import IndexSet
from scheduler.model.table import Ints
from scheduler.policy import capacity, pools, quotas
from scheduler.policy.demand import Demand
from scheduler.policy.filters import scopes
from scheduler.policy.pipeline import Pipeline
from scheduler.policy.scopes import apply
from scheduler.search.planner import Planner

_DOMAINS_TRIED = 16
_ANY_DOMAIN = -1


class Gang(NamedTuple):
    replaced: list[Allocation]  # The running members, which are evicted in a trial.
    waiting: list[range]
    size: int


def gang_of(request: Request, replaced: list[Allocation]) -> Gang:
    waiting = request.pending
    if request.startable < len(waiting):  # An array that moves as one keeps to `max_running`.
        waiting = IndexSet.of(islice(waiting, request.startable))
    return Gang(replaced, as_ranges(waiting), len(replaced) + len(waiting))


def as_ranges(indexes: IndexSet) -> list[range]:
    return [range(low, high + 1) for low, high in indexes.ranges()]


def room_for(pipeline: Pipeline, demand: Demand, *, empty: bool = False) -> int:
    """The most instances that the nodes could take together, ignoring `max_skew`."""
    cell, filters = pipeline.cell, capacity.in_any_order(pipeline.filters(demand))
    slots = capacity.slots(cell, demand, filters, empty=empty)
    room = capacity.together(cell, demand, filters, slots, empty=empty)
    return min(room, scopes.most_within(cell, demand, slots, empty=empty))


def room_in_domains(planner: Planner, demand: Demand) -> tuple[Ints, bool]:
    """For each row, how many members its domain could take after the allowed evictions.

    It also returns whether `max_skew` is what limits that number.
    """
    cell, filters = planner.tx.cell, planner.pipeline.filters(demand)
    slots = planner.room.slots(demand, capacity.in_any_order(filters))
    room = capacity.in_domain(cell, demand, slots)
    if demand.requirements.reserving:
        room = np.minimum(room, capacity.together(cell, demand, filters, slots))
    if apply(cell, demand.requirements):
        empty = scopes.could_free(cell, demand)
        room = np.minimum(room, scopes.most_within(cell, demand, slots, empty=empty))
    skews = [each.most(slots, empty=demand.may_evict) for each in filters if each.order_matters]
    if skews and min(skews) < room.max():
        return np.minimum(room, min(skews)), True
    return room, False


def has_room(planner: Planner, demand: Demand, gang: Gang) -> bool:
    """Counts slots, so that a gang that cannot fit is not tried member by member."""
    if not is_within_limits(planner, demand, gang):
        return False
    return bool(room_in_domains(planner, demand)[0].max() >= gang.size)


def is_within_limits(planner: Planner, demand: Demand, gang: Gang) -> bool:
    asked = planner.tx.cell, demand, gang.size, gang.replaced
    return not (quotas.excess(*asked) or pools.lacking(*asked))


def domains(planner: Planner, demand: Demand) -> Iterator[tuple[int, Demand]]:
    """The demand, confined in turn to each value of its `same` labels that is large enough."""
    large = room_in_domains(planner, demand)[0] >= demand.instances
    if not large.any():
        return
    if not demand.requirements.same:
        yield _ANY_DOMAIN, demand
        return
    codes = planner.tx.cell.table.domains(demand.requirements.same)
    if not demand.may_evict:
        yield _ANY_DOMAIN, demand.confined_to(large)  # The usual scorers choose among them.
    free = room_in_domains(planner, replace(demand, may_evict=False))[0]
    rows = np.flatnonzero(large)
    freest_first = dict.fromkeys(codes[rows[np.argsort(-free[rows], kind="stable")]].tolist())
    for code in islice(freest_first, _DOMAINS_TRIED):
        yield code, demand.confined_to(codes == code)
