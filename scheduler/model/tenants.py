"""A tenant's sums, and what one instance counts for in them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from scheduler.model.cover import Cover
from scheduler.model.holders import Holders
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Grant
from scheduler.specs.quotas import INSTANCES, QuotaSpec, ScopedLimit

if TYPE_CHECKING:
    from scheduler.model.entities import Node, Pools

_NOTHING: dict[str, int] = {}


class Tenant(Struct, eq=False):
    quota: QuotaSpec | None = None
    used: dict[str, int] = {}
    instances: int = 0
    # Kept only while it has a quota, or the cell has guarantees.
    preemptible: Holders | None = None
    # What is not preemptible, and what is within each scoped limit, by the names of those sums.
    parts: dict[str, int] = {}
    leaving: dict[str, int] = {}  # What of `used` has had notice.
    cover: Cover | None = None  # If it has a guarantee. Read it through `accounting.cover_of`.

    @property
    def guaranteed(self) -> dict[str, int]:
        return self.quota.guaranteed if self.quota else _NOTHING

    def usage(self, name: str) -> int:
        """What it holds of a resource or of one of its `parts`, or how many INSTANCES."""
        if name == INSTANCES:
            return self.instances
        return self.used.get(name) or self.parts.get(name, 0)


def in_scopes(
    scopes: Sequence[ScopedLimit],
    node: Node,
    grants: Sequence[Grant],
    pools: Pools,
    pool_grants: Sequence[Grant],
) -> Iterator[tuple[ScopedLimit, int]]:
    """What one instance's grants count for in each scoped limit, by the labels of today."""
    for scope in scopes:
        on_node = _in_scope(scope, grants, node.resources, node.fingerprint.labels)
        if amount := on_node + _in_scope(scope, pool_grants, pools.resources, {}):
            yield scope, amount


def _in_scope(
    scope: ScopedLimit,
    grants: Sequence[Grant],
    resources: Mapping[str, ResourceState],
    labels: Mapping[str, str],
) -> int:
    for grant in grants:
        if grant.resource == scope.resource and grant.items:
            offered = resource.offer.items if (resource := resources.get(grant.resource)) else None
            return grant.share * sum([scope.has_item(offered, i, labels) for i in grant.items])
        if grant.resource == scope.resource:
            return grant.amount * scope.has_amounts(labels)
    return 0
