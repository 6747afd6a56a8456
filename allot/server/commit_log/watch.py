"""Tells from the commit log whether a leader is alive, whichever Redis that leader uses.

This only keeps a newcomer from deposing a leader that works. Safety does not rest on it, since a
leader that was taken for dead is fenced by the log.
"""

import asyncio
from collections.abc import Callable

from allot.server.commit_log.reader import LogEnd, read_end
from allot.server.commit_log.records import Topic
from consumers.broker import BrokerAway
from scheduler.store.store import LEASE_SECONDS

_LOOK_EVERY = 0.1


class LeaderWatch:
    def __init__(self, topic: Topic, name: str) -> None:
        """`name` is the prefix of the tokens of this process's own terms."""
        self._topic, self._name = topic, name
        self._end: int | None = None
        self._silent_since = 0.0

    async def look(self) -> None:
        """Notes where the log ends, so that a silence counts from before the lease is free."""
        try:
            self._has_grown((await self._topic.span()).stop)
        except BrokerAway:
            self._end = None  # The leader may be cut off as well.

    async def until_free(self, on_alive: Callable[[LogEnd], None]) -> LogEnd:
        """Returns once the last leader has resigned, or has been silent for a lease."""
        await self.look()
        while True:
            try:
                end = await read_end(self._topic)
            except BrokerAway:
                self._end = None
                raise
            last = end.last
            if last is None or last.kind == "resign" or last.writer.startswith(f"{self._name}/"):
                return end
            if self._has_grown(end.span.stop):
                on_alive(end)
            elif _now() >= self._silent_since + LEASE_SECONDS:
                return end
            await asyncio.sleep(_LOOK_EVERY)

    def _has_grown(self, end: int) -> bool:
        before, self._end = self._end, end
        if end != before:
            self._silent_since = _now()
        return before is not None and end != before


def _now() -> float:
    return asyncio.get_running_loop().time()
