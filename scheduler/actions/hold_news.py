"""The changes that the next review of holds has to follow."""

from math import inf

from scheduler.model import change_set
from scheduler.model.cell import Cell
from scheduler.model.entities import Allocation, Node, Waiter
from scheduler.model.timeline import EVICTION, HOLD, Owner


class HoldNews:
    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self.is_room_awaited = False  # Whether some waiter can get no hold until room is freed.
        self.clear()

    def clear(self) -> None:
        self.is_any = False
        self.waiters: dict[Waiter, bool] = {}  # The changed waiters. True means a new body.
        self.failed: set[Waiter] = set()  # The holders whose turn has left them waiting.
        self.placed: list[change_set.Allocated] = []
        self.leaving: list[Allocation] = []
        self.owners: dict[Owner, None] = {}  # Those with a new definition or new reservations.
        self.redefined: dict[Owner, None] = {}  # Those of `owners` with a new definition.
        self.entitled: dict[str, None] = {}  # The tenants that have more room in their guarantee.
        self.has_new_terms = False  # Whether the terms of sharing have changed.
        self.has_new_links = False
        self.has_freed_room = False  # By a booking, an evictor or work with a run limit.
        self.services: set[str] = set()  # The request ids of services that have lost instances.

    def listeners(self) -> change_set.Listeners:
        return {
            change_set.Enqueued: self._enqueued,
            change_set.StoppedWaiting: lambda change: self._waiter_changed(change.waiter),
            change_set.TurnFailed: self._turn_failed,
            change_set.BodyChanged: self._body_changed,
            change_set.Allocated: self._allocated,
            change_set.Freed: self._freed,
            change_set.Reserved: self._reserved,
            change_set.NodeChanged: lambda change: self._redefined(change.node),
            change_set.LimitChanged: lambda change: self._redefined((change.kind, change.name)),
            change_set.TermsChanged: self._terms_changed,
            change_set.LinkChanged: self._link_changed,
        }

    def _enqueued(self, change: change_set.Enqueued) -> None:
        if change.waiter.since is not None:
            self._waiter_changed(change.waiter)

    def _waiter_changed(self, waiter: Waiter) -> None:
        """Notes a waiter that may have begun or ceased to wait for room."""
        self.waiters.setdefault(waiter, False)
        self.is_any = True

    def _turn_failed(self, change: change_set.TurnFailed) -> None:
        self._waiter_changed(change.waiter)
        if change.waiter.standing:
            self.failed.add(change.waiter)

    def _body_changed(self, change: change_set.BodyChanged) -> None:
        self.waiters[change.waiter] = self.is_any = True

    def _allocated(self, change: change_set.Allocated) -> None:
        if self._cell.timelines.holds:
            self.placed.append(change)
            self.is_any = True

    def _freed(self, change: change_set.Freed) -> None:
        for each in change.allocations:
            if each.request.since is not None:
                self._waiter_changed(each.request)
            if each.request.service:  # The service may start another instance now.
                self.services.add(each.request.id)
            self.has_freed_room |= self.is_room_awaited and each.leaves_at < inf
            self.is_any |= bool(self.services) or self.has_freed_room
            if self._cell.timelines.holds:
                self.leaving.append(each)
                self.is_any = True
                self._note_room_in_guarantee(each.request.requirements.tenant)

    def _reserved(self, change: change_set.Reserved) -> None:
        holds, waiter = self._cell.timelines.holds, change.waiter
        if waiter not in holds:
            self._waiter_changed(waiter)
        for each in change.changed:
            if holds and not (each.purpose is HOLD and waiter in holds):
                self.owners |= dict.fromkeys(self._cell.timelines.owners_of(each))
                self.is_any = True
            if holds and each.purpose is EVICTION:
                self._note_room_in_guarantee(each.tenant)
        if any(each.purpose is not HOLD for each in change.gone):
            self.has_freed_room = self.is_any = True

    def _redefined(self, owner: Node | tuple[str, str]) -> None:
        self.owners[owner] = self.redefined[owner] = None
        self.is_any = True

    def _terms_changed(self, _: change_set.TermsChanged) -> None:
        self.has_new_terms = self.is_any = True

    def _link_changed(self, _: change_set.LinkChanged) -> None:
        self.has_new_links = self.is_any = True

    def _note_room_in_guarantee(self, tenant: str) -> None:
        if tenant in self._cell.guaranteed_tenants:
            self.entitled |= dict.fromkeys(self._cell.tree.relatives(tenant))
