"""The filter on nodes that keep failing a request."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from msgspec.structs import replace

from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Ints, Mask
from scheduler.policy import capacity
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, MaskFilter, Refusal, Remedy, Retry
from scheduler.policy.rules import Dependency

SET_ASIDE_AFTER = 2  # Failures on a node, with no success there in between.


class NotFailing(MaskFilter):
    """Sets aside the nodes that keep failing a request, if other nodes could ever serve it."""

    name = "failing"
    depends_on = Dependency.FAILURES
    admits_only = True

    def __init__(self, cell: Cell, mask: Mask) -> None:
        super().__init__(cell)
        self._mask = mask

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        request = demand.request
        counts = request.failures.by_node.items() if request.failures else ()
        nodes = [cell.nodes.get(name) for name, count in counts if count >= SET_ASIDE_AFTER]
        if not any(nodes):
            return ()
        mask = np.ones(cell.table.size, np.bool_)
        mask[[node.row for node in nodes if node]] = False
        if request.is_gang:
            steady = [each for each in filters if not each.spans_nodes]
            slots = capacity.slots(cell, replace(demand, within=mask), steady, empty=True)
            room = capacity.in_domain(cell, demand, slots)
            # The members that a search has put on such nodes would have to fit elsewhere too.
            size = len(request.pending) + cell.groups.own_counts(request)[~mask].sum()
            could_serve = room.max() >= size or not request.pending
        else:
            could_serve = cell.table.all_of([mask, *[f.mask_when_empty() for f in filters]]).any()
        return (cls(cell, mask),) if could_serve else ()

    def mask(self) -> Mask:
        return self._mask

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        # The filter stops applying once the other nodes could no longer serve the request.
        subjects = [("failures", demand.request.id), Dependency.NODE, Dependency.PATHS]
        return Retry(dict.fromkeys(subjects, 0), self._mask)

    def refusal(self, rows: Ints) -> Refusal:
        return Refusal("have failed it again and again")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        return Remedy(f"mend {node.id} and update the request")
