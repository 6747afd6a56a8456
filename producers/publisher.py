"""Sending a client's or an agent's events to their topics."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from aiokafka import TopicPartition, errors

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


class Publisher:
    def __init__(self, broker: Broker, topics: Topics, requests_topic: str | None = None) -> None:
        self._broker = broker
        self._topics = topics.inputs | ({"requests": requests_topic} if requests_topic else {})
        self._sender = Sender(broker)
        # By topic, when its partitions were last looked up. Calls at once share a lookup.
        self._lookups: dict[str, tuple[float, asyncio.Task[dict[str, int]]]] = {}

    async def publish(self, encoded_events: Sequence[EncodedEvent]) -> list[Receipt]:
        """Sends the events, each stream after the one before. Raises BrokerAway."""
        streams: dict[str, list[ProducerRecord]] = {}
        for each in encoded_events:
            streams.setdefault(each.stream, []).append((each.key, each.value, []))
        receipts = []
        try:
            for stream, topic in self._topics.items():
                if stream in streams:
                    receipts += await self._send(topic, streams[stream])
        except BrokerAway:
            self._lookups = {}  # Kafka may come back without the topics.
            raise
        return receipts

    async def partitions_of(self, stream: str) -> int:
        return await self._partitions(self._topics[stream])

    async def close(self) -> None:
        """Fails the calls that are under way. A later one starts afresh."""
        loop = asyncio.get_running_loop()
        lookups = [each for _, each in self._lookups.values() if each.get_loop() is loop]
        if running := [each for each in lookups if each.cancel()]:
            await asyncio.wait(running)
        await self._sender.close()

    async def _send(self, topic: str, records: list[ProducerRecord]) -> list[Receipt]:
        shares: dict[TopicPartition, list[ProducerRecord]] = {}
        if (partitions := await self._partitions(topic)) == 1:
            shares[TopicPartition(topic, 0)] = records
        else:
            for record in records:
                at = TopicPartition(topic, partition_for(record[0], partitions))
                shares.setdefault(at, []).append(record)
        sending = [self._sender.send(at, share) for at, share in shares.items()]
        sent = await asyncio.gather(*sending) if len(sending) > 1 else [await sending[0]]
        return [
            Receipt(key_of(at), offsets)
            for at, ranges in zip(shares, sent, strict=True)
            for offsets in ranges
        ]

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
