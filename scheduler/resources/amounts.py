"""Resources that are given as amounts: countable, capped-ratio and ratio."""

from scheduler.events.quantities import BYTE_RESOURCES, MIB, ONE, show
from scheduler.resources.state import NO_ROOM, ResourceState
from scheduler.specs.claims import Claim, Grant

_UNLIMITED = 2**63 - 1


class AmountState(ResourceState):
    __slots__ = ()

    def take(self, grant: Grant, times: int = 1) -> None:
        if grant.items:
            for item in grant.items:
                self._hold(item, grant.share * times)
        else:
            used = self.used = self.used + grant.amount * times
            capacity = self.offer.capacity
            self.free, self.fullness = capacity - used, used / capacity if capacity else 0.0

    def room(self, claim: Claim) -> int:
        if claim.needs_items:
            return NO_ROOM
        if self.free > 0 and not self.held:
            return self.free
        return _UNLIMITED if self.offer.kind == "ratio" else max(min(self.free, 0), -_UNLIMITED)

    def slots(self, claim: Claim) -> int:
        room = self.room(claim)
        return room // claim.amount if room > 0 else 0

    def equal_grants(self, claim: Claim) -> int:
        return self.slots(claim)

    def choose(self, claim: Claim) -> Grant:
        kind = self.offer.kind
        grant = claim.grants_by_kind.get(kind)
        if grant is None:
            grant = claim.grants_by_kind[kind] = Grant.of_amount(self.name, kind, claim.amount)
        return grant

    def nearest(self, claim: Claim) -> Claim:
        amount = max(min(claim.amount, self.room(claim)), 0)
        too_small = self.name in BYTE_RESOURCES and amount < MIB * ONE
        return Claim(self.name, 0 if too_small else amount)

    def shortage(self, claim: Claim) -> str:
        if claim.needs_items:
            return "offered as an amount, not as items"
        return f"most free {show(self.name, max(self.room(claim), 0), self.offer.unit)}"
