"""The lists of all filters and scorers, and the choice of those that apply to a demand."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from scheduler.model.cache import LruCache
from scheduler.model.cell import Cell
from scheduler.model.table import Mask
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter
from scheduler.policy.filters.availability import Ready, Untainted
from scheduler.policy.filters.awaited_places import LeavesAwaitedPlaces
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
    LeavesAwaitedPlaces,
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

K = TypeVar("K", bound=type[Rule])
_CACHED_PROFILES = 4096
# A rule that depends only on these has no effect while there is no hold, booking, planned drain,
# scoped limit, failure or contention for items. That is the usual case, which skips such rules.
_RARE = Dependency.QUOTA | Dependency.FAILURES | Dependency.QUEUE
_UNUSUAL = Dependency.HOLD | _RARE
_ON_NODE, _ON_ROOM = Dependency.NODE, (Dependency.LOCAL, Dependency.ROOM)
_Kinds = tuple[Iterable[type[Filter]], Iterable[type[Scorer]]]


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
def _depends_on_more(depends_on: Dependency, than: Dependency) -> bool:
    return bool(depends_on & ~than)


def _needed(kinds: dict[K, Dependency], built: Sequence[Rule], absent: Dependency) -> list[K]:
    """The kinds of rule that were built while these were absent, or could be another time."""
    return [
        kind
        for kind, depends_on in kinds.items()
        if _depends_on_more(depends_on, absent) or any(isinstance(each, kind) for each in built)
    ]


class _Family:
    """What the profiles share whose requirements differ only in the amounts of their claims."""

    def __init__(self, cell: Cell, requirements: Requirements) -> None:
        self.on_node: list[Filter] = []
        self.on_room: list[type[Filter]] = []
        self.other_filters: dict[type[Filter], Dependency] = {}
        for kind in FILTERS:
            if not kind.applies(requirements):
                continue
            if (depends_on := kind.dependencies(requirements)) is _ON_NODE:
                self.on_node += kind.build(cell, requirements)
            elif depends_on in _ON_ROOM:
                self.on_room.append(kind)
            else:
                self.other_filters[kind] = depends_on
        self.scorers = {
            kind: kind.dependencies(requirements) for kind in SCORERS if kind.applies(requirements)
        }
        self.on_node_key = frozenset([each.key for each in self.on_node])
        self.traits = _traits(tuple(self.other_filters.values()), tuple(self.scorers.values()))
        self.is_unusual = requirements.varies or bool(requirements.matched_pools)
        self.is_new = True  # Most that are used once are never used again.
        self.needed: dict[Dependency, _Kinds] = {}  # The rules to build, by what is absent.


class Profile:
    """The rules that apply to one set of requirements.

    Local filters look at one node alone, so they are built once, and their verdicts are cached.
    """

    def __init__(self, cell: Cell, requirements: Requirements, family: _Family) -> None:
        self._cell, self.requirements, self._family = cell, requirements, family
        self.on_node = family.on_node  # The local filters that no placement can change.
        self.on_room: list[Filter] = []  # The local filters that depend on what is free.
        for kind in family.on_room:
            self.on_room += kind.build(cell, requirements)
        self.local, self.traits = self.on_room + self.on_node, family.traits
        # Profiles with equal keys share caches. A frozenset is hashed only once.
        self.on_node_key = family.on_node_key
        self.key = frozenset(
            [self.on_node_key, (requirements.strategy,), *[each.key for each in self.on_room]]
        )

    def rules(self, demand: Demand) -> tuple[list[Filter], list[Scorer]]:
        """The filters that are not local, and the scorers. They hold until the cell changes."""
        cell, family, before, absent = self._cell, self._family, self.local, self._absent(demand)
        needed = None if absent is None else family.needed.get(absent)
        kinds = needed or (family.other_filters, family.scorers)
        filters: list[Filter] = []
        for kind in kinds[0]:
            if found := kind.for_demand(cell, demand, before):
                filters += found
                before = self.local + filters
        scorers: list[Scorer] = []
        for scorer in kinds[1]:
            scorers += scorer.for_demand(cell, demand, before)
        if absent is not None and not (needed or family.is_new):
            family.needed[absent] = (
                _needed(family.other_filters, filters, absent),
                _needed(family.scorers, scorers, absent),
            )
        family.is_new = False
        return filters, scorers

    def _absent(self, demand: Demand) -> Dependency | None:
        """The dependencies for which the cell and the demand have nothing now."""
        cell, wanted = self._cell, self.requirements
        if cell.contention.by_waiter or cell.items.planned or cell.suspects:
            return None
        if self._family.is_unusual or demand.request.failures or wanted.tenant in cell.scoped:
            return None
        if cell.guaranteed and not wanted.preemptible:
            return None
        return _RARE if cell.timelines.held or cell.timelines.booked or cell.planned else _UNUSUAL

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
        self._families: LruCache[_Family] = LruCache()

    def profile(self, requirements: Requirements) -> Profile:
        found = self._profiles.get(requirements.key)
        if found is None:
            found = Profile(self.cell, requirements, self._family(requirements))
            self._profiles.put(requirements.key, found, _CACHED_PROFILES)
        return found

    def filters(self, demand: Demand) -> list[Filter]:
        return self.profile(demand.requirements).filters(demand)

    def _family(self, requirements: Requirements) -> _Family:
        found = self._families.get(key := requirements.key_without_amounts())
        return found or self._families.put(key, _Family(self.cell, requirements), _CACHED_PROFILES)
