"""What each user holds and waits for in a tenant, and in the tenants below it."""

from collections import Counter, defaultdict
from heapq import nsmallest

from allot.views.types.tenants import UserUse
from scheduler.events.quantities import to_number
from scheduler.model.accounts import NO_USER, Accounts
from scheduler.model.cell import Cell

USERS_SHOWN = 100


class _Totals:
    def __init__(self) -> None:
        self.used = Counter[str]()
        self.instances = self.waiting = 0


class Users:
    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._by_tenant = defaultdict[str, defaultdict[str, _Totals]](lambda: defaultdict(_Totals))
        accounts = cell.accounts or _named_accounts(cell)
        for account in accounts.all():
            sums = accounts.of(account)
            for totals in self._along_lineage(*account):
                totals.used.update(sums.used)
                totals.instances += sums.instances
        waiting = Counter([e.account for e in cell.requests.values() if e.since is not None])
        for account, count in waiting.items():
            for totals in self._along_lineage(*account):
                totals.waiting += count

    def of(self, tenant: str) -> tuple[list[UserUse], int]:
        """Returns the users who hold the largest part of any resource, and the number of users.

        Work with no user is listed only where `user_limits` bind it.
        """
        quota, users = self._cell.quota_of(tenant), self._by_tenant[tenant]
        names = [each for each in users if each != NO_USER or (quota and quota.user_limits)]
        largest = nsmallest(USERS_SHOWN, names, key=lambda each: (-self._part(users[each]), each))
        return [_view(name, users[name]) for name in largest], len(names)

    def _along_lineage(self, tenant: str, user: str) -> list[_Totals]:
        return [self._by_tenant[each][user] for each in self._cell.tree.lineage(tenant)]

    def _part(self, totals: _Totals) -> float:
        total = self._cell.total
        return max([held / max(total(name), 1) for name, held in totals.used.items()], default=0.0)


def _named_accounts(cell: Cell) -> Accounts:
    """Sums each user's use. The cell has these sums only while shares or limits need them."""
    found = Accounts()
    for request in cell.requests.values():
        if request.requirements.user:
            for each in request.allocations.values():
                found.add(request.account, each.grants + each.pools, 1)
    return found


def _view(user: str, totals: _Totals) -> UserUse:
    return UserUse(
        user=user or None,
        instances=totals.instances,
        used={name: to_number(held) for name, held in sorted(totals.used.items()) if held},
        waiting=totals.waiting,
    )
