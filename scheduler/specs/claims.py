"""A claim is what one instance asks of one resource, and a grant is what it gets."""

from collections.abc import Callable
from decimal import ROUND_DOWN, Context, Decimal
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from scheduler.events import inbound, limits, outbound
from scheduler.events.errors import InvalidEvent, clip, quote
from scheduler.events.limits import as_text, check_length, check_name
from scheduler.events.quantities import (
    BYTE_RESOURCES,
    FINEST,
    MIB,
    ONE,
    Unit,
    from_number,
    parse_quantity,
    share_of,
    show,
    to_decimal,
    to_number,
)
from scheduler.specs.conditions import Condition, parse_conditions
from scheduler.specs.derived import derived
from scheduler.specs.offers import parse_size

_FLOAT_DIGITS = Context(prec=15, rounding=ROUND_DOWN)


class Grant(Struct, frozen=True, gc=False):
    """What one instance holds of one resource."""

    resource: str
    amount: int  # The total, in which a whole item counts as ONE.
    items: tuple[str, ...]
    share: int  # How much it holds of each item, or 0 if it has no items.
    published: outbound.Grant

    @staticmethod
    def of_amount(resource: str, kind: str, amount: int) -> "Grant":
        return Grant(resource, amount, (), 0, outbound.Grant(kind, to_number(amount)))

    @staticmethod
    def of_items(
        resource: str,
        kind: str,
        items: tuple[str, ...],
        share: int = ONE,
        labels: dict[str, dict[str, str]] | None = None,
    ) -> "Grant":
        published = outbound.Grant(
            kind, None, items, None if share == ONE else _published_share(share), labels
        )
        return Grant(resource, share * len(items), items, share, published)

    def of_size(self, size: int, capacity: int) -> "Grant":
        """A grant of the same item, for `size` out of the item's `capacity`."""
        share = share_of(size, capacity)
        sizes = {"amount": to_number(size), "capacity": to_number(capacity)}
        published = replace(self.published, share=_published_share(share), **sizes)
        return Grant(self.resource, share, self.items, share, published)

    def is_like(self, other: "Grant | None") -> bool:
        """Whether both grants have the same amount and the same items."""
        return other is not None and (self.amount, self.items) == (other.amount, other.items)

    def as_kind(self, kind: str) -> "Grant":
        return replace(self, published=replace(self.published, kind=kind))


def _published_share(share: int) -> float:
    """A share as it is published. It is rounded down, so an item's shares add up to at most 1."""
    if isinstance(share, int):
        return share / ONE
    return float(_FLOAT_DIGITS.create_decimal(to_decimal(share)))


