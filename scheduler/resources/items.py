"""Resources that are given as items, whole or in shares: dynamic and static."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import floor
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from scheduler.events.errors import clip
from scheduler.events.limits import ITEMS_PER_INSTANCE
from scheduler.events.outbound import encode
from scheduler.events.quantities import ONE, show, to_number
from scheduler.resources import compound, sized
from scheduler.resources.rotation import Rotation
from scheduler.resources.state import NO_ROOM, ResourceState
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.offers import Offer, lowest

_FIRST_ROTATION = Rotation()
_MOST_GROUPS = 256  # A label with more values says little about what belongs together.
_LABEL_BYTES, _LABEL_BYTES_EACH = 4096, 256  # A grant may have the first, or the second by item.


class Terms(Struct, frozen=True, gc=False):
    """Which of a resource's items one search may take, and which it prefers."""

    within: int = -1  # The set that it may take from. -1 is all items.
    caps: tuple[tuple[int, int], ...] = ()  # Sets of items, each with the most that may be taken.
    wished: int = 0  # The set that it takes from first.
    avoided: tuple[int, ...] = ()  # Sets that it takes from last, the most important first.
    labels: tuple[str, ...] = ()  # It prefers items whose group, by these labels, is in use.


_NO_TERMS = Terms()


@lru_cache(4096)  # A fleet repeats its items' names, so allocations can share these grants.
def _whole_item(resource: str, kind: str, item: str) -> Grant:
    return Grant.of_items(resource, kind, (item,))


