"""The claims of waiting requests that only certain items can meet.

Other requests avoid those items when they have a choice.
"""

from bisect import bisect_left, insort

from scheduler.model.entities import Request, Waiter
from scheduler.specs.claims import Claim

_MOST_RIVALS = 16  # Kinds of claim on one resource. Those that have waited longest count.


class Contention:
    """The particular claims of the waiters. The queue keeps this index up to date."""

    def __init__(self) -> None:
        self.by_waiter: dict[Waiter, list[Claim]] = {}
        # For each kind of claim, its waiters' arrivals, each with the claim's index in `by_waiter`.
        self._arrivals: dict[Claim, list[tuple[int, int]]] = {}
        self._kinds: dict[str, list[Claim]] = {}  # By resource, in the order of first arrival.

    def add(self, waiter: Waiter) -> None:
        if waiter in self.by_waiter:
            self.remove(waiter)
        if not isinstance(waiter, Request):
            return
        for requirements in waiter.body.spec.alternatives:
            for claim in requirements.particular:
                own, kind = self.by_waiter.setdefault(waiter, []), _kind(claim)
                self._unlist(kind)
                insort(self._arrivals.setdefault(kind, []), (waiter.arrival, len(own)))
                self._list(kind)
                own.append(kind)

    def remove(self, waiter: Waiter) -> None:
        for number, each in enumerate(self.by_waiter.pop(waiter, ())):
            self._unlist(each)
            arrivals = self._arrivals[each]
            del arrivals[bisect_left(arrivals, (waiter.arrival, number))]
            if arrivals:
                self._list(each)
            else:
                del self._arrivals[each]

    def rivals(self, claim: Claim) -> list[Claim]:
        """The waiting claims on the same resource as this claim, except those of its own kind."""
        if not (kinds := self._kinds.get(claim.resource)):
            return []
        own = _kind(claim)
        return [each for each in kinds[:_MOST_RIVALS] if each != own]

    def _list(self, kind: Claim) -> None:
        insort(self._kinds.setdefault(kind.resource, []), kind, key=self._first_arrival)

    def _unlist(self, kind: Claim) -> None:
        if kind in self._arrivals:
            kinds = self._kinds[kind.resource]
            del kinds[bisect_left(kinds, self._first_arrival(kind), key=self._first_arrival)]
            if not kinds:
                del self._kinds[kind.resource]

    def _first_arrival(self, kind: Claim) -> tuple[int, int]:
        return self._arrivals[kind][0]


def _kind(claim: Claim) -> Claim:
    """A claim reduced to the fields that decide which items could meet it."""
    is_open = bool(claim.amount and (claim.where or claim.size))
    return Claim(claim.resource, is_open, claim.named, claim.where, size=claim.size)
