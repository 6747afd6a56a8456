"""Filters on a node's labels."""

from collections.abc import Hashable, Iterable, Sequence
from heapq import nsmallest
from itertools import islice
from typing import Self

import numpy as np
from msgspec.structs import replace

from scheduler.events import inbound
from scheduler.events.errors import clip, near_spelling, quote
from scheduler.events.quantities import read_number
from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Floats, Ints, Mask
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, Refusal, Remedy, Retry
from scheduler.policy.rules import Dependency
from scheduler.specs.conditions import Condition, parse_condition
from scheduler.specs.requests import Requirements

_LONGEST_SUGGESTION = 255
_NODES_READ_FOR_LABELS = 256


class Constraint(Filter):
    depends_on = Dependency.NODE

    def __init__(self, cell: Cell, condition: Condition) -> None:
        super().__init__(cell)
        self.name = f"constraint:{condition.label}"
        self._condition = condition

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

    def refusal(self, rows: Ints) -> Refusal:
        column = self.table.label(self._condition.label)
        found = [column.values[code] for code in np.unique(column.read()[rows]).tolist()]
        # By value, since the codes depend on when the column was read.
        values = nsmallest(4, found, key=lambda value: (value is not None, value))
        shown = ["no such label" if value is None else clip(value, 30) for value in values]
        figures = f"found {', '.join(shown[:3])}{', ...' if len(shown) > 3 else ''}"
        return Refusal(f"fail {self._condition}", figures)

    def lasting_refusal(self, rows: Ints) -> str:
        return f"fail the constraint {self._condition}"

    def why_no_node_passes(self) -> str:
        label = self._condition.label
        if self._values():
            problem, meant = f"no node meets the constraint {self._condition}", self._meant()
        else:
            nodes = islice(filter(None, self.table.nodes), _NODES_READ_FOR_LABELS)
            labels = {name for node in nodes for name in node.fingerprint.labels}
            problem, meant = f"no node has the label {label}", near_spelling(label, labels)
        return problem + (f" (did you mean {quote(meant)}?)" if meant else "")

    def resemblance(self) -> Floats | None:
        if (meant := self._meant()) is None:
            return None
        column = self.table.label(self._condition.label)
        return np.where(column.read() == column.codes[meant], 1.0, 0.0)

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        """Advice to allow a value is tested with only that value, which opens the fewest nodes."""
        label = self._condition.label
        value = node.fingerprint.labels.get(label)
        suggested = value if len(value or "") <= _LONGEST_SUGGESTION else None
        if value is not None and self._condition.op[0] in "<>" and read_number(value) is None:
            text = f'compare {label} with the op "version", as {quote(value)} is not a quantity'
            return Remedy(text, suggested)
        text, allowed = f"drop the constraint on {label}", []
        # Which nodes are allowed decides the skew, and where running instances may stay.
        is_plain = not (demand.requirements.spread or demand.request.allocations)
        if is_plain and suggested is not None and quote(suggested) == f'"{suggested}"':
            text = f"allow {label} {quote(suggested)}"
            allowed = [parse_condition(inbound.Constraint(label, "==", suggested), "constraints")]

        def relaxed(wanted: Requirements) -> Requirements:
            others = [each for each in wanted.constraints if each.label != label]
            return replace(wanted, constraints=(*others, *allowed))

        return Remedy(text, suggested, relaxed)

    def _values(self) -> list[str]:
        """The values that the label has on any node."""
        column = self.table.label(self._condition.label)
        codes = np.flatnonzero(np.bincount(column.read())).tolist()
        return [value for code in codes if (value := column.values[code]) is not None]

    def _meant(self) -> str | None:
        """The value that was probably meant, if no node has one that is asked for."""
        if self._condition.op not in ("==", "in") or self.mask().any():
            return None
        known = self._values()
        return next(filter(None, [near_spelling(v, known) for v in self._condition.values]), None)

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

    def __init__(self, cell: Cell, label: str, anchor: Node | None) -> None:
        super().__init__(cell)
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
        return [cls(cell, label, anchor) for label in demand.requirements.same]

    def passes(self, node: Node) -> bool:
        return self._test.passes(node)

    def mask(self) -> Mask:
        return self._test.mask()

    @property
    def key(self) -> Hashable:
        return self._test.key

    def retry(self, demand: Demand, *, may_evict: bool) -> Retry:
        # That also fires if one of the request's nodes is redefined.
        return Retry({("request", demand.request.id): 0}, self.mask(), self._test.passes)

    def refusal(self, rows: Ints) -> Refusal:
        if self._value is None:
            return Refusal(f"lack the label {self._label}")
        where = f"{self._label} {clip(self._value)}"
        return Refusal(f"are outside {where}, where the other instances are")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        def without_it(wanted: Requirements) -> Requirements:
            return replace(wanted, same=tuple([n for n in wanted.same if n != self._label]))

        return Remedy(f"drop {self._label} from same", change=without_it)
