"""Following the placements topic, with repeats dropped."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import msgspec
from aiokafka import TopicPartition

from consumers.broker import Broker, stop
from scheduler.events import outbound
from scheduler.events.outbound import OutboundEvent
from scheduler.events.topics import Topics

_TAIL = 10_000  # Only a stalled leader's repeats can follow the highest `seq`, and not this many.


class _Envelope(msgspec.Struct):
    epoch: int
    seq: int


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def _number_of(value: bytes | None) -> tuple[int, int]:
    try:
        envelope = _decode_envelope(value or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return 0, 0
    return envelope.epoch, envelope.seq


class Subscriber:
    """It rides out an outage by itself. `async for` gives each event once, in order."""

    def __init__(self, broker: Broker, consumer: Any, partition: TopicPartition) -> None:
        self.last = (0, 0)  # The epoch and seq of the latest event.
        self.breaks = 0  # Times that events were missed, or a new epoch began.
        self.first = self.end = 0  # The topic's offsets when it was opened.
        self._broker, self._consumer, self._partition = broker, consumer, partition

    async def __aiter__(self) -> AsyncIterator[OutboundEvent]:
        while True:
            for event in await self.poll():
                yield event

    async def poll(self, seconds: float = 1.0) -> list[OutboundEvent]:
        """New events. Those of a type that this version lacks are left out."""
        async with self._broker.guard(None):
            found = await self._consumer.getmany(timeout_ms=int(seconds * 1000))
        events = []
        epoch, seq = self.last
        for record in found.get(self._partition, ()):
            event = outbound.decode(record.value)
            number = _number_of(record.value) if event is None else (event.epoch, event.seq)
            if number > (epoch, seq):
                self.breaks += epoch > 0 and number != (epoch, seq + 1)
                epoch, seq = number
                if event is not None:
                    events.append(event)
        self.last = (epoch, seq)
        return events

    async def rewind(self) -> None:
        async with self._broker.guard():
            self.end = (await self._consumer.end_offsets([self._partition]))[self._partition]
            firsts = await self._consumer.beginning_offsets([self._partition])
        self.first = firsts[self._partition]
        self._consumer.assign([self._partition])
        self._consumer.seek(self._partition, self.first)

    async def skip_to_end(self, reading_from: int) -> None:
        """Reads the last records only for their `seq`, so that a later repeat of one is dropped."""
        self._consumer.seek(self._partition, min(max(reading_from, self.first), self.end))
        async with self._broker.guard():
            while await self._consumer.position(self._partition) < self.end:
                await self.poll(0.1)


@asynccontextmanager
async def subscribe(
    broker: Broker, topics: Topics, *, from_start: bool = False
) -> AsyncIterator[Subscriber]:
    """Sees every event that is first published after this has been entered."""
    consumer = await broker.consumer(auto_offset_reset="earliest")
    try:
        subscriber = Subscriber(broker, consumer, TopicPartition(topics.placements, 0))
        await subscriber.rewind()
        if not from_start:
            await subscriber.skip_to_end(subscriber.end - 1)
        yield subscriber
    finally:
        await stop(consumer)


class Tail(NamedTuple):
    last: tuple[int, int]  # The highest epoch and seq.
    first: int
    end: int


async def read_tail(broker: Broker, topics: Topics, since: int) -> Tail:
    """What was published at or after the offset `since`."""
    async with subscribe(broker, topics, from_start=True) as subscriber:
        end = subscriber.end
        await subscriber.skip_to_end(max(since if since <= end else 0, end - _TAIL))
        return Tail(subscriber.last, subscriber.first, end)
