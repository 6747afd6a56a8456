"""Finding label values under which all of an instance's matched claims can be met.

`resources` has an entry for each of the claims. One that is None is left out of its matches.
"""

from collections.abc import Iterator, Sequence

from scheduler.resources.items import ItemState
from scheduler.resources.rotation import Rotation
from scheduler.resources.state import MANY, ResourceState
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.matches import Match, tied

Resources = Sequence[ResourceState | None]
MOST_TRIES = 1000  # Label values that one search tries, not counting those of its first match.


class Search:
    """A search with backtracking over the matches, which tries each value that all members have."""

    def __init__(self, claims: Sequence[Claim], *, is_ranked: bool = False) -> None:
        self._claims, self._is_ranked = claims, is_ranked
        self.tries_left = MOST_TRIES

    def narrow(self, matches: Sequence[Match], resources: Resources) -> Resources | None:
        """The resources, each confined to values with which its claim fits."""
        if not matches:
            return resources
        options = self._options(matches[0], resources, is_counted=False)
        return self._first(matches, options)

    def slots(self, matches: Sequence[Match], resources: Resources) -> int:
        """How many instances fit. It is an upper bound unless the first match has all members."""
        first, total = matches[0], 0
        for option in self._options(first, resources, is_counted=self.tries_left < MOST_TRIES):
            members = [(option[i], self._claims[i]) for i in first.members]
            most = min([MANY, *[each.slots(claim) for each, claim in members if each]])
            if matches[1:]:
                self.tries_left -= 1
                most = min(most, self.slots(matches[1:], option))
            total += most
        return total

    def _first(self, matches: Sequence[Match], options: Iterator[Resources]) -> Resources | None:
        for option in options:
            if len(matches) == 1:
                return option
            later = self._options(matches[1], option, is_counted=True)
            if (found := self._first(matches[1:], later)) is not None:
                return found
        return None

    def _options(
        self, match: Match, resources: Resources, *, is_counted: bool
    ) -> Iterator[Resources]:
        members = {i: each for i in match.members if (each := resources[i]) is not None}
        if not members:
            yield resources
        for value in values(match.label, list(members.values()), is_ranked=self._is_ranked):
            self.tries_left -= is_counted
            if is_counted and self.tries_left < 0:
                return
            option = list(resources)
            for i, each in members.items():
                option[i] = narrowed = with_value(each, match.label, value)
                if not narrowed.fits(self._claims[i]):
                    break
            else:
                yield option


def narrow(
    matches: Sequence[Match], claims: Sequence[Claim], resources: Resources
) -> Resources | None:
    """The best way to meet the required matches, and each of the others that can be met as well."""
    met = [each for each in matches if each.is_required]
    found = _narrow(met, claims, resources)
    for each in matches[len(met) :] if found is not None else ():
        if (better := _narrow([*met, each], claims, resources)) is not None:
            found, met = better, [*met, each]
    return found


def _narrow(
    matches: Sequence[Match], claims: Sequence[Claim], resources: Resources | None
) -> Resources | None:
    for each in tied(matches) if len(matches) > 1 else [matches]:
        if resources is not None:
            resources = Search(claims, is_ranked=True).narrow(each, resources)
    return resources


def can_meet(
    ties: Sequence[Sequence[Match]], claims: Sequence[Claim], resources: Resources
) -> bool:
    return all(Search(claims).narrow(each, resources) is not None for each in ties)


def slots(ties: Sequence[Sequence[Match]], claims: Sequence[Claim], resources: Resources) -> int:
    return min([MANY, *[Search(claims).slots(each, resources) for each in ties]])


def are_met_by(matches: Sequence[Match], grants: Sequence[Grant], resources: Resources) -> bool:
    """Whether these grants meet the required matches, by the items' present labels."""
    for match in [each for each in matches if each.is_required]:
        found = set()
        for i in match.members:
            if not (isinstance(resource := resources[i], ItemState) and grants[i].items):
                return False
            for at in map(resource.items.position, grants[i].items):
                found.add(None if at is None else resource.items.labels(at).get(match.label))
        if None in found or len(found) > 1:
            return False
    return True


def with_value(resource: ResourceState, label: str, value: str) -> ResourceState:
    return (
        resource.only(items.groups(label).get(value, 0))
        if (items := resource.offer.items)
        else resource
    )


def values(label: str, members: Sequence[ResourceState], *, is_ranked: bool = False) -> list[str]:
    """The label's values that all members have open items of.

    With `is_ranked`, the best comes first: by what the terms favour, then by the fewest free items,
    and then by the rotation.
    """
    resources = [each for each in members if isinstance(each, ItemState)]
    if not resources or len(resources) < len(members):
        return []
    found = list(resources[0].items.groups(label))
    for each in resources:
        groups, usable = each.items.groups(label), each.terms.within & ~each.closed
        usable &= -1 if each.offer.shareable else ~each.taken
        found = [value for value in found if groups.get(value, 0) & usable]
    if is_ranked and len(found) > 1:
        found.sort(key=lambda value: _rank(label, value, resources))
    return found


def _rank(label: str, value: str, resources: list[ItemState]) -> tuple[object, ...]:
    wished = avoided = free = 0
    for each in resources:
        group, terms = each.items.groups(label)[value] & each.terms.within, each.terms
        wished += (group & terms.wished).bit_count()
        free += (group := group & ~(each.taken | each.closed)).bit_count()
        for items in terms.avoided:
            avoided += not group & ~items
    first = resources[0]
    turn = (first.rotation or Rotation()).turn_of(first.items.groups(label)[value] & ~first.taken)
    return -wished, avoided, free, turn
