"""Validated services, resolves and pools."""

from math import inf
from typing import Any

import msgspec
from msgspec import Struct, structs

from scheduler.events import inbound, limits
from scheduler.events.durations import parse_duration, parse_ttl
from scheduler.events.errors import InvalidEvent
from scheduler.events.limits import check_name, check_range
from scheduler.specs.network import NO_PERF, NOWHERE, Endpoint, Perf, parse_end, parse_perf
from scheduler.specs.offers import Offer, parse_offer
from scheduler.specs.requests import (
    Body,
    RequestSpec,
    Requirements,
    check_meta,
    check_request_id,
    check_token,
    parse_requirements,
)

_IMAGE_BYTES = 1024
_MOST_AVOIDED = 64
_MOST_CALLERS = 10**9
_ALLOCATION_BYTES = 64 * 1024  # Every `resolved` repeats it.


class ServiceSpec(Struct, frozen=True):
    name: str
    image: str | None
    requirements: Requirements
    meta: dict[str, str]
    perf: Perf
    max_instances: int
    idle_ttl: float
    await_start: bool
    allocation: dict[str, Any]  # As it was written.
    written: inbound.Service
    min_instances: int = 0
    callers_per_instance: int | None = None
    replace_on_change: bool = False
    max_unavailable: int = 1
    user: str | None = None  # Who sent it. `written` leaves the user out.

    @property
    def body(self) -> Body:
        """The body of the request that owns the service's instances."""
        written = msgspec.Raw(msgspec.json.encode(self.allocation))
        return Body(RequestSpec(self.requirements, retries=inf), written)


class Query(Struct, frozen=True, cache_hash=True):
    """What a resolve asks. Callers who ask alike get the same answer."""

    service: str
    caller: Endpoint
    perf: Perf
    avoid: tuple[str, ...] = ()  # The ids of allocations.


class ResolveSpec(Struct, gc=False):
    id: str
    query: Query
    ttl: float | None
    token: str | None
    tenant: str | None = None  # Set if it came on a tenant's topic or with a tenant's HTTP token.


class PoolSpec(Struct, frozen=True):
    name: str
    offer: Offer
    written: inbound.Pool
    user: str | None = None


def parse_service(event: inbound.Service) -> ServiceSpec:
    try:
        requirements = parse_requirements(event.allocation)
    except InvalidEvent as error:
        raise InvalidEvent(f"allocation.{error.field}", error.problem) from None
    allocation = msgspec.json.encode(event.allocation)
    if len(allocation) > _ALLOCATION_BYTES:
        raise InvalidEvent("allocation", f"is {len(allocation):,} bytes; shorten it to 64KiB")
    image = event.image
    if image is not None and (len(image.encode()) > _IMAGE_BYTES or not image.isprintable()):
        raise InvalidEvent("image", f"give one line of at most {_IMAGE_BYTES:,} bytes")
    most = limits.COUNT if event.max_instances is None else event.max_instances
    check_range(most, "max_instances", 0, limits.COUNT)
    if check_range(event.min_instances, "min_instances", 0, limits.COUNT) > most:
        problem = f"is above max_instances, which is {most:,}; lower it, or raise max_instances"
        raise InvalidEvent("min_instances", problem)
    if event.callers_per_instance is not None:
        check_range(event.callers_per_instance, "callers_per_instance", 1, _MOST_CALLERS)
    return ServiceSpec(
        name=check_name(event.name, "name"),
        image=image,
        requirements=requirements,
        meta=check_meta(event.allocation.meta, "allocation.meta"),
        perf=parse_perf(event.perf, "perf"),
        max_instances=most,
        idle_ttl=parse_duration(event.idle_ttl, "idle_ttl"),
        await_start=event.await_start,
        allocation=msgspec.json.decode(allocation),
        written=structs.replace(event, user=None),
        user=event.user,
        min_instances=event.min_instances,
        callers_per_instance=event.callers_per_instance,
        replace_on_change=event.replace_on_change,
        max_unavailable=check_range(event.max_unavailable, "max_unavailable", 1, limits.COUNT),
    )


def parse_resolve(event: inbound.Resolve) -> ResolveSpec:
    caller = NOWHERE if event.source is None else parse_end(event.source, "from")
    perf = NO_PERF if event.perf is None else parse_perf(event.perf, "perf")
    if caller is NOWHERE and perf != NO_PERF:
        raise InvalidEvent("from", "is required with perf; give the caller's node or site")
    avoid = _parse_avoid(event.avoid) if event.avoid else ()
    query = Query(check_name(event.service, "service"), caller, perf, avoid)
    return ResolveSpec(
        check_request_id(event.id), query, parse_ttl(event.ttl), check_token(event.token)
    )


def _parse_avoid(given: list[str]) -> tuple[str, ...]:
    if len(given) > _MOST_AVOIDED:
        problem = f"has {len(given):,} allocations; give the latest {_MOST_AVOIDED}"
        raise InvalidEvent("avoid", problem)
    return tuple(sorted({check_name(each, f"avoid[{i}]") for i, each in enumerate(given)}))


def parse_pool(event: inbound.Pool) -> PoolSpec:
    name = check_name(event.name, "name")
    offer = parse_offer(name, event.resource, "resource")
    return PoolSpec(name, offer, structs.replace(event, user=None), event.user)
