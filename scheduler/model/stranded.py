"""The guaranteed resources that work leaves idle and unusable on its node.

An instance that takes half of a node's cpu counts as taking half of that node's GPUs. What it does
not hold of those GPUs is stranded. That matters only for borrowed work that is not preemptible,
since no reclaim can bring them back.
"""

from collections.abc import Container, Iterable, Mapping
from fractions import Fraction

from scheduler.model.entities import Allocation, Node
from scheduler.specs.claims import Grant

Stranded = dict[str, Fraction]  # In thousandths, and exact, so that three thirds make one node.

# Other items are devices. Work that takes a node's only phone leaves the node's GPUs usable.
_PROCESSORS = ("cpu", "cores")


def amounts_of(grants: Iterable[Grant]) -> dict[str, int]:
    """The sum of these grants for each resource."""
    found: dict[str, int] = {}
    for grant in grants:
        found[grant.resource] = found.get(grant.resource, 0) + grant.amount
    return found


def stranded_on(node: Node, held: Mapping[str, int], guaranteed: Container[str]) -> Stranded:
    """What an instance that holds these amounts of a node strands of each guaranteed resource."""
    offers, part = node.fingerprint.offers, Fraction(0)
    for name, amount in held.items():
        offer = offers.get(name)
        if offer and offer.capacity and (not offer.items or name in _PROCESSORS):
            part = max(part, Fraction(min(amount, offer.capacity), offer.capacity))
    return {
        name: idle
        for name, offer in offers.items()
        if name in guaranteed and (idle := part * offer.capacity - held.get(name, 0)) > 0
    }


def add_to(total: Stranded, more: Stranded, times: int = 1) -> None:
    for name, amount in more.items():
        if result := total.pop(name, 0) + amount * times:
            total[name] = result


class StrandedIndex:
    """The allocations that are not preemptible and strand something.

    Like a cover, it leaves out those that have notice, and those that a trial has placed.
    """

    def __init__(self) -> None:
        self.by_allocation: dict[Allocation, Stranded] = {}
        # By tenant, the allocations that use its guarantee, and so may be covered. No set is empty.
        self.coverable: dict[str, set[Allocation]] = {}
        self._borrowed: dict[str, set[Allocation]] = {}  # The borrowed part of `coverable`.
        # The sum for `_borrowed`, and for allocations that are not coverable.
        self.total: Stranded = {}

    def add(self, each: Allocation, guaranteed: Container[str], own: Container[str]) -> None:
        """Adds an allocation.

        `guaranteed` has the resources that are guaranteed to any tenant, and `own` has those that
        are guaranteed to the allocation's tenant.
        """
        if each.notice or each.is_supposed:
            return
        if not (stranded := stranded_on(each.node, amounts_of(each.grants), guaranteed)):
            return
        self.by_allocation[each] = stranded
        if any(grant.resource in own for grant in each.grants + each.pools):
            self.coverable.setdefault(each.request.requirements.tenant, set()).add(each)
        else:
            add_to(self.total, stranded)

    def remove(self, each: Allocation) -> None:
        if each not in self.by_allocation:
            return
        tenant, stranded = each.request.requirements.tenant, self.by_allocation.pop(each)
        coverable, borrowed = self.coverable.get(tenant, set()), self._borrowed.get(tenant, set())
        if each in borrowed or each not in coverable:
            add_to(self.total, stranded, -1)
        coverable.discard(each)
        borrowed.discard(each)
        if not coverable:
            self.coverable.pop(tenant, None)
            self._borrowed.pop(tenant, None)

    def set_borrowed(self, tenant: str, borrowed: set[Allocation]) -> None:
        """Brings `total` up to date with which of a tenant's coverable allocations are borrowed."""
        for each in borrowed ^ self._borrowed.get(tenant, set()):
            add_to(self.total, self.by_allocation[each], 1 if each in borrowed else -1)
        self._borrowed[tenant] = borrowed
