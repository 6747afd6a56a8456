"""Why the items of one node, and of the pools, do not meet a `match`, in words."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.events.errors import clip
from scheduler.model.cell import Cell
from scheduler.model.entities import Node, items_of
from scheduler.model.table import Ints
from scheduler.model.timeline import BOOKING, Owner
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, Refusal, Remedy
from scheduler.resources import matching
from scheduler.resources.items import ItemState
from scheduler.specs.matches import Match
from scheduler.specs.nodes import ItemKey
from scheduler.specs.requests import Requirements

_VALUES_READ = 256
_NAMED = 3


class _NearMiss(NamedTuple):
    """How near the items with one value of the label come to meeting a match."""

    lacking: int  # How many more items are needed.
    free: ItemKey | None  # One item that the instance could have.
    busy: list[ItemKey]  # A few of the items that it needs and cannot have.


class Mismatch:
    """Explains why one node fails the matches on one label, and finds a remedy."""

    def __init__(
        self,
        cell: Cell,
        wanted: Requirements,
        matches: Sequence[Match],
        node: Node,
        resources: matching.Resources,
        label: str,
    ) -> None:
        self._cell, self._wanted, self._matches = cell, wanted, matches
        self._node, self._resources, self._claims = node, resources, wanted.all_claims
        own = [each for each in matches if each.label == label]
        unmet = (m for m in own if not matching.can_meet([[m]], self._claims, resources))
        self._match = next(unmet, own[0])

    def phrase(self) -> str:
        names = dict.fromkeys([self._claims[each].resource for each in self._match.members])
        return f"lack {' and '.join(names)} with one {self._match.label}"

    def figures(self) -> str:
        match = self._match
        if matching.can_meet([[match]], self._claims, self._resources):
            search = matching.Search(self._claims)
            search.narrow(self._matches, self._resources)
            if search.tries_left < 0:
                return f"no way to meet all matches was found in {matching.MOST_TRIES:,} tries"
            return "each match could be met, but not all together"
        if (miss := self._near_miss()) is None:
            return self._why_never()
        busy = miss.busy[0]
        state = f"{clip(busy.item)} is {state_of(self._cell, busy, self._node)}"
        if miss.free is None:
            return f"{busy.resource} {state}"
        free = f"{miss.free.resource} {clip(miss.free.item)} is free"
        if miss.free.resource == busy.resource:
            return f"{free}, but on its {match.label}, {state}"
        return f"{free}, but its {busy.resource} {state}"

    def remedy(self) -> Remedy:
        miss = self._near_miss()
        holders = [each for key in (miss.busy if miss else ()) for each in self._cell.holders(key)]
        if miss and miss.lacking <= _NAMED and all(map(self._cell.holders, miss.busy)):
            requests = list(dict.fromkeys([each.request for each in holders]))
            if 0 < len(requests) <= _NAMED:
                text = " and ".join(f"release {each.id}" for each in requests)
                return Remedy(text, releases=requests)
        label = self._match.label
        return Remedy(
            f"drop the match on {label}",
            change=lambda r: replace(r, matches=tuple([m for m in r.matches if m.label != label])),
        )

    def _members(self) -> dict[int, ItemState]:
        found = {number: self._resources[number] for number in self._match.members}
        return {number: each for number, each in found.items() if isinstance(each, ItemState)}

    def _near_miss(self) -> _NearMiss | None:
        """The label value that lacks the fewest items, of those that would do if all were free."""
        label, members, found = self._match.label, self._members(), list[_NearMiss]()
        if len(members) < len([n for n in self._match.members if self._resources[n]]):
            return None
        bare = {number: ItemState(each.name, each.offer) for number, each in members.items()}
        for value in matching.values(label, list(bare.values()))[:_VALUES_READ]:
            if all(
                matching.with_value(r, label, value).fits(self._claims[n]) for n, r in bare.items()
            ):
                found += filter(None, [self._miss(value, members)])
        return min(found, key=lambda each: (each.lacking, each.free is None), default=None)

    def _miss(self, value: str, members: dict[int, ItemState]) -> _NearMiss | None:
        lacking, free, busy = 0, None, list[ItemKey]()
        for number, whole in members.items():
            claim, group = self._claims[number], whole.items.groups(self._match.label)[value]
            resource = whole.only(group)
            at = self._node.id if number < len(self._wanted.claims) else ""  # A pool has no node.
            got = resource.choose(part).items if (part := resource.nearest(claim)).total else ()
            if not resource.fits(claim):
                ideal = ItemState(whole.name, whole.offer).on_terms(
                    within=group, wished=whole.items.set_of(got)
                )
                missing = [item for item in ideal.choose(claim).items if item not in got] or got
                lacking += len(missing)
                busy += [ItemKey(at, claim.resource, item) for item in missing[:_NAMED]]
                got = tuple([item for item in got if item not in missing])
            free = free or next((ItemKey(at, claim.resource, item) for item in got), None)
        return _NearMiss(lacking, free, busy) if busy else None

    def _why_never(self) -> str:
        label, members = self._match.label, self._members()
        for number in self._match.members:
            is_labelled = number in members and members[number].items.groups(label)
            if self._resources[number] and not is_labelled:
                return f"no {self._claims[number].resource} has that label"
        asked = [
            f"{(claim := self._claims[each]).resource} {claim}" for each in self._match.members
        ]
        return f"no {label} has {clip(' and '.join(asked), 200)}"


def state_of(cell: Cell, key: ItemKey, node: Node) -> str:
    """Why an item cannot be had, as in "held by flash-7"."""
    if holders := cell.holders(key):
        return f"held by {holders[0].request.id}"
    if (status := cell.items.of(key)).state:
        return str(status)
    owner: Owner = node if key.node else ("pool", key.resource)
    for kept in cell.timelines.of(owner).reservations:
        if key in items_of(kept.node, kept.grants, kept.pools):
            return f"{'booked' if kept.purpose is BOOKING else 'held'} for {kept.waiter.id}"
    return "due to be drained" if status.planned else "past a scoped limit"


class MismatchFilter(Filter):
    """A filter whose refusals a `Mismatch` explains."""

    def refusal(self, rows: Ints) -> Refusal:
        mismatch = self._mismatch(self.table.node(rows[self.mask_when_empty()[rows].argmax()]))
        return Refusal(mismatch.phrase(), mismatch.figures())

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        return self._mismatch(node).remedy()

    @abstractmethod
    def _mismatch(self, node: Node) -> Mismatch: ...
