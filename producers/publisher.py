"""Sending a client's or an agent's events to their topics."""

from collections.abc import Mapping, Sequence

from aiokafka.partitioner import DefaultPartitioner

from consumers.broker import Broker
from producers.letters import Letter
from producers.sender import Record, Sender
from scheduler.events.topics import Topics

_partition_for = DefaultPartitioner()


class Publisher:
    def __init__(self, broker: Broker, topics: Topics) -> None:
        self._sender = Sender(broker)
        self._topics = topics

    async def publish(self, letters: Sequence[Letter]) -> dict[str, int]:
        """Returns the offset after the last record, for each "<topic>:<partition>" written."""
        ends: dict[str, int] = {}
        for stream, topic in self._topics.inputs.items():
            records = [(each.key, each.value, ()) for each in letters if each.stream == stream]
            if len(records) == 1:
                ends |= await self._send_one(topic, records[0])
            elif records:
                for partition, share in (await self._by_partition(topic, records)).items():
                    ends[f"{topic}:{partition}"] = await self._sender.send(topic, partition, share)
        return ends

    async def close(self) -> None:
        await self._sender.close()

    async def _send_one(self, topic: str, record: Record) -> dict[str, int]:
        """The producer batches these by itself when many tasks send at once."""
        async with self._sender.producer() as producer:
            receipt = await producer.send_and_wait(topic, record[1], key=record[0])
        return {f"{topic}:{receipt.partition}": receipt.offset + 1}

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
