"""Filters on how a group's instances are spread."""

import numpy as np

from scheduler.filters.base import Filter, MaskFilter
from scheduler.model.cell import Cell
from scheduler.model.entities import Node, Request
from scheduler.model.table import Ints, Mask


class MaxPerNode(Filter):
    name = "max_per_node"

    def __init__(self, cell: Cell, request: Request, most: int) -> None:
        super().__init__(cell.table)
        self._cell, self._request, self._most = cell, request, most
        self._counts = cell.census(request.group)

    def passes(self, node: Node) -> bool:
        return int(self._counts[node.row]) < self._most

    def mask(self) -> Mask:
        return self._counts < self._most

    def mask_when_empty(self) -> Mask:
        return self._cell.count_by_node([self._request]) < self._most

    def complaint(self, rows: Ints) -> str:
        return f"have reached max_per_node {self._most}"

    def suggest(self, node: Node) -> object:
        return int(self._counts[node.row]) + 1

    def advice(self, node: Node) -> str:
        return f"raise max_per_node to {self.suggest(node)}"


class MaxSkew(MaskFilter):
    """A label's value may not get further ahead of the emptiest value than `max_skew`."""

    def __init__(self, cell: Cell, request: Request, label: str, most: int, counted: Mask) -> None:
        super().__init__(cell.table)
        self.name = f"spread:{label}"
        self._cell, self._request, self.label, self._most = cell, request, label, most
        self._codes = cell.table.label(label).read()
        self._counted = counted & (self._codes > 0)
        self._skew = self._skew_after_placing(cell.census(request.group))

    def _skew_after_placing(self, counts: Ints) -> Ints:
        codes = self._codes
        totals = np.bincount(codes, counts * self._counted).astype(np.int64)
        per_row: Ints = totals[codes]
        fewest = per_row[self._counted].min() if self._counted.any() else 0
        return per_row + 1 - fewest

    def excess(self, node: Node) -> int:
        return int(self._skew[node.row]) - self._most

    def mask(self) -> Mask:
        return (self._skew <= self._most) & (self._codes > 0)

    def mask_when_empty(self) -> Mask:
        skew = self._skew_after_placing(self._cell.count_by_node([self._request]))
        return (skew <= self._most) & (self._codes > 0)

    def complaint(self, rows: Ints) -> str:
        if not self._codes[rows].any():
            return f"lack the label {self.label}"
        return f"exceed max_skew {self._most} over {self.label}"

    def suggest(self, node: Node) -> object:
        return int(self._skew[node.row]) if self._codes[node.row] else None

    def advice(self, node: Node) -> str:
        skew = self.suggest(node)
        return f"raise max_skew to {skew}" if skew else f"give {node.id} the label {self.label}"
