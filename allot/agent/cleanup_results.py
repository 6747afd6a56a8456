"""How the latest cleanups ended, kept on disk.

A `sync` can overtake a `cleaned`, and its answer then lists the allocation as uncleaned. The agent
must not run that cleanup again, since by then the items may have their next holder.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

_KEPT = 1024


class CleanupResults:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._reasons: dict[str, str | None] = {}  # By allocation, oldest first. None is success.
        with suppress(OSError, msgspec.DecodeError):
            self._reasons = msgspec.json.decode(path.read_bytes(), type=dict[str, str | None])

    def __contains__(self, allocation: str) -> bool:
        return allocation in self._reasons

    def add(self, allocation: str, reason: str | None) -> None:
        self._reasons = dict([*self._reasons.items(), (allocation, reason)][-_KEPT:])
        with suppress(OSError):  # A full disk must not hold back the report.
            self._path.with_suffix(".new").write_bytes(msgspec.json.encode(self._reasons))
            self._path.with_suffix(".new").rename(self._path)

    def event(self, allocation: str) -> dict[str, Any]:
        """Returns the `cleaned` that reports an allocation's result."""
        reason = self._reasons[allocation]
        event = {"type": "cleaned", "allocation": allocation, "ok": reason is None}
        return event if reason is None else event | {"reason": reason}
