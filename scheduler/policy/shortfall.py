"""What an instance lacks, in terms that evictions can change."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from scheduler.model.entities import Allocation, Node
from scheduler.resources.resize import grant_of
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim, Grant


class Shortfall(Protocol):
    """Something that an instance lacks, such as 2 GPUs, with a tally of what victims would free."""

    def freed_by(self, allocations: Sequence[Allocation]) -> Hashable:
        """What evicting these allocations would free, as a part for `worth` and `free`.

        The part is falsy if they would free nothing.
        """

    def worth(self, part: Any) -> float:
        """Roughly how much of the shortfall that part covers, up to 1."""

    def free(self, part: Any, times: int) -> None:
        """Adds a part to the tally, or with -1 takes it off again."""

    @property
    def is_covered(self) -> bool: ...


class OfResource(Shortfall, Protocol):
    @property
    def resource(self) -> ResourceState:
        """The resource as it would be once all that is in the tally has been freed."""


class CountShortfall:
    """A shortfall of something that adds up, such as an amount or a number of instances."""

    def __init__(self, lacking: int, held_by: Callable[[Allocation], int]) -> None:
        self._lacking, self._held_by = lacking, held_by
        self._freed = 0

    def freed_by(self, allocations: Sequence[Allocation]) -> int:
        return sum(map(self._held_by, allocations))

    def worth(self, part: int) -> float:
        return min(part / self._lacking, 1.0)

    def free(self, part: int, times: int) -> None:
        self._freed += part * times

    @property
    def is_covered(self) -> bool:
        return self._freed >= self._lacking


class GrantShortfall:
    """A shortfall where it matters which grants are freed, as with items."""

    def __init__(
        self,
        resource: ResourceState,
        wanted: int,
        grant_in: Callable[[Allocation], Grant | None],
        is_enough: Callable[[ResourceState], bool],
    ) -> None:
        self.resource, self._wanted = resource.copy(), wanted
        self._grant_in, self._is_enough = grant_in, is_enough
        self._grants: dict[Hashable, list[Grant]] = {}

    def freed_by(self, allocations: Sequence[Allocation]) -> Hashable:
        grants = [grant for grant in map(self._grant_in, allocations) if grant]
        key = tuple(sorted((grant.amount, grant.items) for grant in grants))
        self._grants[key] = grants
        return key

    def worth(self, part: Hashable) -> float:
        self.free(part, 1)
        is_enough = bool(part) and self.is_covered
        self.free(part, -1)
        amount = sum([grant.amount for grant in self._grants[part]])
        return 1.0 if is_enough else min(amount / self._wanted, 0.9)

    def free(self, part: Hashable, times: int) -> None:
        for grant in self._grants[part]:
            self.resource.take(grant, -times)

    @property
    def is_covered(self) -> bool:
        return self._is_enough(self.resource)


class JointShortfall:
    """A shortfall of several resources together, such as a GPU and a NIC that have to match."""

    def __init__(
        self, parts: Sequence[OfResource], is_enough: Callable[[list[ResourceState]], bool]
    ) -> None:
        self._parts, self._is_enough = parts, is_enough

    def freed_by(self, allocations: Sequence[Allocation]) -> tuple[Hashable, ...]:
        found = tuple([each.freed_by(allocations) for each in self._parts])
        return found if any(found) else ()

    def worth(self, part: tuple[Hashable, ...]) -> float:
        self.free(part, 1)
        is_enough = bool(part) and self.is_covered
        self.free(part, -1)
        return 1.0 if is_enough else 0.9 * sum(map(bool, part)) / len(self._parts)

    def free(self, part: tuple[Hashable, ...], times: int) -> None:
        for each, own in zip(self._parts, part, strict=False):
            each.free(own, times)

    @property
    def is_covered(self) -> bool:
        return self._is_enough([each.resource for each in self._parts])


def of_claim(
    resource: ResourceState, claim: Claim, node: Node | None, after: float = 0.0
) -> GrantShortfall:
    """What a node's resource lacks for a claim. With no node, the resource is a pool.

    Work that leaves by the time `after` anyway counts as freeing nothing.
    """

    def grant_in(each: Allocation) -> Grant | None:
        if each.leaves_at <= after or (node is not None and each.node is not node):
            return None
        return grant_of(each.grants if node else each.pools, claim.resource)

    return GrantShortfall(resource, claim.total, grant_in, lambda freed: freed.fits(claim))


def on_node(node: Node, claim: Claim) -> Shortfall:
    """What a node lacks now, for a claim that would fit if the node were empty."""
    resource = node.resources[claim.resource]
    if resource.offer.items or resource.held:
        return of_claim(resource, claim, node)

    def amount_in(allocation: Allocation) -> int:
        grant = grant_of(allocation.grants, claim.resource) if allocation.node is node else None
        return grant.amount if grant and not grant.items else 0

    return CountShortfall(claim.amount - resource.room(claim), amount_in)
