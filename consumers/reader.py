"""Reading every partition of a cell's input topics, from the offsets stored in Redis."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import structlog
from aiokafka import TopicPartition, errors

from consumers.broker import DEADLINE, Broker, BrokerAway, DataLoss
from consumers.fetcher import CorruptBatch, Fetcher, key_of, open_fetcher
from consumers.inbox import Chunk
from consumers.marks import CUT_SHORT, first_unread, is_marked, marked_offset
from scheduler.store.commits import Position

log = structlog.get_logger()

_PROBE_DEADLINE = 3.0


@asynccontextmanager
async def open_reader(
    broker: Broker, topics: Mapping[str, int], positions: Mapping[str, Position], accept_loss: bool
) -> AsyncIterator["Reader"]:
    """A reader of these topics, which are given with their numbers of partitions."""
    # A connection answers one request at a time, so a probe would wait behind a long poll.
    async with open_fetcher(broker) as fetcher, open_fetcher(broker, is_probe=True) as probe:
        reader = Reader(broker, topics, fetcher, probe, accept_loss)
        await reader.start(positions)
        yield reader


class Reader:
    """Fetches a cell's input. After BrokerAway, open a new one, which checks the log again."""

    def __init__(
        self,
        broker: Broker,
        topics: Mapping[str, int],
        fetcher: Fetcher,
        probe: Fetcher,
        accept_loss: bool,
    ) -> None:
        self._broker, self._topics, self._fetcher, self._probe = broker, topics, fetcher, probe
        self._partitions = [TopicPartition(t, n) for t in topics for n in range(topics[t])]
        self._accept_loss = accept_loss
        self._jumps: list[Chunk] = []
        self._skipping: set[TopicPartition] = set()  # Inside a corrupt batch.
        self._starved_since: float | None = None

    async def start(self, positions: Mapping[str, Position]) -> None:
        partitions, offsets = self._partitions, {}
        self._probe.assign(partitions)
        async with self._broker.guard():
            firsts = await self._probe.consumer.beginning_offsets(partitions)
            ends = await self._probe.consumer.end_offsets(partitions)
        for each in partitions:
            stored = positions.get(key_of(each))
            jump: int | None = firsts[each]
            if stored is not None:
                offsets[each] = stored.offset
                jump = await self._resume_at(each, stored, firsts[each], ends[each])
            if jump is not None:
                offsets[each] = jump
                self._jumps.append(Chunk(key_of(each), (), jump))
        self._fetcher.assign(partitions)
        for each, offset in offsets.items():
            self._fetcher.seek(each, offset)

    async def fetch(self) -> list[Chunk]:
        """Waits a little for records."""
        if self._jumps:
            jumps, self._jumps = self._jumps, []
            return jumps
        self._starved_since = self._starved_since or time.time()
        try:
            found = await self._fetcher.fetch()
        except CorruptBatch as error:
            return [self._skip(error.partition)]
        except errors.KafkaError as error:
            raise self._broker.away(error) from None
        for each in found:
            self._starved_since = None
            self._skipping.discard(each.partition)
        return [
            Chunk(key_of(at), records, end, self._topics[at.topic]) for at, records, end in found
        ]

    async def ends(self) -> dict[str, int]:
        """Where each partition ends now, counting what is in or behind an open transaction."""
        consumer, read = self._probe.consumer, dict(self._fetcher.offsets)
        async with self._broker.guard(_PROBE_DEADLINE):
            ends: dict[TopicPartition, int] = await consumer.end_offsets(self._partitions)
        for topic, count in self._topics.items():
            if len(consumer.partitions_for_topic(topic) or ()) > count:
                raise BrokerAway("the input topics have new partitions")
        for partition, end in ends.items():
            if end < read[partition]:
                raise BrokerAway(f"{key_of(partition)} has become shorter")
            if end > read[partition] and self._is_starved(partition):
                raise BrokerAway("Kafka has records that it does not deliver")
        return {key_of(partition): end for partition, end in ends.items()}

    def _is_starved(self, partition: TopicPartition) -> bool:
        if self._starved_since is None:
            return False
        return (
            time.time() > max(self._starved_since, self._fetcher.answered_at(partition)) + DEADLINE
        )

    async def _resume_at(
        self, at: TopicPartition, stored: Position, first: int, end: int
    ) -> int | None:
        """Returns where to read on, or None if the partition is still as it was read."""
        if stored.offset < first:
            self._lose(
                f"{first - stored.offset:,} offsets of {key_of(at)} were deleted before they were "
                "read; raise the topic's retention",
                "go on from the oldest record, then send the lost events again",
            )
            return first
        if stored.offset <= end and await self._has_record(at, stored.mark, first):
            return None
        async with self._broker.guard():
            offset = await first_unread(self._probe.consumer, at, stored, end)
        if offset > first:
            log.warning(
                CUT_SHORT, partition=key_of(at), read_up_to=stored.offset, goes_on_at=offset
            )
        else:
            self._lose(
                f"{key_of(at)} has none of the records that were read, up to offset "
                f"{stored.offset}: the topic was recreated or emptied, or --kafka names another "
                "cluster",
                "read the records that it has now",
            )
        return offset

    async def _has_record(self, at: TopicPartition, mark: str | None, first: int) -> bool:
        """Whether the partition still has the record that was read last."""
        if (offset := marked_offset(mark)) < first:
            return True
        # With no long poll, since one would hold up the next partition's check.
        async with open_fetcher(self._broker, poll_ms=0) as fetcher, self._broker.guard():
            fetcher.assign([at])
            fetcher.seek(at, offset)
            try:
                while not (found := await fetcher.fetch()):
                    pass
            except CorruptBatch:
                return True  # It was whole when it was read.
        # A later record means that compaction has removed the marked one.
        return all(r.offset > offset or is_marked(r, mark) for r in found[0].records[:1])

    def _skip(self, at: TopicPartition) -> Chunk:
        """Passes one offset of a corrupt batch, which may not say where it ends."""
        offset = self._fetcher.offsets[at]
        if at not in self._skipping:
            self._lose(
                f"the batch at offset {offset} of {key_of(at)} is corrupt; "
                "restore it from another replica",
                "skip it, then send its events again",
            )
        self._skipping.add(at)
        self._starved_since = None
        self._fetcher.seek(at, offset + 1)
        return Chunk(key_of(at), (), offset + 1)

    def _lose(self, problem: str, way_on: str) -> None:
        if not self._accept_loss:
            raise DataLoss(f"{problem}. Or start with --accept-data-loss to {way_on}")
        log.error("accepted data loss", problem=problem)
