"""The few nodes that a series of choices with the same scorers has to compare.

Take `spread` over 100 racks, and `prefer` for one kind of disk. The scorers then see only 200
classes of node, and within a class the strategy's cost decides. So the cheapest node of each class
is enough to find the best of all. The second cheapest shows whether the strategy had a say.
"""

from collections.abc import Sequence
from math import inf

import numpy as np

from scheduler.model.change_log import Cursor
from scheduler.model.table import Floats, Ints, NodeTable
from scheduler.policy.scorers.preferences import Scorer

_PER_CLASS = 2
_WORTHWHILE_SERIES = 64  # Sorting all rows into classes takes as long as a dozen plain choices.
_MOST_CHANGES = 4  # Between two choices of a series. After more, a plain choice is quicker.


class Finalists:
    """For one score cache, and one list of scorers that all have a `partition`."""

    def __init__(self, table: NodeTable) -> None:
        self._table, self._cursor = table, Cursor(table.changes)
        self._costs: Floats | None = None
        self._layout = -1
        self._series = 0  # Choices in a row, with few changes between them.
        self._classes: _Classes | None = None

    def rows(self, costs: Floats, scorers: Sequence[Scorer]) -> Ints:
        """Rows that fit, in order, among which the choice is the same as among all that fit."""
        changed, layout = self._cursor.advance()[0], self._table.layout.end
        is_comparable = costs is self._costs and layout == self._layout
        if changed is None or not is_comparable or len(set(changed)) > _MOST_CHANGES:
            self._costs, self._layout, self._series, self._classes = costs, layout, 0, None
        elif self._classes:
            for row in changed:
                self._classes.update(row, costs.item(row))
        elif self._series < _WORTHWHILE_SERIES:
            self._series += 1
        else:
            self._classes = _Classes(costs, [each.classes() for each in scorers])
        return self._classes.finalists() if self._classes else (costs < inf).nonzero()[0]


class _Classes:
    """The rows by class, and the cheapest of each class that fit. A tie goes to the lowest row."""

    def __init__(self, costs: Floats, labels: list[Ints]) -> None:
        self._costs = costs.copy()
        self._by_class = np.lexsort(labels)  # It is stable, so each class is in order of row.
        is_first = np.zeros(len(costs), np.bool_)
        for each in labels:
            is_first[1:] |= np.diff(each[self._by_class]) != 0
        self._bounds = np.array([0, *is_first.nonzero()[0], len(costs)])
        self._class_of = np.empty(len(costs), np.int64)
        self._class_of[self._by_class] = in_order = is_first.cumsum()
        cheapest_first = np.lexsort((costs, self._class_of))
        places = np.arange(len(costs)) - self._bounds[in_order]
        self._is_finalist = np.zeros(len(costs), np.bool_)
        self._is_finalist[cheapest_first[places < _PER_CLASS]] = True
        self._is_finalist &= costs < inf
        self._finalists: Ints | None = None

    def finalists(self) -> Ints:
        if self._finalists is None:
            self._finalists = self._is_finalist.nonzero()[0]
        return self._finalists

    def update(self, row: int, cost: float) -> None:
        before, self._costs[row] = self._costs.item(row), cost
        if cost == before or (cost < before) == self._is_finalist.item(row):
            return  # A finalist has got better, or another row has got worse.
        number = self._class_of.item(row)
        members = self._by_class[self._bounds.item(number) : self._bounds.item(number + 1)]
        costs = self._costs[members]
        self._is_finalist[members], self._finalists = False, None
        for _ in range(_PER_CLASS):
            if costs[best := costs.argmin()] < inf:
                self._is_finalist[members[best]], costs[best] = True, inf
