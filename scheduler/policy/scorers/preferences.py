"""Scorers rank nodes before the strategy does. Each breaks the ties of those before it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from scheduler.model.cell import Cell
from scheduler.model.table import Ints
from scheduler.policy import capacity, reservations
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter
from scheduler.policy.filters.labels import Constraint
from scheduler.policy.filters.network import path_dependencies
from scheduler.policy.filters.reserved import NoDrainPlanned, NotBooked
from scheduler.policy.rules import Dependency, Rule
from scheduler.specs.network import Need
from scheduler.specs.requests import Requirements

Scores = NDArray[Any]
_WORST = 2**40  # Above any count of instances or failures.


class Scorer(Rule, ABC):
    name: str  # As it appears in `ranked_by`.
    # Equal for scorers that score alike until a node is redefined. None if more can change that.
    key: Hashable = None
    # Equal for scorers with the same `classes` until a node is redefined. None if it has none.
    partition: Hashable = None

    def __init__(self, cell: Cell, demand: Demand) -> None:
        super().__init__(cell)
        self.demand = demand

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        return (cls(cell, demand),)

    @abstractmethod
    def scores(self, rows: Ints) -> Scores:
        """A score for each of these rows. Lower is better."""

    def classes(self) -> Ints:
        """For a scorer with a `partition`, a number for each row. Equal numbers score alike."""
        raise NotImplementedError


class RoomScorer(Scorer):
    """A scorer that counts how many instances the request's filters let each node take."""

    depends_on = Dependency.ANYTHING

    def __init__(self, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> None:
        super().__init__(cell, demand)
        self._filters = filters


class RoomForAll(RoomScorer):
    """The `same` domain with room for all instances first, as the first one settles the domain."""

    name = "room for all instances"

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return bool(requirements.same)

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        is_first_of_many = demand.instances > 1 and demand.anchor is None
        return (cls(cell, demand, filters),) if is_first_of_many else ()

    def scores(self, rows: Ints) -> Scores:
        cell, demand = self.cell, self.demand
        room = capacity.in_domain(cell, demand, capacity.slots(cell, demand, self._filters))
        return -np.minimum(room[rows], demand.instances)


class NotSuspect(Scorer):
    name = "suspect nodes"
    depends_on = Dependency.FAILURES

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        return (cls(cell, demand),) if cell.suspects else ()

    def scores(self, rows: Ints) -> Scores:
        return np.isin(rows, [each.row for each in self.cell.suspects.values()])


class NotInTheWay(Scorer):
    """Puts last the nodes where a booking or a planned drain would end preemptible work."""

    name = "bookings and planned drains"
    depends_on = Dependency.HOLD

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return requirements.preemptible

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        return (cls(cell, demand),) if cell.timelines.booked or cell.planned else ()

    def scores(self, rows: Ints) -> Scores:
        cell, claims = self.cell, self.demand.requirements.claims
        until = reservations.ends_at(cell, self.demand)
        is_clear = NoDrainPlanned(cell, until).mask()
        if claims and cell.timelines.booked:
            is_clear &= NotBooked(cell, claims, reservations.BOOKINGS_ONLY, until).mask()
        return ~is_clear[rows]


class RecentFailures(Scorer):
    """The fewest recent failures of the request first, and the node of the latest last."""

    name = "recent failures"
    depends_on = Dependency.FAILURES

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        failures = demand.request.failures
        return (cls(cell, demand),) if failures and failures.by_node else ()

    def scores(self, rows: Ints) -> Scores:
        failures = self.demand.request.failures
        by_node = failures.by_node if failures else {}
        counts, latest = np.zeros(self.table.size, np.int64), next(reversed(by_node))
        for name, count in by_node.items():
            if node := self.cell.nodes.get(name):
                counts[node.row] = _WORST if name == latest else count
        return counts[rows]


class Spread(Scorer):
    """The domain with the fewest of the group's instances first, and unlabelled nodes last."""

    depends_on = Dependency.GROUP | Dependency.NODE

    def __init__(self, cell: Cell, demand: Demand, labels: tuple[str, ...]) -> None:
        super().__init__(cell, demand)
        self.name = f"spread over {labels[-1]}"
        self._labels = labels  # This level's, after those of the levels above.
        self.partition = ("spread", labels)
        if cell.groups.is_first(demand.request):
            self.key = self.partition

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return bool(requirements.spread)

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        return [cls(cell, demand, labels) for labels in demand.requirements.spread_labels]

    def scores(self, rows: Ints) -> Scores:
        codes = self.classes()
        if self.key:
            return np.where(codes.take(rows), 0, _WORST)
        counts = self.cell.groups.in_domains(self.demand.request.group, self._labels, codes).copy()
        counts[0] = _WORST
        return counts.take(codes.take(rows))

    def classes(self) -> Ints:
        return self.table.for_layout(self.partition, self._domains)

    def _domains(self) -> Ints:
        """A code for each row's domain, which is 0 if it lacks this level's label."""
        is_labelled = self.table.label(self._labels[-1]).read() > 0
        return np.where(is_labelled, self.table.domains(self._labels) + 1, 0)


class PathScorer(Scorer):
    """A scorer for each network need that it `ranks`."""

    def __init__(self, cell: Cell, demand: Demand, need: Need) -> None:
        super().__init__(cell, demand)
        self.need = need

    @staticmethod
    @abstractmethod
    def ranks(need: Need) -> bool: ...

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return any(map(cls.ranks, requirements.network))

    @classmethod
    def dependencies(cls, requirements: Requirements) -> Dependency:
        return path_dependencies(requirements)

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        return [cls(cell, demand, need) for need in demand.requirements.network if cls.ranks(need)]


class NearCaller(PathScorer):
    """The shortest round trip from a resolve's caller first, and unmeasured nodes last."""

    name = "nearness to the caller"

    @staticmethod
    def ranks(need: Need) -> bool:
        return need.inbound

    def scores(self, rows: Ints) -> Scores:
        return self.cell.paths.nearness(self.need)[rows]


class PreferRtt(PathScorer):
    name = "prefer_rtt_ms"

    @staticmethod
    def ranks(need: Need) -> bool:
        return not need.inbound and need.perf.prefer_rtt_ms is not None

    def scores(self, rows: Ints) -> Scores:
        return ~(self.cell.paths.paths(self.need).rtt[rows] <= self.need.perf.given[self.name])


class Prefer(Scorer):
    """The highest sum of the weights of the preferences that a node meets first."""

    name = "prefer"
    depends_on = Dependency.NODE

    def __init__(self, cell: Cell, demand: Demand) -> None:
        super().__init__(cell, demand)
        self.key = self.partition = demand.requirements.prefer

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return bool(requirements.prefer)

    def scores(self, rows: Ints) -> Scores:
        return self.classes().take(rows)

    def classes(self) -> Ints:
        return self.table.for_layout(self.key, self._evaluate)

    def _evaluate(self) -> Scores:
        prefer = self.demand.requirements.prefer
        met = (Constraint(self.cell, condition).mask() * weight for condition, weight in prefer)
        return -sum(met, np.zeros(self.table.size, np.int64))
