"""What `allot check` found, and its lines of text."""

from allot.views import stopping
from allot.views.types.base import View
from scheduler.model.cell import Cell
from scheduler.store.audit import Difference


class CheckResult(View, kw_only=True):
    """The size of a cell, and where its stored totals differ from its allocations."""

    ok: bool
    nodes: int
    allocations: int
    stopping: int
    differences: list[Difference]
    repaired: list[Difference] | None = None  # Set if a repair was tried.


def result(
    cell: Cell, differences: list[Difference], repaired: list[Difference] | None = None
) -> CheckResult:
    return CheckResult(
        ok=not differences,
        nodes=len(cell.nodes),
        allocations=stopping.running_count(cell),
        stopping=stopping.count(cell),
        differences=differences,
        repaired=repaired,
    )


def lines(view: CheckResult) -> list[str]:
    found = [f"repaired: {_difference(each)}" for each in view.repaired or ()]
    found += map(_difference, view.differences)
    size = f"{view.allocations:,} allocations on {view.nodes:,} nodes"
    size += f", and {view.stopping:,} stopping" if view.stopping else ""
    if view.ok:
        return [*found, f"ok: every total agrees with the {size}"]
    cure = (
        "run allot check --repair" if view.repaired is None else "release one holder of each item"
    )
    if any(each.is_loss for each in view.differences):
        cure = "stop the schedulers and run allot recover"
    return [*found, f"{len(view.differences):,} differences from the {size}; {cure}"]


def _difference(each: Difference) -> str:
    if each.problem == "differs":
        problem = f"is {each.stored or 'absent'}, and should be {each.expected or 'absent'}"
    elif each.problem == "incomplete":
        problem = f"has {each.stored} entries, and should have {each.expected}"
    else:
        problem = f"is {each.problem}"
    return " ".join(filter(None, (each.key, each.field, problem)))
