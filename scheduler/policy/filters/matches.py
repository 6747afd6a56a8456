"""The filter on `match`, as far as a node's own items go."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Self

import numpy as np

from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy.filter import Filter, Refusal
from scheduler.policy.filters.mismatches import Mismatch, MismatchFilter
from scheduler.policy.rules import Dependency
from scheduler.policy.shortfall import JointShortfall, Shortfall, of_claim
from scheduler.resources import matching
from scheduler.resources.state import ResourceState
from scheduler.specs.matches import Match, members_of
from scheduler.specs.requests import Requirements


class Matched(Filter):
    """Passes the nodes on which a set of matches that share claims can be met."""

    name = "match"
    depends_on = Dependency.LOCAL
    evictions_help = judges_grants = True

    def __init__(self, cell: Cell, wanted: Requirements, matches: Sequence[Match]) -> None:
        super().__init__(cell)
        self.wanted, self.matches = wanted, tuple(matches)
        self.members = [each for each in members_of(matches) if each < len(wanted.claims)]
        self._key = self.name, wanted.claims, len(wanted.pools), self.matches

    @classmethod
    def build(cls, cell: Cell, requirements: Requirements) -> Iterable[Self]:
        return [f for each in requirements.ties if (f := cls(cell, requirements, each)).members]

    @property
    def key(self) -> Hashable:
        return self._key

    def resources(self, node: Node, *, empty: bool = False) -> list[ResourceState | None] | None:
        """The resource of each claim that the matches name, or None if one has too little room."""
        claims = self.wanted.all_claims
        found: list[ResourceState | None] = [None] * len(claims)
        for number in self.members:
            resource = node.resources.get(claims[number].resource)
            found[number] = resource = resource.emptied() if resource and empty else resource
            if resource is None or not resource.fits(claims[number]):
                return None
        return found

    def passes(self, node: Node, *, empty: bool = False) -> bool:
        found = self.resources(node, empty=empty)
        search = matching.Search(self.wanted.all_claims)
        return found is not None and search.narrow(self.matches, found) is not None

    def mask_when_empty(self) -> Mask:
        compute = partial(self.passes, empty=True)
        return self.table.column((self.key, "empty"), self.table.layout, compute, False)

    def slots(self, *, empty: bool) -> Ints:
        def on(node: Node) -> int:
            found = self.resources(node, empty=empty)
            return matching.slots([self.matches], self.wanted.all_claims, found) if found else 0

        log = self.table.layout if empty else self.table.changes
        return self.table.column((self.key, "slots", empty), log, on, 0)

    def shortfalls(self, node: Node) -> Sequence[Shortfall]:
        if self.passes(node):
            return ()
        claims = self.wanted.all_claims

        def is_enough(freed: list[ResourceState]) -> bool:
            by_number = dict(zip(self.members, freed, strict=True))
            return matching.can_meet(
                [self.matches], claims, [*map(by_number.get, range(len(claims)))]
            )

        own = [claims[number] for number in self.members]
        parts = [of_claim(node.resources[each.resource], each, node) for each in own]
        return (JointShortfall(parts, is_enough),)

    def parts(self) -> Sequence[Filter]:
        labels = dict.fromkeys([each.label for each in self.matches])
        return [_OnLabel(self, label) for label in labels]

    def refusal(self, rows: Ints) -> Refusal:
        return Refusal("have no items that match")


class _OnLabel(MismatchFilter):
    """Fails the nodes that have enough of each resource, but not with one value of a label."""

    depends_on = Dependency.LOCAL
    evictions_help = True

    def __init__(self, whole: Matched, label: str) -> None:
        super().__init__(whole.cell)
        self.name, self._whole, self._label = f"match:{label}", whole, label

    @property
    def key(self) -> Hashable:
        return self.name, self._whole.key

    def passes(self, node: Node, *, empty: bool = False) -> bool:
        whole, claims = self._whole, self._whole.wanted.all_claims
        if not (found := whole.resources(node, empty=empty)) or whole.passes(node, empty=empty):
            return True
        # If each match could be met by itself, all are to blame.
        unmet = {m.label for m in whole.matches if not matching.can_meet([[m]], claims, found)}
        return bool(unmet) and self._label not in unmet

    def mask_when_empty(self) -> Mask:
        compute = partial(self.passes, empty=True)
        return self.table.column((self.key, "empty"), self.table.layout, compute, False)

    def slots(self, *, empty: bool) -> Ints:
        return self._whole.slots(empty=empty)

    def closeness(self) -> Floats:
        return np.where(self.mask(), 1.0, np.where(self.mask_when_empty(), 0.5, 0.0))

    def _mismatch(self, node: Node) -> Mismatch:
        whole = self._whole
        resources = whole.resources(node) or [None] * len(whole.wanted.all_claims)
        return Mismatch(self.cell, whole.wanted, whole.matches, node, resources, self._label)
