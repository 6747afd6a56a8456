"""A bound on the positions that are kept of tenant topics that Kafka no longer lists.

Such a topic may only be hidden, by an ACL or a broker that is behind, and without its position it
would be read again from its start. So none is forgotten until there are too many.
"""

from collections.abc import Container

import structlog

from consumers.inbox import Inbox, topic_of
from consumers.marks import latest_timestamp
from scheduler.events.topics import Topics

log = structlog.get_logger()

MOST_KEPT = 2000  # Partitions. It is more than a cell reads, so all of those can be hidden at once.
PATIENCE = 3600.0  # Seconds for which a partition must be unlisted before it may be forgotten.
_LONGEST_GAP = 60.0  # The most that counts between two looks, so that an outage does not count.


class GoneTopics:
    def __init__(self, topics: Topics, inbox: Inbox) -> None:
        self._prefix, self._inbox = topics.tenant_prefix, inbox
        self._unlisted: dict[str, float] = {}  # By partition, for how long.
        self._looked_at = 0.0

    def look(self, listed: Container[str], now: float) -> None:
        """Forgets the positions beyond `MOST_KEPT`, the longest unlisted first."""
        gap, before = min(now - self._looked_at, _LONGEST_GAP), self._unlisted
        self._looked_at = now
        unlisted = self._unlisted = {
            key: before[key] + gap if key in before else 0.0
            for key in self._inbox.fetched
            if key.startswith(self._prefix) and topic_of(key) not in listed
        }
        if (surplus := len(unlisted) - MOST_KEPT) <= 0:
            return
        due = [key for key, seconds in unlisted.items() if seconds >= PATIENCE]
        due = sorted(due, key=lambda key: (-unlisted[key], self._last_written(key)))[:surplus]
        for key in due:
            self._inbox.forget(key)
        if due:
            log.info("forgetting deleted tenant topics", partitions=due[:20], count=len(due))

    def _last_written(self, key: str) -> int:
        """The time of a partition's last record. It orders those that went before a takeover."""
        return latest_timestamp(self._inbox.fetched[key].mark)
