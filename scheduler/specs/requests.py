"""The validated body of a request. Equal bodies share one object, parsed once."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from scheduler.events import inbound, limits
from scheduler.events.durations import parse_duration, parse_ttl
from scheduler.events.errors import InvalidEvent
from scheduler.events.limits import check_length, check_name, check_range
from scheduler.events.quantities import BYTE_RESOURCES, ONE
from scheduler.specs.asks import Ask, check_item_total, parse_asks
from scheduler.specs.conditions import Condition, parse_condition, parse_conditions
from scheduler.specs.derived import derived
from scheduler.specs.network import Need, parse_need

T = TypeVar("T")
SERVICE_PREFIX = "service:"
NO_META: dict[str, str] = {}
_BLANK_HEAD = b'{"type":"allocate","id":""'
_CACHED_BODIES = 4096
_LARGEST_CACHED_BODY = 4096

_encode = msgspec.json.Encoder().encode
_decode_allocate = msgspec.json.Decoder(inbound.Allocate).decode


class Level(Struct, frozen=True):
    label: str
    max_skew: int | None


class Placement(Struct, frozen=True, dict=True):
    """What each instance needs, and how its node is chosen."""

    asks: tuple[Ask, ...]
    pools: tuple[Ask, ...]
    constraints: tuple[Condition, ...]
    tolerations: tuple[str, ...]
    prefer: tuple[tuple[Condition, int], ...]
    spread: tuple[Level, ...]
    max_per_node: int | None
    same: tuple[str, ...]
    group: str | None
    network: tuple[Need, ...]
    strategy: str | None
    tenant: str
    priority: int
    preempt: bool
    preemptible: bool
    lost_after: float

    @derived
    def key(self) -> bytes:
        return _encode(self)

    @derived
    def shape(self) -> bytes:
        """Equal for all placements that judge a node alike when they look at it alone."""
        return _encode((self.asks, self.constraints, self.tolerations, self.strategy))

    @derived
    def demands(self) -> bytes:
        """When this changes, running instances must be judged again."""
        hard = (self.spread, self.max_per_node, self.same, self.group, self.network)
        return _encode((self.asks, self.pools, self.constraints, self.tolerations, hard))

    @derived
    def counts_group(self) -> bool:
        return bool(self.spread) or self.max_per_node is not None

    @derived
    def is_solitary(self) -> bool:
        """Whether the shape alone decides the node."""
        return not (self.counts_group or self.same or self.network or self.prefer)

    @derived
    def is_only_networked(self) -> bool:
        """Whether the shape and one hard network need decide the node."""
        others = self.counts_group or self.same or self.prefer
        return len(self.network) == 1 and not others and self.network[0].perf.prefer_rtt_ms is None

    @derived
    def is_bulky(self) -> bool:
        """Whether it would pass the limit on items, if all that it asks for were items."""
        asks = [
            a for a in self.asks + self.pools if a.needs_items or a.resource not in BYTE_RESOURCES
        ]
        return sum(ask.total for ask in asks) > limits.ITEMS_PER_INSTANCE * ONE

    @derived
    def usage(self) -> dict[str, int]:
        """What one instance adds to its tenant's sums."""
        usage = {ask.resource: ask.total for ask in self.asks}
        for ask in self.pools:
            usage[ask.resource] = usage.get(ask.resource, 0) + ask.total
        return usage


class RequestSpec(Struct, frozen=True):
    placement: Placement
    count: int = 1
    gang: bool = False
    ttl: float | None = None
    wait: float | None = None
    retries: int | None = None


class Body(Struct, frozen=True):
    spec: RequestSpec
    written: msgspec.Raw  # In the sender's own units, without the id, meta and token.


class Upsert(Struct, gc=False):
    id: str
    body: Body
    meta: dict[str, str]
    token: str | None


def parse_allocate(event: inbound.Allocate) -> Upsert:
    """Takes the event apart: what is left of it is the key to the cache of bodies."""
    request, token, meta = check_request_id(event.id), event.token, NO_META
    event.id = ""
    if token is not None:
        token, event.token = check_token(token), None
    if event.meta:
        meta, event.meta = check_meta(event.meta, "meta"), NO_META
    return Upsert(request, _body_in(_encode(event)), meta, token)