class ItemState(ResourceState):
    """Which items are free. A set of them is an int, with a bit for each position in the offer."""

    __slots__ = ("closed", "closed_for_good", "items", "open", "taken", "terms")

    def __init__(self, name: str, offer: Offer) -> None:
        if offer.items is None:
            raise TypeError(f"{name} is offered as an amount")
        super().__init__(name, offer)
        self.items = offer.items
        self.taken = 0  # The set of offered items that have a holder.
        self.closed = 0  # Those that are cordoned or not yet cleaned.
        self.closed_for_good = 0  # The closed ones whose cordon has no end.
        self.open = offer.unnamed  # Those that a count may get, once they are free.
        self.terms = _NO_TERMS

    @property
    def deficit(self) -> int:
        """What is held of items that are no longer offered."""
        return sum(self.held.values()) - (self.offer.capacity - self.free)

    def take(self, grant: Grant, times: int = 1) -> None:
        if not grant.items:
            self.used += grant.amount * times
            self.taken = (1 << self.items.size) - 1 if self.used else self.items.set_of(self.held)
        share, position_of = grant.share * times, self.items.position
        for item in grant.items:
            is_held = self._hold(item, share)
            if (position := position_of(item)) is not None:
                self.free -= share
                bit = 1 << position
                self.taken = self.taken | bit if is_held or self.used else self.taken & ~bit
        if capacity := self.offer.capacity:
            self.fullness = float(capacity - self.free) / capacity

    def room(self, claim: Claim) -> int:
        if claim.takes_any_items and not self.terms.caps:
            return (self.open & ~self.taken).bit_count() * ONE
        if not claim.is_simple:
            return sized.room(self, claim) if claim.size else compound.room(self, claim)
        if not claim.suits_items:
            return 0
        if claim.is_share:
            return self._largest_share(claim)
        if claim.named and (self._unavailable(claim) or not self.is_within_caps(claim.named)):
            return NO_ROOM
        return self.unnamed_free(claim).bit_count() * ONE

    def slots(self, claim: Claim) -> int:
        if not self.fits(claim):
            return 0
        if not claim.is_simple:
            return sized.slots(self, claim) if claim.size else compound.slots(self, claim)
        if claim.named:
            return 1
        if claim.is_share:
            whole = self.unnamed_free(claim).bit_count() * (ONE // claim.amount)
            return whole + sum(free // claim.amount for free, _ in self.partly_free(claim))
        return self.room(claim) // claim.amount

    def equal_grants(self, claim: Claim) -> int:
        return 1

    def choose(self, claim: Claim) -> Grant:
        is_plain = self.terms is _NO_TERMS and not self.items.label_names
        if claim.amount == ONE and claim.takes_any_items and is_plain:
            position = (self.rotation or _FIRST_ROTATION).pick_one(self.open & ~self.taken)
            return _whole_item(self.name, self.offer.kind, self.items.name(position))
        if not claim.is_simple:
            return sized.choose(self, claim) if claim.size else compound.choose(self, claim)
        if claim.is_share:
            return self.grant(self.pick_to_share(self.could_share(claim), 1), claim.amount)
        counted = self.pick(self.unnamed_free(claim), claim.amount // ONE)
        return self.grant((*claim.named, *counted))

    def grant(self, items: Sequence[str], share: int = ONE) -> Grant:
        labels = {}
        for item in items if self.items.label_names else ():
            if (at := self.items.position(item)) is not None and (own := self.items.labels(at)):
                labels[item] = own
        if labels and len(encode(labels)) > max(_LABEL_BYTES, _LABEL_BYTES_EACH * len(items)):
            labels = {}  # So that every event stays within its limit.
        return Grant.of_items(self.name, self.offer.kind, tuple(items), share, labels or None)

    def nearest(self, claim: Claim) -> Claim:
        if not claim.is_simple:
            return sized.nearest(self, claim) if claim.size else compound.nearest(self, claim)
        missing = set(self._unavailable(claim))
        named = tuple(item for item in claim.named if item not in missing)
        free = self.unnamed_free(replace(claim, amount=ONE, named=named))
        others = self.pick(free, len(missing))
        most = min(free.bit_count() - len(others), ITEMS_PER_INSTANCE - len(named) - len(others))
        amount = min(max(claim.amount // ONE, int(claim.is_share)), most) * ONE
        could_share = claim.amount and not claim.named and self.offer.shareable
        if could_share and (claim.is_share or not amount):
            amount = min(claim.amount, self._largest_share(claim))
        return replace(claim, amount=amount, named=(*named, *others))

    def shortage(self, claim: Claim) -> str:
        offer = self.offer
        if missing := self._unavailable(claim):
            first = missing[0]
            state = "out of use" if self.suits(first, claim) else "not offered"
            state = "held" if first in self.held else state
            return state if len(claim.named) == 1 else f"{clip(first)} is {state}"
        if not (offer.unnamed or claim.is_all) and offer.capacity:
            return f'given by name only, like ["{clip(self.items.name(0))}"]'
        if not claim.is_simple:
            return sized.shortage(self, claim) if claim.size else compound.shortage(self, claim)
        if claim.total > ITEMS_PER_INSTANCE * ONE:
            number = to_number(claim.amount)
            return f'read as a count of items; for the one of that name write ["{number}"]'
        if not claim.suits_items or (claim.is_share and not offer.shareable):
            return "given as whole items only"
        return f"most free {show('', self.nearest(claim).amount)}"

    def suits(self, item: str, claim: Claim) -> bool:
        position = self.items.position(item)
        return position is not None and bool(self.suited(claim) >> position & 1)

    def suited(self, claim: Claim) -> int:
        """The set of items that pass the claim's `where`, free or not. It may be negative."""
        return self.terms.within & (self.items.matching(claim.where) if claim.where else -1)

    def is_by_name_only(self, item: str) -> bool:
        position = self.items.position(item)
        return position is not None and not self.offer.unnamed >> position & 1

    def is_closed(self, item: str) -> bool:
        return bool(self.closed and self.closed & self.items.set_of((item,)))

    def is_allowed(self, items: Iterable[str], share: int) -> bool:
        if self.terms is _NO_TERMS:
            return True
        items, within = list(items), self.terms.within
        return not self.items.set_of(items) & ~within and self.is_within_caps(items, share)

    def is_within_caps(self, items: Iterable[str], share: int = ONE) -> bool:
        chosen = self.items.set_of(items) if self.terms.caps else 0
        return all((chosen & of).bit_count() * share <= most for of, most in self.terms.caps)

    def unnamed_free(self, claim: Claim) -> int:
        """The set of whole items from which the claim's count can be served."""
        free = self.open & ~self.taken
        if claim.where:
            free &= self.items.matching(claim.where)
        named = self.items.set_of(claim.named) if claim.named else 0
        free &= ~named
        for covered, most in self.terms.caps:
            free = self.trimmed(free, covered, most // ONE - (covered & named).bit_count())
        return free

    def trimmed(self, items: int, covered: int, most: int) -> int:
        """The set `items`, with at most `most` of the `covered` ones. Wished items stay first."""
        first = lowest(items & covered & self.terms.wished, most)
        return items & ~covered | first | lowest(items & covered & ~first, most - first.bit_count())

    def partly_free(self, claim: Claim) -> list[tuple[int, str]]:
        """What is left of each item that is shared already and could serve the claim."""
        found, usable = [], 0 if self.used else self.open & self.suited(claim)
        for covered, _ in self.terms.caps:
            usable &= ~covered
        for item, share in self.held.items():
            if share < ONE and (at := self.items.position(item)) is not None and usable >> at & 1:
                found.append((ONE - share, item))
        return found

    def could_share(self, claim: Claim) -> int:
        """The set of items that have room for a claim's share."""
        fitting = [item for free, item in self.partly_free(claim) if free >= claim.amount]
        return self.unnamed_free(claim) | self.items.set_of(fitting) if self.offer.shareable else 0

    def pick(self, free: int, count: int) -> list[str]:
        """Chooses `count` items of a set, by what the terms favour and then by the rotation."""
        rotation, terms = self.rotation or _FIRST_ROTATION, self.terms
        if not (terms.wished or terms.avoided or terms.labels):
            return [self.items.name(position) for position in rotation.pick(free, count)]
        found, busy = list[str](), self.taken | self.closed
        while free and len(found) < count:
            position = rotation.pick_one(self._in_busy_groups(self.favoured(free), busy))
            found.append(self.items.name(position))
            free, busy = free ^ 1 << position, busy | 1 << position
        return found

    def pick_to_share(self, fitting: int, count: int) -> list[str]:
        """As `pick`, but the fullest of those that are shared already come first."""
        found: list[str] = []
        while fitting and len(found) < count:
            if shared := (best := self.favoured(fitting)) & self.taken:
                found.append(min(self.items.names(shared), key=lambda i: (-self.held[i], i)))
            else:
                found += self.pick(best, 1)
            fitting ^= self.items.set_of(found[-1:])
        return found

    def favoured(self, items: int) -> int:
        """Narrows a set to wished items, and then to those not avoided, unless none is left."""
        items = items & self.terms.wished or items
        for avoided in self.terms.avoided:
            items = items & ~avoided or items
        return items

    def rotate(self, grant: Grant, is_freed: bool) -> None:
        rotating = self.offer.unnamed & ~self.taken if is_freed else self.offer.unnamed
        positions = []
        for item in grant.items:
            if (position := self.items.position(item)) is not None and rotating >> position & 1:
                positions.append(position)
        if positions and is_freed:
            self.rotation = (self.rotation or _FIRST_ROTATION).after_freeing(positions)
        elif positions:
            self.rotation = (self.rotation or _FIRST_ROTATION).after_granting(positions)

    def close(self, items: int) -> None:
        """Sets which items are cordoned or not yet cleaned."""
        self.closed, self.open = items, self.offer.unnamed & self.terms.within & ~items

    def on_terms(self, **changes: Any) -> Self:
        """A view with other Terms. It shares what is held, so copy it before any `take`."""
        other = object.__new__(type(self))
        other.name, other.offer, other.items = self.name, self.offer, self.items
        other.free, other.fullness, other.used = self.free, self.fullness, self.used
        other.held, other.rotation, other.taken = self.held, self.rotation, self.taken
        other.terms = replace(self.terms, **changes) if changes else self.terms
        other.closed_for_good = self.closed_for_good
        other.close(self.closed)
        return other

    def only(self, items: int) -> Self:
        return self if items == -1 else self.on_terms(within=self.terms.within & items)

    def keeping(self, claim: Claim, old: Grant | None) -> Self:
        if not (old and (items := self.items.set_of(old.items))):
            return self
        other, share = self.on_terms(wished=items), (claim.parts or (claim,))[0].total
        if claim.size:
            share = sized.share_of(self, claim, items.bit_length() - 1)
        if min(share, ONE) <= old.share:
            other.close(self.closed & ~items)
        return other

    def after(self, grant: Grant) -> Self:
        other, chosen = super().after(grant), self.items.set_of(grant.items)
        caps = [(of, n - (of & chosen).bit_count() * grant.share) for of, n in self.terms.caps]
        return other.on_terms(caps=tuple(caps)) if caps else other

    def copy(self) -> Self:
        other = self.on_terms()
        other.held = dict(self.held)
        return other

    def reopened(self) -> Self:
        other = self.copy()
        other.close(self.closed_for_good)
        return other

    def emptied(self) -> Self:
        other = super().emptied()
        other.terms, other.closed_for_good = self.terms, self.closed_for_good
        other.close(self.closed_for_good)
        return other

    def inherit(self, before: ResourceState) -> None:
        super().inherit(before)
        if before.rotation and isinstance(before, ItemState):
            self.rotation = before.rotation.carried_over(before.items, self.items)

    def _in_busy_groups(self, items: int, busy: int) -> int:
        """Narrows a set to the groups that have a busy item, so that other groups stay whole."""
        for label in self.terms.labels:
            if len(groups := self.items.groups(label)) <= _MOST_GROUPS:
                items = items & sum([each for each in groups.values() if each & busy]) or items
        return items

    def _unavailable(self, claim: Claim) -> list[str]:
        """The named items that are held, closed, not offered, or ruled out by `where`."""
        return [
            item
            for item in claim.named
            if self.used or item in self.held or self.is_closed(item) or not self.suits(item, claim)
        ]

    def _largest_share(self, claim: Claim) -> int:
        if not self.offer.shareable:
            return 0
        if self.unnamed_free(claim):
            return ONE
        return floor(max(self.partly_free(claim), default=(0, ""))[0])
