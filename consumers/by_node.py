"""Following one node's events, in its partition of the by-node topic.

docs/reference/events.md has the format, and producers/by_node.py writes it.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from aiokafka import ConsumerRecord, TopicPartition

from consumers.broker import Broker
from consumers.fetcher import Fetcher, open_fetcher
from consumers.partitioning import partition_for
from consumers.subscriber import Subscriber, read_event
from consumers.topics import ensure_topics
from scheduler.events.outbound import OutboundEvent
from scheduler.events.topics import Topics

ALIVE_EVERY = 10.0
_SILENT_AFTER = 3.5 * ALIVE_EVERY
_POLL_MS = 5000
# The pause after a fetch that had only other nodes' events, so that a busy partition wakes the
# agent less often. It can delay a handover.
_NEIGHBOUR_PAUSE = 0.025


def alive_value(partitions: int) -> bytes:
    """The value of the record that shows that a scheduler writes to so many partitions."""
    return b'{"type":"alive","partitions":%d}' % partitions


class NodeSubscriber(Subscriber):
    """Gives each event about one node once, in order, as long as it `is_live`."""

    def __init__(
        self, broker: Broker, fetcher: Fetcher, topic: str, partitions: int, node: str
    ) -> None:
        self._node = node.encode()
        partition = TopicPartition(topic, partition_for(self._node, partitions))
        super().__init__(broker, fetcher, partition)
        self._alive = alive_value(partitions)
        self._alive_at: float | None = None
        self._writer, self._count = b"", 0
        self._next_fetch_at = 0.0

    @property
    def is_live(self) -> bool:
        """Whether a scheduler has lately said that it sends this node's events here."""
        return self._alive_at is not None and time.monotonic() < self._alive_at + _SILENT_AFTER

    async def until_live(self) -> None:
        """Passes over all records until a scheduler says that it writes here."""
        while not self.is_live:
            self._events(await self._fetch(_POLL_MS / 1000))

    async def _fetch(self, seconds: float) -> Sequence[ConsumerRecord]:
        if (pause := self._next_fetch_at - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        return await super()._fetch(seconds)

    def _events(self, records: Sequence[ConsumerRecord]) -> list[OutboundEvent]:
        events = []
        for record in records:
            self._check_position(record)
            if record.key == self._node:
                event, number = read_event(record.value)
                if self._is_of_a_new_cell(event, number):
                    self.last, self._alive_at = (0, 0), None  # The agent subscribes anew.
                    return []
                self._note(event, number)
                if number > self.last:
                    self.breaks += 0 < self.last[0] < number[0]
                    self.last = number
                    events += [event] if event else []
            elif record.key is None:
                self._alive_at = time.monotonic() if record.value == self._alive else None
        if not events and any(each.key is not None for each in records):
            self._next_fetch_at = time.monotonic() + _NEIGHBOUR_PAUSE
        return events

    def _check_position(self, record: ConsumerRecord) -> None:
        """Counts a break unless the record's position follows the last one of the same writer."""
        writer, _, count = (dict(record.headers).get("position") or b"").partition(b"/")
        if count.isdigit():
            follows = writer == self._writer and int(count) <= self._count + 1
            self.breaks += not follows
            self._count = max(self._count, int(count)) if follows else int(count)
            self._writer = writer


@asynccontextmanager
async def subscribe_to_node(
    broker: Broker, topics: Topics, node: str
) -> AsyncIterator[NodeSubscriber]:
    """A subscriber at the end of the node's partition. It creates the topic if it may."""
    partitions = (await ensure_topics(broker, [topics.by_node], always_create=True))[topics.by_node]
    async with open_fetcher(broker, poll_ms=_POLL_MS) as fetcher:
        subscriber = NodeSubscriber(broker, fetcher, topics.by_node, partitions, node)
        await subscriber.open()
        subscriber.start_at(subscriber.end)
        yield subscriber
