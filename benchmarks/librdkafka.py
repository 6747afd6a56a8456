"""Allot driven from outside, as any Kafka client would: librdkafka, JSON and no code of Allot's."""

import time
from collections.abc import Sequence
from contextlib import closing

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from allot.local.stack import Stack
from benchmarks.garbage import settle_garbage
from benchmarks.harness import SILENCE, Event, driving

_MOST_AT_ONCE = 500


async def placement_rate(servers: Stack, cell: list[Event], requests: list[Event]) -> float:
    """Placements a second, of requests that have one instance each.

    The clock runs from before the first request is encoded until each is placed or told why not.
    """
    async with driving(servers) as driver:
        await driver.register(cell)
        topics, common = driver.settings.topics, {"bootstrap.servers": driver.settings.kafka}
        producer = Producer(common | {"enable.idempotence": True})
        options = common | {"group.id": "bench", "enable.auto.commit": False}
        with closing(Consumer(options)) as consumer:

            def place(events: Sequence[Event]) -> int:
                for each in events:
                    producer.produce(topics.inputs["requests"], orjson.dumps(each), each["id"])
                return _count_placed(consumer, {each["id"] for each in events})

            consumer.assign([TopicPartition(topics.placements, 0, OFFSET_BEGINNING)])
            place([{"type": "allocate", "id": "connect", "resources": {"cpu": "1m"}}])
            settle_garbage()
            began = time.perf_counter()
            rate = place(requests) / (time.perf_counter() - began)
        producer.flush(SILENCE)
    return rate


def _count_placed(consumer: Consumer, unanswered: set[str]) -> int:
    """Reads until each of these requests has an answer."""
    placed = 0
    while unanswered:
        # A call waits until it has as many records as it asks for.
        if not (records := consumer.consume(min(len(unanswered), _MOST_AT_ONCE), SILENCE)):
            raise TimeoutError(f"{len(unanswered)} answers are missing")
        for record in records:
            if error := record.error():
                raise ConnectionError(error.str())
            event = orjson.loads(record.value() or b"")
            if event["type"] == "rejected":
                raise ValueError(event["error"])
            if event["request"] in unanswered:
                unanswered.remove(event["request"])
                placed += event["type"] == "placed"
    return placed
