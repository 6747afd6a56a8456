"""The validated body of a request. Equal bodies share one object, parsed once."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, structs

from scheduler.events import inbound, limits
from scheduler.events.durations import parse_duration, parse_time, parse_ttl
from scheduler.events.errors import InvalidEvent
from scheduler.events.limits import check_length, check_name, check_range
from scheduler.events.quantities import BYTE_RESOURCES, ONE
from scheduler.specs.alternatives import merged
from scheduler.specs.claims import Claim, check_item_total, parse_claims
from scheduler.specs.command_lines import parse_command
from scheduler.specs.conditions import Condition, parse_condition, parse_conditions
from scheduler.specs.derived import derived
from scheduler.specs.matches import Match, members_of, parse_matches, tied
from scheduler.specs.network import Need, parse_need
from scheduler.specs.terms import parse_run_for
from scheduler.specs.topology import parse_prefer_same

T = TypeVar("T")
SERVICE_PREFIX = "service:"
NO_META: dict[str, str] = {}
_BLANK_HEAD = b'{"type":"allocate","id":""'
_CACHED_BODIES = 4096
_LARGEST_CACHED_BODY = 4096
# The requirements that an update may change and leave running instances as they are.
_SOFT = {"prefer", "strategy", "tenant", "priority", "preempt", "preemptible"}
_SOFT |= {"lost_after", "grace", "replace_on_item_loss", "after_waiting", "user", "prefer_same"}
_SOFT |= {"is_run_by_client"}

_encode = msgspec.json.Encoder().encode
_decode_allocate = msgspec.json.Decoder(inbound.Allocate).decode


class Level(Struct, frozen=True):
    """One entry of `spread`."""

    label: str
    max_skew: int | None


class Requirements(Struct, frozen=True, dict=True):
    """What each instance needs, and how its node is chosen."""

    claims: tuple[Claim, ...]
    pools: tuple[Claim, ...]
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
    grace: float = 0.0
    run_for: float | None = None
    start_at: float | None = None
    matches: tuple[Match, ...] = ()
    replace_on_item_loss: bool = False
    alternative: int | None = None  # Its index, if the request lists `alternatives`.
    after_waiting: float = 0.0
    user: str = ""
    prefer_same: tuple[str, ...] = ()  # The narrowest first.
    command: tuple[str, ...] = ()
    is_run_by_client: bool = False  # If so, its node needs no driver.

    @derived
    def all_claims(self) -> tuple[Claim, ...]:
        """The claims on a node and then those on pools, which a match's `members` index."""
        return self.claims + self.pools

    @derived
    def ties(self) -> list[tuple[Match, ...]]:
        """The required matches, in sets that can each be met without regard to the others."""
        return tied([each for each in self.matches if each.is_required])

    @derived
    def matched_pools(self) -> tuple[Claim, ...]:
        numbers = [each for each in members_of(self.matches) if each >= len(self.claims)]
        return tuple([self.all_claims[each] for each in numbers])

    @derived
    def varies(self) -> bool:
        """Whether the size of an instance's grants depends on its node."""
        return any(claim.most > claim.total for claim in self.all_claims)

    @derived
    def particular(self) -> tuple[Claim, ...]:
        """Its claims, or parts of them, that only certain items can meet."""
        return tuple([each for claim in self.all_claims for each in claim.particular])

    @derived
    def reserving(self) -> tuple[Need, ...]:
        """Its needs that reserve bandwidth."""
        return tuple([need for need in self.network if need.perf.reserves])

    @derived
    def spread_labels(self) -> list[tuple[str, ...]]:
        """For each level of `spread`, its label after those of the levels above."""
        labels = tuple([level.label for level in self.spread])
        return [labels[:depth] for depth in range(1, len(labels) + 1)]

    @property
    def is_booking(self) -> bool:
        return self.start_at is not None and self.run_for is not None

    def ends_at(self, placed_at: float) -> float:
        """When an allocation reaches its time limit. A booking's end ignores a late start."""
        if self.run_for is None:
            return math.inf
        return (placed_at if self.start_at is None else self.start_at) + self.run_for

    @derived
    def key(self) -> bytes:
        """Equal for requirements that differ only in their user or their command's words."""
        return self._key_with(self.claims)

    def key_without_amounts(self) -> bytes:
        """As `key`, and also equal for requirements whose claims have the same forms."""
        return self._key_with([claim.form for claim in self.claims])

    def _key_with(self, claims: object) -> bytes:
        command = ("",) if self.command else ()
        return _encode(structs.replace(self, claims=claims, user="", command=command))

    @property
    def has_max_skew(self) -> bool:
        return any(level.max_skew is not None for level in self.spread)

    @property
    def relies_on_other_work(self) -> bool:
        """Whether a node can cease to meet them because work on another node has ended."""
        return self.has_max_skew or not all(need.end.is_fixed for need in self.network)

    @derived
    def shape(self) -> bytes:
        """Equal for requirements that count as one kind of work in a cell's workload."""
        return _encode(
            (self.claims, self.matches, self.constraints, self.tolerations, self.strategy)
        )

    @derived
    def revision_key(self) -> bytes:
        """The fields whose change outdates the instances that run already."""
        return _encode(
            [getattr(self, name) for name in self.__struct_fields__ if name not in _SOFT]
        )

    @derived
    def is_bulky(self) -> bool:
        """Whether it would exceed the limit on items, if all that it asks for were items."""
        claims = [
            a for a in self.claims + self.pools if a.needs_items or a.resource not in BYTE_RESOURCES
        ]
        return sum(claim.total for claim in claims) > limits.ITEMS_PER_INSTANCE * ONE

    @derived
    def usage(self) -> dict[str, int]:
        """What one instance adds to its tenant's sums. If that `varies`, this is the minimum."""
        usage = {claim.resource: claim.least for claim in self.claims}
        for claim in self.pools:
            usage[claim.resource] = usage.get(claim.resource, 0) + claim.least
        return usage


