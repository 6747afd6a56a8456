"""Measured network paths. Only what was measured is kept, and nothing is inferred from it."""

import math

from scheduler.specs.network import BANDWIDTH, RTT, End, Perf, Reading, Spot

LinkKey = tuple[str, End, End]  # The metric, the source and the target.


class Links:
    def __init__(self) -> None:
        self.readings: dict[LinkKey, Reading] = {}
        self.version = 0
        self._touching: dict[End, set[LinkKey]] = {}

    def record(self, reading: Reading) -> None:
        key = (reading.metric, reading.source, reading.target)
        self.readings[key] = reading
        self.version += 1
        for end in key[1:]:
            self._touching.setdefault(end, set()).add(key)

    def forget(self, key: LinkKey) -> None:
        del self.readings[key]
        self.version += 1
        for end in set(key[1:]):
            self._touching[end].remove(key)
            if not self._touching[end]:
                del self._touching[end]

    def touching(self, end: End | None) -> set[LinkKey]:
        return self._touching.get(end, set()) if end else set()

    def as_measured(self, spot: Spot) -> Spot:
        """A node with no measurement of its own is, to every other node, as good as its site."""
        return spot if spot.node in self._touching else Spot(None, spot.site)

    def measure(self, metric: str, source: Spot, target: Spot) -> float:
        """NaN, which fails every comparison, when the path is not measured."""
        if source.node and source.node == target.node:
            return 0.0 if metric == RTT else math.inf
        (node, site), (other_node, other_site) = source, target
        for a, b in (
            (node, other_node),
            (other_node, node),
            (node, other_site),
            (site, other_node),
            (other_site, node),
            (other_node, site),
            (site, other_site),
            (other_site, site),
        ):
            if a and b and (reading := self.readings.get((metric, a, b))):
                return reading.value
        return math.nan

    def meets(self, perf: Perf, source: Spot, target: Spot) -> bool:
        """Whether the path meets the hard needs."""
        slowest, narrowest = perf.max_rtt_ms, perf.min_bandwidth_mbps
        if slowest is not None and not self.measure(RTT, source, target) <= slowest:
            return False
        return narrowest is None or self.measure(BANDWIDTH, source, target) >= narrowest
