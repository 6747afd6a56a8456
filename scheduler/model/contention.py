"""The claims of waiting requests that only certain items can meet, so that others leave those."""

from itertools import islice

from scheduler.model.entities import Request, Waiter
from scheduler.specs.claims import Claim

_MOST_HEEDED = 16  # Kinds of claim on one resource, from the one that has waited longest.


class Contention:
    """The queue keeps it up to date."""

    def __init__(self) -> None:
        self.by_waiter: dict[Waiter, list[Claim]] = {}
        self._counts: dict[str, dict[Claim, int]] = {}  # By resource.

    def add(self, waiter: Waiter) -> None:
        if waiter in self.by_waiter:
            self.remove(waiter)
        if not isinstance(waiter, Request):
            return
        for requirements in waiter.body.spec.alternatives:
            for claim in requirements.particular:
                self.by_waiter.setdefault(waiter, []).append(kind := _kind(claim))
                counts = self._counts.setdefault(kind.resource, {})
                counts[kind] = counts.get(kind, 0) + 1

    def remove(self, waiter: Waiter) -> None:
        for each in self.by_waiter.pop(waiter, ()):
            counts = self._counts[each.resource]
            counts[each] -= 1
            if not counts[each]:
                del counts[each]
                if not counts:
                    del self._counts[each.resource]

    def rivals(self, claim: Claim) -> list[Claim]:
        """The waiting claims on the same resource, other than those like this one."""
        if not (counts := self._counts.get(claim.resource)):
            return []
        own = _kind(claim)
        return [each for each in islice(counts, _MOST_HEEDED) if each != own]


def _kind(claim: Claim) -> Claim:
    """Only what decides which items could meet it."""
    is_open = bool(claim.amount and (claim.where or claim.size))
    return Claim(claim.resource, is_open, claim.named, claim.where, size=claim.size)