class After(Struct, frozen=True):
    request: str
    on: str  # "success", "failure" or "any"

    def is_met_by(self, reason: str) -> bool:
        """Whether that request's close meets it. Any reason but `finished` is a failure."""
        return self.on == "any" or (self.on == "success") == (reason == "finished")


class RequestSpec(Struct, frozen=True, dict=True):
    # The first alternative. The others differ from it only in their claims, pools, constraints,
    # matches, `run_for` and `after_waiting`.
    requirements: Requirements
    count: int = 1
    gang: bool = False
    ttl: float | None = None
    wait: float | None = None
    retries: float | None = None  # It is inf if unlimited, and None if it was not given.
    max_running: int | None = None
    continues: bool = False  # Whether it goes on after an instance has failed for good.
    after: tuple[After, ...] = ()
    fallbacks: tuple[Requirements, ...] = ()  # The alternatives after the first.
    holder: str = "node"
    suspended: bool = False
    requeues: bool = False  # Whether an instance waits again after its time limit.
    on_drain: str | None = None  # It is None if it was not given.
    max_unavailable: int | None = None

    @derived
    def alternatives(self) -> tuple[Requirements, ...]:
        """The alternatives in order of preference. A request that lists none has one."""
        return self.requirements, *self.fallbacks

    @derived
    def key(self) -> tuple[str | bytes, ...]:
        """Equal for one user's requests whose instances have the same alternatives."""
        return self.requirements.user, *[each.key for each in self.alternatives]

    @derived
    def resource_names(self) -> frozenset[str]:
        """The resources and pools that any of its alternatives asks for."""
        return frozenset([name for each in self.alternatives for name in each.usage])

    @derived
    def revision_key(self) -> object:
        """If an update changes this key, the running instances are judged again."""
        is_tied = self.gang and bool(self.fallbacks)  # A gang's members need the same alternative.
        return [each.revision_key for each in self.alternatives], is_tied

    def alternative(self, index: int | None) -> Requirements:
        """The alternative with this index. The first stands in for one that an update removed."""
        if not index or index > len(self.fallbacks):
            return self.requirements
        return self.fallbacks[index - 1]

    def finishes_on_drain(self, *, has_limit: bool) -> bool:
        """Whether a drain lets an instance stay. Its alternative decides whether it has a limit."""
        if self.on_drain is None:
            return has_limit or not self.requirements.preemptible
        return self.on_drain == "finish"


