"""Sending a client's or an agent's events to their topics."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aiokafka.partitioner import DefaultPartitioner

from consumers.broker import Broker
from producers.letters import Letter
from producers.sender import Record, Sender
from scheduler.events.topics import Topics

_partition_for = DefaultPartitioner()


class Receipt(NamedTuple):
    key: str  # "<topic>:<partition>"
    offsets: range


class Publisher:
    def __init__(self, broker: Broker, topics: Topics) -> None:
        self._sender = Sender(broker)
        self._topics = topics

    async def publish(self, letters: Sequence[Letter]) -> list[Receipt]:
        receipts = []
        for stream, topic in self._topics.inputs.items():
            records: list[Record] = [
                (each.key, each.value, []) for each in letters if each.stream == stream
            ]
            if len(records) == 1:
                receipts.append(await self._send_one(topic, records[0]))
            elif records:
                for partition, share in (await self._by_partition(topic, records)).items():
                    sent = await self._sender.send(topic, partition, share)
                    receipts += [Receipt(f"{topic}:{partition}", offsets) for offsets in sent]
        return receipts

    async def close(self) -> None:
        await self._sender.close()

    async def _send_one(self, topic: str, record: Record) -> Receipt:
        """The producer batches these by itself when many tasks send at once."""
        async with self._sender.producer() as producer:
            sent = await producer.send_and_wait(topic, record[1], key=record[0])
        return Receipt(f"{topic}:{sent.partition}", range(sent.offset, sent.offset + 1))

    async def _by_partition(
        self, topic: str, records: Sequence[Record]
    ) -> Mapping[int, Sequence[Record]]:
        async with self._sender.producer() as producer:
            partitions = sorted(await producer.partitions_for(topic))
        if len(partitions) == 1:
            return {partitions[0]: records}
        shares: dict[int, list[Record]] = {}
        for record in records:
            shares.setdefault(_partition_for(record[0], partitions, partitions), []).append(record)
        return shares
