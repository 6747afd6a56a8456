"""An aiokafka consumer of given partitions, which loses no record beside an unreadable one."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition, errors

from consumers.broker import Broker
from consumers.salvage import salvage
from consumers.topics import LARGEST_BATCH

_POLL_MS = 500  # The in-memory broker waits this long even if a record arrives meanwhile.
_NEW_PARTITIONS_WITHIN_MS = 5000
_ASSIGNMENT_POLL = 0.005


def key_of(partition: TopicPartition) -> str:
    """The partition's name in Redis."""
    return f"{partition.topic}:{partition.partition}"


class Fetched(NamedTuple):
    partition: TopicPartition
    records: Sequence[ConsumerRecord]  # Empty when only transaction markers were passed.
    end: int


class CorruptBatch(errors.CorruptRecordException):  # type: ignore[misc]
    def __init__(self, partition: TopicPartition) -> None:
        super().__init__(key_of(partition))
        self.partition = partition


class Fetcher:
    """Reads the partitions that it is told to `seek`. Its calls raise KafkaError."""

    def __init__(self, broker: Broker, options: dict[str, Any]) -> None:
        self.consumer: Any = None  # Until `connect`.
        self.offsets: dict[TopicPartition, int] = {}  # The next offset of each unpaused partition.
        self._broker, self._options = broker, options
        self._open = AsyncExitStack()
        self._assigned: list[TopicPartition] = []

    async def connect(self) -> None:
        """Starts a new consumer at `offsets`. If that raises BrokerAway, the old one stays."""
        opened, opening = AsyncExitStack(), self._broker.client(AIOKafkaConsumer, **self._options)
        self.consumer = await opened.enter_async_context(opening)
        replaced, self._open = self._open, opened
        async with replaced:
            if self._assigned:
                offsets = self.offsets
                self.assign(self._assigned)
                for partition, offset in offsets.items():
                    self.seek(partition, offset)

    async def close(self) -> None:
        self.consumer = None
        await self._open.aclose()

    def assign(self, partitions: Iterable[TopicPartition]) -> None:
        """Sets the partitions that may be asked about or read, and reads none yet."""
        self.offsets, self._assigned = {}, list(partitions)
        self.consumer.assign(self._assigned)
        self._pause_all(self._assigned)

    async def follow(self, partitions: set[TopicPartition]) -> None:
        """As `assign`, for whole topics that a broker must not create again if they are deleted.

        Only with a pattern does aiokafka ask about all topics, and name none. Its assignment then
        changes when the topics do, after which the fetcher is of no more use.
        """
        names = "|".join({re.escape(each.topic) for each in partitions})
        self.consumer.subscribe(pattern=f"(?:{names})$")
        while self.consumer.assignment() != partitions:
            await asyncio.sleep(_ASSIGNMENT_POLL)
        self._pause_all(partitions)

    def pause(self, partition: TopicPartition) -> None:
        """Stops reading a partition until the next `seek`."""
        self.offsets.pop(partition, None)
        self.consumer.pause(partition)

    def seek(self, partition: TopicPartition, offset: int) -> None:
        self.offsets[partition] = offset
        self.consumer.seek(partition, offset)
        self.consumer.resume(partition)

    def answered_at(self, partition: TopicPartition) -> float:
        """When the broker last answered a fetch of the partition, in seconds since 1970."""
        return float(self.consumer.last_poll_timestamp(partition) or 0) / 1000

    async def fetch(self, seconds: float = _POLL_MS / 1000) -> list[Fetched]:
        """Waits up to `seconds` for records. It also returns none if the broker is down."""
        try:
            records = await self.consumer.getmany(timeout_ms=seconds * 1000)
        except (UnicodeDecodeError, errors.CorruptRecordException):
            return await self._salvage()
        except errors.KafkaError:
            self._rewind()
            raise
        found = []
        for partition, offset in self.offsets.items():
            if (end := await self.consumer.position(partition)) > offset:
                found.append(Fetched(partition, records.get(partition, ()), end))
                self.offsets[partition] = end
        return found

    def _pause_all(self, partitions: Iterable[TopicPartition]) -> None:
        for each in partitions:
            self.consumer.pause(each)
            self.consumer.seek(each, 0)

    async def _salvage(self) -> list[Fetched]:
        """Fetches again after a record that aiokafka could not decode."""
        found, corrupt = [], None
        try:
            for partition, offset in self.offsets.items():
                try:
                    records, end = await salvage(self.consumer, partition, offset)
                except errors.CorruptRecordException:
                    corrupt = CorruptBatch(partition)
                else:
                    if end > offset:
                        found.append(Fetched(partition, records, end))
            if corrupt:  # The other partitions are read again, so they cannot hide it.
                raise corrupt
            self.offsets.update((each.partition, each.end) for each in found)
        finally:
            self._rewind()
        return found

    def _rewind(self) -> None:
        """Goes back to `offsets`, since a `getmany` that raises drops what else it had taken."""
        for partition, offset in self.offsets.items():
            self.consumer.seek(partition, offset)


@asynccontextmanager
async def open_fetcher(
    broker: Broker, *, poll_ms: int = _POLL_MS, is_probe: bool = False, **more: Any
) -> AsyncIterator[Fetcher]:
    """A fetcher of committed records.

    A probe's end offsets also count what is in or behind an open transaction, and it learns of
    new partitions within seconds.
    """
    options = {
        "enable_auto_commit": False,
        "auto_offset_reset": "none",
        "fetch_max_wait_ms": poll_ms,
        # With less, a large batch comes only when no other partition has anything.
        "max_partition_fetch_bytes": LARGEST_BATCH,
        "consumer_timeout_ms": 5000,  # How often aiokafka wakes with nothing to do.
        "isolation_level": "read_uncommitted" if is_probe else "read_committed",
    } | ({"metadata_max_age_ms": _NEW_PARTITIONS_WITHIN_MS} if is_probe else {})
    fetcher = Fetcher(broker, options | more)
    try:
        await fetcher.connect()
        yield fetcher
    finally:
        await fetcher.close()