class Body(Struct, frozen=True):
    """What a request asks for, both checked and as it was sent."""

    spec: RequestSpec
    written: msgspec.Raw  # In the sender's own units, without the id, meta and token.


class Upsert(Struct, gc=False):
    """A checked `allocate`, which creates a request or updates it."""

    id: str
    body: Body
    meta: dict[str, str]
    token: str | None
    create_only: bool = False
    update_only: bool = False
    force: bool = False


def parse_allocate(event: inbound.Allocate) -> Upsert:
    """Checks an `allocate`, and changes the event.

    It blanks the fields that are not in the body, so that the rest is a key for the cache.
    """
    request, token, meta = check_request_id(event.id), event.token, NO_META
    event.id = ""
    if token is not None:
        token, event.token = check_token(token), None
    if event.meta:
        meta, event.meta = check_meta(event.meta, "meta"), NO_META
    create_only, event.create_only = event.create_only, False
    update_only, event.update_only = event.update_only, False
    force, event.force = event.force, False
    return Upsert(request, _body_in(_encode(event)), meta, token, create_only, update_only, force)


def parse_body(written: bytes) -> Body:
    return _body_in(_as_allocate(written))


def event_of(body: Body) -> inbound.Allocate:
    """A body as it was written, in an event with no id."""
    return _decode_allocate(_as_allocate(bytes(body.written)))


def with_fields(event: inbound.Allocate, fields: dict[str, Any]) -> Body:
    """The body of an event from `event_of`, with these fields changed. Raises InvalidEvent."""
    return _body_in(_encode(structs.replace(event, **fields)))


def _as_allocate(written: bytes) -> bytes:
    return _BLANK_HEAD + (b"}" if written == b"{}" else b"," + written[1:])


def _body_in(blanked: bytes) -> Body:
    """The body of an `allocate` that has an empty id, and no meta or token."""
    return (_cached_body if len(blanked) <= _LARGEST_CACHED_BODY else _parse_body)(blanked)


def _parse_body(blanked: bytes) -> Body:
    event = _decode_allocate(blanked)
    requirements, *fallbacks = (
        _parse_alternatives(event) if event.alternatives else [_parse_alternative(event)]
    )
    most = limits.GANG_COUNT if event.gang or requirements.is_booking else limits.COUNT
    spec = RequestSpec(
        requirements,
        check_range(event.count, "count", 1, most),
        event.gang,
        parse_ttl(event.ttl),
        None if event.wait is None else parse_duration(event.wait, "wait"),
        _retries(event.retries),
        _at_least_one(event.max_running, "max_running"),
        event.on_failure == "continue",
        _dependencies(event.after) if event.after else (),
        tuple(fallbacks),
        event.holder,
        bool(event.suspended),
        event.on_time_limit == "requeue",
        event.on_drain,
        _at_least_one(event.max_unavailable, "max_unavailable"),
    )
    if spec.requeues and requirements.is_booking:
        raise InvalidEvent("on_time_limit", "a booking ends with its window; leave it out")
    if spec.gang and spec.max_unavailable is not None:
        raise InvalidEvent("max_unavailable", "a gang moves all its members at once; leave it out")
    if spec.gang and spec.continues:
        raise InvalidEvent("on_failure", "a gang cannot go on without a member; leave it out")
    if (spec.gang or requirements.is_booking) and (spec.max_running or spec.count) < spec.count:
        problem = f"a {'gang' if spec.gang else 'booking'} runs all of its instances at once"
        raise InvalidEvent("max_running", f"{problem}; lower count, or leave it out")
    return Body(spec, msgspec.Raw(b"{" + blanked[len(_BLANK_HEAD) :].lstrip(b",")))


