"""Measured network paths. Only what was measured is kept, and nothing is inferred from it."""

import math
from typing import NamedTuple

from scheduler.specs.network import BANDWIDTH, RTT, End, Perf, Reading

LinkKey = tuple[str, End, End]  # The metric, the source and the target.


class Spot(NamedTuple):
    """Where a path ends, as precisely as is known."""

    node: End | None
    site: End | None

    @staticmethod
    def of(node: str | None, site: str | None) -> "Spot":
        return Spot(End("node", node) if node else None, End("site", site) if site else None)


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

    def measure(self, metric: str, source: Spot, target: Spot) -> float:
        """NaN, which fails every comparison, when the path is not measured."""
        if source.node and source.node == target.node:
            return 0.0 if metric == RTT else math.inf
        for pairs in (
            ((source.node, target.node),),
            ((source.node, target.site), (source.site, target.node)),
            ((source.site, target.site),),
        ):
            for a, b in (*pairs, *((b, a) for a, b in pairs)):
                if a and b and (reading := self.readings.get((metric, a, b))):
                    return reading.value
        return math.nan

    def meets(self, perf: Perf, source: Spot, target: Spot) -> bool:
        """Whether the path meets the hard needs."""
        slowest, narrowest = perf.max_rtt_ms, perf.min_bandwidth_mbps
        if slowest is not None and not self.measure(RTT, source, target) <= slowest:
            return False
        return narrowest is None or self.measure(BANDWIDTH, source, target) >= narrowest
