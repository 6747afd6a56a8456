"""A service's instances as arrays, so that a search for a caller tests all of them at once."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

if TYPE_CHECKING:
    from scheduler.model.entities import Allocation

VACANT = -1


class Pause(Struct, frozen=True):
    """Why a rollout has gone wrong: which instance of the new definition failed, and how.

    The cause "not_started" is recorded, but does not pause the rollout.
    """

    cause: str  # "avoided", "exited", or "not_started" if it exited before it had started.
    allocation: str
    node: str


class Out(Struct, frozen=True):
    """An instance that a drain has moved, and whose successor has yet to start."""

    since: float
    had_started: bool


class InstanceTable:
    """The state of a service's instances. Each array is indexed by the instance's index."""

    def __init__(self) -> None:
        self.rows = np.full(8, VACANT)  # The row of each instance's node in the node table.
        self.callers = np.zeros(8, np.int64)
        self.is_current = np.zeros(8, np.bool_)  # Whether it runs, and is not outdated.
        self.is_open = np.zeros(8, np.bool_)  # Whether it runs, and may get new callers.
        self.is_started = np.zeros(8, np.bool_)
        # The ids of the instances that have sent `started`, and have no notice.
        self.started: set[str] = set()
        # The instances that `replace_on_change` has to replace, by id.
        self.outdated: dict[str, Allocation] = {}
        # The latest successor of each replaced instance, by the replaced instance's id.
        self.successors: dict[str, Allocation] = {}
        self._all_successors: dict[str, set[Allocation]] = {}
        self.version = 0  # Grows when the service is redefined.

    @property
    def first_vacant(self) -> int:
        index = int(self.rows.argmin())
        return index if self.rows[index] == VACANT else len(self.rows)

    def add(self, instance: Allocation, *, is_current: bool) -> None:
        while (size := len(self.rows)) <= instance.index:
            self.rows = np.pad(self.rows, (0, size), constant_values=VACANT)
            self.callers = np.pad(self.callers, (0, size))
            self.is_current = np.pad(self.is_current, (0, size))
            self.is_open = np.pad(self.is_open, (0, size))
            self.is_started = np.pad(self.is_started, (0, size))
        self.rows[instance.index], self.is_current[instance.index] = instance.node.row, is_current
        notice = instance.notice
        self.is_open[instance.index] = not notice or (is_current and notice.reason != "replaced")
        self.note_start(instance)
        if not is_current:
            self.outdated[instance.id] = instance
        elif old := instance.replaces:
            self._all_successors.setdefault(old, set()).add(instance)
            self._note_latest_successor(old)

    def note_start(self, instance: Allocation) -> None:
        self.is_started[instance.index] = instance.started
        if instance.started and not instance.notice:
            self.started.add(instance.id)

    def remove(self, instance: Allocation) -> None:
        """Undoes `add`. `callers` still counts the instance's callers until they are detached."""
        self.rows[instance.index], self.is_current[instance.index] = VACANT, False
        self.is_open[instance.index] = self.is_started[instance.index] = False
        self.started.discard(instance.id)
        self.outdated.pop(instance.id, None)
        if (old := instance.replaces) and old in self._all_successors:
            self._all_successors[old].discard(instance)
            self._note_latest_successor(old)

    def _note_latest_successor(self, old: str) -> None:
        if self._all_successors[old]:
            self.successors[old] = max(self._all_successors[old], key=attrgetter("serial"))
        else:
            del self._all_successors[old], self.successors[old]
