"""Reading every partition of a cell's input topics, from the offsets stored in Redis."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial

import structlog
from aiokafka import errors

from consumers.batches import CorruptBatch
from consumers.broker import DEADLINE, Broker, BrokerAway, DataLoss
from consumers.cluster import END, FIRST, Cluster
from consumers.fetcher import Fetcher
from consumers.inbox import Chunk, mark_of
from consumers.wire import Partition
from scheduler.events.topics import Topics
from scheduler.store.commits import Position

log = structlog.get_logger()

_PROBE_DEADLINE = 3.0
_NEW_PARTITIONS_WITHIN = 5.0


@asynccontextmanager
async def open_reader(
    broker: Broker, topics: Topics, positions: Mapping[str, Position], accept_loss: bool
) -> AsyncIterator["Reader"]:
    # A connection answers one request at a time, so a probe would wait behind a long poll.
    with closing(Cluster(broker)) as polled, closing(Cluster(broker)) as probed:
        reader = Reader(topics, Fetcher(polled), probed, accept_loss)
        async with broker.guard(None):
            await reader.start(positions)
        yield reader


class Reader:
    """After BrokerAway it must be opened again, which checks that the log is still the same."""

    def __init__(
        self, topics: Topics, fetcher: Fetcher, cluster: Cluster, accept_loss: bool
    ) -> None:
        self._fetcher, self._cluster = fetcher, cluster
        self._topics = list(topics.inputs.values())
        self._accept_loss = accept_loss
        self._jumps: list[Chunk] = []
        self._skipping: set[Partition] = set()  # Inside a corrupt batch.
        self._starved_since: float | None = None

    async def start(self, positions: Mapping[str, Position]) -> None:
        cluster = self._cluster
        partitions = await cluster.persist(self._partitions)
        firsts = await cluster.persist(partial(cluster.offsets, partitions, FIRST))
        ends = await cluster.persist(partial(cluster.offsets, partitions, END))
        for each in partitions:
            stored = positions.get(each.key)
            is_usable = stored and await self._is_usable(each, stored, firsts[each], ends[each])
            self._fetcher.offsets[each] = stored.offset if stored and is_usable else firsts[each]
            if not is_usable:
                self._jumps.append(Chunk(each.key, (), firsts[each]))

    async def fetch(self) -> list[Chunk]:
        """Waits a little for records."""
        if self._jumps:
            jumps, self._jumps = self._jumps, []
            return jumps
        self._starved_since = self._starved_since or time.monotonic()
        try:
            found = await self._fetcher.fetch()
        except CorruptBatch as error:
            return [self._skip(error.partition)]
        except errors.KafkaError as error:
            raise self._cluster.broker.away(error) from None
        chunks = []
        for each in found:
            self._starved_since = None
            self._skipping.discard(each.partition)
            chunks.append(Chunk(each.partition.key, each.records, each.end))
        return chunks

    async def ends(self) -> dict[str, int]:
        """Where each partition ends now, counting records of transactions that are still open."""
        cluster, offsets = self._cluster, self._fetcher.offsets

        async def probe() -> dict[Partition, int]:
            return await cluster.offsets(await self._partitions(), END)

        async with cluster.broker.guard(_PROBE_DEADLINE):
            stable = await cluster.persist(probe)
        if stable.keys() != offsets.keys():
            raise BrokerAway("the input topics have new partitions")
        if stable == offsets:
            self._starved_since = None
        elif time.monotonic() > (self._starved_since or float("inf")) + DEADLINE:
            raise BrokerAway("Kafka has records that it does not deliver")
        highest = self._fetcher.high_watermarks
        return {each.key: max(end, highest.get(each, 0)) for each, end in stable.items()}

    async def _partitions(self) -> list[Partition]:
        return [
            each
            for topic in self._topics
            for each in await self._cluster.partitions(topic, _NEW_PARTITIONS_WITHIN)
        ]

    async def _is_usable(self, at: Partition, stored: Position, first: int, end: int) -> bool:
        if stored.offset < first:
            self._lose(
                f"{first - stored.offset:,} offsets of {at.key} were deleted before they were "
                "read; raise the topic's retention",
                "go on from the oldest record, then send the lost events again",
            )
        elif stored.offset > end or not await self._has_record(at, stored.mark, first):
            self._lose(
                f"{at.key} is not the log that was read up to offset {stored.offset}: the "
                "topic was recreated or cut short, or --kafka names another cluster",
                "read it from its start",
            )
        else:
            return True
        return False

    async def _has_record(self, at: Partition, mark: str | None, first: int) -> bool:
        if not mark or (offset := int(mark.partition(":")[0])) < first:
            return True
        fetcher = Fetcher(self._cluster)
        fetcher.offsets[at] = offset
        try:
            async with asyncio.timeout(DEADLINE):
                while not (found := await self._cluster.persist(fetcher.fetch)):
                    pass
        except CorruptBatch:
            return True  # It was whole when it was read.
        # A later record means that compaction has removed the marked one.
        return all(r.offset > offset or mark_of(r) == mark for r in found[0].records[:1])

    def _skip(self, at: Partition) -> Chunk:
        """One offset at a time, since a corrupt batch may not say where it ends."""
        offsets = self._fetcher.offsets
        if at not in self._skipping:
            self._lose(
                f"the batch at offset {offsets[at]} of {at.key} is corrupt; "
                "restore it from another replica",
                "skip it, then send its events again",
            )
        self._skipping.add(at)
        self._starved_since = None
        offsets[at] += 1
        return Chunk(at.key, (), offsets[at])

    def _lose(self, problem: str, way_on: str) -> None:
        if not self._accept_loss:
            raise DataLoss(f"{problem}. Or start with --accept-data-loss to {way_on}")
        log.error("accepted data loss", problem=problem)
