"""Keeps `Request.out`: the instances that count against `max_unavailable`.

An instance is out from its notice or its end for a move or a replacement, until its successor has
started. `Transaction.move` drops the instances that will have no successor.
"""

from scheduler.actions.context import Context
from scheduler.model.entities import Allocation

_REASONS = ("drained", "rebalanced", "replaced")


def leaves(ctx: Context, allocation: Allocation, reason: str) -> None:
    """Acts on an allocation that is about to get notice, or to end."""
    request = allocation.request
    if request.body.spec.max_unavailable is not None and reason in _REASONS:
        ctx.tx.edit(request).out |= {allocation.index}


def placed(ctx: Context, allocation: Allocation) -> None:
    """Counts a placement as a start, unless the node will report `started`."""
    if not (allocation.node.fingerprint.reports and allocation.request.body.spec.holder == "node"):
        started(ctx, allocation)


def started(ctx: Context, allocation: Allocation) -> None:
    if not allocation.notice:
        ctx.tx.count_as_back(allocation.request, [allocation.index])
