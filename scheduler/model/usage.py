"""What tenants and users have used, as an average that decays with a half-life."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from scheduler.model.accounts import Account

_HALF_LIVES_KEPT = 20  # By then an idle owner's use has decayed to a millionth, and is forgotten.
_MOST_IDLE = 50_000
Owner = str | Account  # A tenant stands for its whole subtree.


class Usage(Struct, gc=False):
    """One owner's average use at its last change, and what it has held since."""

    at: float
    average: dict[str, float]
    held: dict[str, int]

    def average_at(self, now: float, half_life: float) -> dict[str, float]:
        if now <= self.at:
            return self.average
        kept, held = 0.5 ** ((now - self.at) / half_life), self.held
        found = {name: amount * kept for name, amount in self.average.items()}
        for name, amount in held.items():
            found[name] = found.get(name, 0.0) + amount * (1 - kept)
        return found


class UsageHistory:
    def __init__(self) -> None:
        self.by_owner: dict[Owner, Usage] = {}
        self._idle: dict[Owner, None] = {}  # The owners that hold nothing, the longest idle first.

    def record(self, owner: Owner, used: Mapping[str, int], now: float, half_life: float) -> None:
        """Notes what an owner holds from now on."""
        before = self.by_owner.get(owner)
        average = before.average_at(now, half_life) if before else {}
        self.put(owner, Usage(now, average, {name: n for name, n in used.items() if n}))

    def put(self, owner: Owner, usage: Usage) -> None:
        self.by_owner[owner] = usage
        self._idle.pop(owner, None)
        if not usage.held:
            self._idle[owner] = None

    def expired(self, now: float, half_life: float) -> list[Owner]:
        """The idle owners that are no longer worth keeping."""
        found, since = list[Owner](), now - _HALF_LIVES_KEPT * half_life
        for owner in self._idle:
            if self.by_owner[owner].at > since and len(self._idle) - len(found) <= _MOST_IDLE:
                break
            found.append(owner)
        return found

    def forget(self, owners: Iterable[Owner]) -> None:
        for owner in owners:
            del self.by_owner[owner]
            self._idle.pop(owner, None)