class Claim(Struct, frozen=True, dict=True, cache_hash=True):
    """What one instance asks of one resource: an amount on one node may be items on another."""

    resource: str
    # It leaves out the named items. With `is_all` it is one item, and with `size` it is 1.
    amount: int
    named: tuple[str, ...] = ()
    where: tuple[Condition, ...] = ()
    needs_items: bool = False
    parts: tuple[
        "Claim", ...
    ] = ()  # Claims that different items must meet. This claim is their sum.
    is_all: bool = False  # Whether it is for every item that passes `where`.
    size: int = 0  # How much of one item's capacity it asks for, or 0 if it is no share by size.

    @derived
    def is_simple(self) -> bool:
        return not (self.parts or self.is_all or self.size)

    @derived
    def least(self) -> int:
        """The least that it could be granted."""
        return FINEST if self.size else self.total

    @derived
    def most(self) -> int:
        """The most that it could be granted."""
        if self.is_all or any(each.is_all for each in self.parts):
            return limits.ITEMS_PER_INSTANCE * ONE
        return ONE if self.size else self.total

    @derived
    def particular(self) -> tuple["Claim", ...]:
        """Those of its parts that only certain items can meet. A claim with no parts is one."""
        return tuple([c for c in self.parts or (self,) if c.named or c.where or c.size])

    @derived
    def total(self) -> int:
        return self.amount + len(self.named) * ONE

    @derived
    def is_share(self) -> bool:
        return 0 < self.amount < ONE and self.is_simple

    @derived
    def takes_any_items(self) -> bool:
        """Whether any whole items will do, where the resource is made of items."""
        return self.suits_items and self.divides_room and not self.where

    @derived
    def divides_room(self) -> bool:
        """Whether the number of instances that fit is the room divided by its amount."""
        return self.is_simple and not (self.is_share or self.named)

    @derived
    def suits_items(self) -> bool:
        """Whether items can meet it: it is a share of one, or a whole number within the limit."""
        whole = self.amount % ONE == 0 and self.total <= limits.ITEMS_PER_INSTANCE * ONE
        return whole or self.is_share or not self.is_simple

    @derived
    def form(self) -> tuple[object, ...]:
        """Equal for claims that differ only in size, and so see the same room on every node."""
        size = (self.is_share, self.suits_items, self.needs_items)
        return (self.resource, *size, self.named, self.where) if self.is_simple else (self,)

    @derived
    def grants_by_kind(self) -> dict[str, Grant]:
        """A cache of this claim's grant as an amount, which its allocations share."""
        return {}

    def __str__(self) -> str:
        return self.shown()

    def shown(self, unit: Unit = "") -> str:
        """The claim as text for a person, with its size or amount in this kind of unit."""
        if self.parts:
            return clip(", and ".join(map(str, self.parts)), 300)
        parts = [clip(", ".join(self.named))] if self.named else []
        if not self.is_simple:
            unit = unit or ("" if self.size % (MIB * ONE) else "bytes")
            parts.append("all" if self.is_all else f"{show('', self.size, unit)} of one")
        elif self.amount:
            parts.append(show(self.resource, self.amount, unit) + (" more" if self.named else ""))
        where = " and ".join(map(str, self.where))
        return " and ".join(parts) + (f" with {clip(where, 120)}" if where else "")


def parse_claims(given: dict[str, inbound.Asked], field: str) -> tuple[Claim, ...]:
    """The claims, sorted by resource. A claim for nothing is left out."""
    check_length(given, field, limits.RESOURCES_PER_REQUEST)
    claims = []
    for name in sorted(given):
        asked = given[name]
        is_bare = isinstance(asked, int | float | str)
        if (claim := (_cached_claim if is_bare else _parse_claim)(name, asked, field)).total:
            claims.append(claim)
    return tuple(claims)


