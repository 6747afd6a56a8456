"""Notices when a tenant's share falls below a holder's, so that its waiters may pass the hold."""

from collections import Counter

from scheduler.model import change_set
from scheduler.model.cell import Cell
from scheduler.model.timeline import Reservation
from scheduler.policy.shares import share

_LOWER, _EQUAL, _HIGHER = -1, 0, 1


class ShareWatch:
    """Compares the tenants that wait with those that have a hold which is no promise."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._waiting = Counter[str]()  # Each tenant's classes of waiters.
        self._changed: set[str] = set()  # Since the last comparison.
        self._moment: object = None
        # By a holder's tenant, how each other tenant's share last compared with it.
        self._compared: dict[str, dict[str, int]] = {}

    def listeners(self) -> change_set.Listeners:
        return {change_set.Allocated: self._allocated, change_set.Freed: self._freed}

    def add(self, tenant: str) -> None:
        self._waiting[tenant] += 1
        self.note(tenant)

    def remove(self, tenant: str) -> None:
        self._waiting[tenant] -= 1
        if not self._waiting[tenant]:
            del self._waiting[tenant]

    def note(self, tenant: str) -> None:
        """Has a tenant compared again."""
        if self._compared:
            self._changed.update(self._cell.tree.relatives(tenant))

    def newly_passed(self) -> list[Reservation]:
        """The holds that some tenant may pass now, and could not at the last call."""
        cell, unsure = self._cell, dict[str, list[Reservation]]()
        for kept in cell.timelines.holds.values() if cell.fair_quotas else ():
            if not kept[-1].is_sure:
                unsure.setdefault(kept[-1].tenant, []).extend(kept)
        before, self._compared = self._compared, {}
        changed, self._changed = self._changed, set()
        moment, self._moment = self._moment, (int(cell.now), cell.table.layout.end)
        found = []
        for holder, kept in unsure.items():
            is_known = holder in before and holder not in changed and moment == self._moment
            self._compared[holder] = before.get(holder, {})
            if self._compare(holder, changed & self._waiting.keys() if is_known else None):
                found += kept
        return found

    def _compare(self, holder: str, tenants: set[str] | None) -> bool:
        """Compares these tenants, or all. Returns whether any has gained on the holder."""
        before, held = self._compared[holder], share(self._cell, holder)
        after = self._compared[holder] = {} if tenants is None else before
        has_gained = False
        for tenant in self._waiting if tenants is None else tenants:
            own = share(self._cell, tenant)
            order = _LOWER if own < held else _EQUAL if own == held else _HIGHER
            has_gained |= tenant != holder and order < before.get(tenant, _HIGHER)
            after[tenant] = order
        return has_gained

    def _allocated(self, change: change_set.Allocated) -> None:
        if self._compared:
            self.note(change.first.request.requirements.tenant)

    def _freed(self, change: change_set.Freed) -> None:
        for each in change.allocations if self._compared else ():
            self.note(each.request.requirements.tenant)
