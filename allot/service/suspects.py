"""What is remembered across reloads, so that one bad event or total cannot stop the cell."""

from collections.abc import Sequence

import structlog

from consumers.inbox import Record
from scheduler.model.cell import Cell
from scheduler.model.entities import Waiter

log = structlog.get_logger()

_MOST_BLIND_FAULTS = 3


class EngineFault(Exception):
    """A step raised, so the cell in memory cannot be trusted."""


class Suspects:
    def __init__(self) -> None:
        self.to_park: set[str] = set()
        self.poison: set[tuple[str, int, int]] = set()  # Records to reject unread.
        self.singly = 0  # Records to decide one at a time.
        self._struck: set[str] = set()
        self._blind_faults = 0

    def refused(self, requests: set[str]) -> None:
        """A reload cures most refusals. A request that is refused again is parked."""
        if again := requests & self._struck:
            log.error("parking requests", requests=sorted(again)[:20], count=len(again))
        self.to_park |= again
        self._struck |= requests

    def faulted(self, records: Sequence[Record], serving: Waiter | None) -> bool:
        """Narrows down what made a step raise. False when nothing is left to try."""
        if serving is not None and serving.owner not in self.to_park:
            self.refused({serving.owner})
        elif len(records) > 1:
            self.singly = len(records)
        elif records and (where := _origin(records[0])) not in self.poison:
            self.poison.add(where)
        else:
            self._blind_faults += 1
        return self._blind_faults < _MOST_BLIND_FAULTS

    def is_poison(self, record: Record) -> bool:
        return _origin(record) in self.poison

    def committed(self, cell: Cell) -> None:
        """Once it is known to be parked, a request may be sent again for another try."""
        if self.to_park:
            waiters = (*cell.requests.values(), *cell.resolves.values())
            told = {each.owner for each in waiters if each.parked and each.told}
            self.to_park -= told
            self._struck -= told


def _origin(record: Record) -> tuple[str, int, int]:
    return record.topic, record.partition, record.offset
