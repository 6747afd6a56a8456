"""Network measurements and needs."""

from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, structs

from scheduler.events import inbound
from scheduler.events.durations import parse_ttl
from scheduler.events.errors import InvalidEvent
from scheduler.events.limits import check_name
from scheduler.events.quantities import ONE
from scheduler.specs.derived import derived

RTT = "rtt_ms"
BANDWIDTH = "bandwidth_mbps"
MBPS = "mbps"  # The one resource of a link.
_LARGEST = 1e12
_CACHED_ENDS = 16_384
_PLACES, _TARGETS = inbound.Place.__struct_fields__, inbound.Target.__struct_fields__


class Endpoint(NamedTuple):
    """One end of a path. A request or a service stands for the nodes that it runs on."""

    kind: str  # "node", "site", "request" or "service"
    name: str

    @property
    def is_fixed(self) -> bool:
        """Whether it is a node or a site, and so does not move with any placement."""
        return self.kind in ("node", "site")

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Location(NamedTuple):
    """Where a path ends, as precisely as is known."""

    node: Endpoint | None
    site: Endpoint | None

    @staticmethod
    def of(node: str | None, site: str | None) -> "Location":
        return Location(
            Endpoint("node", node) if node else None, Endpoint("site", site) if site else None
        )


NOWHERE = Endpoint("site", "")  # A caller who did not say where it is. No path to it is measured.


Path = tuple[Endpoint, Endpoint]  # From a node or a site, to another.


class PathGrant(NamedTuple):
    """Bandwidth that is reserved on a path."""

    path: Path
    amount: int  # In thousandths of a Mbps.


class Perf(Struct, frozen=True, dict=True, cache_hash=True):
    max_rtt_ms: float | None = None
    prefer_rtt_ms: float | None = None
    min_bandwidth_mbps: float | None = None
    reserve_mbps: float | None = None

    @derived
    def given(self) -> dict[str, float]:
        return {name: value for name, value in structs.asdict(self).items() if value is not None}

    @derived
    def reserves(self) -> int:
        """The bandwidth that it reserves, in thousandths of a Mbps."""
        return round((self.reserve_mbps or 0) * ONE)

    @derived
    def least_mbps(self) -> float | None:
        """The bandwidth that a path must have left, if it needs any."""
        least = self.min_bandwidth_mbps
        return max(least or 0.0, self.reserves / ONE) if self.reserves else least

    @property
    def is_hard(self) -> bool:
        return self.max_rtt_ms is not None or self.least_mbps is not None

    def overridden_by(self, other: "Perf") -> "Perf":
        return self if other is NO_PERF else structs.replace(self, **other.given)


NO_PERF = Perf()


class Need(Struct, frozen=True, cache_hash=True):
    """What the network path between an instance and an endpoint must or should offer."""

    end: Endpoint
    perf: Perf
    inbound: bool = False  # A caller's path runs to the instance; a request's runs from it.


class Measurement(Struct, frozen=True):
    metric: str
    source: Endpoint
    target: Endpoint
    value: float
    ttl: float | None


class Measurements(Struct):
    measurements: list[Measurement]


def as_falling(metric: str, value: float) -> float:
    """A measurement or a limit, as a number that is better the lower it is."""
    return value if metric == RTT else -value


def parse_end(given: inbound.Place, field: str) -> Endpoint:
    kinds = _TARGETS if isinstance(given, inbound.Target) else _PLACES
    return _end(kinds, structs.astuple(given)[: len(kinds)], field)


@lru_cache(_CACHED_ENDS)
def _end(kinds: tuple[str, ...], names: tuple[str | None, ...], field: str) -> Endpoint:
    named = [(kind, name) for kind, name in zip(kinds, names, strict=True) if name is not None]
    if len(named) != 1:
        raise InvalidEvent(field, f"give exactly one of {', '.join(kinds)}")
    ((kind, name),) = named
    return Endpoint(kind, check_name(name, f"{field}.{kind}"))


def parse_perf(given: inbound.Perf, field: str) -> Perf:
    values = {name: getattr(given, name) for name in Perf.__struct_fields__}
    if given.reserve_mbps and 0 < given.reserve_mbps < 1 / ONE:
        raise InvalidEvent(f"{field}.reserve_mbps", "is too small; give at least 0.001, or 0")
    return Perf(**{name: _metric(value, f"{field}.{name}") for name, value in values.items()})


def parse_need(given: inbound.NetworkNeed, field: str) -> Need:
    need = Need(parse_end(given.to, f"{field}.to"), parse_perf(given, field))
    if need.perf == NO_PERF:
        raise InvalidEvent(field, f"needs nothing; give one of {', '.join(Perf.__struct_fields__)}")
    return need


def parse_links(event: inbound.Links) -> Measurements:
    source, ttl = parse_end(event.source, "from"), parse_ttl(event.ttl)
    measurements = []
    for i, given in enumerate(event.to):
        target = parse_end(given, f"to[{i}]")
        if given.rtt_ms is None and given.bandwidth_mbps is None:
            raise InvalidEvent(f"to[{i}]", f"measures nothing; give {RTT} or {BANDWIDTH}")
        for metric in (RTT, BANDWIDTH):
            if (value := _metric(getattr(given, metric), f"to[{i}].{metric}")) is not None:
                measurements.append(Measurement(metric, source, target, value, ttl))
    return Measurements(measurements)


def _metric(value: float | None, field: str) -> float | None:
    if value is not None and not 0 <= value <= _LARGEST:
        raise InvalidEvent(field, f"is {value:g}; give a number from 0 to 1e12")
    return value
