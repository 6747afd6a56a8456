"""Released allocations that await a confirmation, as a table."""

from collections.abc import Sequence

from allot.cli import formatting, times
from allot.cli.output import table
from allot.views.types.allocations import StoppingAllocation
from allot.views.types.nodes import NodeView
from allot.views.types.resources import PoolView
from allot.views.types.why import Why

_HEADER = ("STOPPING", "INSTANCE", "NODE", "SINCE", "TO CONFIRM", "HOLDS")


def listing(views: Sequence[StoppingAllocation]) -> list[str]:
    if not views:
        return ["nothing is stopping"]
    cure = "If one never confirms, make sure that it has stopped, and run: allot confirm ALLOCATION"
    return [*table(_HEADER, map(_row, views)), cure]


def section(owners: Sequence[NodeView | PoolView | Why]) -> list[str]:
    """Formats the stopping allocations of a node, a request or pools, after a blank line."""
    views = {each.allocation: each for owner in owners for each in owner.stopping}
    if not views:
        return []
    lines = ["", *listing([*views.values()])]
    if any(owner.stopping_total > len(owner.stopping) for owner in owners):
        lines.append("There are more, which allot stopping lists")
    return lines


def _row(view: StoppingAllocation) -> tuple[str, ...]:
    terms = view.handover
    return (
        view.allocation,
        f"{view.request}/{view.index}",
        view.node,
        times.show(terms.since),
        f"its {terms.holder}" + (" (overdue)" if terms.overdue else ""),
        formatting.granted(view.grants, view.pools).strip(),
    )