def check_item_total(claims: list[Claim], field: str) -> None:
    """Raises InvalidEvent if one instance's claims for items add up to too many."""
    if (
        sum(-(-each.total // ONE) for c in claims for each in c.parts or (c,))
        <= limits.ITEMS_PER_INSTANCE
    ):
        return
    largest = max(claims, key=lambda claim: claim.total)
    problem = f"an instance holds at most {limits.ITEMS_PER_INSTANCE:,} items"
    if not largest.named and largest.total > limits.ITEMS_PER_INSTANCE * ONE:
        number = to_number(largest.amount)
        cure = f'for the item named {number}, write ["{number}"]'
        if largest.amount >= MIB * ONE:
            size = show("", largest.amount, "bytes")
            cure = f'for that much of one item, write {{"amount": "{size}"}}'
        raise InvalidEvent(
            f"{field}.{largest.resource}", f"{number} is a count, and {problem}; {cure}"
        )
    raise InvalidEvent(field, f"{problem}; ask for fewer, or raise count")


def _parse_claim(name: str, given: inbound.Asked, section: str) -> Claim:
    field = f"{section}.{check_name(name, section)}"
    if isinstance(given, list):
        named = [each for each in given if not isinstance(each, inbound.Items)]
        if len(named) < len(given):
            return _parse_parts(name, given, field)
        return Claim(name, 0, _parse_named(named, field), needs_items=True)
    if isinstance(given, str) and name not in BYTE_RESOURCES and given[:1].isalpha():
        cure = f"give a number, or for the item of that name write [{quote(given)}]"
        cure = 'for every item, write {"count": "all"}' if given == "all" else cure
        raise InvalidEvent(field, f"{quote(given)} is not a quantity; {cure}")
    if not isinstance(given, inbound.Items):
        return Claim(name, parse_quantity(given, field, name))
    return _parse_items(name, given, field)


def _parse_parts(name: str, given: list[inbound.Text | inbound.Items], field: str) -> Claim:
    check_length(given, field)
    written = [e if isinstance(e, inbound.Items) else inbound.Items(items=[e]) for e in given]
    parsed = [_parse_items(name, each, f"{field}[{i}]") for i, each in enumerate(written)]
    parts = tuple([replace(each, needs_items=True) for each in parsed if each.total])
    if len(parts) < 2:
        return parts[0] if parts else Claim(name, 0)
    if any(each.size for each in parts) or len({min(each.total, ONE) for each in parts}) > 1:
        cure = "give them all whole counts, or all the same fraction"
        raise InvalidEvent(field, f"its claims would have different shares of their items; {cure}")
    _parse_named([item for each in parts for item in each.named], field)
    return Claim(name, sum([each.total for each in parts]), needs_items=True, parts=parts)


def _parse_items(name: str, given: inbound.Items, field: str) -> Claim:
    named = _parse_named(given.items, f"{field}.items")
    where = parse_conditions(given.where, f"{field}.where")
    if given.amount is not None:
        if named or given.count is not None:
            cure = 'leave out "count" and "items", and choose the item with "where"'
            raise InvalidEvent(f"{field}.amount", f"is a share of one item; {cure}")
        return Claim(name, 1, (), where, True, size=parse_size(given.amount, f"{field}.amount"))
    if given.count == "all":
        if named:
            raise InvalidEvent(f"{field}.items", '"all" has them already; leave them out')
        return Claim(name, ONE, (), where, True, is_all=True)
    if given.count is None and not named and not where:
        raise InvalidEvent(field, 'asks for nothing; give "count", "items" or "amount"')
    default = 0 if named else ONE
    count = default if given.count is None else parse_quantity(given.count, f"{field}.count")
    if count % ONE and count > ONE:
        problem = f"{quote(given.count)} is neither a whole number nor a share under 1; round it"
        raise InvalidEvent(f"{field}.count", problem)
    if count % ONE and named:
        cure = 'to share a certain item, use "where" with the label "item.id"'
        raise InvalidEvent(field, f"a share cannot come on top of named items; {cure}")
    return Claim(name, count, named, where, bool(named or where) or name in BYTE_RESOURCES)


# Requests that differ in one claim share their other claims, with the derived attributes.
_cached_claim: Callable[..., Claim] = lru_cache(4096, typed=True)(_parse_claim)


def _parse_named(given: list[inbound.Text], field: str) -> tuple[str, ...]:
    check_length(given, field, limits.ITEMS_PER_INSTANCE)
    named = tuple(check_name(as_text(item), f"{field}[{i}]") for i, item in enumerate(given))
    if len(set(named)) < len(named):
        twice = next(item for item in named if named.count(item) > 1)
        raise InvalidEvent(field, f"names {quote(twice)} twice; name it once")
    return named


@lru_cache(4096)
def read_grants(written: bytes) -> tuple[Grant, ...]:
    """Grants from the JSON in which they are published and stored."""
    grants: dict[str, dict[str, Any]] = Decoder(float_hook=Decimal).decode(written)
    return tuple(_grant(name, **fields) for name, fields in grants.items())


def _grant(
    name: str,
    kind: str,
    amount: Any = 0,
    items: Any = (),
    share: Any = 1,
    labels: Any = None,
    capacity: Any = 0,
) -> Grant:
    if not items:
        return Grant.of_amount(name, kind, from_number(amount))
    grant = Grant.of_items(name, kind, tuple(items), from_number(share), labels)
    if capacity:
        return grant.of_size(from_number(amount), from_number(capacity))
    if not amount:
        return grant
    # Earlier releases stored a share by size without the capacity, and rounded up.
    size = to_number(from_number(amount))
    return replace(grant, published=replace(grant.published, amount=size, share=float(share)))