def _retries(given: int | str | None) -> float | None:
    if isinstance(given, int):
        return check_range(given, "retries", 0, 10**9)
    return None if given is None else math.inf


def _dependencies(given: list[inbound.After]) -> tuple[After, ...]:
    check_length(given, "after")
    found: dict[str, After] = {}
    for i, each in enumerate(given):
        if check_name(each.request, field := f"after[{i}].request").startswith(SERVICE_PREFIX):
            raise InvalidEvent(field, "a service never closes; name a request")
        if found.setdefault(each.request, After(each.request, each.on)).on != each.on:
            raise InvalidEvent(field, 'is listed twice; for either outcome, use "on": "any"')
    return tuple(found.values())


def _parse_alternatives(event: inbound.Allocate) -> list[Requirements]:
    check_length(event.alternatives, "alternatives", limits.ALTERNATIVES)
    # The request's own fields are checked first, but its matches may name alternatives' resources.
    _parse_alternative(structs.replace(event, match=[]))
    if event.lost_after is None and any(each.pools for each in event.alternatives):
        event.lost_after = "never"  # All alternatives share it.
    found = []
    for index, given in enumerate(event.alternatives):
        field, plain = f"alternatives[{index}]", merged(event, index)
        try:
            requirements = _parse_alternative(plain)
        except InvalidEvent as error:
            raise InvalidEvent(field, f"added to the request, it fails at {error}") from None
        wait = parse_duration(given.after_waiting, f"{field}.after_waiting")
        found.append(structs.replace(requirements, alternative=index, after_waiting=wait))
    return found


def _parse_alternative(event: inbound.Allocate) -> Requirements:
    """The requirements in an `allocate`, with the fields that a service does not have."""
    requirements = parse_requirements(event, event.user or "")
    if event.prefer_same or event.command:
        labels, words = parse_prefer_same(event), parse_command(event)
        requirements = structs.replace(requirements, prefer_same=labels, command=words)
    if event.holder == "client":
        requirements = structs.replace(requirements, is_run_by_client=True)
    if event.run_for is None and event.start_at is None:
        return requirements
    run_for = None if event.run_for is None else parse_run_for(event.run_for, "run_for")
    start_at = None if event.start_at is None else parse_time(event.start_at, "start_at")
    timed = structs.replace(requirements, run_for=run_for, start_at=start_at)
    if timed.is_booking and timed.reserving:
        problem = "reserve_mbps cannot be booked ahead; leave it out, or leave out start_at"
        raise InvalidEvent("network", problem)
    # A window that could be taken away would be no promise.
    return structs.replace(timed, preemptible=False) if timed.is_booking else timed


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


def parse_requirements(given: inbound.Placement, user: str = "") -> Requirements:
    claims = parse_claims(given.resources, "resources")
    pools = parse_claims(given.pools, "pools") if given.pools else ()
    written = given.resources | given.pools
    if items := [
        a for a in claims + pools if not isinstance(written[a.resource], int | float | str)
    ]:
        check_item_total(items, "resources")
    return Requirements(
        claims=claims,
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
        lost_after=_lost_after(given),
        grace=parse_duration(given.grace, "grace") if given.grace else 0.0,
        matches=parse_matches(given.match, claims + pools) if given.match else (),
        replace_on_item_loss=given.replace_on_item_loss,
        user=user,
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


def _lost_after(given: inbound.Placement) -> float:
    """The default is "never" with pools, since work on a silent node may still use its grant."""
    if given.lost_after is None:
        return math.inf if given.pools else 0.0
    if given.lost_after == "never":
        return math.inf
    return parse_duration(given.lost_after, "lost_after")
