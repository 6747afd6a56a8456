"""Meeting a changed claim while keeping as much of the old grant as it can use."""

from collections.abc import Iterable
from math import ceil

from msgspec.structs import replace

from scheduler.events.quantities import ONE
from scheduler.resources import compound
from scheduler.resources.items import ItemState
from scheduler.resources.state import ResourceState
from scheduler.specs.claims import Claim, Grant


def grant_of(grants: Iterable[Grant], resource: str) -> Grant | None:
    for grant in grants:
        if grant.resource == resource:
            return grant
    return None


def grows(new: Grant, old: Grant | None) -> bool:
    """Whether the new grant holds anything that the old one did not."""
    return (
        old is None
        or new.amount > old.amount
        or new.share > old.share
        or not set(new.items) <= set(old.items)
    )


def resize(resource: ResourceState, claim: Claim, old: Grant) -> Grant | None:
    """A grant that keeps what it can of `old`, which has been given back.

    A grant that does not grow fits even if the resource is overdrawn.
    """
    kind = old.published.kind
    if not old.items:
        fits = not claim.needs_items and claim.amount <= old.amount
        return Grant.of_amount(resource.name, kind, claim.amount) if fits else None
    if not claim.suits_items:
        return None
    if not claim.is_simple:
        return _resize_compound(resource.keeping(claim, old), claim, old)
    share = claim.amount if claim.is_share else ONE
    usable = [item for item in old.items if _can_keep(resource, claim, item, share, old.share)]
    if claim.is_share:
        return resource.grant(usable[:1], share).as_kind(kind) if usable else None
    kept = [i for i in usable if i not in claim.named and not resource.is_by_name_only(i)]
    kept = kept[: claim.amount // ONE]
    missing = tuple(item for item in claim.named if item not in usable)
    rest = replace(claim, amount=claim.amount - len(kept) * ONE, named=missing, needs_items=True)
    added: tuple[str, ...] = ()
    if rest.total:
        staying = (*kept, *set(claim.named) - set(missing))
        others = resource.after(Grant.of_items(resource.name, kind, staying))
        if not others.fits(rest):
            return None
        added = others.choose(rest).items[len(missing) :]
    return resource.grant((*claim.named, *kept, *added)).as_kind(kind)


def _resize_compound(resource: ResourceState, claim: Claim, old: Grant) -> Grant | None:
    if not (isinstance(resource, ItemState) and resource.fits(claim)):
        return None
    if not claim.size and compound.is_met_by(resource, claim, old):
        return resource.grant(old.items, old.share)
    new = resource.choose(claim)
    # Earlier releases rounded a share by size up. Such a grant still meets the same claim.
    is_same = (new.items, new.published.amount) == (old.items, old.published.amount)
    if claim.size and is_same and old.published.capacity is None and ceil(new.share) == old.share:
        return replace(old, published=replace(old.published, labels=new.published.labels))
    return new


def _can_keep(resource: ResourceState, claim: Claim, item: str, share: int, old_share: int) -> bool:
    if (claim.where and not resource.suits(item, claim)) or not resource.is_allowed([item], share):
        return False
    if share < ONE and share != old_share and not resource.offer.shareable:
        return False
    if share < ONE and resource.is_by_name_only(item):
        return False
    enough = resource.held.get(item, 0) + share <= ONE
    # An item that vanished or is closed stays with its holder, but no more of it can be had.
    is_open = resource.suits(item, claim) and not resource.is_closed(item)
    return enough and (share <= old_share or is_open)
