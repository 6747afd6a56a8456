"""Requests that each wait for the next, and so can never start."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from scheduler.model.entities import Request
from scheduler.model.paths import PathFinder

_MOST_REQUESTS_FOLLOWED = 1000
_NAMED = 12


def describe_cycle(finder: PathFinder, request: Request) -> str:
    """Names the cycle, if the request's unplaced targets lead back to it. Otherwise empty."""
    if not (names := find_cycle(request, partial(_unplaced_targets, finder))):
        return ""
    return f"The network needs form a cycle, {names}; drop one so that it can be placed first"


def find_cycle(request: Request, targets_of: Callable[[Request], Iterable[Request]]) -> str:
    """The shortest way back to a request, as in "a -> b -> a". It is empty if none is found."""
    came_from: dict[Request, Request] = {}
    frontier = deque([request])
    while frontier and request not in came_from and len(came_from) < _MOST_REQUESTS_FOLLOWED:
        current = frontier.popleft()
        for target in targets_of(current):
            if target not in came_from:
                came_from[target] = current
                frontier.append(target)
    if request not in came_from:
        return ""
    path = [request]
    while (previous := came_from[path[-1]]) is not request:
        path.append(previous)
    names = [each.id for each in (request, *reversed(path))]
    return " -> ".join(names if len(names) <= _NAMED else [*names[: _NAMED - 2], "...", names[-1]])


def _unplaced_targets(finder: PathFinder, request: Request) -> list[Request]:
    hard = (need for need in request.requirements.network if need.perf.is_hard)
    owners = (finder.owner(need.end) for need in hard)
    return [owner for owner in owners if owner is not None and not owner.allocations]
