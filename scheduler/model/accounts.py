"""What each user holds in each tenant."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from scheduler.specs.claims import Grant

NO_USER = ""  # All work that names no user counts as one user's.


class Account(NamedTuple):
    """One user's work in one tenant. Accounts take turns in a cell that shares fairly."""

    tenant: str
    user: str = NO_USER


# Looking an account up takes a third of the time that making one does.
shared_account = lru_cache(16_384)(Account)


class Sums(Struct):
    used: dict[str, int] = {}
    instances: int = 0


NO_SUMS = Sums()


class Accounts:
    """The sums of the accounts that have running work."""

    def __init__(self) -> None:
        self._by_user: dict[str, dict[str, Sums]] = {}  # By user, and then by tenant.

    def of(self, account: Account) -> Sums:
        return self.of_user(account.user).get(account.tenant, NO_SUMS)

    def of_user(self, user: str) -> dict[str, Sums]:
        """A user's sums, by tenant."""
        return self._by_user.get(user) or {}

    def all(self) -> list[Account]:
        return [Account(tenant, user) for user, own in self._by_user.items() for tenant in own]

    def add(self, account: Account, grants: Iterable[Grant], times: int) -> None:
        """Counts so many instances that each hold these grants. `times` may be negative."""
        own = self._by_user.setdefault(account.user, {})
        sums = own.get(account.tenant) or own.setdefault(account.tenant, Sums())
        for grant in grants:
            sums.used[grant.resource] = sums.used.get(grant.resource, 0) + grant.amount * times
        sums.instances += times
        if not sums.instances:
            del own[account.tenant]
            if not own:
                del self._by_user[account.user]
