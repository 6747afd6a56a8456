"""The interface of a filter."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from scheduler.model.entities import Node
from scheduler.model.table import Floats, Ints, Mask, Table


class Filter(ABC):
    """A new filter needs a `name`, `passes` and `complaint`. The rest adds speed or detail."""

    name: str  # As it appears in `blocked` and `fixes`. Filters of one name are reported as one.

    def __init__(self, table: Table) -> None:
        self.table = table

    @abstractmethod
    def passes(self, node: Node) -> bool: ...

    @abstractmethod
    def complaint(self, rows: Ints) -> str:
        """Completes "3 nodes ..." for these failing rows, as in "lack memory"."""

    def mask(self) -> Mask:
        """`passes` for every row. The caller does not change it."""
        return np.array([node is not None and self.passes(node) for node in self.table.nodes])

    def mask_when_empty(self) -> Mask:
        """`mask` as it would be if no other request held anything."""
        return self.mask()

    def parts(self) -> Sequence["Filter"]:
        """The filters to name in an explanation, when this one stands for several."""
        return (self,)

    def detail(self, rows: Ints) -> str:
        """The figures behind the complaint, as in "asked 8GiB, most free 6GiB"."""
        return ""

    def closeness(self) -> Floats | None:
        """From 0 to 1 for each row: how nearly it passes."""
        return None

    def suggest(self, node: Node) -> object:
        """The value with which a request would pass on this node, if there is one."""
        return None

    def advice(self, node: Node) -> str:
        """What a person could do so that this node passes."""
        return f"relax {self.name}"


class MaskFilter(Filter):
    """A filter that judges all nodes at once, because each verdict depends on other nodes."""

    @abstractmethod
    def mask(self) -> Mask: ...

    def passes(self, node: Node) -> bool:
        return bool(self.mask()[node.row])
