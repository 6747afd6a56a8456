"""Isolates a bad event or request, so that it cannot stop the cell."""

from collections.abc import Iterable, Sequence

import structlog

from allot.server.crash_log import REQUEST, record_suspect
from consumers.marks import InputRecord
from scheduler.events.outbound import OutboundEvent, Pending
from scheduler.model.cell import Cell

log = structlog.get_logger()

_MOST_UNATTRIBUTED_FAULTS = 3
_RESET_AFTER = 10_000  # Commits: more than it takes to replay a batch one record at a time.
_STOPPED = (
    "this event is set aside, because the scheduler hung or stopped while it applied it; "
    "see the scheduler's log"
)


class EngineFault(Exception):
    """A step raised or hung, so the cell in memory cannot be trusted."""


class Quarantine:
    """Tracks, across reloads, the records to reject and the requests to park."""

    def __init__(self) -> None:
        self.to_park: set[str] = set()
        self.to_reject: dict[str, str] = {}  # Records to reject unread, and why.
        self.to_isolate = 0  # How many of the next records get a step each.
        self._refused_before: set[str] = set()
        self._unattributed_faults = 0
        self._clean_commits = 0  # Commits since the last fault or refusal.

    def set_aside(self, suspects: Iterable[str]) -> None:
        """Parks the requests, and rejects the records, that have hung or stopped a leader."""
        for suspect in suspects:
            if suspect.startswith(REQUEST):
                self.to_park.add(suspect.removeprefix(REQUEST))
            else:
                self.to_reject[suspect] = _STOPPED
            self._clean_commits = 0

    def refused(self, requests: set[str]) -> None:
        """Notes requests in a commit that Redis refused, and parks those refused before.

        A reload cures most refusals.
        """
        if again := requests & self._refused_before:
            log.error("parking requests", requests=sorted(again)[:20], count=len(again))
        self.to_park |= again
        self._refused_before |= requests
        self._clean_commits = 0

    def faulted(self, records: Sequence[InputRecord], serving: str | None, error: str) -> bool:
        """Narrows down what made a step raise. Returns False when nothing is left to try.

        `serving` is the request whose turn it was, if any.
        """
        self._clean_commits = 0
        if serving is not None and serving not in self.to_park:
            self.refused({serving})
        elif len(records) > 1:
            self.to_isolate = len(records)
        elif records and (where := record_suspect(records[0])) not in self.to_reject:
            self.to_reject[where] = error
        else:
            self._unattributed_faults += 1
        return self._unattributed_faults < _MOST_UNATTRIBUTED_FAULTS

    def error_for(self, record: InputRecord) -> str | None:
        return self.to_reject.get(record_suspect(record))

    def committed(self, cell: Cell, events: Sequence[OutboundEvent]) -> None:
        """Notes a successful commit, and forgets faults after enough of them."""
        self._clean_commits += 1
        if self._clean_commits == _RESET_AFTER:
            self.to_park.clear()
            self.to_reject, self._refused_before, self._unattributed_faults = {}, set(), 0
        if self.to_park:
            # A resolve is parked under its service's id, so only its event leads to it.
            resolves = [each.request for each in events if type(each) is Pending]
            self.forget_parked(cell, [*self.to_park, *resolves])

    def forget_parked(self, cell: Cell, names: Iterable[str]) -> None:
        """Forgets the named waiters whose `parked` was published, so that a repeat is served."""
        waiters = filter(None, map(cell.waiter, names))
        told = {each.owner for each in waiters if each.parked and each.last_pending}
        self.to_park -= told
        self._refused_before -= told
