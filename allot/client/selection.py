"""Choosing among the open requests and resolves, for the lists and for bulk actions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import get_args

from allot.client.fields import State
from allot.views import listings
from allot.views.types.requests import RequestView
from scheduler.events.errors import InvalidEvent, nearest, quote
from scheduler.events.limits import check_name
from scheduler.model.cell import Cell
from scheduler.model.entities import Request, Resolve, Waiter
from scheduler.model.instances import BOOKED

_STATES: tuple[str, ...] = get_args(State)


@dataclass(frozen=True)
class Selection:
    """The selectors that a request must all meet. With no selector, every request matches."""

    tenant: str | None = None  # It includes all the tenants below it.
    user: str | None = None
    states: tuple[str, ...] = ()  # A request may be in any of these.
    pattern: str | None = None  # It must match the whole id, with a shell's wildcards.

    @staticmethod
    def of(
        tenant: str | None = None,
        user: str | None = None,
        state: str | Sequence[str] | None = None,
        pattern: str | None = None,
    ) -> "Selection":
        """Raises InvalidEvent. An empty selector is an error, since it must not select all."""
        for field, text in {"tenant": tenant, "user": user, "pattern": pattern}.items():
            if text is not None:
                check_name(text, field)
        states = (state,) if isinstance(state, str) else tuple(state or ())
        if state is not None and not states:
            raise InvalidEvent("state", "is an empty list; name a state, or leave it out")
        for each in states:
            if each not in _STATES:
                raise InvalidEvent("state", f"{quote(each)} is no state; {nearest(each, _STATES)}")
        return Selection(tenant, user, states, pattern)

    @property
    def is_given(self) -> bool:
        return self != Selection()

    def has(self, cell: Cell, waiter: Waiter) -> bool:
        if self.tenant and self.tenant not in cell.tree.lineage(tenant_of(cell, waiter)):
            return False
        if self.user and self.user != user_of(waiter):
            return False
        if self.states and state_of(waiter) not in self.states:
            return False
        return self.pattern is None or fnmatchcase(waiter.id, self.pattern)

    def requests(self, cell: Cell) -> list[RequestView]:
        """Returns the selected requests and resolves, by arrival."""
        return self._among(cell, listings.requests(cell))

    def queue(self, cell: Cell) -> list[RequestView]:
        """Returns the selected requests and resolves that wait, in the queue's order."""
        return self._among(cell, listings.queue(cell))

    def _among(self, cell: Cell, views: Iterable[RequestView]) -> list[RequestView]:
        return [view for view in views if (each := cell.waiter(view.id)) and self.has(cell, each)]


def open_waiters(cell: Cell) -> list[Waiter]:
    """The open requests and resolves, by arrival. A service with no instance is left out."""
    requests = [
        each
        for each in cell.requests.values()
        if not each.service or each.allocations or each.unplaced
    ]
    everyone: list[Waiter] = [*requests, *cell.resolves.values()]
    return sorted(everyone, key=lambda each: each.arrival)


def state_of(waiter: Waiter) -> State:
    """Returns the state for --state. A request is placed if any instance has a node."""
    if not isinstance(waiter, Request):
        return "pending" if waiter.unplaced else "placed"
    if waiter.body.spec.suspended:
        return "suspended"
    if waiter.allocations:
        return "placed"
    return "booked" if waiter.instances.count(BOOKED) else "pending"


def user_of(waiter: Waiter) -> str:
    """Returns the request's user, or "" for a resolve or a request that named none."""
    return waiter.requirements.user if isinstance(waiter, Request) else ""


def tenant_of(cell: Cell, waiter: Waiter) -> str:
    """Returns the tenant. A resolve has that of its topic, or else of its service, or else ""."""
    if isinstance(waiter, Resolve):
        service = cell.services.get(waiter.query.service)
        return waiter.tenant or (service.spec.requirements.tenant if service else "")
    return cell.requests[waiter.id].requirements.tenant
