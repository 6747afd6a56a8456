"""Measured network paths, and the bound that they give for an unmeasured path within a site."""

import math
from array import array

import numpy as np

from scheduler.specs.network import BANDWIDTH, RTT, Endpoint, Location, Measurement, as_falling

LinkKey = tuple[str, Endpoint, Endpoint]  # The metric, the source and the target.
NODE, SITE = range(2)  # The indexes of the node and the site in a Location.
# The links that may serve a path, the most specific first. Each entry says whether the node or the
# site stands for the source, the same for the target, and whether the link was measured in reverse.
PRECEDENCE = (
    (NODE, NODE, False),
    (NODE, NODE, True),
    (NODE, SITE, False),
    (SITE, NODE, False),
    (NODE, SITE, True),
    (SITE, NODE, True),
    (SITE, SITE, False),
    (SITE, SITE, True),
)
# The slots that stand for no link.
UNMEASURED = 0
WITHIN_A_NODE = {RTT: 1, BANDWIDTH: 2}


class Neighbours:
    """Links that share one end, as arrays that NumPy can read without a copy."""

    def __init__(self) -> None:
        self.numbers = array("q")  # The numbers of the other ends.
        self.slots = array("q")
        self._places: dict[int, int] = {}

    def add(self, number: int, slot: int) -> None:
        self._places[number] = len(self.numbers)
        self.numbers.append(number)
        self.slots.append(slot)

    def remove(self, number: int) -> None:
        place, last, slot = self._places.pop(number), self.numbers.pop(), self.slots.pop()
        if last != number:
            self._places[last], self.numbers[place], self.slots[place] = place, last, slot


class _Crossings:
    """The measurements of one metric between one site and all others, lower being better."""

    def __init__(self) -> None:
        self.values: dict[LinkKey, float] = {}
        self.best = math.inf

    def set(self, key: LinkKey, value: float | None) -> None:
        was_best = self.values.pop(key, None) == self.best
        if value is not None:
            self.values[key] = value
        if value is not None and value <= self.best:
            self.best = value
        elif was_best:
            self.best = min(self.values.values(), default=math.inf)


# The metric, the shared end, whether that is the source, and the kind of the other ends.
_NeighbourKey = tuple[str, Endpoint, bool, str]


