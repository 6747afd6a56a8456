"""Following the placements topic, with repeats dropped."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import msgspec
from aiokafka import ConsumerRecord, TopicPartition, errors

from consumers.broker import Broker, BrokerAway
from consumers.fetcher import Fetcher, open_fetcher
from consumers.topics import ensure_topics
from scheduler.events import outbound
from scheduler.events.outbound import OutboundEvent
from scheduler.events.topics import Topics

_TAIL = 10_000  # Only a stalled leader's repeats can follow the highest `seq`, and not this many.
_RECONNECT_AFTER = 15.0  # Seconds with no answer to a fetch, which is three of the longest polls.

Number = tuple[int, int]  # An event's epoch and seq.


class _Envelope(msgspec.Struct):
    epoch: int
    seq: int


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def read_event(value: bytes | None) -> tuple[OutboundEvent | None, Number]:
    """The event, if this version knows its type, and its number, or zeros if it has none."""
    event: OutboundEvent | _Envelope | None
    if (event := outbound.decode(value)) is not None:
        return event, (event.epoch, event.seq)
    try:
        event = _decode_envelope(value or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None, (0, 0)
    return None, (event.epoch, event.seq)


class Subscriber:
    """Gives each event of one partition once, in order, and rides out an outage by itself."""

    def __init__(self, broker: Broker, fetcher: Fetcher, partition: TopicPartition) -> None:
        self.last: Number = (0, 0)  # Of the latest event.
        self.breaks = 0  # Times that events may have been missed, or a new epoch began.
        self.first = self.end = 0  # The partition's offsets when it was opened.
        self._broker, self._fetcher, self._partition = broker, fetcher, partition
        self._must_rewind = False  # Whether to start again from the topic's first record.
        self._opened_at = self._connected_at = time.time()
        self._highest: Number = (0, 0)  # Of the events that were read. `last` may be higher.
        self._latest = ""  # The latest time of any event that was read.
        self._reread_until = -1

    async def __aiter__(self) -> AsyncIterator[OutboundEvent]:
        while True:
            for event in await self.poll():
                yield event

    @property
    def is_hearing(self) -> bool:
        """Whether Kafka has answered a fetch lately, if only to say that nothing is new."""
        heard_at = max(self._opened_at, self._fetcher.answered_at(self._partition))
        return time.time() <= heard_at + _RECONNECT_AFTER

    async def poll(self, seconds: float = 1.0) -> list[OutboundEvent]:
        """New events, or none after `seconds` or a break."""
        deadline, breaks = time.monotonic() + seconds, self.breaks
        while not (events := self._events(await self._fetch(seconds))):
            if (seconds := deadline - time.monotonic()) <= 0 or self.breaks != breaks:
                break
        return events

    async def open(self) -> None:
        """Looks up the partition's offsets. Nothing is read before `start_at`."""
        consumer, partition = self._fetcher.consumer, self._partition
        self._fetcher.assign([partition])
        async with self._broker.guard():
            self.end = (await consumer.end_offsets([partition]))[partition]
            self.first = (await consumer.beginning_offsets([partition]))[partition]

    def start_at(self, offset: int) -> None:
        self._fetcher.seek(self._partition, min(max(offset, self.first), self.end))

    async def skip_to_end(self, reading_from: int) -> None:
        """Reads the last records only for their `seq`, so that a later repeat of one is dropped."""
        self.start_at(reading_from)
        async with self._broker.guard():
            while self._fetcher.offsets[self._partition] < self.end:
                self._events(await self._fetch(0.1))

    def _events(self, records: Sequence[ConsumerRecord]) -> list[OutboundEvent]:
        """The new events in these records. Those of a type that this version lacks are left out."""
        events = []
        for record in records:
            event, number = read_event(record.value)
            if self._is_of_a_new_cell(event, number):
                if record.offset == self.first:
                    self.last, self._highest, self._reread_until = (0, 0), (0, 0), -1
                    self.breaks += 1
                elif record.offset > self._reread_until:
                    # Only the topic's first record shows for sure that the cell is new.
                    self._must_rewind, self._reread_until = True, record.offset
                    break
            self._note(event, number)
            epoch, seq = self.last
            if number > self.last:
                self.breaks += epoch > 0 and number != (epoch, seq + 1)
                self.last = number
                if event is not None:
                    events.append(event)
        return events

    def _is_of_a_new_cell(self, event: OutboundEvent | None, number: Number) -> bool:
        """Whether an event seems to be of a cell that was deleted and made again.

        Such a cell counts from 1 again. A repeat has a low number too, but keeps its old time.
        """
        return number <= self._highest and event is not None and event.time > self._latest

    def _note(self, event: OutboundEvent | None, number: Number) -> None:
        if number > self._highest:
            self._highest = number
        if event is not None and event.time > self._latest:
            self._latest = event.time

    async def _reconnect_if_cut_off(self) -> None:
        """Starts a new consumer after a long silence, as the known brokers may all have moved."""
        heard_at = max(self._connected_at, self._fetcher.answered_at(self._partition))
        if time.time() > heard_at + _RECONNECT_AFTER:
            with suppress(BrokerAway):
                await self._fetcher.connect()
            self._connected_at = time.time()

    async def _fetch(self, seconds: float) -> Sequence[ConsumerRecord]:
        if self._must_rewind:
            position = self._fetcher.offsets.get(self._partition, 0)
            try:
                await self.open()
            except BrokerAway:
                await self._reconnect_if_cut_off()
                return ()
            # A topic that was made again may get no event until its reader asks for one.
            self.breaks += self.end == 0 < position
            self.start_at(self.first)
            self._must_rewind = False
        try:
            found = await self._fetcher.fetch(seconds)
        except errors.OffsetOutOfRangeError:
            self._must_rewind = True
        except errors.KafkaError as error:
            if not error.retriable or isinstance(error, errors.CorruptRecordException):
                raise self._broker.away(error) from None
        else:
            if found:
                return found[0].records
        await self._reconnect_if_cut_off()
        return ()


@asynccontextmanager
async def _opened(broker: Broker, topics: Topics) -> AsyncIterator[Subscriber]:
    await ensure_topics(broker, [topics.placements])
    async with open_fetcher(broker) as fetcher:
        subscriber = Subscriber(broker, fetcher, TopicPartition(topics.placements, 0))
        await subscriber.open()
        yield subscriber


@asynccontextmanager
async def subscribe(
    broker: Broker, topics: Topics, *, from_start: bool = False
) -> AsyncIterator[Subscriber]:
    """A subscriber that sees every event that is first published after this has been entered."""
    async with _opened(broker, topics) as subscriber:
        if from_start:
            subscriber.start_at(subscriber.first)
        else:
            await subscriber.skip_to_end(subscriber.end - 1)
        yield subscriber


class Tail(NamedTuple):
    last: Number  # The highest.
    first: int
    end: int


async def read_tail(broker: Broker, topics: Topics, since: int = 0) -> Tail:
    """The last event. Nothing before the offset `since` is read, unless the topic ends there."""
    async with _opened(broker, topics) as subscriber:
        end = subscriber.end
        await subscriber.skip_to_end(max(since - 1 if since <= end else 0, end - _TAIL))
        return Tail(subscriber.last, subscriber.first, end)
