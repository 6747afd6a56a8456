"""Sending a client's or an agent's events to their topics."""

import asyncio
import time
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from aiokafka import TopicPartition, errors
from msgspec import Struct

from consumers.broker import Broker, BrokerAway, ignore_failure
from consumers.fetcher import key_of
from consumers.partitioning import partition_for
from consumers.topics import ensure_topics
from producers.encoding import EncodedEvent
from producers.sender import ProducerRecord, Sender
from scheduler.events.topics import Topics

_NEW_PARTITIONS_WITHIN = 300.0


class Receipt(NamedTuple):
    key: str  # "<topic>:<partition>"
    offsets: range


class Stored(Struct, frozen=True, gc=False):
    """Where Kafka has one event. A `rejected` points at it with the same fields."""

    topic: str
    partition: int
    offset: int


class _Share(NamedTuple):
    """The events that went to one partition."""

    partition: TopicPartition
    indexes: list[int]
    offsets: list[range]


class Publisher:
    def __init__(self, broker: Broker, topics: Topics, requests_topic: str | None = None) -> None:
        self._broker = broker
        self._topics = topics.inputs | ({"requests": requests_topic} if requests_topic else {})
        self._sender = Sender(broker)
        # By topic, when its partitions were last looked up. Concurrent calls share a lookup.
        self._lookups: dict[str, tuple[float, asyncio.Task[dict[str, int]]]] = {}

    async def publish(self, encoded_events: Sequence[EncodedEvent]) -> list[Receipt]:
        """Sends the events, each stream after the one before. Raises BrokerAway."""
        shares = await self._send(encoded_events, [])
        return [Receipt(key_of(at), offsets) for at, _, ranges in shares for offsets in ranges]

    async def publish_each(
        self, encoded_events: Sequence[EncodedEvent], headers: list[tuple[str, bytes]]
    ) -> list[Stored]:
        """As `publish`, with these headers. It returns where each event is, in their order."""
        found = {
            index: Stored(at.topic, at.partition, offset)
            for at, indexes, ranges in await self._send(encoded_events, headers)
            for index, offset in zip(indexes, chain(*ranges), strict=True)
        }
        return [found[index] for index in range(len(encoded_events))]

    async def partitions_of(self, stream: str) -> int:
        return await self._partitions(self._topics[stream])

    async def close(self) -> None:
        """Fails the calls that are under way. A later call connects again."""
        loop = asyncio.get_running_loop()
        lookups = [each for _, each in self._lookups.values() if each.get_loop() is loop]
        if running := [each for each in lookups if each.cancel()]:
            await asyncio.wait(running)
        await self._sender.close()

    async def _send(
        self, events: Sequence[EncodedEvent], headers: list[tuple[str, bytes]]
    ) -> list[_Share]:
        records: list[ProducerRecord] = [(each.key, each.value, headers) for each in events]
        streams: dict[str, list[int]] = {}
        for index, each in enumerate(events):
            streams.setdefault(each.stream, []).append(index)
        shares = []
        try:
            for stream, topic in self._topics.items():
                if stream in streams:
                    shares += await self._send_to(topic, records, streams[stream])
        except BrokerAway:
            self._lookups = {}  # Kafka may come back without the topics.
            raise
        return shares

    async def _send_to(
        self, topic: str, records: list[ProducerRecord], indexes: list[int]
    ) -> list[_Share]:
        """Sends the records that have these indexes."""
        shares: dict[TopicPartition, list[int]] = {}
        if (partitions := await self._partitions(topic)) == 1:
            shares[TopicPartition(topic, 0)] = indexes
        else:
            for index in indexes:
                at = TopicPartition(topic, partition_for(records[index][0], partitions))
                shares.setdefault(at, []).append(index)
        sending = [self._sender.send(at, [records[i] for i in own]) for at, own in shares.items()]
        sent = await asyncio.gather(*sending) if len(sending) > 1 else [await sending[0]]
        return [_Share(*share, ranges) for share, ranges in zip(shares.items(), sent, strict=True)]

    async def _partitions(self, topic: str) -> int:
        began, lookup = self._lookups.get(topic, (0.0, None))
        if lookup is None or _has_failed(lookup) or time.time() > began + _NEW_PARTITIONS_WITHIN:
            lookup = asyncio.create_task(ensure_topics(self._broker, [topic]))
            lookup.add_done_callback(ignore_failure)
            self._lookups[topic] = (time.time(), lookup)
        if not lookup.done():
            await asyncio.wait([lookup])
        if lookup.cancelled():
            raise self._broker.away(errors.ProducerClosed())
        return lookup.result()[topic]


def _has_failed(lookup: asyncio.Task[dict[str, int]]) -> bool:
    return lookup.done() and (lookup.cancelled() or lookup.exception() is not None)
