"""Filters on whether a node is open to a request at all."""

from collections.abc import Sequence

import numpy as np

from scheduler.events.errors import quote
from scheduler.filters.base import Filter
from scheduler.model.entities import Hold, Node
from scheduler.model.table import Ints, Mask, Table


class Ready(Filter):
    name = "ready"

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._column = table.column("ready", table.layout, self.passes, False)

    def passes(self, node: Node) -> bool:
        return node.mode == "ready" and not node.down

    def mask(self) -> Mask:
        return self._column.read()

    def complaint(self, rows: Ints) -> str:
        return "are " + " or ".join(sorted({self.table.node(row).status for row in rows}))

    def advice(self, node: Node) -> str:
        return f"bring {node.id} back up" if node.down else f"uncordon {node.id}"


class Untainted(Filter):
    """All taints at once, so that a request's filters do not change when a new taint appears."""

    name = "taint"

    def __init__(self, table: Table, tolerations: tuple[str, ...]) -> None:
        super().__init__(table)
        self._tolerated = frozenset(tolerations)
        self._column = table.column(("taints", tolerations), table.layout, self.passes, False)

    def passes(self, node: Node) -> bool:
        return node.fingerprint.taints <= self._tolerated

    def mask(self) -> Mask:
        return self._column.read()

    def complaint(self, rows: Ints) -> str:
        return "have a taint"

    def parts(self) -> Sequence[Filter]:
        rows: dict[str, list[int]] = {}
        for row in np.flatnonzero(self.table.present() & ~self.mask()).tolist():
            for taint in self.table.node(row).fingerprint.taints - self._tolerated:
                rows.setdefault(taint, []).append(row)
        return [Taint(self.table, taint, tainted) for taint, tainted in rows.items()]


class Taint(Filter):
    def __init__(self, table: Table, taint: str, rows: list[int]) -> None:
        super().__init__(table)
        self.name = f"taint:{taint}"
        self._taint, self._rows = taint, rows

    def passes(self, node: Node) -> bool:
        return self._taint not in node.fingerprint.taints

    def mask(self) -> Mask:
        mask = np.ones(self.table.size, np.bool_)
        mask[self._rows] = False
        return mask

    def complaint(self, rows: Ints) -> str:
        return f"have the taint {self._taint}"

    def suggest(self, node: Node) -> object:
        return self._taint

    def advice(self, node: Node) -> str:
        return f"add {quote(self._taint)} to tolerations"


class NotHeld(Filter):
    name = "held"

    def __init__(self, table: Table, hold: Hold) -> None:
        super().__init__(table)
        self._hold = hold

    def passes(self, node: Node) -> bool:
        return node not in self._hold.nodes

    def mask(self) -> Mask:
        mask = self.mask_when_empty()
        mask[[node.row for node in self._hold.nodes]] = False
        return mask

    def mask_when_empty(self) -> Mask:
        return np.ones(self.table.size, np.bool_)

    def complaint(self, rows: Ints) -> str:
        return f"are held for {self._hold.waiter.id}"

    def advice(self, node: Node) -> str:
        return f"raise priority above {self._hold.waiter.priority}"
