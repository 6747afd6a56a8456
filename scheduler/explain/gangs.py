"""Why a gang waits, when some of its members would fit."""

from collections.abc import Sequence

import numpy as np

from scheduler.explain import wording
from scheduler.model.table import Ints
from scheduler.policy import capacity
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter
from scheduler.policy.pipeline import Pipeline
from scheduler.search.gang_room import room_for


def about_the_gang(pipeline: Pipeline, demand: Demand) -> str:
    room, size, same = room_for(pipeline, demand), demand.instances, demand.requirements.same
    where = f" with the same {' and '.join(same)}" if same else ""
    need = f"the gang needs {size:,} instances at once{where}"
    if room >= size:
        is_skewed = demand.requirements.has_max_skew
        within = " within max_skew" if is_skewed else ""
        return f"{need}, and no arrangement was found{within}"
    filters = capacity.in_any_order(pipeline.filters(demand))
    slots = capacity.slots(pipeline.cell, demand, filters)
    if (scarce := _scarcest(filters, slots, room)) is None:
        return f"{need}, and there is room for only {room:,}"
    if not (each := scarce.amount_needed()):
        # These rows pass, so only a filter on an amount has figures for them.
        is_amount = scarce.name.startswith("bandwidth:")
        figures = f" ({scarce.refusal(np.flatnonzero(slots)).figures})" if is_amount else ""
        lack = f"for lack of {wording.awaited([scarce.name])}{figures}"
        return f"{need}, and there is room for only {room:,}, {lack}"
    if capacity.slots(pipeline.cell, demand, filters, empty=True).max() > 1:
        return f"{need}, each with {each}, and there is room for only {room:,}"
    nodes = f"{size:,} nodes with {each}{where.replace(' with ', ' and ', 1)}"
    return f"the gang needs {nodes}, and only {room:,} {'has' if room == 1 else 'have'} the room"


def _scarcest(filters: Sequence[Filter], slots: Ints, room: int) -> Filter | None:
    """The filter that stops the next member on the most of the nodes that could take one."""
    rows, stopped = np.flatnonzero(slots), dict[Filter, int]()
    for part in [part for each in filters for part in each.parts()]:
        if part.most(slots, empty=False) <= room < slots.sum():
            stopped[part] = len(rows) + 1
        elif (allowed := part.slots(empty=False)) is not None:
            stopped[part] = int(np.count_nonzero(allowed[rows] <= slots[rows]))
    return max(stopped, key=stopped.__getitem__) if any(stopped.values()) else None
