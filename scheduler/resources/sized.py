"""Claims for an amount of one item's capacity, which is a different share of each model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from scheduler.events import quantities
from scheduler.events.quantities import ONE, show
from scheduler.resources.state import MANY
from scheduler.specs.claims import Claim, Grant

if TYPE_CHECKING:
    from scheduler.resources.items import ItemState


def share_of(resource: ItemState, claim: Claim, position: int) -> int:
    """The claim's share of an item. It is over ONE if the item is too small or has no capacity."""
    capacity = resource.items.capacities.get(position)
    return quantities.share_of(claim.size, capacity) if capacity else 2 * ONE


def least_share(resource: ItemState, claim: Claim) -> int:
    """The claim's share of the largest item, or 0 if no item is large enough."""
    shares = [share_of(resource, claim, at) for at in resource.items.capacities]
    return min([each for each in shares if each <= ONE], default=0)


def room(resource: ItemState, claim: Claim) -> int:
    return claim.amount if _fitting(resource, claim) else 0


def slots(resource: ItemState, claim: Claim) -> int:
    fitting = _fitting(resource, claim)
    return min(sum([free // share_of(resource, claim, at) for at, free in fitting.items()]), MANY)


def choose(resource: ItemState, claim: Claim) -> Grant:
    """Prefers an item that is shared already, and then the item with the least left."""
    fitting, capacities = _fitting(resource, claim), resource.items.capacities
    favoured = resource.favoured(sum([1 << at for at in fitting]))
    ranks = {
        at: (n == ONE, round(n * capacities[at])) for at, n in fitting.items() if favoured >> at & 1
    }
    best = min(ranks.values())
    (item,) = resource.pick(sum([1 << at for at, rank in ranks.items() if rank == best]), 1)
    position = resource.items.set_of([item]).bit_length() - 1
    return resource.grant([item]).of_size(claim.size, capacities[position])


def nearest(resource: ItemState, claim: Claim) -> Claim:
    capacities, found = resource.items.capacities, 0
    for at, free in _free(resource, claim).items() if resource.offer.shareable else ():
        found = max(found, min(claim.size, capacities[at] * free // ONE))
    return replace(claim, size=found) if found else Claim(claim.resource, 0)


def shortage(resource: ItemState, claim: Claim) -> str:
    if not resource.items.capacities:
        return "its items have no capacity"
    if not resource.offer.shareable:
        return "given as whole items only"
    return f"most free {show('', nearest(resource, claim).size, resource.offer.unit)}"


def _fitting(resource: ItemState, claim: Claim) -> dict[int, int]:
    least = 0 if resource.offer.shareable else ONE
    found = _free(resource, claim).items()
    return {at: free for at, free in found if least <= share_of(resource, claim, at) <= free}


def _free(resource: ItemState, claim: Claim) -> dict[int, int]:
    """By position, the share that may be had of each item that has a capacity."""
    usable, found = 0 if resource.used else resource.open & resource.suited(claim), {}
    for at in resource.items.capacities:
        if usable >> at & 1:
            caps = [most for covered, most in resource.terms.caps if covered >> at & 1]
            found[at] = min([ONE - resource.held.get(resource.items.name(at), 0), *caps])
    return found
