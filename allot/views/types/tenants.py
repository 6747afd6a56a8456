"""Tenants, their quotas, and their use over time."""

from typing import Annotated, Any

from msgspec import Meta

from allot.views.types.base import Number, Page, Time, UnitName, View


class GuaranteeTotals(View, kw_only=True):
    """The sums over all tenants, for a resource that any is guaranteed."""

    capacity: Number
    guaranteed: Number
    borrowed: Number
    lent: Number
    unit: UnitName = ""


class ScopedUse(View, kw_only=True):
    """What a tenant uses of the items or nodes that meet some conditions."""

    resource: str
    where: list[dict[str, Any]]
    name: Annotated[str, Meta(description="The resource and the conditions, in words.")]
    used: Number


class ScopedLimitView(ScopedUse, kw_only=True):
    """A scoped limit, and what is used of it."""

    limit: Number


class ScopedGuaranteeView(ScopedUse, kw_only=True):
    """A scoped guarantee, and what is used of it."""

    amount: Number


class UserUse(View, kw_only=True):
    """What one user holds in a tenant and below it, and how many of its requests wait."""

    user: Annotated[str | None, Meta(description="Null stands for all work that names no user.")]
    instances: int
    used: dict[str, Number]
    waiting: int


class TenantView(View, kw_only=True):
    """A tenant's use and quota. Its figures include those of the tenants below it."""

    tenant: str
    parent: str | None
    instances: int
    max_instances: int | None
    used: dict[str, Number]
    limits: dict[str, Number]
    guaranteed: dict[str, Number]
    borrowed: dict[str, Number]
    lent: dict[str, Number]
    overcommitted: Annotated[
        dict[str, GuaranteeTotals],
        Meta(description="Those of its resources whose guarantees add up to over the capacity."),
    ]
    weight: Number
    share: Annotated[Number | None, Meta(description="It is null if the cell has no fair sharing.")]
    waiting: Annotated[
        int, Meta(description="How many of its requests and resolves are in the queue.")
    ]
    max_priority: int | None
    scoped_limits: list[ScopedLimitView]
    scoped_guarantees: list[ScopedGuaranteeView]
    units: dict[str, UnitName]
    depth: Annotated[int, Meta(description="How many ancestors it has.")] = 0
    has_default_quota: Annotated[
        bool, Meta(description="Whether its quota is that of the tenant `*`.")
    ] = False
    admit: Annotated[bool | None, Meta(description="Only the tenant `*` has it.")] = None
    user_limits: dict[str, Number] = {}
    defaults: Annotated[
        dict[str, Number | str], Meta(description="Its own quota's defaults, as they were written.")
    ] = {}
    max_run_for: Annotated[Number | None, Meta(description="Its own quota's, in seconds.")] = None
    users: Annotated[list[UserUse], Meta(description="The 100 that hold most.")] = []
    users_total: int = 0


class Borrower(View, kw_only=True):
    """A tenant whose own work holds a resource beyond its guarantee."""

    tenant: str
    amount: Number


class Borrowers(View, kw_only=True):
    """The tenants that borrow one resource. Lenders lend to all of them together."""

    largest: Annotated[list[Borrower], Meta(description="The 10 that borrow most.")]
    total: int


class TenantDetail(TenantView, kw_only=True):
    """One tenant, with its children and the tenants that borrow from it."""

    known: Annotated[
        bool, Meta(description="Whether it has a quota, a child, a service or an open request.")
    ]
    similar: Annotated[
        list[str],
        Meta(description="If it is not known, up to 3 known tenants with a similar name."),
    ]
    children: Annotated[list[str], Meta(description="The first 20 tenants directly below it.")]
    children_total: int
    borrowers: Annotated[dict[str, Borrowers], Meta(description="Of each resource that it lends.")]


class TenantPage(Page[TenantView], kw_only=True):
    """A page of tenants, with the cell's totals for each resource that has a guarantee."""

    guarantees: dict[str, GuaranteeTotals]


class Series(View, kw_only=True):
    """A tenant's use of one resource, in each of 60 steps."""

    used: Annotated[list[Number], Meta(description="The most that was held at once.")]
    borrowed: Annotated[
        list[Number], Meta(description="How much of that is above the present guarantee.")
    ]
    guaranteed: Number | None
    unit: UnitName = ""


class TrendView(View, kw_only=True):
    """A tenant's use over time."""

    tenant: str
    since: Time
    until: Time
    known_from: Annotated[
        Time | None, Meta(description="If set, work that ended before then is left out.")
    ]
    resources: dict[str, Series]
