"""Filters on whether a node is open to a request at all."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Self

import numpy as np
from msgspec.structs import replace

from scheduler.events.errors import clip, quote
from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Ints, Mask
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, Refusal, Remedy
from scheduler.policy.rules import Dependency
from scheduler.specs.requests import Requirements

_REASONS_READ = 64


class Ready(Filter):
    name = "ready"
    depends_on = Dependency.NODE
    admits_only = True

    @property
    def key(self) -> Hashable:
        return self.name

    def passes(self, node: Node) -> bool:
        return node.mode == "ready" and not node.down

    def mask_when_empty(self) -> Mask:
        """A node passes if its cordons have an end, since waiting is then enough."""
        return self.table.column("will open", self.table.layout, self._will_open, False)

    def _will_open(self, node: Node) -> bool:
        in_effect = self.cell.cordons.get(node.id)
        begun = [c for c in self.cell.closures(node.id) if c is in_effect or c.start_at is None]
        return not node.down and all(each.until is not None for each in begun)

    def refusal(self, rows: Ints) -> Refusal:
        nodes = [self.table.node(row) for row in rows]
        statuses = " or ".join(sorted({node.status for node in nodes}))
        cordons = (self.cell.cordons.get(node.id) for node in nodes[:_REASONS_READ])
        remarks = sorted({each.remark for each in cordons if each} - {""})
        return Refusal(f"are {statuses}", clip("; ".join(remarks), 200))

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        steps = [f"bring {node.id} back up"] if node.down else []
        if node.mode != "ready":
            steps.append(f"uncordon {node.id}")
        return Remedy(" and ".join(steps), waives=True)


class Untainted(Filter):
    """Tests all taints at once, so that a new taint changes no request's filters."""

    name = "taint"
    depends_on = Dependency.NODE

    def __init__(self, cell: Cell, tolerations: tuple[str, ...]) -> None:
        super().__init__(cell)
        self._tolerated = frozenset(tolerations)

    @classmethod
    def build(cls, cell: Cell, requirements: Requirements) -> Iterable[Self]:
        return (cls(cell, requirements.tolerations),)

    @property
    def key(self) -> Hashable:
        return self.name, self._tolerated

    def passes(self, node: Node) -> bool:
        return node.fingerprint.taints <= self._tolerated

    def refusal(self, rows: Ints) -> Refusal:
        return Refusal("have a taint")

    def parts(self) -> Sequence[Filter]:
        rows: dict[str, list[int]] = {}
        for row in np.flatnonzero(self.table.present() & ~self.mask()).tolist():
            for taint in self.table.node(row).fingerprint.taints - self._tolerated:
                rows.setdefault(taint, []).append(row)
        return [Taint(self.cell, taint, tainted) for taint, tainted in rows.items()]


class Taint(Filter):
    """One taint that the request does not tolerate. `Untainted.parts` makes these."""

    def __init__(self, cell: Cell, taint: str, rows: list[int]) -> None:
        super().__init__(cell)
        self.name = f"taint:{taint}"
        self._taint, self._rows = taint, rows

    def passes(self, node: Node) -> bool:
        return self._taint not in node.fingerprint.taints

    def mask(self) -> Mask:
        mask = np.ones(self.table.size, np.bool_)
        mask[self._rows] = False
        return mask

    def refusal(self, rows: Ints) -> Refusal:
        return Refusal(f"have the taint {self._taint}")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        return Remedy(
            f"add {quote(self._taint)} to tolerations",
            self._taint,
            lambda wanted: replace(wanted, tolerations=(*wanted.tolerations, self._taint)),
        )
