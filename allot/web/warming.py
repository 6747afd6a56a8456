"""Filling the caches that estimates of a start use, since what a fork caches ends with it."""

import asyncio
import time

from allot.views.forecast import most_ahead_if_quick
from allot.web.replica import Replica
from scheduler.model.cell import Cell
from scheduler.model.entities import Request
from scheduler.policy import order
from scheduler.policy.pipeline import Pipeline
from scheduler.search.demands import demand_of
from scheduler.search.earliest_start import EarliestStart

_EVERY = 2.0
_FROM_NODES = 500  # In a smaller cell there is little to gain.


async def keep_warm_forever(replica: Replica) -> None:
    warmed = None
    while True:
        await asyncio.sleep(_EVERY)
        cell = replica.cell
        if cell and cell.has_future and len(cell.nodes) >= _FROM_NODES and cell.seq != warmed:
            warmed = cell.seq
            await _warm(cell)


async def _warm(cell: Cell) -> None:
    """Finds when each node first has room for each request at the front of the queue."""
    for name in [each.id for each in order.waiting(cell)[: most_ahead_if_quick(cell)]]:
        await asyncio.sleep(0.01)  # Readers come first. The cell may change meanwhile.
        if isinstance(request := cell.waiter(name), Request) and request.unplaced:
            cell.now = time.time()
            for wanted in request.alternatives:
                EarliestStart(Pipeline(cell), demand_of(request, wanted)).bounds()
