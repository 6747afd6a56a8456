"""A copy of the offsets in a consumer group, for lag tools. The scheduler never reads it."""

from collections.abc import Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from consumers.broker import Broker, stop


class GroupOffsets:
    def __init__(self, broker: Broker, cell: str) -> None:
        self._broker = broker
        self._group = f"allot.{cell}"
        self._consumer: Any = None

    async def commit(self, offsets: Mapping[str, int]) -> None:
        parts = {key: key.rpartition(":") for key in offsets}
        wanted = {TopicPartition(t, int(n)): offsets[key] for key, (t, _, n) in parts.items()}
        try:
            self._consumer = self._consumer or await self._start()
            async with self._broker.guard():
                if self._consumer.assignment() != wanted.keys():
                    self._assign(wanted)
                await self._consumer.commit(wanted)
        except BaseException:
            await self.close()
            raise

    async def _start(self) -> Any:
        options = {"group_id": self._group, "enable_auto_commit": False}
        return await self._broker.started(AIOKafkaConsumer(**self._broker.options, **options))

    def _assign(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._consumer.assign(list(offsets))
        self._consumer.pause(*offsets)
        for partition, offset in offsets.items():
            self._consumer.seek(partition, offset)

    async def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            await stop(consumer)
