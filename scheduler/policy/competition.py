"""Whether two waiters compete, so that only one of them may have a hold."""

from collections.abc import Container, Hashable, Iterable
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from scheduler.model.cell import Cell
from scheduler.model.entities import Waiter
from scheduler.model.table import Ints, Mask
from scheduler.model.timeline import Owner
from scheduler.policy import quotas
from scheduler.policy.pipeline import Pipeline
from scheduler.specs.requests import Requirements


class Interest(NamedTuple):
    """What a waiter could use. It is valid until a node, a pool or a quota is redefined."""

    resources: frozenset[str]  # The names of the node resources that it claims.
    limits: frozenset[Hashable]  # Each pool, and each limit of its tenant, that it uses.
    nodes: Mask  # The nodes that would have room for it if they were empty.

    @staticmethod
    def of(pipeline: Pipeline, wanted: Requirements) -> "Interest":
        cell = pipeline.cell
        nodes = cell.table.present()
        for each in pipeline.profile(wanted).local:
            nodes = nodes & each.mask_when_empty()
        return Interest(_resources(wanted), _limits(cell, wanted), nodes)

    def clear_of(self, holds: Iterable[tuple["Interest", Ints]]) -> Mask | None:
        """The nodes that the waiter may hold beside these holds, or None if it gets no hold.

        Each hold comes with the rows of the nodes that it keeps. The waiter gets no hold if it
        shares a limit with a holder. If it could use a node that a holder keeps, it must keep off
        all nodes which that holder could use, and it gets no hold if that leaves none.
        """
        nodes = self.nodes
        for other, rows in holds:
            if not self.limits.isdisjoint(other.limits):
                return None
            if self.resources & other.resources and np.count_nonzero(self.nodes[rows]):
                nodes = nodes & ~other.nodes
                if not np.count_nonzero(nodes):
                    return None
        return nodes


class Rivalry(Struct, frozen=True, cache_hash=True):
    """A key that is equal for waiters that compete with the same holders."""

    resources: frozenset[str]
    limits: frozenset[Hashable]
    nodes: Hashable


def rivalry(pipeline: Pipeline, wanted: Requirements, generation: int) -> Rivalry:
    """The rivalry of a waiter with these requirements.

    `generation` must change when a node of a new size appears, since that node may fit only some of
    the waiters that had one rivalry.
    """
    cell = pipeline.cell
    profile = pipeline.profile(wanted)
    large_enough = cell.table.all_of([each.mask_when_empty() for each in profile.on_room])
    nodes = generation, profile.on_node_key, hash(large_enough.tobytes())
    return Rivalry(_resources(wanted), _limits(cell, wanted), nodes)


def _resources(wanted: Requirements) -> frozenset[str]:
    return frozenset([each.resource for each in wanted.claims])


def _limits(cell: Cell, wanted: Requirements) -> frozenset[Hashable]:
    limited = [each for each in quotas.limits(cell, wanted) if quotas.asked(wanted, each)]
    pools = [("", each.resource) for each in wanted.pools]
    return frozenset([*pools, *[each.form for each in limited]])


def fits_by_size(pipeline: Pipeline, rows: list[int], waiter: Waiter) -> bytes:
    """For each of these rows, whether its node would be large enough if it were empty."""
    request = pipeline.cell.requests.get(waiter.owner)
    profiles = map(pipeline.profile, request.alternatives if request else ())
    on_room = [each for profile in profiles for each in profile.on_room]
    return b"".join([each.mask_when_empty()[rows].tobytes() for each in on_room])


def may_be_helped(
    pipeline: Pipeline, redefined: Container[Owner], rows: list[int], waiter: Waiter
) -> bool:
    """Whether the `redefined` nodes, pools and quotas could make room for a waiter.

    `rows` has the rows of the redefined nodes.
    """
    request = pipeline.cell.requests.get(waiter.owner)
    if request and request.failures and rows:
        return True  # A node that was set aside is used again once it is the last.
    alternatives = request.alternatives if request else ()
    return any(_may_be_helped(pipeline, redefined, rows, each) for each in alternatives)


def _may_be_helped(
    pipeline: Pipeline, redefined: Container[Owner], rows: list[int], wanted: Requirements
) -> bool:
    if any(("tenant", each) in redefined for each in pipeline.cell.tree.lineage(wanted.tenant)):
        return True
    if pipeline.cell.guaranteed and not wanted.preemptible:
        return True
    if any(("pool", each.resource) in redefined for each in wanted.pools):
        return True
    local = pipeline.profile(wanted).local if rows else []
    return bool(rows) and all(each.mask_when_empty()[rows].any() for each in local)
