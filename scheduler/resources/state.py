"""The interface to one resource of one node or pool, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Self

from scheduler.events.quantities import ONE
from scheduler.resources.rotation import Rotation
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.offers import WITHDRAWN, Offer

NO_ROOM = -1  # Too little even for a claim that only names items, whose amount is 0.
MANY = 2**31  # More instances than any request wants, and safe to add up.


class ResourceState(ABC):
    """What is offered of one resource, what is held, and what could be given.

    A new fingerprint may change the kind, so any resource can have holders of both amounts and
    items. Holders of the earlier kind may be using any of it, so nothing is given until they have
    left. `take` and `give` undo each other exactly.
    """

    __slots__ = ("free", "fullness", "held", "name", "offer", "rotation", "used")

    def __init__(self, name: str, offer: Offer) -> None:
        self.name = name
        self.offer = offer
        self.free = offer.capacity  # It is negative after shrinking below what is held.
        self.fullness = 0.0  # The part of the capacity that is not free.
        self.used = 0  # By grants of an amount.
        self.held: dict[str, int] = {}  # The share held of each item, offered or not.
        self.rotation: Rotation | None = None

    @abstractmethod
    def take(self, grant: Grant, times: int = 1) -> None:
        """Adds a grant to what is held, so many times."""

    @abstractmethod
    def room(self, claim: Claim) -> int:
        """The largest amount that a claim of this form could get.

        An amount's room goes below 0 by what is overdrawn, so that preemption frees that too.
        """

    @abstractmethod
    def slots(self, claim: Claim) -> int:
        """How many instances with this claim fit together."""

    @abstractmethod
    def equal_grants(self, claim: Claim) -> int:
        """How many instances in a row would get the same grant, for a claim that fits."""

    @abstractmethod
    def choose(self, claim: Claim) -> Grant:
        """The grant for a claim that fits."""

    @abstractmethod
    def nearest(self, claim: Claim) -> Claim:
        """The claim most like this one that fits."""

    @abstractmethod
    def shortage(self, claim: Claim) -> str:
        """Why the claim does not fit, as in "most free 6GiB"."""

    def fits(self, claim: Claim) -> bool:
        return self.room(claim) >= claim.amount

    def has_room_for(self, grant: Grant) -> bool:
        """Whether this very grant could be taken, as far as other holders go."""
        if grant.items:
            is_free = all(self.held.get(item, 0) + grant.share <= ONE for item in grant.items)
            return is_free and self.is_allowed(grant.items, 0)
        return self.offer.kind == "ratio" or grant.amount <= self.offer.capacity - self.used

    @property
    def deficit(self) -> int:
        """What is held beyond what is offered."""
        return max(-self.free, 0) + sum(self.held.values())

    @property
    def is_obsolete(self) -> bool:
        """Whether it is neither offered nor held."""
        return self.offer is WITHDRAWN and not (self.used or self.held)

    def suits(self, item: str, claim: Claim) -> bool:
        """Whether the item is offered, and passes the claim's `where`."""
        return False

    def is_by_name_only(self, item: str) -> bool:
        """Whether the item is offered, but only to claims that name it."""
        return False

    def is_closed(self, item: str) -> bool:
        """Whether the item is cordoned or not yet cleaned, and so is only kept by its holders."""
        return False

    def is_allowed(self, items: Iterable[str], share: int) -> bool:
        """Whether the terms of a search allow this share of these items."""
        return True

    def grant(self, items: Sequence[str], share: int = ONE) -> Grant:
        """A grant of these items, with their labels."""
        return Grant.of_items(self.name, self.offer.kind, tuple(items), share)

    def only(self, items: int) -> Self:
        """A view that gives only items of this set. Copy it before any `take`."""
        return self

    def keeping(self, claim: Claim, old: Grant | None) -> Self:
        """A view for the holder of `old`, which favours its items even if they are closed."""
        return self

    def after(self, grant: Grant) -> Self:
        """A copy in which this grant has been taken, and counts against the search's caps."""
        (other := self.copy()).take(grant)
        return other

    def reopened(self) -> Self:
        """A copy as it will be once cleanups and the cordons that have an end are over."""
        return self.copy()

    def give(self, grant: Grant) -> None:
        self.take(grant, -1)

    def rotate(self, grant: Grant, is_freed: bool) -> None:  # noqa: B027 (Amounts have no order.)
        """Moves the rotation on, after a grant of items was taken or given back."""

    def inherit(self, before: "ResourceState") -> None:
        """Takes over the holders of the same resource under an earlier offer."""
        self.take(Grant.of_amount(self.name, before.offer.kind, before.used))
        for item, share in before.held.items():
            self.take(Grant.of_items(self.name, before.offer.kind, (item,), share))

    def copy(self) -> Self:
        other = object.__new__(type(self))
        other.name, other.offer = self.name, self.offer
        other.free, other.fullness, other.used = self.free, self.fullness, self.used
        other.held, other.rotation = self.held.copy(), self.rotation
        return other

    def emptied(self) -> Self:
        return type(self)(self.name, self.offer)

    def _hold(self, item: str, share: int) -> int:
        """Adds to the share that is held of an item, and returns the sum."""
        if total := self.held.pop(item, 0) + share:
            self.held[item] = total
        return total
