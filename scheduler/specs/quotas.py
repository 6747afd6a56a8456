"""Validated quotas, and the one type for all their limits and guarantees."""

from collections.abc import Hashable, Mapping, Sequence

from msgspec import Struct, structs

from scheduler.events import inbound, limits
from scheduler.events.errors import InvalidEvent, clip
from scheduler.events.limits import check_length, check_name, check_range
from scheduler.events.quantities import parse_quantity, show
from scheduler.specs.conditions import Condition, parse_conditions
from scheduler.specs.derived import derived
from scheduler.specs.offers import ItemSet
from scheduler.specs.quota_updates import check_clear
from scheduler.specs.terms import Defaults, parse_defaults, parse_run_for

INSTANCES = ""  # Stands for a resource of which every instance holds 1. No resource has this name.
ANY_TENANT = "*"  # Each tenant that has no quota gets the quota of this one.
_NOT_FOR_ANY_TENANT = ("parent", "guaranteed", "scoped_guarantees", "scoped_limits")
_LIGHTEST, _HEAVIEST = 0.01, 1000


class Part(Struct, frozen=True, cache_hash=True):
    """The part of a resource that meets some conditions. With no conditions, it is the whole."""

    resource: str
    where: tuple[Condition, ...] = ()

    def has_amounts(self, labels: Mapping[str, str]) -> bool:
        """Whether it includes the amounts of a node with these labels."""
        return all(each.holds(labels.get(each.label)) for each in self.where)

    def items(self, offered: ItemSet, labels: Mapping[str, str]) -> int:
        """The set of a node's items that it includes. An item's own label outranks the node's."""
        return offered.matching(self.where, tuple([labels.get(c.label) for c in self.where]))

    def has_item(self, offered: ItemSet | None, item: str, labels: Mapping[str, str]) -> bool:
        if offered is None or (position := offered.position(item)) is None:
            return self.has_amounts({**labels, "item.id": item})
        return bool(self.items(offered, labels) >> position & 1)

    def __str__(self) -> str:
        where = clip(" and ".join(map(str, self.where)), 120)
        return f"{self.resource} with {where}" if where else self.resource


class Limit(Struct, frozen=True, cache_hash=True):
    """A bound on what a tenant and all the tenants below it hold of one part of a resource."""

    tenant: str
    part: Part
    amount: int
    # Whether it counts only the tenant's own work that is not preemptible.
    non_preemptible: bool = False
    is_guarantee: bool = False  # A guarantee bounds the work that is covered.
    user: str | None = None  # Set if the limit counts only this user's work.

    @property
    def resource(self) -> str:
        return self.part.resource

    @property
    def where(self) -> tuple[Condition, ...]:
        return self.part.where

    @property
    def form(self) -> Hashable:
        """A key that is equal for limits that differ only in their amounts."""
        return self.tenant, self.part, self.non_preemptible, self.is_guarantee, self.user


class QuotaSpec(Struct, frozen=True, dict=True):
    tenant: str
    written: inbound.Quota
    parent: str | None
    limits: tuple[Limit, ...]  # On whole resources, and on INSTANCES.
    scoped_limits: tuple[Limit, ...]
    guarantees: tuple[Limit, ...]  # Scoped and unscoped, without those whose amount is 0.
    weight: float
    max_priority: int | None
    user_limits: tuple[tuple[Part, int], ...]
    defaults: Defaults
    max_run_for: float | None
    user: str | None  # Who sent it. `written` leaves the user out.

    def limits_for(self, tenant: str, user: str) -> list[Limit]:
        """Its limits on whole resources, as they bind one user of a tenant that has this quota."""
        found = [Limit(tenant, each.part, each.amount) for each in self.limits]
        return found + [Limit(tenant, part, n, user=user) for part, n in self.user_limits]

    @derived
    def promised(self) -> dict[Part, int]:
        """The guaranteed amount of each part. A scoped one also counts for the whole resource."""
        found: dict[Part, int] = {}
        for each in self.guarantees:
            if each.where:
                whole = Part(each.resource)
                found[whole] = found.get(whole, 0) + each.amount
        for each in self.guarantees:
            found[each.part] = max(found.get(each.part, 0), each.amount)
        return found

    @derived
    def scoped_parts(self) -> tuple[Part, ...]:
        """The parts that its scoped limits and guarantees name, each once."""
        scoped = [each.part for each in self.scoped_limits + self.guarantees if each.where]
        return tuple(dict.fromkeys(scoped))

    @property
    def is_fair(self) -> bool:
        """Whether it has a guarantee or a weight, which makes its cell share fairly."""
        written = self.written
        return bool(written.guaranteed or written.scoped_guarantees) or written.weight is not None


