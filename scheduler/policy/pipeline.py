"""The lists of all filters and scorers, and the choice of those that apply to a demand."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from scheduler.model.cache import LruCache
from scheduler.model.cell import Cell
from scheduler.model.table import Mask
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter
from scheduler.policy.filters.availability import Ready, Untainted
from scheduler.policy.filters.bandwidth import Bandwidth
from scheduler.policy.filters.commands import CanStart
from scheduler.policy.filters.failures import NotFailing
from scheduler.policy.filters.groups import MaxPerNode, MaxSkew
from scheduler.policy.filters.joint_fit import MatchedBesideOthers, NoItemDrainPlanned
from scheduler.policy.filters.labels import Constraint, Same
from scheduler.policy.filters.matches import Matched
from scheduler.policy.filters.network import RoundTrip
from scheduler.policy.filters.reserved import NoDrainPlanned, NotBooked, NotHeld
from scheduler.policy.filters.resources import Resources
from scheduler.policy.filters.scopes import WithinScopedLimits
from scheduler.policy.filters.stranding import StrandsLittleEnough
from scheduler.policy.filters.suspects import NotPaused
from scheduler.policy.rules import Dependency, Rule
from scheduler.policy.scorers.items import LeavesNeededItems, PreferMatch
from scheduler.policy.scorers.preferences import (
    NearCaller,
    NotInTheWay,
    NotSuspect,
    Prefer,
    PreferRtt,
    RecentFailures,
    RoomForAll,
    Scorer,
    Spread,
)
from scheduler.policy.scorers.topology import PreferSame
from scheduler.specs.requests import Requirements

FILTERS: list[type[Filter]] = [
    Resources,
    Matched,
    Ready,
    Untainted,
    CanStart,
    Constraint,
    WithinScopedLimits,
    NotHeld,
    NotBooked,
    NoDrainPlanned,
    NoItemDrainPlanned,
    MatchedBesideOthers,
    MaxPerNode,
    MaxSkew,
    Same,
    RoundTrip,
    Bandwidth,
    NotPaused,
    StrandsLittleEnough,  # Late, since it asks where the rest of a gang could go.
    NotFailing,  # Last, since it asks whether the other filters leave any node.
]
SCORERS: list[type[Scorer]] = [  # An earlier one outweighs all later ones.
    RoomForAll,
    NotSuspect,
    NotInTheWay,
    RecentFailures,
    NearCaller,
    PreferSame,
    Spread,
    PreferRtt,
    PreferMatch,
    Prefer,
    LeavesNeededItems,
]

_CACHED_PROFILES = 4096
# A rule that depends only on these has no effect while there is no hold, booking, planned drain,
# scoped limit, failure or contention for items. That is the usual case, which skips such rules.
_UNUSUAL = Dependency.HOLD | Dependency.QUOTA | Dependency.FAILURES | Dependency.QUEUE
_Kinds = tuple[list[type[Filter]], list[type[Scorer]]]


class Traits(NamedTuple):
    """What follows from the dependencies of the rules that are not local."""

    on_group: bool  # Whether a filter's verdict may change with a placement in the group.
    on_others: bool  # Whether it may change with any other request's placement.
    is_confined: bool  # Whether it changes only with the node itself, or with one of `_UNUSUAL`.
    allows_runs: bool  # Whether placing an instance changes no verdict and no score.


@lru_cache(256)
def _traits(filters: tuple[Dependency, ...], scorers: tuple[Dependency, ...]) -> Traits:
    def any_on(dependency: Dependency, rules: tuple[Dependency, ...] = filters) -> bool:
        return any(each & dependency for each in rules)

    placing = Dependency.ROOM | Dependency.INSTANCES | Dependency.GROUP | Dependency.OTHERS
    placing |= Dependency.LINKS
    return Traits(
        any_on(Dependency.GROUP),
        any_on(Dependency.OTHERS),
        not any_on(~_UNUSUAL),
        not any_on(placing, filters + scorers),
    )


@lru_cache(256)
def _is_usual(depends_on: Dependency) -> bool:
    return bool(depends_on & ~_UNUSUAL)


class Profile:
    """The rules that apply to one set of requirements.

    Local filters look at one node alone, so they are built once, and their verdicts are cached.
    """

    def __init__(self, cell: Cell, requirements: Requirements) -> None:
        self._cell, self.requirements = cell, requirements
        self.on_node: list[Filter] = []  # The local filters that no placement can change.
        self.on_room: list[Filter] = []  # The local filters that depend on what is free.
        self._other_filters: list[type[Filter]] = []
        for kind in FILTERS:
            if not kind.applies(requirements):
                continue
            if (depends_on := kind.dependencies(requirements)) is Dependency.NODE:
                self.on_node += kind.build(cell, requirements)
            elif depends_on is Dependency.LOCAL or depends_on is Dependency.ROOM:
                self.on_room += kind.build(cell, requirements)
            else:
                self._other_filters.append(kind)
        self._scorers = [kind for kind in SCORERS if kind.applies(requirements)]
        self.local = self.on_room + self.on_node
        # Profiles with equal keys share caches. A frozenset is hashed only once.
        self.on_node_key = frozenset([each.key for each in self.on_node])
        self.key = self.on_node_key.union(
            [(requirements.strategy,), *[f.key for f in self.on_room]]
        )
        self._is_unusual = requirements.varies or bool(requirements.matched_pools)
        self._usual: _Kinds | None = None  # The other rules that the usual case has to build.
        self.traits = _traits(
            tuple([kind.dependencies(requirements) for kind in self._other_filters]),
            tuple([kind.dependencies(requirements) for kind in self._scorers]),
        )

    def rules(self, demand: Demand) -> tuple[list[Filter], list[Scorer]]:
        """The filters that are not local, and the scorers. They hold until the cell changes."""
        cell, local = self._cell, self.local
        timelines = cell.timelines
        is_usual = not (
            timelines.held or timelines.booked or cell.planned or demand.request.failures
        )
        if cell.scoped:
            is_usual &= self.requirements.tenant not in cell.scoped
        if cell.guaranteed:
            is_usual &= self.requirements.preemptible
        if cell.contention.by_waiter or cell.items.planned or cell.suspects or self._is_unusual:
            is_usual = False
        kinds = (self._usual if is_usual else None) or (self._other_filters, self._scorers)
        filters: list[Filter] = []
        for kind in kinds[0]:
            filters += kind.for_demand(cell, demand, local + filters if filters else local)
        scorers: list[Scorer] = []
        for scorer in kinds[1]:
            scorers += scorer.for_demand(cell, demand, local + filters if filters else local)
        if is_usual and self._usual is None:
            self._usual = (
                [kind for kind in kinds[0] if self._may_usually_count(kind, filters)],
                [kind for kind in kinds[1] if self._may_usually_count(kind, scorers)],
            )
        return filters, scorers

    def _may_usually_count(self, kind: type[Rule], found: Sequence[Rule]) -> bool:
        """Whether the usual case has built a rule of this kind, or could do so another time."""
        is_found = any(isinstance(each, kind) for each in found)
        return is_found or _is_usual(kind.dependencies(self.requirements))

    def filters(self, demand: Demand) -> list[Filter]:
        return self.local + self.rules(demand)[0]

    def on_node_mask(self) -> Mask:
        """The rows that pass the filters which no placement can change."""
        table = self._cell.table
        return table.for_layout(
            self.on_node_key, lambda: table.all_of(f.mask() for f in self.on_node)
        )


class Pipeline:
    """A cell's profiles, of which the most recently used are kept."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self._profiles: LruCache[Profile] = LruCache()

    def profile(self, requirements: Requirements) -> Profile:
        found = self._profiles.get(requirements.key)
        if found is None:
            found = Profile(self.cell, requirements)
            self._profiles.put(requirements.key, found, _CACHED_PROFILES)
        return found

    def filters(self, demand: Demand) -> list[Filter]:
        return self.profile(demand.requirements).filters(demand)
