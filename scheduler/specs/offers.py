"""What a node or a pool offers of one resource, whoever may hold it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from math import log2
from weakref import WeakValueDictionary

import msgspec

from scheduler.events import inbound, limits
from scheduler.events.durations import parse_duration
from scheduler.events.errors import InvalidEvent, quote
from scheduler.events.limits import as_text, check_name, check_range
from scheduler.events.quantities import ONE, Unit, parse_quantity, unit_of
from scheduler.specs.conditions import Condition

Range = tuple[int, int]
Values = tuple[str | None, ...]
_LARGEST_NUMBERED = 10**15 - 1  # Lua compares these as doubles.
_CACHED_WHERES = 128
CLEANUP_TIMEOUT = 600.0
_DEVICE_NUMBERS = 64  # Devices are numbered below this, and ports and the like reach beyond it.


class ItemSet:
    """Items by position: those listed, then the ranges, then the static ranges.

    A set of items is an int with a bit for each position, so a range costs nothing to keep.
    """

    def __init__(
        self,
        listed: dict[str, dict[str, str]],
        ranges: list[Range],
        static_ranges: list[Range],
        capacities: dict[int, int],
    ) -> None:
        self.capacities = capacities  # By position, for the items that have a capacity.
        self.label_names = frozenset().union(*listed.values())
        self.listed = tuple(listed)
        self.ranges = ranges + static_ranges
        self._labels = tuple(listed.values())
        self._positions = {item: i for i, item in enumerate(listed)}
        sizes = (high - low + 1 for low, high in self.ranges)
        self._starts = list(accumulate(sizes, initial=len(listed)))
        self._by_low = sorted(zip(self.ranges, self._starts, strict=False))
        self.size = self._starts[-1]
        self.unreserved = self._starts[len(ranges)]  # The first position of the static ranges.
        self._matching: dict[object, int] = {}
        self._groups: dict[str, dict[str, int]] = {}

    def are_like_ports(self) -> bool:
        """Whether the items are all plain numbers, and run higher than those of devices do."""
        if not all(item.isascii() and item.isdigit() for item in self.listed):
            return False
        numbers = [*map(int, self.listed), *[high for _, high in self.ranges]]
        return max(numbers, default=0) >= _DEVICE_NUMBERS

    def position(self, item: str) -> int | None:
        found = self._positions.get(item)
        return self.position_in_ranges(item) if found is None else found

    def set_of(self, items: Iterable[str]) -> int:
        """The set of these items, without any that are not offered."""
        return sum({1 << at for item in items if (at := self.position(item)) is not None})

    def position_in_ranges(self, item: str) -> int | None:
        if not (self.ranges and item.isascii() and item.isdigit()):
            return None
        number = int(item)
        after = bisect_right(self._by_low, number, key=lambda entry: entry[0][0])
        (low, high), start = self._by_low[after - 1]
        return start + number - low if low <= number <= high and str(number) == item else None

    def name(self, position: int) -> str:
        if position < len(self.listed):
            return self.listed[position]
        index = bisect_right(self._starts, position) - 1
        return str(self.ranges[index][0] + position - self._starts[index])

    def labels(self, position: int) -> dict[str, str]:
        return self._labels[position] if position < len(self.listed) else {}

    def names(self, items: int) -> list[str]:
        """The names of the items in a set, in order of position."""
        return [self.name(position) for position in positions(items)]

    def groups(self, label: str) -> dict[str, int]:
        """The set of items that has each value of a label."""
        if (found := self._groups.get(label)) is None:
            if label not in self.label_names:
                return {}
            found = self._groups[label] = {}
            for position, labels in enumerate(self._labels):
                if (value := labels.get(label)) is not None:
                    found[value] = found.get(value, 0) | 1 << position
        return found

    def matching(self, where: tuple[Condition, ...], otherwise: Values = ()) -> int:
        """The set of items that meet every condition.

        `otherwise` has a value for each condition, which is used if an item lacks the label.
        """
        found = self._matching.get(key := (where, otherwise))
        if found is None:
            if len(self._matching) >= _CACHED_WHERES:
                self._matching.clear()
            found = self._matching[key] = self._match(where, otherwise)
        return found

    def _match(self, where: tuple[Condition, ...], otherwise: Values) -> int:
        # Numbered items differ only by id, so unless that is tested one verdict fits them all.
        by_id = any(condition.label == "item.id" for condition in where)
        tested = self.size if by_id else min(self.size, len(self.listed) + 1)
        bits = "".join("1" if self._meets(i, where, otherwise) else "0" for i in range(tested))
        return int((bits + bits[-1:] * (self.size - tested))[::-1] or "0", 2)

    def _meets(self, position: int, where: tuple[Condition, ...], otherwise: Values) -> bool:
        labels = self.labels(position)
        return all(
            c.holds(self.name(position) if c.label == "item.id" else labels.get(c.label, default))
            for c, default in zip(where, otherwise or [None] * len(where), strict=True)
        )


def positions(items: int) -> Iterator[int]:
    """The positions of the items in a set, from the lowest."""
    while items:
        first = items & -items
        yield first.bit_length() - 1
        items ^= first


def lowest(items: int, count: int) -> int:
    """The set of the first `count` items of a set."""
    if items.bit_count() <= count:
        return items
    ends = range(items.bit_length())
    end = bisect_left(ends, count, key=lambda end: (items & (1 << end) - 1).bit_count())
    return items & (1 << end) - 1


class Offer:
    __slots__ = (
        "__weakref__",
        "capacity",
        "cleanup_timeout",
        "is_devices",
        "items",
        "kind",
        "magnitude",
        "shareable",
        "unit",
        "unnamed",
    )

    def __init__(
        self, kind: str, capacity: int = 0, items: ItemSet | None = None, shareable: bool = False
    ) -> None:
        self.kind = kind
        self.items = items
        self.capacity = items.size * ONE if items else capacity
        self.shareable = shareable
        self.unit: Unit = ""  # How its capacity, or that of its items, was written.
        self.cleanup_timeout: float | None = None  # None unless its items need cleanup.
        self.is_devices = items is not None and (shareable or not items.are_like_ports())
        self.magnitude = int(8 * log2(self.capacity + 1))  # Under 512; it orders nodes by size.
        # The set of items that can be given without being asked for by name.
        self.unnamed = (1 << items.unreserved) - 1 if items and kind == "dynamic" else 0


WITHDRAWN = Offer("withdrawn")  # Stands in for a resource that is held but no longer offered.

_interned: WeakValueDictionary[tuple[str, bytes], Offer] = WeakValueDictionary()


def parse_offer(name: str, given: inbound.Offered, field: str) -> Offer:
    """Checks one offered resource. Nodes that offer the same thing get the same object."""
    key = (name, msgspec.json.encode(given))
    offer = _interned.get(key)
    if offer is None:
        offer = _interned[key] = _parse(name, given, field)
        offer.unit = next(filter(None, map(unit_of, _quantities(given))), "")
        if isinstance(given, inbound.Resource):
            offer.cleanup_timeout = _cleanup_timeout(given, f"{field}.cleanup_timeout")
    return offer


def _parse(name: str, given: inbound.Offered, field: str) -> Offer:
    if isinstance(given, list):
        return Offer("dynamic", items=_parse_items(inbound.Resource("dynamic", items=given), field))
    if not isinstance(given, inbound.Resource):
        return Offer("countable", parse_quantity(given, field, name))
    _reject_foreign_fields(given, field)
    if given.kind == "ratio":
        return Offer("ratio")
    if given.kind in ("dynamic", "static"):
        return Offer(given.kind, items=_parse_items(given, field), shareable=given.shareable)
    if given.capacity is None:
        raise InvalidEvent(f"{field}.capacity", f"is required for a {given.kind} resource; add it")
    return Offer(given.kind, parse_quantity(given.capacity, f"{field}.capacity", name))


def _quantities(given: inbound.Offered) -> list[inbound.Quantity]:
    if isinstance(given, inbound.Resource):
        return _quantities(given.items if given.capacity is None else given.capacity)
    if isinstance(given, list):
        return [each.capacity for each in given if isinstance(each, inbound.Item) and each.capacity]
    return [given]


def _cleanup_timeout(given: inbound.Resource, field: str) -> float | None:
    if given.cleanup_timeout is None:
        return CLEANUP_TIMEOUT if given.cleanup else None
    if not given.cleanup:
        raise InvalidEvent(field, 'does nothing alone; add "cleanup": true, or remove it')
    if not (seconds := parse_duration(given.cleanup_timeout, field)):
        raise InvalidEvent(field, "0 would cordon every item after its first use; give more")
    return seconds


def _reject_foreign_fields(given: inbound.Resource, field: str) -> None:
    itemised = ("dynamic", "static")
    for name, present, kinds in (
        ("capacity", given.capacity is not None, ("countable", "capped-ratio")),
        ("items", given.items, itemised),
        ("ranges", given.ranges, itemised),
        ("static_ranges", given.static_ranges, itemised),
        ("shareable", given.shareable, ("dynamic",)),
        ("cleanup", given.cleanup, itemised),
    ):
        if present and given.kind not in kinds:
            cure = f"remove it, or use the kind {' or '.join(kinds)}"
            raise InvalidEvent(f"{field}.{name}", f"a {given.kind} resource has none; {cure}")


def _parse_items(given: inbound.Resource, field: str) -> ItemSet:
    _check_ranges(given, field)
    listed: dict[str, dict[str, str]] = {}
    no_labels: dict[str, str] = {}
    capacities: dict[int, int] = {}
    for i, entry in enumerate(given.items):
        path = f"{field}.items[{i}]"
        item = check_name(as_text(entry.id if isinstance(entry, inbound.Item) else entry), path)
        if item in listed:
            raise InvalidEvent(path, f"{quote(item)} is listed twice; list it once")
        listed[item] = no_labels
        if isinstance(entry, inbound.Item):
            listed[item] = parse_labels(entry.labels, f"{path}.labels", ("item.id",))
            if entry.capacity is not None:
                capacities[i] = parse_size(entry.capacity, f"{path}.capacity")
    items = ItemSet(listed, given.ranges, given.static_ranges, capacities)
    if items.size > limits.ITEMS_PER_RESOURCE:
        limit = f"{limits.ITEMS_PER_RESOURCE:,}"
        raise InvalidEvent(field, f"has {items.size:,} items; narrow it to {limit}")
    for item in listed:
        if items.position_in_ranges(item) is not None:
            raise InvalidEvent(field, f"{quote(item)} is both listed and in a range; keep one")
    return items


def parse_size(given: inbound.Quantity, field: str) -> int:
    """Checks an item's capacity, or the `amount` of a claim on that capacity."""
    if not (size := parse_quantity(given, field)):
        raise InvalidEvent(field, "is 0; give more, or leave it out")
    return size


def _check_ranges(given: inbound.Resource, field: str) -> None:
    for name, ranges in (("ranges", given.ranges), ("static_ranges", given.static_ranges)):
        for i, (low, high) in enumerate(ranges):
            path = f"{field}.{name}[{i}]"
            check_range(low, path, 0, _LARGEST_NUMBERED)
            check_range(high, path, 0, _LARGEST_NUMBERED)
            if low > high:
                raise InvalidEvent(path, f"runs backwards; write [{high}, {low}]")
    for first, second in pairwise(sorted(given.ranges + given.static_ranges)):
        if second[0] <= first[1]:
            problem = f"{list(first)} and {list(second)} overlap; put each number in one range"
            raise InvalidEvent(f"{field}.ranges", problem)


def parse_labels(
    given: dict[str, inbound.Text], field: str, built_in: tuple[str, ...]
) -> dict[str, str]:
    for name in built_in:
        if name in given:
            raise InvalidEvent(f"{field}.{name}", "is set by Allot; use another name")
    return {check_name(name, field): as_text(value) for name, value in given.items()}
