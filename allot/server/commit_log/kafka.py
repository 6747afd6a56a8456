"""The commit log's topic, on Kafka."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from allot.server.commit_log.records import Record
from consumers.broker import Broker
from consumers.fetcher import CorruptBatch, Fetcher, open_fetcher
from producers.sender import Sender

_HEADER = "frame"


class KafkaTopic:
    """The commit log's `Topic`, which must exist. It connects on use, and again after a failure."""

    def __init__(self, broker: Broker, name: str) -> None:
        self._broker, self._partition = broker, TopicPartition(name, 0)
        # An automatic resend could take the offset of an earlier record that Kafka has lost.
        self._sender = Sender(broker, may_resend=False)
        self._fetcher: Fetcher | None = None
        self._open, self._reading = AsyncExitStack(), asyncio.Lock()

    async def span(self) -> range:
        at = self._partition
        async with self._connected() as fetcher:
            first = await fetcher.consumer.beginning_offsets([at])
            end = await fetcher.consumer.end_offsets([at])
        return range(first[at], end[at])

    async def read(self, start: int) -> tuple[Sequence[Record], int]:
        async with self._connected() as fetcher:
            fetcher.seek(self._partition, start)
            try:
                while not (found := await fetcher.fetch()):
                    pass
            except CorruptBatch:
                return [], start + 1  # The next frame tells the reader whether a record is lost.
            finally:
                fetcher.pause(self._partition)
        records = [
            Record(each.offset, dict(each.headers).get(_HEADER) or b"", each.value or b"")
            for each in found[0].records
        ]
        return records, found[0].end

    async def append(self, header: bytes, value: bytes) -> int:
        (offsets,) = await self._sender.send(self._partition, [(None, value, [(_HEADER, header)])])
        return offsets.start

    async def delete_before(self, offset: int) -> None:
        async with self._broker.client(AIOKafkaAdminClient) as admin, self._broker.guard():
            await admin.delete_records({self._partition: RecordsToDelete(offset)})

    async def close(self) -> None:
        await asyncio.gather(self._sender.close(), self._disconnect())

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Fetcher]:
        async with self._reading:
            try:
                if self._fetcher is None:
                    # A long poll would hold up the next request on this connection.
                    opening = open_fetcher(self._broker, poll_ms=0)
                    self._fetcher = await self._open.enter_async_context(opening)
                    self._fetcher.assign([self._partition])
                async with self._broker.guard():
                    yield self._fetcher
            except Exception:
                await self._disconnect()
                raise

    async def _disconnect(self) -> None:
        self._fetcher = None
        await self._open.aclose()
