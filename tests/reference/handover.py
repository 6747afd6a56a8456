"""On a node that reports, an ended instance keeps its grants until an `exited` confirms it.

Meanwhile it counts as work of no tenant that has had notice, and that anyone may wait for.
"""

from math import inf

from tests.reference.model import Request, Run


def begin(cell, run):
    """Adds a stopping run, which holds the grants of a run that has just been released."""
    nobody = Request(run.request.id, 0, [], run.alternative, tenant="", priority=-inf)
    left = Run(nobody, run.index, run.node, run.grants, run.number, leaves_at=run.placed_at)
    left.notice, left.released_at = ("stopping", None), cell.now
    cell.running.append(left)
    cell.seen["handover"] += 1


def is_stopping(run):
    return run.notice == ("stopping", None)


def is_awaited(cell, request, ended):
    """Whether a request waits for these ended runs to stop, as it does if it shares a node or pool.

    The reference adopts the engine's choice of node. If the engine places the request, placing.py
    checks that placement.
    """
    numbers = {each.number for each in ended}
    is_any_left = any(is_stopping(each) and each.number in numbers for each in cell.running)
    return is_any_left and not cell.upcoming(type="placed", request=request.owner.id)


def is_late(cell):
    """Whether a confirmation has not come at once. Any start that was promised may then move."""
    return any(is_stopping(each) and each.released_at < cell.now for each in cell.running)
