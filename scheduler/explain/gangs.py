"""Why a gang waits, when some of its members would fit."""

import numpy as np

from scheduler.explain import wording
from scheduler.policy import capacity
from scheduler.policy.demand import Demand
from scheduler.policy.filters.base import Filter
from scheduler.policy.pipeline import Pipeline
from scheduler.search.gang_room import room_for


def about_the_gang(pipeline: Pipeline, demand: Demand) -> str:
    room, size, same = room_for(pipeline, demand), demand.instances, demand.requirements.same
    where = f" with the same {' and '.join(same)}" if same else ""
    need = f"the gang needs {size:,} instances at once{where}"
    if room >= size:
        is_skewed = any(level.max_skew for level in demand.requirements.spread)
        return f"{need}, and no arrangement was found{' within max_skew' * is_skewed}"
    return f"{need}, and there is room for {room:,}{_for_lack_of(pipeline, demand, room)}"


def _for_lack_of(pipeline: Pipeline, demand: Demand, room: int) -> str:
    """Names the filter that stops the next member on the most of the nodes that take any."""
    filters = capacity.in_any_order(pipeline.filters(demand))
    slots = capacity.slots(pipeline.cell, demand, filters)
    rows, stopped = np.flatnonzero(slots), dict[Filter, int]()
    for part in [part for each in filters for part in each.parts()]:
        if part.most(slots, empty=False) <= room < slots.sum():
            stopped[part] = len(rows) + 1
        elif (allowed := part.slots(empty=False)) is not None:
            stopped[part] = int(np.count_nonzero(allowed[rows] <= slots[rows]))
    if not any(stopped.values()):
        return ""
    most = max(stopped, key=stopped.__getitem__)
    # These rows pass, so only a filter on an amount has figures for them.
    figures = (
        most.refusal(rows).figures if most.name.startswith(("resource:", "bandwidth:")) else ""
    )
    return f", for lack of {wording.awaited([most.name])}" + (f" ({figures})" if figures else "")
