"""A tenant's sums, and what one instance counts for in them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from scheduler.model.holders import Holders
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Grant
from scheduler.specs.quotas import INSTANCES, Limit, Part, QuotaSpec

if TYPE_CHECKING:
    from scheduler.model.cover import Cover
    from scheduler.model.entities import Node, Pools


class Tenant(Struct, eq=False):
    """A tenant that has a quota, a child or running work. Its sums include all tenants below it."""

    quota: QuotaSpec | None = None
    ancestors: tuple[Tenant, ...] = ()  # Its parent first.
    # The next three list the tenant's own limits, and then those of its ancestors.
    limits: tuple[Limit, ...] = ()
    scoped_limits: tuple[Limit, ...] = ()
    guarantees: tuple[Limit, ...] = ()
    used: dict[str, int] = {}
    instances: int = 0
    scoped: dict[Part, int] = {}  # What it holds of each scoped part that its quota names.
    # What its work with notice holds, of whole resources and scoped parts.
    leaving: dict[Part, int] = {}
    # Kept only while it has a quota, or the cell has guarantees or a default quota.
    preemptible: Holders | None = None
    cover: Cover | None = None  # If it has a guarantee. Read it through `covers.cover_of`.
    # The remaining three are kept only for the parts that some tenant is guaranteed.
    # What its own non-preemptible work holds, without its children.
    non_preemptible: dict[Part, int] = {}
    # The sum, over its children, of each child's guarantee or `promised_below`, whichever is more.
    promised_below: dict[Part, int] = {}
    # What no reclaim can free for it: its own work that is not preemptible, and for each child
    # the child's guarantee or the child's `committed`, whichever is more.
    committed: dict[Part, int] = {}

    def promised(self, part: Part) -> int:
        """What its own quota guarantees of a part."""
        return self.quota.promised.get(part, 0) if self.quota else 0


NO_TENANT = Tenant()  # Read it in place of a tenant that is not in the cell.


class Placed(Protocol):
    """One instance's grants: an allocation, a reservation or a placement."""

    node: Node
    grants: tuple[Grant, ...]
    pools: tuple[Grant, ...]


def held_of(part: Part, instance: Placed, pools: Pools) -> int:
    """How much of a part one instance holds, by the present labels."""
    if part.resource == INSTANCES:
        return 1
    if not part.where:
        held = 0
        for grant in instance.grants + instance.pools:
            if grant.resource == part.resource:
                held += grant.amount
        return held
    node = instance.node
    on_node = _held_in_scope(part, instance.grants, node.resources, node.fingerprint.labels)
    return on_node + _held_in_scope(part, instance.pools, pools.resources, {})


def _held_in_scope(
    part: Part,
    grants: Sequence[Grant],
    resources: Mapping[str, ResourceState],
    labels: Mapping[str, str],
) -> int:
    for grant in grants:
        if grant.resource != part.resource:
            continue
        if not grant.items:
            return grant.amount if part.has_amounts(labels) else 0
        offered = resource.offer.items if (resource := resources.get(grant.resource)) else None
        return grant.share * sum([part.has_item(offered, item, labels) for item in grant.items])
    return 0
