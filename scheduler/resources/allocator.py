"""Meeting all of an instance's claims together, from a node's resources or the cell's pools."""

from collections.abc import Sequence
from typing import Protocol

from scheduler.events.limits import COUNT
from scheduler.resources.amounts import AmountState
from scheduler.resources.items import ItemState
from scheduler.resources.resize import grant_of, resize
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.offers import Offer


class Provider(Protocol):
    """A node, or the cell's pools."""

    resources: dict[str, ResourceState]


class Allocator:
    """Tests one instance's claims and chooses their grants. It changes no resource."""

    def __init__(self, claims: tuple[Claim, ...]) -> None:
        self.claims = claims

    def fits(self, provider: Provider) -> bool:
        resources = provider.resources
        for claim in self.claims:
            resource = resources.get(claim.resource)
            if resource is None or resource.room(claim) < claim.amount:
                return False
        return True

    def choose(self, provider: Provider) -> tuple[Grant, ...]:
        """The grants, for claims that fit."""
        resources, grants = provider.resources, []
        for claim in self.claims:
            grants.append(resources[claim.resource].choose(claim))
        return tuple(grants)

    def equal_grants(self, provider: Provider) -> int:
        """How many instances in a row would get the same grants, for claims that fit."""
        resources = provider.resources
        return min([COUNT, *[resources[each.resource].equal_grants(each) for each in self.claims]])

    def rechoose(self, provider: Provider, old: Sequence[Grant]) -> tuple[Grant, ...] | None:
        """Grants that keep what they can of the `old` ones, or None if the claims do not fit."""
        grants = []
        for claim in self.claims:
            resource = provider.resources.get(claim.resource)
            grant = meet(resource, claim, grant_of(old, claim.resource)) if resource else None
            if grant is None:
                return None
            grants.append(grant)
        return tuple(grants)


def meet(resource: ResourceState, claim: Claim, old: Grant | None) -> Grant | None:
    """The grant for one claim, if it fits. `old` has been given back, and is kept if it can be."""
    if old is not None and (kept := resize(resource, claim, old)) is not None:
        return kept
    return resource.choose(claim) if resource.fits(claim) else None


def set_offer(provider: Provider, name: str, offer: Offer) -> None:
    """Sets what is offered of one resource. Its holders keep what they have."""
    before = provider.resources.get(name)
    if before is None or before.offer is not offer:
        after = provider.resources[name] = (ItemState if offer.items else AmountState)(name, offer)
        if before is not None:
            after.inherit(before)
