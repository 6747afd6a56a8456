"""The filter on suspect nodes, which take one new instance at a time."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Ints, Mask
from scheduler.policy.demand import Demand
from scheduler.policy.filter import MANY, Filter, MaskFilter, Refusal, Remedy, Retry
from scheduler.policy.rules import Dependency


class NotPaused(MaskFilter):
    """Refuses a suspect node during its pause, and while an instance is on trial there."""

    name = "suspect"
    depends_on = Dependency.FAILURES
    admits_only = True

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self._slots = np.full(self.table.size, MANY)
        for node in cell.suspects.values():
            self._slots[node.row] = node.takes_a_trial

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        return (cls(cell),) if cell.suspects and demand.minds_pauses else ()

    def mask(self) -> Mask:
        return self._slots > 0

    def slots(self, *, empty: bool) -> Ints:
        return self._slots

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        return Retry({Dependency.NODE: 0}, self.mask())

    def refusal(self, rows: Ints) -> Refusal:
        return Refusal("are suspect", "work keeps failing there, so each waits between tries")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        return Remedy(f"mend {node.id} and uncordon it", waives=True)