def parse_quota(event: inbound.Quota) -> QuotaSpec:
    tenant = event.tenant
    caps = _parse_amounts(event.limits, "limits")
    check_length(event.scoped_limits, "scoped_limits")
    scoped_caps = [
        _parse_scoped(each, "limit", f"scoped_limits[{number}]", "limits")
        for number, each in enumerate(event.scoped_limits)
    ]
    guaranteed = _parse_guarantees(event, [*caps, *scoped_caps])
    if event.max_instances is not None:
        check_range(event.max_instances, "max_instances", 0, 10**12)
        caps.append((Part(INSTANCES), event.max_instances))
    if event.max_priority is not None:
        check_range(event.max_priority, "max_priority", -limits.PRIORITY, limits.PRIORITY)
    if event.weight is not None and not _LIGHTEST <= event.weight <= _HEAVIEST:
        cure = f"give a number from {_LIGHTEST} to {_HEAVIEST:,}"
        raise InvalidEvent("weight", f"is {event.weight:g}; {cure}")
    check_clear(event)
    check_name(tenant, "tenant")
    if event.parent is not None and check_name(event.parent, "parent") == tenant:
        raise InvalidEvent("parent", "is the tenant itself; name another tenant, or leave it out")
    _check_any_tenant(event)
    most = None if event.max_run_for is None else parse_run_for(event.max_run_for, "max_run_for")
    return QuotaSpec(
        tenant,
        structs.replace(event, user=None),
        event.parent,
        tuple([Limit(tenant, part, amount) for part, amount in caps]),
        tuple([Limit(tenant, part, amount) for part, amount in scoped_caps]),
        tuple([Limit(tenant, part, n, is_guarantee=True) for part, n in guaranteed.items() if n]),
        event.weight or 1.0,
        event.max_priority,
        tuple(_parse_amounts(event.user_limits, "user_limits")),
        parse_defaults(event.defaults, most),
        most,
        event.user,
    )


def _check_any_tenant(event: inbound.Quota) -> None:
    if event.parent == ANY_TENANT:
        raise InvalidEvent("parent", '"*" stands for the tenants with no quota; name one tenant')
    if event.tenant != ANY_TENANT:
        if event.admit is not None:
            cure = 'set it there, or give this tenant "max_instances": 0 to keep its work waiting'
            raise InvalidEvent("admit", f'is only for the tenant "*"; {cure}')
        return
    for field in _NOT_FOR_ANY_TENANT:
        if getattr(event, field):
            raise InvalidEvent(field, 'is not for the tenant "*"; set it for a tenant by its name')


def _parse_guarantees(event: inbound.Quota, caps: Sequence[tuple[Part, int]]) -> dict[Part, int]:
    found = dict(_parse_amounts(event.guaranteed, "guaranteed"))
    for part, amount in found.items():
        _check_within(caps, part, amount, f"guaranteed.{part.resource}")
    check_length(event.scoped_guarantees, "scoped_guarantees")
    for number, each in enumerate(event.scoped_guarantees):
        field = f"scoped_guarantees[{number}]"
        part, amount = _parse_scoped(each, "amount", field, "guaranteed")
        if part in found:
            raise InvalidEvent(field, f"guarantees {part} a second time; keep one of the two")
        _check_within(caps, part, amount, f"{field}.amount")
        found[part] = amount
    return found


def _check_within(caps: Sequence[tuple[Part, int]], part: Part, amount: int, field: str) -> None:
    name = part.resource
    for capped, most in caps:
        if capped in (part, Part(name)) and amount > most:
            problem = f"{show(name, amount)} is over the limit of {show(name, most)}"
            raise InvalidEvent(field, f"{problem}; lower it, or raise the limit")


def _parse_amounts(given: dict[str, inbound.Quantity], field: str) -> list[tuple[Part, int]]:
    check_length(given, field, limits.RESOURCE_NAMES)
    return [
        (Part(check_name(name, field)), parse_quantity(amount, f"{field}.{name}", name))
        for name, amount in given.items()
    ]


def _parse_scoped(
    given: inbound.ScopedLimit | inbound.ScopedGuarantee, key: str, field: str, unscoped: str
) -> tuple[Part, int]:
    """Checks a scoped limit or guarantee, whose amount is in the field `key`.

    If it has no conditions, the error suggests the field `unscoped` instead.
    """
    resource = check_name(given.resource, f"{field}.resource")
    if not given.where:
        raise InvalidEvent(f"{field}.where", f'is empty; add a condition, or use "{unscoped}"')
    part = Part(resource, parse_conditions(given.where, f"{field}.where"))
    return part, parse_quantity(getattr(given, key), f"{field}.{key}", resource)
