"""What leaders leave in Redis, so that the next one can set aside whatever ended their terms.

A suspect is `request:<id>` or `record:<topic>:<partition>:<offset>:<timestamp>`. One is
quarantined when a step hung on it, or when terms keep ending on it. A single crash proves nothing.
"""

from collections.abc import Mapping

import msgspec
import structlog

from consumers.marks import InputRecord, record_id
from scheduler.model.cell import Cell

log = structlog.get_logger()

# Fields of the `meta` hash.
CRASH_LOG = "case_file"
SUSPECT = "suspect"  # What the step in progress is working on, if it is slow or traced.
HUNG = "hung"  # What a step was working on when the watchdog gave it up.

UNKNOWN = "unknown"
REQUEST = "request:"

_TRACE_AFTER = 2  # Terms.
_QUARANTINE_AFTER = 3
_MOST_QUARANTINED = 1000
_FIRST_NOTES = 5000
_MOST_DOUBLINGS = 8


def record_suspect(record: InputRecord) -> str:
    return f"record:{record.topic}:{record.partition}:{record_id(record)}"


class CrashLog(msgspec.Struct, omit_defaults=True):
    ended: int = 0  # Terms that ended unexplained since one last caught up, that one included.
    suspect: str = ""  # What the last of them ended on,
    strikes: int = 0  # and how many in a row did.
    # With True once a term has caught up, and so has dealt with it.
    quarantined: dict[str, bool] = msgspec.field(default_factory=dict, name="convicts")

    @staticmethod
    def open(meta: Mapping[bytes, bytes], cell: Cell) -> "CrashLog":
        """Reads the stored file, and adds how the last term ended."""
        stored, suspect, hung = (
            meta.get(name.encode(), b"").decode(errors="replace")
            for name in (CRASH_LOG, SUSPECT, HUNG)
        )
        try:
            found = msgspec.json.decode(stored, type=CrashLog)
        except msgspec.DecodeError:  # There is none yet, or it was edited.
            found = CrashLog()
        found._forget_settled(cell)
        found._judge(suspect, hung)
        return found

    @property
    def notes_to_take(self) -> int:
        """How many suspects this term stores before it works on them. Mostly that is none."""
        extra = self.ended - _TRACE_AFTER
        return 0 if extra < 0 else _FIRST_NOTES << min(extra, _MOST_DOUBLINGS)

    def fields(self, *, counting_this_term: bool) -> dict[str, str]:
        """The log as it is stored. A term counts itself in advance, since it may not live to."""
        found = msgspec.structs.replace(self, ended=self.ended + counting_this_term)
        return {CRASH_LOG: msgspec.json.encode(found).decode()}

    def catch_up(self) -> None:
        """Records that this term has got past all that earlier ones could have met."""
        self.ended, self.quarantined = 0, dict.fromkeys(self.quarantined, True)

    def _judge(self, suspect: str, hung: str) -> None:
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
