"""The `EventLog` of the service loop, implemented on Kafka."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager

import structlog
from aiokafka import TopicPartition

from allot.common.settings import Settings
from allot.server.tenant_intake import TenantIntake
from consumers.broker import ignore_failure
from consumers.fetcher import key_of, open_fetcher
from consumers.group import GroupOffsets
from consumers.inbox import Chunk, Inbox
from consumers.reader import Reader, open_reader
from consumers.subscriber import Tail, read_tail
from consumers.topics import ensure_topics, partition_counts, unsafe_settings
from producers.by_node import NodeRouter
from producers.sender import ProducerRecord, Sender
from scheduler.events.topics import tenant_of
from scheduler.store.commits import Position

log = structlog.get_logger()


class KafkaLog:
    def __init__(self, settings: Settings, accept_loss: bool) -> None:
        self._broker, self._topics = settings.broker, settings.topics
        self._accept_loss = accept_loss
        self._placements = TopicPartition(self._topics.placements, 0)
        self._sender = Sender(self._broker)
        self._router = NodeRouter(self._broker, self._topics.by_node)
        self._group = GroupOffsets(self._broker, settings.cell)
        self._partitions: dict[str, int] = {}
        self._warnings: list[str] = []

    async def prepare(self) -> None:
        """Creates the topics that are missing, and warns once of each unsafe setting."""
        broker, topics = self._broker, self._topics
        self._partitions = await ensure_topics(broker, topics.all, always_create=True)
        warnings = await unsafe_settings(broker, [*topics.all, topics.by_node])
        for warning in warnings:
            if warning not in self._warnings:
                log.warning(warning)
        self._warnings = warnings

    def reader(self, positions: Mapping[str, Position]) -> AbstractAsyncContextManager[Reader]:
        inputs = {topic: self._partitions[topic] for topic in self._topics.inputs.values()}
        return open_reader(self._broker, inputs, positions, self._accept_loss)

    def tenant_reader(self, inbox: Inbox, add: Callable[[Chunk], None]) -> TenantIntake:
        return TenantIntake(self._broker, self._topics, inbox, add)

    async def tail(self, since: int) -> Tail:
        await self._router.look_for_topic()  # Before the outbox is sent again.
        return await read_tail(self._broker, self._topics, since)

    async def input_ends(self) -> dict[str, int]:
        """Where each partition of the input topics ends, those of tenants included."""
        topics = self._topics
        partitions = [
            TopicPartition(name, number)
            for name, count in (await partition_counts(self._broker)).items()
            if name in topics.inputs.values()
            or (name.startswith(topics.tenant_prefix) and tenant_of(name))
            for number in range(count)
        ]
        async with open_fetcher(self._broker, is_probe=True) as probe, self._broker.guard():
            probe.assign(partitions)
            ends = await probe.consumer.end_offsets(partitions)
        return {key_of(partition): end for partition, end in ends.items()}

    async def publish(self, records: Sequence[ProducerRecord]) -> int:
        sent = self._sender.send(self._placements, records)
        try:
            await self._router.route(records)
            return (await sent)[-1].stop
        except BaseException:
            sent.add_done_callback(ignore_failure)
            raise

    async def announce_forever(self) -> None:
        await self._router.announce_forever()

    async def share_offsets(self, offsets: Mapping[str, int]) -> None:
        """Commits the offsets to the consumer group, for lag tools.

        It leaves out tenant topics, since naming one that was deleted could create it again.
        """
        own = {k: n for k, n in offsets.items() if not k.startswith(self._topics.tenant_prefix)}
        await self._group.commit(own)

    async def close(self) -> None:
        await asyncio.gather(self._sender.close(), self._router.close(), self._group.close())
