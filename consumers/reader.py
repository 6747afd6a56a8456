"""Reading every partition of a cell's input topics, from the offsets stored in Redis."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import structlog
from aiokafka import TopicPartition, errors

from consumers.broker import DEADLINE, Broker, BrokerAway, DataLoss, stop
from consumers.inbox import Chunk, mark_of
from scheduler.events.topics import Topics
from scheduler.store.commits import Position

log = structlog.get_logger()

_MOST_RECORDS = 20_000
_POLL_MS = 500
_PROBE_DEADLINE = 3.0


def key_of(partition: TopicPartition) -> str:
    return f"{partition.topic}:{partition.partition}"


@asynccontextmanager
async def open_reader(
    broker: Broker, topics: Topics, positions: Mapping[str, Position], accept_loss: bool
) -> AsyncIterator["Reader"]:
    async with AsyncExitStack() as stack:
        consumer = await broker.consumer(fetch_max_wait_ms=_POLL_MS, fetch_max_bytes=8 * 2**20)
        stack.push_async_callback(stop, consumer)
        # A broker answers one request at a time, so a probe would wait behind a long poll.
        prober = await broker.consumer(metadata_max_age_ms=5000)
        stack.push_async_callback(stop, prober)
        reader = Reader(broker, topics, consumer, prober, accept_loss)
        async with broker.guard():
            await reader.start(positions)
        yield reader


class Reader:
    """After BrokerAway it must be opened again: a failed fetch can skip good records."""

    def __init__(
        self, broker: Broker, topics: Topics, consumer: Any, prober: Any, accept_loss: bool
    ) -> None:
        self._broker, self._consumer, self._prober = broker, consumer, prober
        self._topics = list(topics.inputs.values())
        self._accept_loss = accept_loss
        self._next: dict[TopicPartition, int] = {}
        self._jumps: list[Chunk] = []
        self._singly = 0  # Records to fetch one by one, to find a corrupt batch.
        self._skipping = False
        self._starved_since: float | None = None

    async def start(self, positions: Mapping[str, Position]) -> None:
        await self._prober.end_offsets([TopicPartition(topic, 0) for topic in self._topics])
        partitions = self._partitions()
        firsts = await self._prober.beginning_offsets(partitions)
        ends = await self._prober.end_offsets(partitions)
        self._consumer.assign(partitions)
        self._consumer.pause(*partitions)
        for each in partitions:
            self._consumer.seek(each, firsts[each])
        for each in partitions:
            stored = positions.get(key_of(each))
            is_usable = stored and await self._is_usable(each, stored, firsts[each], ends[each])
            self._next[each] = stored.offset if stored and is_usable else firsts[each]
            if not is_usable:
                self._jumps.append(Chunk(key_of(each), (), firsts[each]))
        self._rewind()
        self._consumer.resume(*partitions)

    async def fetch(self) -> list[Chunk]:
        """Waits a little for records."""
        if self._jumps:
            jumps, self._jumps = self._jumps, []
            return jumps
        self._starved_since = self._starved_since or time.monotonic()
        async with self._broker.guard(None):
            try:
                most = 1 if self._singly else _MOST_RECORDS
                found = await self._consumer.getmany(timeout_ms=1000, max_records=most)
            except errors.CorruptRecordException as error:
                return self._corrupt(error)
            chunks = []
            for each, before in self._next.items():
                if (end := await self._consumer.position(each)) != before:
                    self._next[each] = end
                    chunks.append(Chunk(key_of(each), found.get(each, ()), end))
        if chunks:
            self._starved_since = None
            self._singly = 0 if self._skipping else max(self._singly - 1, 0)
            self._skipping = False
        return chunks

    async def ends(self) -> dict[str, int]:
        """Where each partition ends now, counting records of transactions that are still open."""
        async with self._broker.guard(_PROBE_DEADLINE):
            stable = await self._prober.end_offsets(list(self._next))
        if self._partitions() != list(self._next):
            raise BrokerAway("the input topics have new partitions")
        if all(stable[each] == offset for each, offset in self._next.items()):
            self._starved_since = None
        elif time.monotonic() > (self._starved_since or float("inf")) + DEADLINE:
            raise BrokerAway("Kafka has records that it does not deliver")
        highest = self._consumer.highwater
        return {key_of(each): max(end, highest(each) or 0) for each, end in stable.items()}

    def _partitions(self) -> list[TopicPartition]:
        return [
            TopicPartition(topic, number)
            for topic in self._topics
            for number in sorted(self._prober.partitions_for_topic(topic) or [0])
        ]

    def _rewind(self) -> None:
        for each, offset in self._next.items():
            self._consumer.seek(each, offset)

    async def _is_usable(self, at: TopicPartition, stored: Position, first: int, end: int) -> bool:
        if stored.offset < first:
            self._lose(
                f"{first - stored.offset:,} offsets of {key_of(at)} were deleted before they were "
                "read; raise the topic's retention",
                "go on from the oldest record, then send the lost events again",
            )
        elif stored.offset > end or not await self._has_record(at, stored.mark, first):
            self._lose(
                f"{key_of(at)} is not the log that was read up to offset {stored.offset}: the "
                "topic was recreated or cut short, or --kafka names another cluster",
                "read it from its start",
            )
        else:
            return True
        return False

    async def _has_record(self, at: TopicPartition, mark: str | None, first: int) -> bool:
        if not mark or (offset := int(mark.partition(":")[0])) < first:
            return True
        self._consumer.seek(at, offset)
        self._consumer.resume(at)
        try:
            found = await self._consumer.getmany(at, timeout_ms=DEADLINE * 500, max_records=1)
        except errors.CorruptRecordException:
            return True  # It was whole when it was read.
        finally:
            self._consumer.pause(at)
        if not found and await self._consumer.position(at) == offset:
            raise TimeoutError
        # A later record means that compaction has removed the marked one.
        return all(r.offset > offset or mark_of(r) == mark for r in found.get(at, ()))

    def _corrupt(self, error: Exception) -> list[Chunk]:
        """A failed fetch drops the good records before the bad batch, so they are read singly."""
        at = next((each for each in self._next if str(each) in str(error)), None)
        if at is None:
            raise error
        skipped = []
        if self._singly:
            if not self._skipping:
                self._lose(
                    f"the batch at offset {self._next[at]} of {key_of(at)} is corrupt; "
                    "restore it from another replica",
                    "skip it, then send its events again",
                )
            self._next[at] += 1
            self._skipping, self._starved_since = True, None
            skipped.append(Chunk(key_of(at), (), self._next[at]))
        self._singly = 5 * _MOST_RECORDS
        self._rewind()
        return skipped

    def _lose(self, problem: str, way_on: str) -> None:
        if not self._accept_loss:
            raise DataLoss(f"{problem}. Or start with --accept-data-loss to {way_on}")
        log.error("accepted data loss", problem=problem)