class Links:
    """A link is a measurement, or the bound within a site. Each has a slot in the arrays."""

    def __init__(self) -> None:
        self.measurements: dict[LinkKey, Measurement] = {}
        self.measured_at: dict[LinkKey, float | None] = {}  # Storage format 1 has no times.
        self.slots: dict[LinkKey, int] = {}
        self.keys: dict[int, LinkKey] = {}
        self.values = np.array([math.nan, 0.0, math.inf])  # NaN fails every comparison.
        self.left = self.values.copy()  # Like `values`, less the reserved bandwidth.
        self.version = 0  # Grows when `slots` or `values` changes.
        # The links that have changed since the cycle last looked, each with what it had left
        # before.
        self.altered: dict[LinkKey, float | None] = {}
        self.numbers: dict[Endpoint | None, int] = {}  # A number from 1 for each end of a link.
        self.numbers_version = 0
        self.neighbours: dict[_NeighbourKey, Neighbours] = {}
        self._spare_slots: list[int] = []
        self._spare_numbers: list[int] = []
        self._by_end: dict[Endpoint, dict[LinkKey, None]] = {}
        self._nodes: dict[str, Location] = {}
        self._crossings: dict[tuple[str, Endpoint], _Crossings] = {}

    @property
    def highest_number(self) -> int:
        return len(self.numbers) + len(self._spare_numbers)

    def location(self, end: Endpoint) -> Location:
        """Where a node or a site is."""
        if end.kind == "site":
            return Location(None, end if end.name else None)
        return self._nodes.get(end.name) or Location(end, None)

    def as_measured(self, location: Location) -> Location:
        """The location without its node, if no measurement names that node."""
        return location if location.node in self.numbers else Location(None, location.site)

    def serving(self, metric: str, source: Location, target: Location) -> int:
        """The slot of the most specific link for a path."""
        if source.node and source.node == target.node:
            return WITHIN_A_NODE[metric]
        for source_part, target_part, is_reversed in PRECEDENCE:
            a, b = source[source_part], target[target_part]
            if not (a and b):
                continue
            if slot := self.slots.get((metric, b, a) if is_reversed else (metric, a, b)):
                return slot
        return UNMEASURED

    def measure(self, metric: str, source: Location, target: Location) -> float:
        return float(self.values[self.serving(metric, source, target)])

    def left_of(self, key: LinkKey) -> float | None:
        return self.left.item(slot) if (slot := self.slots.get(key)) else None

    def set(self, key: LinkKey, measurement: Measurement | None) -> list[LinkKey]:
        """Records or forgets a measurement. Returns the links whose values have changed."""
        if measurement is None:
            del self.measurements[key]
            self.measured_at.pop(key, None)
        else:
            self.measurements[key] = measurement
        value, (metric, source, target) = measurement.value if measurement else None, key
        if source == target and source.kind == "site":
            if measurement:
                return self._put(key, value)
            return self._update_site_bounds([(metric, source)])
        return self._put(key, value) + self._update_site_bounds(self._file_crossing(key, value))

    def place(self, node: str, location: Location | None) -> list[LinkKey]:
        """Records where a node is, or with None that it is gone. Returns the changed links."""
        keys, sites = list(self._by_end.get(Endpoint("node", node), ())), []
        for key in keys:
            sites += self._file_crossing(key, None)
        self._nodes.pop(node, None)
        if location:
            self._nodes[node] = location
        for key in keys:
            sites += self._file_crossing(key, self.measurements[key].value)
        return self._update_site_bounds(sites)

    def note(self, key: LinkKey) -> None:
        """Puts a link in `altered`, before it changes."""
        self.altered.setdefault(key, self.left_of(key))

    def _file_crossing(self, key: LinkKey, value: float | None) -> list[tuple[str, Endpoint]]:
        """Files a measurement between two sites under both sites, and returns their keys."""
        metric, one, other = key[0], self.location(key[1]).site, self.location(key[2]).site
        if not (one and other) or one == other:
            return []
        for site in (one, other):
            if (metric, site) not in self._crossings:
                self._crossings[metric, site] = _Crossings()
            crossings = self._crossings[metric, site]
            crossings.set(key, None if value is None else as_falling(metric, value))
            if not crossings.values:
                del self._crossings[metric, site]
        return [(metric, one), (metric, other)]

    def _update_site_bounds(self, sites: list[tuple[str, Endpoint]]) -> list[LinkKey]:
        """Gives unmeasured paths within each site the value of its best path to another site."""
        changed: list[LinkKey] = []
        for metric, site in sites:
            if (key := (metric, site, site)) not in self.measurements:
                crossings = self._crossings.get((metric, site))
                changed += self._put(key, as_falling(metric, crossings.best) if crossings else None)
        return changed

    def _put(self, key: LinkKey, value: float | None) -> list[LinkKey]:
        slot = self.slots.get(key)
        if value == (self.values.item(slot) if slot else None):
            return []
        self.note(key)
        self.version += 1
        if value is None:
            self._remove(key)
        else:
            slot = slot or self._add(key)
            self.values[slot] = self.left[slot] = value
        return [key]

    def _add(self, key: LinkKey) -> int:
        if not self._spare_slots:
            size = len(self.values)
            self.values, self.left = (
                np.resize(self.values, 2 * size),
                np.resize(self.left, 2 * size),
            )
            self._spare_slots = list(range(2 * size - 1, size - 1, -1))
        slot = self.slots[key] = self._spare_slots.pop()
        self.keys[slot] = key
        for end in key[1:]:
            self._by_end.setdefault(end, {})[key] = None
            if end not in self.numbers:
                spare = self._spare_numbers
                self.numbers[end] = spare.pop() if spare else len(self.numbers) + 1
                self.numbers_version += 1
        for listed, other in _listings(key):
            if listed not in self.neighbours:
                self.neighbours[listed] = Neighbours()
            self.neighbours[listed].add(self.numbers[other], slot)
        return slot

    def _remove(self, key: LinkKey) -> None:
        self._spare_slots.append(slot := self.slots.pop(key))
        del self.keys[slot]
        for listed, other in _listings(key):
            self.neighbours[listed].remove(self.numbers[other])
            if not self.neighbours[listed].numbers:
                del self.neighbours[listed]
        for end in dict.fromkeys(key[1:]):
            del self._by_end[end][key]
            if not self._by_end[end]:
                del self._by_end[end]
                self._spare_numbers.append(self.numbers.pop(end))
                self.numbers_version += 1


def name_of(key: LinkKey) -> str:
    """A link, for a person."""
    return f"within {key[1]}" if key[1] == key[2] else f"from {key[1]} to {key[2]}"


def _listings(key: LinkKey) -> tuple[tuple[_NeighbourKey, Endpoint], ...]:
    """The two keys under which `neighbours` lists a link, each with the link's other end."""
    metric, source, target = key
    forward, backward = (metric, source, True, target.kind), (metric, target, False, source.kind)
    return (forward, target), (backward, source)
