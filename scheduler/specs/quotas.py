"""Validated quotas, and the names of the sums that they limit."""

from collections.abc import Mapping

from msgspec import Struct

from scheduler.events import inbound, limits
from scheduler.events.errors import InvalidEvent, clip
from scheduler.events.limits import check_length, check_name, check_range
from scheduler.events.quantities import parse_quantity, show
from scheduler.specs.conditions import Condition, parse_conditions
from scheduler.specs.derived import derived
from scheduler.specs.offers import ItemSet
from scheduler.specs.quota_updates import check_clear

# A sum is named by its resource, or by one of these. No resource's name is empty or has a tab.
INSTANCES = ""
NON_PREEMPTIBLE = (
    "\tfirm\t"  # Before a resource: what of it is held by work that is not preemptible.
)
SCOPED = "\tscoped\t"  # Before the number of a scoped limit.
GUARANTEED = "\tguaranteed\t"  # Before a resource: all of it, measured against the guarantee.
_LIGHTEST, _HEAVIEST = 0.01, 1000


class ScopedLimit(Struct, frozen=True, cache_hash=True):
    """A limit on the part of a resource that meets some conditions."""

    name: str  # Of its sum.
    resource: str
    where: tuple[Condition, ...]
    limit: int

    def has_amounts(self, labels: Mapping[str, str]) -> bool:
        """Whether it covers the amounts of a node with these labels."""
        return all(each.holds(labels.get(each.label)) for each in self.where)

    def items(self, offered: ItemSet, labels: Mapping[str, str]) -> int:
        """The set of a node's items that it covers. An item's own label outranks the node's."""
        return offered.matching(self.where, tuple([labels.get(c.label) for c in self.where]))

    def has_item(self, offered: ItemSet | None, item: str, labels: Mapping[str, str]) -> bool:
        if offered is None or (position := offered.position(item)) is None:
            return self.has_amounts({**labels, "item.id": item})
        return bool(self.items(offered, labels) >> position & 1)

    def __str__(self) -> str:
        where = clip(" and ".join(map(str, self.where)), 120)
        return f"{self.resource} with {where}" if where else self.resource


class QuotaSpec(Struct, frozen=True, dict=True):
    tenant: str
    limits: dict[str, int]
    max_instances: int | None
    written: inbound.Quota
    guaranteed: dict[str, int] = {}  # It has no entry of 0.
    weight: float = 1.0
    max_priority: int | None = None
    scopes: tuple[ScopedLimit, ...] = ()

    @derived
    def all_limits(self) -> dict[str, int]:
        """The limits, with `max_instances` under the name INSTANCES."""
        return self.limits | ({} if self.max_instances is None else {INSTANCES: self.max_instances})

    @derived
    def by_sum(self) -> dict[str, int]:
        """Those and the scoped limits."""
        return self.all_limits | {each.name: each.limit for each in self.scopes}

    @property
    def is_fair(self) -> bool:
        """Whether it makes its cell share fairly."""
        return bool(self.written.guaranteed) or self.written.weight is not None


def parse_quota(event: inbound.Quota) -> QuotaSpec:
    caps, guaranteed = _amounts(event.limits, "limits"), _amounts(event.guaranteed, "guaranteed")
    for name, amount in guaranteed.items():
        if amount > caps.get(name, amount):
            problem = f"{show(name, amount)} is over the limit of {show(name, caps[name])}"
            raise InvalidEvent(f"guaranteed.{name}", f"{problem}; lower it, or raise the limit")
    if event.max_instances is not None:
        check_range(event.max_instances, "max_instances", 0, 10**12)
    if event.max_priority is not None:
        check_range(event.max_priority, "max_priority", -limits.PRIORITY, limits.PRIORITY)
    if event.weight is not None and not _LIGHTEST <= event.weight <= _HEAVIEST:
        cure = f"give a number from {_LIGHTEST} to {_HEAVIEST:,}"
        raise InvalidEvent("weight", f"is {event.weight:g}; {cure}")
    check_length(event.scoped_limits, "scoped_limits")
    check_clear(event)
    return QuotaSpec(
        check_name(event.tenant, "tenant"),
        caps,
        event.max_instances,
        event,
        {name: amount for name, amount in guaranteed.items() if amount},
        event.weight or 1.0,
        event.max_priority,
        tuple([_parse_scope(each, number) for number, each in enumerate(event.scoped_limits)]),
    )


def _amounts(given: dict[str, inbound.Quantity], field: str) -> dict[str, int]:
    check_length(given, field, limits.RESOURCE_NAMES)
    return {
        check_name(name, field): parse_quantity(amount, f"{field}.{name}", name)
        for name, amount in given.items()
    }


def _parse_scope(given: inbound.ScopedLimit, number: int) -> ScopedLimit:
    field = f"scoped_limits[{number}]"
    resource = check_name(given.resource, f"{field}.resource")
    if not given.where:
        raise InvalidEvent(f"{field}.where", 'is empty; add a condition, or use "limits"')
    where = parse_conditions(given.where, f"{field}.where")
    limit = parse_quantity(given.limit, f"{field}.limit", resource)
    return ScopedLimit(f"{SCOPED}{number}", resource, where, limit)
