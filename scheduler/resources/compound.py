"""Claims for all of a resource's items, and several claims that different items must meet."""

from __future__ import annotations

from bisect import bisect_left
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from scheduler.events.limits import ITEMS_PER_INSTANCE
from scheduler.events.quantities import ONE
from scheduler.resources.assignment import Pick, assign
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.offers import lowest

if TYPE_CHECKING:
    from scheduler.resources.items import ItemState


class _Need(NamedTuple):
    """So many items out of a set, for one of the parts."""

    part: int
    eligible: int
    wanted: int
    is_fixed: bool = False  # Whether it is for certain items, of which some may not be free.


def room(resource: ItemState, claim: Claim) -> int:
    """The claim's amount, in the proportion in which its items can be found."""
    needs = _needs(resource, claim)
    if (wanted := sum([each.wanted for each in needs])) > ITEMS_PER_INSTANCE:
        return 0
    return claim.amount * _found(resource, claim, needs) // wanted


def slots(resource: ItemState, claim: Claim) -> int:
    """How many instances fit, of a claim that fits once. With shares it is an upper bound."""
    needs = _needs(resource, claim)
    if any(each.is_fixed for each in needs):
        return 1
    if _share(claim) < ONE:
        return min(map(resource.slots, claim.parts))
    wanted = sum([each.wanted for each in needs])

    def is_too_many(times: int) -> bool:
        more = [each._replace(wanted=each.wanted * times) for each in needs]
        return _found(resource, claim, more) < wanted * times

    return bisect_left(range(1, resource.items.size // wanted + 1), True, key=is_too_many)


def choose(resource: ItemState, claim: Claim) -> Grant:
    needs, share, items = _needs(resource, claim), _share(claim), resource.items
    pick = resource.pick if share == ONE else resource.pick_to_share
    given = _assign(resource, claim, needs, lambda free, count: items.set_of(pick(free, count)))
    found: list[str] = []
    for need, own in zip(needs, given, strict=True):
        named = (claim.parts or (claim,))[need.part].named
        found += named if named and own == items.set_of(named) else items.names(own)
    return resource.grant(found, share)


def is_met_by(resource: ItemState, claim: Claim, grant: Grant) -> bool:
    """Whether a grant that has been given back meets the claim, with its items in their order."""
    needs, start = _needs(resource, claim), 0
    if grant.share != _share(claim) or not resource.is_within_caps(grant.items, grant.share):
        return False
    for need in needs:
        own = resource.items.set_of(grant.items[start : (start := start + need.wanted)])
        if (own & need.eligible).bit_count() < need.wanted:
            return False
    return start == len(grant.items)


def nearest(resource: ItemState, claim: Claim) -> Claim:
    """The claim, lowered to the items that can be found. Earlier parts choose first."""
    parts = []
    for part in claim.parts or (claim,):
        counted = replace(part, is_all=False, amount=part.most) if part.is_all else part
        if (found := resource.nearest(counted)).total >= _share(claim):
            parts.append(found)
            resource = resource.only(~resource.items.set_of(resource.choose(found).items))
    if len(parts) < 2:
        return parts[0] if parts else Claim(claim.resource, 0)
    return replace(claim, amount=sum([each.total for each in parts]), parts=tuple(parts))


def shortage(resource: ItemState, claim: Claim) -> str:
    needs = _needs(resource, claim)
    wanted = sum([each.wanted for each in needs])
    if wanted > ITEMS_PER_INSTANCE:
        return f"that is {wanted:,} items, and an instance holds at most {ITEMS_PER_INSTANCE:,}"
    if _share(claim) < ONE and not resource.offer.shareable:
        return "given as whole items only"
    if claim.is_all and not _every(resource, claim):
        return "it has none"
    return f"{_found(resource, claim, needs)} of the {wanted} can be had"


def _share(claim: Claim) -> int:
    return min(claim.parts[0].total, ONE) if claim.parts else ONE


def _every(resource: ItemState, claim: Claim) -> int:
    items = resource.items
    return items.matching(claim.where) if claim.where else (1 << items.size) - 1


def _needs(resource: ItemState, claim: Claim) -> list[_Need]:
    """What the claim needs, in the order of the grant's items. `_assign` applies the caps."""
    free, found = ~(resource.taken | resource.closed), []
    resource = resource.on_terms(caps=()) if resource.terms.caps else resource
    for number, part in enumerate(claim.parts or (claim,)):
        usable = free & resource.suited(part)
        if part.is_all:
            every = _every(resource, part)
            found.append(_Need(number, every & usable, max(every.bit_count(), 1), True))
            continue
        if named := part.named:
            found.append(_Need(number, resource.items.set_of(named) & usable, len(named), True))
        if part.is_share:
            found.append(_Need(number, resource.could_share(part), 1))
        elif part.amount:
            found.append(_Need(number, resource.unnamed_free(part), part.amount // ONE))
    return found


def _found(resource: ItemState, claim: Claim, needs: list[_Need]) -> int:
    return sum(map(int.bit_count, _assign(resource, claim, needs, lowest)))


def _assign(resource: ItemState, claim: Claim, needs: list[_Need], pick: Pick) -> list[int]:
    """The items for each need, the one with the least choice first.

    The tightest cap is met exactly: an extra need takes the items that are over it. The other caps
    only trim the eligible items beforehand.
    """
    usable, fixed, share = 0, 0, _share(claim)
    for each in needs:
        usable, fixed = usable | each.eligible, fixed | each.eligible * each.is_fixed
    wanted = sum([each.wanted for each in needs]) * share
    caps = sorted([each for each in resource.terms.caps if each[1] < wanted], key=itemgetter(1))
    for covered, most in caps[1:]:
        usable = resource.on_terms(wished=fixed).trimmed(usable, covered, most // share)
    order = sorted(range(len(needs)), key=lambda i: needs[i].eligible.bit_count() - needs[i].wanted)
    eligible, counts = [needs[i].eligible & usable for i in order], [needs[i].wanted for i in order]
    for covered, most in caps[:1]:
        eligible.insert(0, covered & usable)
        counts.insert(0, (covered & usable).bit_count() - most // share)
    given = dict(zip(order, assign(eligible, counts, pick)[len(caps[:1]) :], strict=True))
    return [given[number] for number in range(len(needs))]
