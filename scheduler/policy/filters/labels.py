"""Filters on a node's labels."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from heapq import nsmallest
from typing import Self

import numpy as np
from msgspec.structs import replace

from scheduler.events import inbound
from scheduler.events.errors import clip, quote
from scheduler.events.quantities import read_number
from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Ints, Mask
from scheduler.policy.demand import Demand
from scheduler.policy.filters.base import Filter, Remedy
from scheduler.policy.rules import Dependency, Watches
from scheduler.specs.conditions import Condition, parse_condition
from scheduler.specs.requests import Requirements

_LONGEST_SUGGESTION = 255


class Constraint(Filter):
    depends_on = Dependency.NODE

    def __init__(self, cell: Cell, condition: Condition) -> None:
        super().__init__(cell)
        self.name = f"constraint:{condition.label}"
        self._condition = condition

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return bool(requirements.constraints)

    @classmethod
    def build(cls, cell: Cell, requirements: Requirements) -> Iterable[Self]:
        return [cls(cell, condition) for condition in requirements.constraints]

    @property
    def key(self) -> Hashable:
        return self._condition

    def passes(self, node: Node) -> bool:
        return self._condition.holds(node.fingerprint.labels.get(self._condition.label))

    def mask(self) -> Mask:
        return self.table.for_layout(self._condition, self._evaluate)

    def complaint(self, rows: Ints) -> str:
        return f"fail {self._condition}"

    def detail(self, rows: Ints) -> str:
        column = self.table.label(self._condition.label)
        found = [column.values[code] for code in np.unique(column.read()[rows]).tolist()]
        # By value, since the codes depend on when the column was read.
        values = nsmallest(4, found, key=lambda value: (value is not None, value))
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

    def remedy(self, node: Node, demand: Demand) -> Remedy | None:
        """Allowing a value is tried as allowing only that, which opens the fewest nodes."""
        label, value, text = self._condition.label, self.suggest(node), self.advice(node)
        if text.startswith("compare"):
            return None
        allowed = []
        # Which nodes are allowed decides the skew, and where running instances may stay.
        is_plain = not (demand.requirements.spread or demand.request.allocations)
        if is_plain and isinstance(value, str) and quote(value) == f'"{value}"':
            allowed = [parse_condition(inbound.Constraint(label, "==", value), "constraints")]
        else:
            text = f"drop the constraint on {label}"

        def relaxed(wanted: Requirements) -> Requirements:
            others = [each for each in wanted.constraints if each.label != label]
            return replace(wanted, constraints=(*others, *allowed))

        return Remedy(text, relaxed)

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


class Same(Filter):
    """Keeps a request's instances on one value of a label, once the first has chosen it."""

    depends_on = Dependency.INSTANCES | Dependency.NODE

    def __init__(self, cell: Cell, label: str, owner: str, anchor: Node | None) -> None:
        super().__init__(cell)
        self._owner = owner
        self.name = f"same:{label}"
        self._label = label
        self._value = anchor.fingerprint.labels.get(label) if anchor else None
        wanted = () if self._value is None else (self._value,)
        self._test = Constraint(cell, Condition(label, "==" if wanted else "exists", wanted))

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return bool(requirements.same)

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: Sequence[Filter]) -> Iterable[Self]:
        anchor = demand.anchor
        return [cls(cell, label, demand.request.id, anchor) for label in demand.requirements.same]

    def passes(self, node: Node) -> bool:
        return self._test.passes(node)

    def mask(self) -> Mask:
        return self._test.mask()

    @property
    def key(self) -> Hashable:
        return self._test.key

    def judge(self) -> Callable[[Node], bool]:
        return self._test.passes

    def watches(self) -> Watches:
        return {("request", self._owner): 0}  # That also fires if one of its nodes is redefined.

    def complaint(self, rows: Ints) -> str:
        if self._value is None:
            return f"lack the label {self._label}"
        return f"are outside {self._label} {clip(self._value)}, where the other instances are"

    def advice(self, node: Node) -> str:
        return f"drop {self._label} from same"

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        return Remedy(
            self.advice(node),
            lambda r: replace(r, same=tuple([n for n in r.same if n != self._label])),
        )
