"""An idempotent producer that waits for every replica, and keeps each partition's order."""

import asyncio
from collections.abc import Sequence
from functools import partial

from aiokafka import errors
from aiokafka.protocol.transaction import InitProducerIdRequest_v0

from consumers.broker import Broker
from consumers.cluster import Cluster, check
from consumers.wire import Partition
from producers.lane import Identity, Lane, Record

LARGEST_BATCH = 2 * 2**20
_NEW_PARTITIONS_WITHIN = 300.0


class Sender:
    """Calls raise BrokerAway, after which Kafka may have the first of their records."""

    def __init__(self, broker: Broker) -> None:
        self._cluster = Cluster(broker)
        self._lanes: dict[Partition, Lane] = {}

    async def partitions(self, topic: str) -> list[Partition]:
        cluster = self._cluster
        try:
            return await cluster.persist(partial(cluster.partitions, topic, _NEW_PARTITIONS_WITHIN))
        except errors.KafkaError as error:
            raise cluster.broker.away(error) from None

    async def send(self, partition: Partition, records: Sequence[Record]) -> list[range]:
        """Returns the offsets of the records, of which there must be some."""
        lane = self._lanes.get(partition)
        if lane is None or lane.task.done():
            lane = Lane(self._cluster, partition, partial(self._identify, partition))
            self._lanes[partition] = lane
        try:
            return await lane.add(records)
        except errors.KafkaError as error:
            raise self._cluster.broker.away(error) from None

    async def close(self) -> None:
        lanes, self._lanes = self._lanes.values(), {}
        for lane in lanes:
            lane.task.cancel()
            lane.fail(errors.KafkaConnectionError())
        self._cluster.close()
        await asyncio.gather(*(lane.task for lane in lanes), return_exceptions=True)

    async def _identify(self, partition: Partition) -> Identity:
        """Each lane is a producer of its own, since a failed one's numbering is in doubt."""
        leader = await self._cluster.leader(partition)
        reply = await leader.ask(InitProducerIdRequest_v0(None, 2**31 - 1))
        check(reply.error_code, partition.topic)
        return reply.producer_id, reply.producer_epoch