def parse_body(written: bytes) -> Body:
    return _body_in(_BLANK_HEAD + (b"}" if written == b"{}" else b"," + written[1:]))


def _body_in(blanked: bytes) -> Body:
    """`blanked` is an `allocate` with an empty id, and no meta or token."""
    return (_cached_body if len(blanked) <= _LARGEST_CACHED_BODY else _parse_body)(blanked)


def _parse_body(blanked: bytes) -> Body:
    event = _decode_allocate(blanked)
    retries = event.retries
    spec = RequestSpec(
        parse_placement(event),
        check_range(event.count, "count", 1, limits.GANG_COUNT if event.gang else limits.COUNT),
        event.gang,
        parse_ttl(event.ttl),
        None if event.wait is None else parse_duration(event.wait, "wait"),
        None if retries is None else check_range(retries, "retries", 0, 10**9),
    )
    return Body(spec, msgspec.Raw(b"{" + blanked[len(_BLANK_HEAD) :].lstrip(b",")))


_cached_body = lru_cache(_CACHED_BODIES)(_parse_body)


def check_request_id(name: str) -> str:
    if name.startswith(SERVICE_PREFIX):
        raise InvalidEvent("id", f'"{SERVICE_PREFIX}" starts the ids of services; use another id')
    return check_name(name, "id")


def check_token(token: str | None) -> str | None:
    return check_name(token, "token") if token else token


def check_meta(meta: dict[str, str], field: str) -> dict[str, str]:
    if (size := len(_encode(meta))) > limits.META_BYTES:
        raise InvalidEvent(field, f"is {size:,} bytes as JSON; shorten it to 4KiB")
    return meta


def parse_placement(given: inbound.Placement) -> Placement:
    asks = parse_asks(given.resources, "resources")
    pools = parse_asks(given.pools, "pools") if given.pools else ()
    written = given.resources | given.pools
    if items := [a for a in asks + pools if a.named or type(written[a.resource]) is inbound.Items]:
        check_item_total(items, "resources")
    return Placement(
        asks=asks,
        pools=pools,
        constraints=parse_conditions(given.constraints, "constraints"),
        tolerations=_names(given.tolerations, "tolerations") if given.tolerations else (),
        prefer=_each(_preference, given.prefer, "prefer") if given.prefer else (),
        spread=_levels(given.spread) if given.spread else (),
        max_per_node=_at_least_one(given.max_per_node, "max_per_node"),
        same=_names(given.same, "same") if given.same else (),
        group=None if given.group is None else check_name(given.group, "group"),
        network=_each(parse_need, given.network, "network") if given.network else (),
        strategy=given.strategy,
        tenant=check_name(given.tenant, "tenant"),
        priority=check_range(given.priority, "priority", -limits.PRIORITY, limits.PRIORITY),
        preempt=given.preempt,
        preemptible=given.preemptible,
        lost_after=_lost_after(given.lost_after),
    )


def _each(parse: Callable[[Any, str], T], given: Sequence[Any], field: str) -> tuple[T, ...]:
    check_length(given, field)
    return tuple([parse(each, f"{field}[{i}]") for i, each in enumerate(given)])


def _names(given: list[str], field: str) -> tuple[str, ...]:
    return tuple(sorted(set(_each(check_name, given, field))))


def _preference(given: inbound.Preference, field: str) -> tuple[Condition, int]:
    return parse_condition(given, field), check_range(given.weight, f"{field}.weight", -100, 100)


def _levels(given: list[inbound.Spread]) -> tuple[Level, ...]:
    check_length(given, "spread")
    levels: dict[str, Level] = {}
    for i, level in enumerate(given):
        if check_name(level.label, f"spread[{i}].label") in levels:
            raise InvalidEvent(f"spread[{i}].label", "is spread over already; list it once")
        skew = _at_least_one(level.max_skew, f"spread[{i}].max_skew")
        levels[level.label] = Level(level.label, skew)
    return tuple(levels.values())


def _at_least_one(number: int | None, field: str) -> int | None:
    return None if number is None else check_range(number, field, 1, 10**9)


def _lost_after(given: inbound.Duration) -> float:
    return math.inf if given == "never" else parse_duration(given, "lost_after")
