"""Reading the placements topic for the gateway: from near its end, or from an event's number."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiokafka import TopicPartition
from msgspec import Struct

from allot.common.settings import Settings
from consumers.broker import DEADLINE, BrokerAway
from consumers.fetcher import Fetcher, open_fetcher
from consumers.subscriber import Number, Subscriber
from scheduler.events import outbound
from scheduler.events.outbound import OutboundEvent

_POLL_SECONDS = 1.0


class Entry(Struct, frozen=True, gc=False):
    """A published event, with the fields by which it is selected."""

    number: Number
    request: str | None
    node: str | None
    tenant: str | None
    data: bytes

    @staticmethod
    def of(event: OutboundEvent) -> "Entry":
        return Entry(
            (event.epoch, event.seq),
            getattr(event, "request", None),
            getattr(event, "node", None),
            getattr(event, "tenant", None),
            outbound.encode(event),
        )

    @property
    def event(self) -> OutboundEvent:
        event = outbound.decode(self.data)
        assert event is not None
        return event


class Segment(NamedTuple):
    """Consecutive events, with none missing between them."""

    entries: list[Entry]
    is_after_gap: bool


class TopicReader:
    """Reads published events as segments. Its calls raise BrokerAway."""

    def __init__(self, subscriber: Subscriber, fetcher: Fetcher, at: TopicPartition) -> None:
        self.subscriber = subscriber
        self._fetcher, self._partition = fetcher, at

    @property
    def is_at_end(self) -> bool:
        """Whether it has read all that the topic had when it was opened."""
        return self._fetcher.offsets[self._partition] >= self.subscriber.end

    async def read(self) -> list[Segment]:
        """Waits a moment for new events. Repeats are dropped."""
        subscriber = self.subscriber
        last, breaks = subscriber.last, subscriber.breaks
        entries = [*map(Entry.of, await subscriber.poll(_POLL_SECONDS))]
        if not subscriber.is_hearing:
            raise BrokerAway(f"Kafka has not answered for over {DEADLINE:g} s")
        if subscriber.breaks == breaks:
            return [Segment(entries, False)] if entries else []
        segments: list[Segment] = []
        for each in entries:
            is_after_gap = not _follows(last, each.number)
            if is_after_gap or not segments:
                segments.append(Segment([], is_after_gap))
            segments[-1].entries.append(each)
            last = each.number
        return segments

    async def seek(self, after: Number, latest: Number) -> list[Segment] | None:
        """Returns the first events after a number, or None if the topic no longer has them.

        Each event up to `latest` has a record, and repeats have more. So the search starts as far
        back as there are events, and goes twice as far each time.
        """
        subscriber = self.subscriber
        back = latest[1] - after[1] if latest[0] == after[0] else subscriber.end
        while True:
            start = max(subscriber.end - max(back, 1), subscriber.first)
            subscriber.start_at(start)
            subscriber.last, segments = after, list[Segment]()
            while not (segments or self.is_at_end):
                segments = await self.read()
            if segments and not segments[0].is_after_gap:
                return segments
            if start == subscriber.first:
                return None
            back = 2 * max(back, 1)


def _follows(last: Number, number: Number) -> bool:
    return number == (last[0], last[1] + 1) or (number[0] > last[0] and number[1] == 1)


@asynccontextmanager
async def open_topic(settings: Settings) -> AsyncIterator[TopicReader]:
    partition = TopicPartition(settings.topics.placements, 0)
    async with open_fetcher(settings.broker) as fetcher:
        subscriber = Subscriber(settings.broker, fetcher, partition)
        await subscriber.open()
        yield TopicReader(subscriber, fetcher, partition)
