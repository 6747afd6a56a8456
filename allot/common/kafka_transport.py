"""Sending and following events on Kafka itself."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from msgspec.structs import replace

from allot.common.errors import as_unavailable
from allot.common.transport import Number, Receipt
from consumers.broker import Broker, BrokerAway
from consumers.subscriber import Subscriber, subscribe
from producers.encoding import EncodedEvent
from producers.publisher import Publisher
from scheduler.events.outbound import OutboundEvent
from scheduler.events.topics import Topics

reaching_kafka = partial(as_unavailable, BrokerAway)


class KafkaSender:
    def __init__(self, broker: Broker, topics: Topics, requests_topic: str) -> None:
        self._publisher = Publisher(broker, topics, requests_topic)

    async def send(self, events: Sequence[EncodedEvent], key: bytes | None = None) -> list[Receipt]:
        if key is not None:
            events = [replace(each, key=key) for each in events]
        with reaching_kafka():
            return [Receipt(*each) for each in await self._publisher.publish(events)]

    async def keeps_order(self) -> bool:
        with reaching_kafka():
            return await self._publisher.partitions_of("requests") == 1

    async def close(self) -> None:
        await self._publisher.close()


class KafkaSubscription:
    def __init__(self, subscriber: Subscriber) -> None:
        self._subscriber = subscriber

    @property
    def last(self) -> Number:
        return self._subscriber.last

    @property
    def breaks(self) -> int:
        return self._subscriber.breaks

    @property
    def is_hearing(self) -> bool:
        return self._subscriber.is_hearing

    @property
    def lacks_start(self) -> bool:
        return self._subscriber.first > 0

    def skip_to(self, number: Number) -> None:
        self._subscriber.last = number

    async def poll(self, seconds: float = 1.0) -> list[OutboundEvent]:
        with reaching_kafka():
            return await self._subscriber.poll(seconds)


@asynccontextmanager
async def subscribe_on_kafka(
    broker: Broker, topics: Topics, from_start: bool
) -> AsyncIterator[KafkaSubscription]:
    with reaching_kafka():
        async with subscribe(broker, topics, from_start=from_start) as subscriber:
            yield KafkaSubscription(subscriber)
