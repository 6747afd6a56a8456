"""One resource of one node or pool: what is offered, what is held, and what could be given."""

from copy import copy
from functools import lru_cache

from scheduler.events.quantities import ONE
from scheduler.model.rotation import Rotation
from scheduler.specs.asks import Ask, Grant
from scheduler.specs.offers import WITHDRAWN, ItemSet, Offer

UNLIMITED = 2**63 - 1
NAMED_ITEM_MISSING = -1
_UNTURNED = Rotation()


@lru_cache(4096)  # A fleet repeats its items' names, so allocations can share these grants.
def _whole_item(resource: str, kind: str, item: str) -> Grant:
    return Grant.of_items(resource, kind, (item,))


class Stock:
    """`take` and `give` undo each other exactly, so that a placement can be tried and dropped."""

    __slots__ = ("held", "items_used", "offer", "owner", "resource", "rotation", "taken", "used")

    def __init__(self, owner: tuple[str, str], resource: str, offer: Offer) -> None:
        self.owner = owner  # ("node", id) or ("pool", name)
        self.resource = resource
        self.offer = offer
        self.used = 0  # By grants of an amount.
        self.held: dict[str, int] = {}  # The share held of each item, offered or not.
        self.items_used = 0  # The sum of `held` over offered items.
        self.taken = 0  # The set of offered items that have a holder.
        self.rotation: Rotation | None = None

    @property
    def is_unused(self) -> bool:
        return not (self.used or self.held)

    @property
    def is_obsolete(self) -> bool:
        return self.offer is WITHDRAWN and self.is_unused

    @property
    def free(self) -> int:
        """Negative after shrinking below what is held."""
        return self.offer.capacity - (self.items_used if self.offer.items else self.used)

    def reoffer(self, offer: Offer) -> None:
        before, items = self.offer.items, offer.items
        self.offer, self.taken, self.items_used = offer, 0, 0
        self.rotation = self.rotation.carry(before, items) if self.rotation else None
        for item, share in self.held.items():
            if items and (position := items.position(item)) is not None:
                self.taken |= 1 << position
                self.items_used += share

    def copy(self) -> "Stock":
        other = copy(self)
        other.held = dict(self.held)
        return other

    def emptied(self) -> "Stock":
        return Stock(self.owner, self.resource, self.offer)

    def take(self, grant: Grant, times: int = 1) -> None:
        if grant.items:
            self._hold(grant.items, grant.share * times)
        else:
            self.used += grant.amount * times

    def give(self, grant: Grant) -> None:
        if grant.items:
            self._hold(grant.items, -grant.share)
        else:
            self.used -= grant.amount

    def _hold(self, names: tuple[str, ...], share: int) -> None:
        held, items = self.held, self.offer.items
        for item in names:
            before = held.pop(item, 0)
            if after := before + share:
                held[item] = after
            if items is not None and (position := items.position(item)) is not None:
                self.items_used += share
                if not (before and after):
                    self.taken ^= 1 << position

    def room(self, ask: Ask) -> int:
        """The largest amount that an ask of this form could get. It fits if that is enough."""
        offer = self.offer
        if offer.items is None:
            if ask.needs_items:
                return NAMED_ITEM_MISSING
            if (free := offer.capacity - self.used) > 0:
                return free
            return UNLIMITED if offer.kind == "ratio" else 0
        if ask.takes_any_items:
            return (offer.unnamed & ~self.taken).bit_count() * ONE
        if not ask.suits_items:
            return 0
        if ask.is_share:
            return self.largest_share(ask)
        if ask.named and self.unavailable(ask):
            return NAMED_ITEM_MISSING
        return self.unnamed_free(ask).bit_count() * ONE

    def slots(self, ask: Ask) -> int:
        """How many instances with this ask fit together."""
        room = self.room(ask)
        if room < ask.amount:
            return 0
        if ask.named:
            return 1
        if self.offer.items and ask.is_share:
            whole = self.unnamed_free(ask).bit_count() * (ONE // ask.amount)
            return whole + sum(free // ask.amount for free, _ in self.partly_free(ask))
        return room // ask.amount

    def unavailable(self, ask: Ask) -> list[str]:
        """The named items that are held, not offered, or ruled out by `where`."""
        return [item for item in ask.named if item in self.held or not self.suits(item, ask)]

    def suits(self, item: str, ask: Ask) -> bool:
        items = self.offer.items
        if items is None or (position := items.position(item)) is None:
            return False
        return not ask.where or bool(items.matching(ask.where) >> position & 1)

    def unnamed_free(self, ask: Ask) -> int:
        """The set of whole items from which the ask's count can be served."""
        free, items = self.offer.unnamed & ~self.taken, self.offer.items
        if items and ask.where:
            free &= items.matching(ask.where)
        for item in ask.named:
            if items and (position := items.position(item)) is not None:
                free &= ~(1 << position)
        return free

    def partly_free(self, ask: Ask) -> list[tuple[int, str]]:
        """What is left of each item that is shared already and suits the ask."""
        shared = ((ONE - share, item) for item, share in self.held.items() if share < ONE)
        return [(free, item) for free, item in shared if self.can_count(item, ask)]

    def can_count(self, item: str, ask: Ask) -> bool:
        """Whether the item may be given without being named."""
        position = self.offer.items.position(item) if self.offer.items else None
        return (
            position is not None
            and bool(self.offer.unnamed >> position & 1)
            and (not ask.where or self.suits(item, ask))
        )

    def largest_share(self, ask: Ask) -> int:
        if not self.offer.shareable:
            return 0
        return ONE if self.unnamed_free(ask) else max(self.partly_free(ask), default=(0, ""))[0]

    def choose(self, ask: Ask) -> Grant:
        """The grant for an ask that fits."""
        kind, items = self.offer.kind, self.offer.items
        if items is None:
            grant = ask.grants_by_kind.get(kind)
            if grant is None:
                grant = ask.grants_by_kind[kind] = Grant.of_amount(ask.resource, kind, ask.amount)
            return grant
        if ask.amount == ONE and ask.takes_any_items:
            free = self.offer.unnamed & ~self.taken
            item = items.name((self.rotation or _UNTURNED).pick_one(free))
            return _whole_item(ask.resource, kind, item)
        if ask.is_share:
            fitting = [entry for entry in self.partly_free(ask) if entry[0] >= ask.amount]
            chosen = (min(fitting)[1],) if fitting else self.next_items(items, ask, 1)
            return Grant.of_items(ask.resource, kind, chosen, ask.amount)
        counted = self.next_items(items, ask, ask.amount // ONE)
        return Grant.of_items(ask.resource, kind, ask.named + counted)

    def next_items(self, items: ItemSet, ask: Ask, count: int) -> tuple[str, ...]:
        positions = (self.rotation or _UNTURNED).pick(self.unnamed_free(ask), count)
        return tuple([items.name(position) for position in positions])

    def note_granted(self, grant: Grant) -> None:
        if positions := self._positions(grant):
            self._rotate().granted(positions)

    def note_freed(self, grant: Grant) -> None:
        if positions := [p for p in self._positions(grant) if not self.taken >> p & 1]:
            self._rotate().freed(positions)

    def _rotate(self) -> Rotation:
        self.rotation = self.rotation or Rotation()
        return self.rotation

    def _positions(self, grant: Grant) -> list[int]:
        items, found = self.offer.items, []
        for item in grant.items:
            position = items.position(item) if items else None
            if position is not None and self.offer.unnamed >> position & 1:
                found.append(position)
        return found
