"""Why a request waits whatever room there is: it is suspended, or waits for other work."""

from collections.abc import Iterator

from scheduler.explain.cycles import find_cycle
from scheduler.explain.unavailable import about_successors
from scheduler.model.cell import Cell
from scheduler.model.entities import Request
from scheduler.model.instances import BACKOFF, OUTDATED
from scheduler.specs.requests import After

_NAMED = 3
_VERBS = {"success": "finish", "failure": "fail", "any": "close"}


def about_its_own_terms(cell: Cell, request: Request) -> tuple[str, bool, str] | None:
    """The cause, `possible` and the message, or None if the request waits only for room."""
    if request.body.spec.suspended:
        return "suspended", True, "it is suspended, and keeps its place until it is resumed"
    if request.unmet:
        return _about_dependencies(cell, request)
    if request.pending and request.may_place <= 0 and not request.instances.count(OUTDATED):
        running, most = len(request.allocations), request.body.spec.max_running
        problem = f"it has {running:,} placed, and max_running is {most:,}"
        return "max_running", True, f"{problem}; the next starts when one ends"
    if request.awaits_successors and not (request.startable or request.instances.count(BACKOFF)):
        return "max_unavailable", True, about_successors(request)
    return None


def _about_dependencies(cell: Cell, request: Request) -> tuple[str, bool, str]:
    def awaited(each: Request) -> Iterator[Request]:
        return filter(None, [cell.requests.get(after.request) for after in each.unmet])

    if cycle := find_cycle(request, awaited):
        return "dependency", False, f"its dependencies form a cycle, {cycle}; drop one from after"
    parts = [_awaited(cell, each) for each in request.unmet[:_NAMED]]
    more = f", and for {len(request.unmet) - _NAMED} more" if request.unmet[_NAMED:] else ""
    return "dependency", True, f"it waits for {', and for '.join(parts)}{more}"


def _awaited(cell: Cell, after: After) -> str:
    other = cell.requests.get(after.request)
    state = "not seen yet" if other is None else "running" if other.allocations else "waiting"
    return f"{after.request} to {_VERBS[after.on]} ({state})"
