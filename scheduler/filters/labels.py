"""Filters on a node's labels."""

import numpy as np

from scheduler.events.errors import clip, quote
from scheduler.events.quantities import read_number
from scheduler.filters.base import Filter
from scheduler.model.entities import Node
from scheduler.model.table import Ints, Mask, Table
from scheduler.specs.conditions import Condition

_LONGEST_SUGGESTION = 255


class Constraint(Filter):
    def __init__(self, table: Table, condition: Condition) -> None:
        super().__init__(table)
        self.name = f"constraint:{condition.label}"
        self._condition = condition
        self._cached: tuple[int, Mask] | None = None

    def passes(self, node: Node) -> bool:
        return self._condition.holds(node.fingerprint.labels.get(self._condition.label))

    def mask(self) -> Mask:
        if self._cached is None or self._cached[0] != self.table.layout.end:
            self._cached = (self.table.layout.end, self._evaluate())
        return self._cached[1]

    def _evaluate(self) -> Mask:
        condition = self._condition
        column = self.table.label(condition.label)
        codes = column.read()
        if condition.op in ("==", "in", "!=", "not-in"):
            # Pinning to one of 50,000 node ids should not test them all.
            verdicts = np.full(len(column.values), condition.holds(None))
            verdicts[[column.codes[v] for v in condition.values if v in column.codes]] ^= True
        else:
            verdicts = np.array([condition.holds(value) for value in column.values])
        return verdicts[codes]

    def complaint(self, rows: Ints) -> str:
        return f"fail {self._condition}"

    def detail(self, rows: Ints) -> str:
        column = self.table.label(self._condition.label)
        values = [column.values[code] for code in np.unique(column.read()[rows])[:4]]
        shown = ["no such label" if value is None else clip(value, 30) for value in values]
        return f"found {', '.join(shown[:3])}{', ...' * (len(shown) > 3)}"

    def suggest(self, node: Node) -> object:
        value = node.fingerprint.labels.get(self._condition.label)
        return value if value is not None and len(value) <= _LONGEST_SUGGESTION else None

    def advice(self, node: Node) -> str:
        label = self._condition.label
        value = node.fingerprint.labels.get(label)
        if value is not None and self._condition.op[0] in "<>" and read_number(value) is None:
            return f'compare {label} with the op "version", as {quote(value)} is not a quantity'
        return (
            f"drop the constraint on {label}" if value is None else f"allow {label} {quote(value)}"
        )


class Same(Filter):
    """Keeps a request's instances on one value of a label, once the first has chosen it."""

    def __init__(self, table: Table, label: str, anchor: Node | None) -> None:
        super().__init__(table)
        self.name = f"same:{label}"
        self._label = label
        self._value = anchor.fingerprint.labels.get(label) if anchor else None
        wanted = () if self._value is None else (self._value,)
        self._test = Constraint(table, Condition(label, "==" if wanted else "exists", wanted))

    def passes(self, node: Node) -> bool:
        return self._test.passes(node)

    def mask(self) -> Mask:
        return self._test.mask()

    def complaint(self, rows: Ints) -> str:
        if self._value is None:
            return f"lack the label {self._label}"
        return f"are outside {self._label} {clip(self._value)}, where the other instances are"

    def advice(self, node: Node) -> str:
        return f"drop {self._label} from same"
