"""Groups the nodes by the filters that they fail, for `blocked` and `fixes` in `pending`."""

from collections.abc import Sequence
from functools import reduce
from operator import attrgetter, or_
from typing import NamedTuple, cast

import numpy as np

from scheduler.events.outbound import Blocked, Fix
from scheduler.model.entities import Node
from scheduler.model.table import Ints, Mask, NodeTable
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, Remedy
from scheduler.specs.derived import derived

MOST_ROWS = 32
MOST_FIXES = 8
_TIE_BREAKER = 1e-6
# With more possible codes than this for each row, the codes that are in use are renumbered.
_MOST_CODES = 64
# The most bytes of filter names in `blocked`, and again in `fixes`. It bounds the event's size.
_NAME_BUDGET = 64 * 1024


class Combination(NamedTuple):
    """The nodes that fail exactly these filters."""

    names: tuple[str, ...]
    nodes: int
    code: int


class NearestMiss(NamedTuple):
    """A minimal combination, with the node in it that misses by least."""

    combination: Combination
    node: Node
    remedies: dict[Filter, Remedy]  # For each filter that the node fails.

    def needed(self) -> dict[Filter, Remedy]:
        """The remedies that it needs. If several shorten `run_for`, the shortest is enough."""
        timed = [each for each, remedy in self.remedies.items() if each.is_timed and remedy.value]
        timed.sort(key=lambda each: cast(int, self.remedies[each].value))
        return {each: remedy for each, remedy in self.remedies.items() if each not in timed[1:]}


class _Grouped(NamedTuple):
    codes: Ints  # For each row, the code of its combination.
    combinations: list[Combination]


class Histogram:
    """The filters' verdicts on all nodes. They are lazy, so read them before the cell changes."""

    def __init__(self, table: NodeTable, filters: Sequence[Filter]) -> None:
        self.table, self._filters = table, filters
        self._rows = table.present()
        self.nodes = int(np.count_nonzero(self._rows))

    @derived
    def failures(self) -> dict[str, list[tuple[Filter, Mask]]]:
        found: dict[str, list[tuple[Filter, Mask]]] = {}
        parts = [part for each in self._filters for part in each.parts()]
        for each in sorted(parts, key=attrgetter("name")):
            failing = self._rows & ~each.mask()
            if np.count_nonzero(failing):
                found.setdefault(each.name, []).append((each, failing))
        return found

    @property
    def combinations(self) -> list[Combination]:
        return self._grouped.combinations

    def among(self, rows: Mask) -> "Histogram":
        """The same verdicts, on only these nodes."""
        if (nodes := int(np.count_nonzero(rows))) == self.nodes:
            return self
        found = Histogram(self.table, self._filters)
        found.nodes, found._rows, found.failures = nodes, rows, self.failures
        return found

    @derived
    def _grouped(self) -> _Grouped:
        bits = {
            name: reduce(or_, [mask for _, mask in each]) for name, each in self.failures.items()
        }
        codes, bound = self._rows.astype(np.int64), 2
        for failing in bits.values():
            codes, bound = codes * 2 + failing, bound * 2
            if bound > _MOST_CODES * len(codes):
                used, codes = np.unique(codes, return_inverse=True)
                bound = len(used)
        counts = np.bincount(codes)
        examples = np.empty_like(counts)
        examples[codes] = np.arange(len(codes))
        combinations = []
        for code in counts.nonzero()[0].tolist():
            if self._rows[row := examples.item(code)]:
                names = tuple([name for name, failing in bits.items() if failing[row]])
                combinations.append(Combination(names, counts.item(code), code))
        return _Grouped(
            codes, sorted(combinations, key=lambda c: (-c.nodes, len(c.names), c.names))
        )

    @property
    def passing(self) -> int:
        return sum(each.nodes for each in self.combinations if not each.names)

    def lasting(self) -> list[tuple[Filter, Mask]]:
        """Each filter with the rows that would fail it even if empty. The most rows come first."""
        found = [
            (each, failing & ~each.mask_when_empty())
            for entries in self.failures.values()
            for each, failing in entries
        ]
        found = [(each, rows) for each, rows in found if rows.any()]
        return sorted(found, key=lambda entry: -np.count_nonzero(entry[1]))

    def rows(self, combination: Combination) -> Ints:
        return np.flatnonzero(self._grouped.codes == combination.code)

    def blocked(self) -> list[Blocked]:
        shown = _within_budget(self.combinations[:MOST_ROWS])
        if rest := self.nodes - sum(each.nodes for each in shown):
            named = [Blocked(list(each.names), each.nodes) for each in shown if each.names]
            return [*named, Blocked([], rest + sum(each.nodes for each in shown if not each.names))]
        return [Blocked(list(each.names), each.nodes) for each in shown]

    def misses(self, demand: Demand) -> list[NearestMiss]:
        """The smallest sets of filters to relax. There are none if some node passes already."""
        if self.passing:
            return []
        minimal: list[Combination] = []
        for each in sorted(self.combinations, key=lambda c: len(c.names)):
            if not any(set(smaller.names) <= set(each.names) for smaller in minimal):
                minimal.append(each)
                if len(minimal) == MOST_FIXES:
                    break
        return [self._nearest_miss(each, demand) for each in _within_budget(minimal)]

    def _nearest_miss(self, combination: Combination, demand: Demand) -> NearestMiss:
        rows = self.rows(combination)
        involved = [entry for name in combination.names for entry in self.failures[name]]
        closeness = np.zeros(len(rows))
        for each, _ in involved:
            if (values := each.closeness()) is not None:
                closeness += values[rows]
            if (values := each.resemblance()) is not None:
                closeness += values[rows] * _TIE_BREAKER
        node = self.table.node(rows[closeness.argmax()])
        remedies = {each: each.remedy(node, demand) for each, fails in involved if fails[node.row]}
        return NearestMiss(combination, node, remedies)


def as_fix(miss: NearestMiss, fit: int) -> Fix:
    values = ((each.name, remedy.value) for each, remedy in miss.remedies.items())
    suggest = {
        name: value for name, value in values if value is not None and len(str(value)) < 8192
    }
    return Fix(list(miss.combination.names), miss.combination.nodes, suggest, fit)


def _within_budget(combinations: list[Combination]) -> list[Combination]:
    spent = 0
    for i, each in enumerate(combinations):
        spent += sum(len(name.encode()) for name in each.names)
        if spent > _NAME_BUDGET:
            return combinations[:i]
    return combinations
