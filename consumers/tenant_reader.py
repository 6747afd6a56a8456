"""Reading one set of tenant topics. What is lost there is reported, and stops nothing."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

import structlog
from aiokafka import TopicPartition, errors

from consumers.broker import Broker, BrokerAway
from consumers.fetcher import CorruptBatch, Fetched, Fetcher, key_of, open_fetcher
from consumers.inbox import Chunk, Inbox
from consumers.marks import CUT_SHORT, first_unread, is_marked, marked_offset
from scheduler.store.commits import Position

log = structlog.get_logger()

_PROBE_DEADLINE = 3.0
_RETRY_DENIED_EVERY = 1.0  # One topic at a time, since each refusal costs the others a fetch.
_RECREATED = "it was recreated, so its new records are read"
# aiokafka names a topic when it asks again for its offsets, which would create a deleted one.
_NEVER_AGAIN = {"retry_backoff_ms": 3_600_000, "metadata_max_age_ms": 3_600_000}


@asynccontextmanager
async def open_tenant_reader(
    broker: Broker,
    topics: Mapping[str, int],
    inbox: Inbox,
    add: Callable[[Chunk], None],
    denied: set[str],
) -> AsyncIterator["TenantReader"]:
    """A reader that goes on from what `inbox` has fetched, and gives its chunks to `add`.

    `denied` has the topics that this user was last known to lack the right to read.
    """
    async with (
        open_fetcher(broker) as fetcher,
        open_fetcher(broker, is_probe=True, **_NEVER_AGAIN) as probe,
    ):
        reader = TenantReader(broker, topics, fetcher, probe, inbox, add, denied)
        await reader.start()
        yield reader


class TenantReader:
    """Fetches a fixed set of tenant topics. After BrokerAway, open a new reader."""

    def __init__(
        self,
        broker: Broker,
        topics: Mapping[str, int],
        fetcher: Fetcher,
        probe: Fetcher,
        inbox: Inbox,
        add: Callable[[Chunk], None],
        denied: set[str],
    ) -> None:
        self._broker, self._fetcher, self._probe = broker, fetcher, probe
        self._inbox, self._add, self._denied = inbox, add, denied
        self._topics = topics
        self._partitions = {TopicPartition(t, n) for t in topics for n in range(topics[t])}
        self._firsts: dict[TopicPartition, int] = {}
        self._to_retry = dict.fromkeys(sorted(denied))  # Denied topics, the next to retry first.
        self._retried_at = 0.0
        self._skipping: set[TopicPartition] = set()  # Inside a corrupt batch.

    async def start(self) -> None:
        async with self._broker.guard():
            await self._fetcher.follow(self._partitions)
            await self._probe.follow(self._partitions)
        async with self._broker.guard(_PROBE_DEADLINE):
            self._firsts = await self._probe.consumer.beginning_offsets(self._partitions)
        ends = await self._end_offsets()
        for at, first in self._firsts.items():
            if (stored := self._inbox.fetched.get(key_of(at))) is None:
                if first:
                    self._jump(at, first, None)
            elif stored.offset > ends[at]:
                await self._find_unread(at, ends[at])
            elif (lost := first - stored.offset) > 0:
                problem = f"{lost:,} offsets were deleted before they were read"
                self._jump(at, first, f"{problem}; raise the topic's retention")

    async def read_forever(self) -> None:
        while True:
            async with self._broker.guard():
                self._check_topics(self._fetcher)
                self._choose()
                try:
                    for each in await self._fetcher.fetch():
                        await self._deliver(each)
                except errors.TopicAuthorizationFailedError as error:
                    self._deny(error.args[0])
                except CorruptBatch as error:
                    self._skip(error.partition)

    async def ends(self) -> dict[str, int]:
        """Where each partition that may be read ends now."""
        read = {at: self._position(at).offset for at in self._partitions}
        ends = await self._end_offsets()
        if shorter := [at for at, end in ends.items() if end < read[at]]:
            raise BrokerAway(f"{key_of(shorter[0])} has become shorter")
        return {key_of(at): end for at, end in ends.items() if at.topic not in self._denied}

    async def _end_offsets(self) -> dict[TopicPartition, int]:
        self._check_topics(self._probe)
        async with self._broker.guard(_PROBE_DEADLINE):
            return dict(await self._probe.consumer.end_offsets(self._partitions))

    def _check_topics(self, fetcher: Fetcher) -> None:
        if fetcher.consumer.assignment() != self._partitions:
            raise BrokerAway("the tenant topics have changed")

    def _position(self, at: TopicPartition) -> Position:
        return self._inbox.fetched.get(key_of(at)) or Position(0)

    def _choose(self) -> None:
        """Resumes the partitions that the inbox has room for, and now and then a denied one."""
        if self._to_retry and time.monotonic() > self._retried_at + _RETRY_DENIED_EVERY:
            del self._to_retry[next(iter(self._to_retry))]
            self._retried_at = time.monotonic()
        fetcher = self._fetcher
        for at in self._partitions:
            if at.topic in self._to_retry or not self._inbox.has_room_for(at.topic):
                fetcher.pause(at)
            elif at not in fetcher.offsets:
                # From the record that was read last, to see that it is still the same log.
                offset, mark = self._position(at)
                marked = marked_offset(mark)
                fetcher.seek(at, marked if marked >= self._firsts[at] else offset)

    async def _deliver(self, fetched: Fetched) -> None:
        at, records, end = fetched
        offset, mark = self._position(at)
        if at.topic in self._denied:
            self._denied.remove(at.topic)
            log.info("can read a tenant topic again", topic=at.topic)
        if records and records[0].offset < offset:
            if not is_marked(records[0], mark):
                await self._find_unread(at, (await self._end_offsets())[at])
                return
            records = records[1:]
        if end > offset:
            self._skipping.discard(at)
            self._add(Chunk(key_of(at), records, end, self._topics[at.topic]))

    async def _find_unread(self, at: TopicPartition, end: int) -> None:
        """Goes on in a partition that is no longer the log that was read."""
        async with self._broker.guard(_PROBE_DEADLINE):
            offset = await first_unread(self._probe.consumer, at, self._position(at), end)
        self._jump(at, offset, CUT_SHORT if offset > self._firsts[at] else _RECREATED)

    def _deny(self, topic: str) -> None:
        if topic not in self._denied:
            problem = "denied access; give this user the ACLs in docs/deployment.md"
            log.warning("not reading a tenant topic", topic=topic, problem=problem)
        self._denied.add(topic)
        self._to_retry[topic] = None

    def _skip(self, at: TopicPartition) -> None:
        """Passes one offset of a corrupt batch, which may not say where it ends."""
        offset = self._fetcher.offsets[at]
        if offset >= self._position(at).offset:
            problem = f"the batch at offset {offset} is corrupt, and is skipped"
            self._jump(at, offset + 1, None if at in self._skipping else problem)
            self._skipping.add(at)
        self._fetcher.seek(at, offset + 1)

    def _jump(self, at: TopicPartition, offset: int, problem: str | None) -> None:
        if problem:
            log.warning("a tenant topic has lost records", partition=key_of(at), problem=problem)
        self._fetcher.pause(at)
        self._add(Chunk(key_of(at), (), offset))
