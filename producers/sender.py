"""A producer that waits for every replica, keeps order, and is replaced after any failure."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaProducer

from consumers.broker import Broker, stop

Record = tuple[bytes | None, bytes, list[tuple[str, bytes]]]  # The key, value and headers.

LARGEST_BATCH = 2 * 2**20
_BATCH_BYTES = 512 * 1024


class Sender:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self._producer: Any = None
        self._starting = asyncio.Lock()

    @asynccontextmanager
    async def producer(self) -> AsyncIterator[Any]:
        """For one call. An idempotent producer can fail for good after an outage."""
        producer = self._producer or await self._start()
        try:
            async with self.broker.guard():
                yield producer
        except Exception:
            if producer is self._producer:
                await self.close()
            raise

    async def send(self, topic: str, partition: int, records: Sequence[Record]) -> list[range]:
        """Returns the offsets of each batch.

        Each batch is acknowledged before the next goes, so a failure leaves no gap.
        """
        offsets, sent = [], 0
        while sent < len(records):
            async with self.producer() as producer:
                batch = producer.create_batch()
                count = _fill(batch, (records[i] for i in range(sent, len(records))))
                receipt = await (await producer.send_batch(batch, topic, partition=partition))
            offsets.append(range(receipt.offset, receipt.offset + count))
            sent += count
        return offsets

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await stop(producer)

    async def _start(self) -> Any:
        async with self._starting:
            if self._producer is None:
                producer = AIOKafkaProducer(
                    **self.broker.options,
                    enable_idempotence=True,
                    max_batch_size=_BATCH_BYTES,
                    max_request_size=LARGEST_BATCH,
                )
                self._producer = await self.broker.started(producer)
            return self._producer


def _fill(batch: Any, records: Iterator[Record]) -> int:
    append = batch.append
    for key, value, headers in records:
        if append(timestamp=None, key=key, value=value, headers=headers) is None:
            break
    return int(batch.record_count())
