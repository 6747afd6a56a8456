"""Work on very many of a request's instances, which is spread over steps.

That is ending them, for a release or a lower `count`, and announcing them, for a repeat or an
update. What is left to do is stored with the request, so a new leader goes on with it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from scheduler.actions.allocations import Allocations
from scheduler.model.entities import Request
from scheduler.model.instances import BACKOFF
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction


@dataclass
class Bulk:
    tx: Transaction
    timers: Timers
    allocations: Allocations
    at_once: int  # Instances, in one step.
    # Those with work left, in turn, each with the indexes that come next, from the end.
    requests: dict[Request, list[int] | None] = field(default_factory=dict)

    def begin(self, request: Request) -> bool:
        """Does a request's work now if there is little. Returns whether that was all."""
        self.requests.pop(request, None)
        self._drop_the_waiting(request)
        if request.surplus + request.is_announcing * len(request.allocations) > self.at_once:
            self.requests[self.tx.edit(request)] = None
            return False
        self.finish(request)
        return True

    def finish(self, request: Request) -> None:
        """Does all that is left, however much that is."""
        while request.surplus or request.is_announcing:
            self._slice(request, len(request.instances.by_index))
        self.requests.pop(request, None)

    def run(self, then: Callable[[Request], None]) -> None:
        """Does one step's share, and calls `then` for a request that has no more."""
        if (request := next(iter(self.requests), None)) is None:
            return
        self._slice(request, self.at_once)
        upcoming = self.requests.pop(request, None)
        if request.surplus or request.is_announcing:
            self.requests[request] = upcoming
        else:
            then(request)

    def _slice(self, request: Request, most: int) -> None:
        upcoming, running = self.requests.get(request), request.allocations
        if request.surplus:
            self._drop_the_waiting(request)
            # A scale-down takes the highest indexes, and a release goes up from the lowest.
            upcoming = upcoming or sorted(request.instances.by_index, reverse=bool(request.closing))
            for index in _pop(upcoming, min(most, request.surplus)):
                self._remove(request, index)
            upcoming = upcoming if request.surplus else None
        else:
            upcoming = sorted(running, reverse=True) if upcoming is None else upcoming
            self.tx.announce([running[index] for index in _pop(upcoming, most) if index in running])
            self.tx.edit(request).is_announcing = bool(upcoming)
        if request in self.requests or upcoming:
            self.requests[request] = upcoming

    def _drop_the_waiting(self, request: Request) -> None:
        if (surplus := request.surplus) and request.pending:
            self.tx.move(request, list(request.pending)[-surplus:], None)

    def _remove(self, request: Request, index: int) -> None:
        if allocation := request.allocations.get(index):
            self.allocations.end(allocation, request.closing or "scaled_down", None)
        elif instance := request.instances.by_index.get(index):
            if instance.state is BACKOFF:
                self.timers.cancel(Timer.RETRY, (request.id, index))
            self.tx.move(request, [index], None)


def _pop(indexes: list[int], count: int) -> list[int]:
    return [indexes.pop() for _ in range(min(count, len(indexes)))]
