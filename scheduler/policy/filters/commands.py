"""The filter on whether a node can start a request's work."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Self

from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.model.table import Ints
from scheduler.policy.demand import Demand
from scheduler.policy.filter import Filter, Refusal, Remedy
from scheduler.policy.rules import Dependency
from scheduler.specs.requests import Requirements


class CanStart(Filter):
    """Passes the nodes that can start the request's work.

    A command needs a node that runs commands. Other work needs a node that does not require one.
    """

    name = "command"
    depends_on = Dependency.NODE

    def __init__(self, cell: Cell, has_command: bool) -> None:
        super().__init__(cell)
        self._has_command = has_command
        self._refused = "refused" if has_command else "required"

    @classmethod
    def applies(cls, requirements: Requirements) -> bool:
        return not requirements.is_run_by_client

    @classmethod
    def build(cls, cell: Cell, requirements: Requirements) -> Iterable[Self]:
        return (cls(cell, bool(requirements.command)),)

    @property
    def key(self) -> Hashable:
        return self.name, self._has_command

    def passes(self, node: Node) -> bool:
        return node.fingerprint.commands != self._refused

    def parts(self) -> Sequence[Filter]:
        """Explanations name this filter only if the request has a command, or a node fails."""
        if self._has_command or (self.table.present() & ~self.mask()).any():
            return (self,)
        return ()

    def refusal(self, rows: Ints) -> Refusal:
        if self._has_command:
            return Refusal("have no agent that runs commands")
        return Refusal("have no driver for work without a command")

    def remedy(self, node: Node, demand: Demand) -> Remedy:
        if self._has_command:
            return Remedy(f"set run_commands = true under [driver] on {node.id}", waives=True)
        return Remedy("give the request a command, as in allot submit ... -- COMMAND")
