"""A record in Redis of how leaders ended, so that the next leader can set the cause aside.

A suspect is what a step was working on: `request:<id>`, or
`record:<topic>:<partition>:<offset>:<timestamp>`. A suspect is quarantined when a step hung on it,
or when several terms in a row ended on it. A single crash proves nothing.
"""

from collections.abc import Mapping

import msgspec
import structlog

from consumers.marks import InputRecord, record_id
from scheduler.model.cell import Cell

log = structlog.get_logger()

# Fields of the `meta` hash.
CRASH_LOG = "case_file"  # The name that storage format 2 gave it.
SUSPECT = "suspect"  # What the step in progress is working on, if it is slow or traced.
HUNG = "hung"  # What a step was working on when the watchdog interrupted it.

UNKNOWN = "unknown"
REQUEST = "request:"

# These two count terms.
_TRACE_AFTER = 2
_QUARANTINE_AFTER = 3
_MOST_QUARANTINED = 1000
_FIRST_TRACE_LENGTH = 5000
_MOST_DOUBLINGS = 8


def record_suspect(record: InputRecord) -> str:
    return f"record:{record.topic}:{record.partition}:{record_id(record)}"


class CrashLog(msgspec.Struct, omit_defaults=True):
    # How many terms ended with no known cause, counting from the last term that caught up.
    ended: int = 0
    suspect: str = ""  # The suspect that the last term ended on.
    strikes: int = 0  # How many terms in a row ended on that suspect.
    # By suspect. The value is True once a term has caught up, and so has rejected or parked it.
    quarantined: dict[str, bool] = msgspec.field(default_factory=dict, name="convicts")

    @staticmethod
    def open(meta: Mapping[bytes, bytes], cell: Cell) -> "CrashLog":
        """Reads the stored log, and adds how the last term ended."""
        stored, suspect, hung = (
            meta.get(name.encode(), b"").decode(errors="replace")
            for name in (CRASH_LOG, SUSPECT, HUNG)
        )
        try:
            found = msgspec.json.decode(stored, type=CrashLog)
        except msgspec.DecodeError:  # There is none yet, or it was edited.
            found = CrashLog()
        found._forget_settled(cell)
        found._record_last_term(suspect, hung)
        return found

    @property
    def suspects_to_trace(self) -> int:
        """How many suspects this term stores before it works on them. It is normally 0."""
        extra = self.ended - _TRACE_AFTER
        return 0 if extra < 0 else _FIRST_TRACE_LENGTH << min(extra, _MOST_DOUBLINGS)

    def fields(self, *, counting_this_term: bool) -> dict[str, str]:
        """The fields to store. A term counts itself in advance, since a crash stores nothing."""
        found = msgspec.structs.replace(self, ended=self.ended + counting_this_term)
        return {CRASH_LOG: msgspec.json.encode(found).decode()}

    def catch_up(self) -> None:
        """Records that this term has handled all the input that could have ended earlier terms."""
        self.ended, self.quarantined = 0, dict.fromkeys(self.quarantined, True)

    def _record_last_term(self, suspect: str, hung: str) -> None:
        self.strikes = (self.strikes + 1 if suspect == self.suspect else 1) if suspect else 0
        self.suspect = suspect
        if hung == UNKNOWN:
            self.ended = max(self.ended, _TRACE_AFTER)
        elif hung:
            self._quarantine(hung, "a step hung on it")
        elif self.strikes > 1 and max(self.strikes, self.ended) >= _QUARANTINE_AFTER:
            self._quarantine(suspect, "one leader after another stopped on it")

    def _quarantine(self, suspect: str, why: str) -> None:
        log.error("setting aside", what=suspect, why=why)
        self.suspect, self.strikes = "", 0
        self.quarantined.pop(suspect, None)
        self.quarantined[suspect] = False
        if len(self.quarantined) > _MOST_QUARANTINED:
            del self.quarantined[next(iter(self.quarantined))]

    def _forget_settled(self, cell: Cell) -> None:
        """Forgets the requests that were parked, and have since been closed or served."""
        if not any(self.quarantined.values()):
            return
        parked = {
            REQUEST + waiter.owner
            for waiter in (*cell.requests.values(), *cell.resolves.values())
            if waiter.needs_a_turn
            and (waiter.last_pending is None or waiter.last_pending.cause == "parked")
        }
        self.quarantined = {
            name: is_dealt_with
            for name, is_dealt_with in self.quarantined.items()
            if not is_dealt_with or name in parked
        }
