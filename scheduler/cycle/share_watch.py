"""Notices when an account's share falls below a holder's, so that its waiters may pass the hold."""

from collections import Counter

from scheduler.model import change_set
from scheduler.model.accounts import Account
from scheduler.model.cell import Cell
from scheduler.model.timeline import Reservation
from scheduler.policy.order import account_of
from scheduler.policy.shares import share

_LOWER, _EQUAL, _HIGHER = -1, 0, 1


class ShareWatch:
    """Compares the shares of waiting accounts with those of holders that have no promise."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._waiting: dict[str, Counter[Account]] = {}  # Counts classes, by tenant and account.
        # The top-level tenants with changes since the last comparison.
        self._changed: set[str] = set()
        self._moment: object = None
        # For each holder's account, how each waiting account's share last compared with the
        # holder's.
        self._compared: dict[Account, dict[Account, int]] = {}

    def listeners(self) -> change_set.Listeners:
        return {change_set.Allocated: self._allocated, change_set.Freed: self._freed}

    def add(self, account: Account) -> None:
        self._waiting.setdefault(account.tenant, Counter())[account] += 1
        self.note(account.tenant)

    def remove(self, account: Account) -> None:
        classes = self._waiting[account.tenant]
        classes[account] -= 1
        if not classes[account]:
            del classes[account]
        if not classes:
            del self._waiting[account.tenant]

    def note(self, tenant: str) -> None:
        """Marks a tenant and its relatives to be compared again."""
        if self._compared:
            self._changed.add(self._cell.tree.lineage(tenant)[-1])

    def newly_passed(self) -> list[Reservation]:
        """The holds that some account may pass now, and could not at the last call."""
        cell, unsure = self._cell, dict[Account, list[Reservation]]()
        for waiter, kept in cell.timelines.holds.items() if cell.fair_quotas else ():
            if not kept[-1].is_sure:
                unsure.setdefault(account_of(cell, waiter), []).extend(kept)
        before, self._compared = self._compared, {}
        changed = {each for top in self._changed for each in cell.tree.subtree(top)}
        self._changed = set()
        moment, self._moment = self._moment, (int(cell.now), cell.table.layout.end)
        found = []
        for holder, kept in unsure.items():
            is_known = holder in before and holder.tenant not in changed and moment == self._moment
            self._compared[holder] = before.get(holder, {})
            if self._compare(holder, changed & self._waiting.keys() if is_known else None):
                found += kept
        return found

    def _compare(self, holder: Account, tenants: set[str] | None) -> bool:
        """Compares a holder with the accounts of these tenants, or of all tenants for None.

        Returns whether any account's share has fallen relative to the holder's.
        """
        before, held = self._compared[holder], share(self._cell, holder)
        after = self._compared[holder] = {} if tenants is None else before
        has_gained = False
        for tenant in self._waiting if tenants is None else tenants:
            for account in self._waiting[tenant]:
                own = share(self._cell, account)
                order = _LOWER if own < held else _EQUAL if own == held else _HIGHER
                has_gained |= account != holder and order < before.get(account, _HIGHER)
                after[account] = order
        return has_gained

    def _allocated(self, change: change_set.Allocated) -> None:
        if self._compared:
            self.note(change.first.request.requirements.tenant)

    def _freed(self, change: change_set.Freed) -> None:
        for each in change.allocations if self._compared else ():
            self.note(each.request.requirements.tenant)
