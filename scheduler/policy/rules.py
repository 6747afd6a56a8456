"""What filters and scorers have in common: when they apply, and what they depend on."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import Flag, auto
from typing import TYPE_CHECKING, Self

from scheduler.model.cell import Cell
from scheduler.policy.demand import Demand
from scheduler.specs.requests import Requirements

if TYPE_CHECKING:
    from scheduler.policy.filter import Filter


class Dependency(Flag):
    """What a rule's verdict on a node depends on. Caching and wake-ups follow from this."""

    NODE = auto()  # That node's fingerprint and status.
    ROOM = auto()  # What is free on that node, where more is never worse.
    HOLD = auto()  # Reservations and planned drains, and the room beside them.
    QUOTA = auto()  # What is left of the tenant's scoped limits.
    PATHS = auto()  # Network measurements, and where nodes are.
    FAILURES = auto()  # Where the request has failed.
    INSTANCES = auto()  # Where the request's own instances are.
    GROUP = auto()  # Where its group's instances are.
    OTHERS = auto()  # Where any other request's instances are.
    QUEUE = auto()  # Which items waiting requests need.
    LINKS = auto()  # What is left of links' bandwidth.
    LOCAL = NODE | ROOM
    ANYTHING = NODE | ROOM | HOLD | QUOTA | PATHS | FAILURES | INSTANCES | GROUP | OTHERS | LINKS

    __hash__ = object.__hash__  # Each value has one object, and Enum's own hash is slow.


PLACEMENTS = Dependency.INSTANCES | Dependency.GROUP | Dependency.OTHERS

# The changes that wake a waiter. A key is a Dependency, or a subject such as ("request", id).
# For a network measurement, the value is the limit that it must fall to. Otherwise it is 0.
Watches = Mapping[Hashable, float]


class Rule:
    """A filter or a scorer. The defaults are slow but safe: it always applies, and is never cached.

    A filter whose dependencies are all LOCAL is built once, and then serves every demand with
    the same requirements. Any other rule is built for each search.

    Requirements that differ only in the amounts of their claims share the answers of `applies` and
    `dependencies`, and the filters that depend on NODE alone. So those must not read the amounts.
    """

    depends_on = Dependency.ANYTHING

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.table = cell.table

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        """Whether the rule could refuse or rank any node for these requirements."""
        return True

    @classmethod
    def dependencies(cls, requirements: Requirements) -> Dependency:
        """`depends_on`, unless that varies with the requirements."""
        return cls.depends_on

    @classmethod
    def build(cls, cell: Cell, requirements: Requirements) -> Iterable[Self]:
        """The rules of this class for these requirements, such as one for each constraint."""
        return (cls(cell),)

    @classmethod
    def for_demand(cls, cell: Cell, demand: Demand, filters: "Sequence[Filter]") -> Iterable[Self]:
        """`build`, for a rule that is not local and needs the demand. It may return no rule.

        `filters` has the local filters, and the others that come earlier in the pipeline.
        """
        return cls.build(cell, demand.requirements)
