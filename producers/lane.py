"""The records bound for one partition: batched in order, and numbered so that none is doubled."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import islice

from aiokafka.record.default_records import DefaultRecordBatchBuilder

from consumers import wire
from consumers.broker import DEADLINE
from consumers.cluster import Cluster, check
from consumers.wire import Partition

Record = tuple[bytes | None, bytes, list[tuple[str, bytes]]]  # The key, value and headers.
Identity = tuple[int, int]  # A producer's id and epoch.

_BATCH_BYTES = 512 * 1024
_REPLICATION_MS = int(DEADLINE * 800)  # Less than the deadline, so that the broker can say why.
_MAGIC, _UNCOMPRESSED = 2, 0


class _Job:
    __slots__ = ("batched", "done", "offsets", "records")

    def __init__(self, records: Sequence[Record], done: asyncio.Future[list[range]]) -> None:
        self.records, self.done = records, done
        self.batched = 0
        self.offsets: list[range] = []


class Lane:
    """Each batch is acknowledged before the next goes, so a failure leaves no gap.

    What is added meanwhile shares the next batch. A failure ends the lane, and all that waits.
    """

    def __init__(
        self, cluster: Cluster, partition: Partition, identify: Callable[[], Awaitable[Identity]]
    ) -> None:
        self._cluster, self._partition = cluster, partition
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[_Job] = deque()
        self._has_jobs = asyncio.Event()
        self.task = asyncio.create_task(self._run(identify))

    def add(self, records: Sequence[Record]) -> asyncio.Future[list[range]]:
        """The future has the records' offsets."""
        job = _Job(records, self._loop.create_future())
        self._jobs.append(job)
        self._has_jobs.set()
        return job.done

    def fail(self, error: Exception) -> None:
        while self._jobs:
            if not (done := self._jobs.popleft().done).done():
                done.set_exception(error)

    async def _run(self, identify: Callable[[], Awaitable[Identity]]) -> None:
        try:
            identity, sequence = await self._cluster.persist(identify), 0
            while await self._has_jobs.wait():
                while self._jobs:
                    sequence = (sequence + await self._send_batch(identity, sequence)) % 2**31
                self._has_jobs.clear()
        except Exception as error:
            self.fail(error)

    async def _send_batch(self, identity: Identity, sequence: int) -> int:
        batch = DefaultRecordBatchBuilder(
            _MAGIC, _UNCOMPRESSED, False, *identity, sequence, _BATCH_BYTES
        )
        append, count, shares = batch.append, 0, []
        for job in self._jobs:
            first = count
            for key, value, headers in islice(job.records, job.batched, None):
                if append(count, None, key, value, headers) is None:
                    break
                count += 1
            job.batched += count - first
            shares.append((job, first, count))
            if job.batched < len(job.records):
                break
        request = wire.produce_request(self._partition, batch.build(), _REPLICATION_MS)
        base = await self._cluster.persist(partial(self._produce, request))
        for job, first, end in shares:
            if end > first:
                job.offsets.append(range(base + first, base + end))
            if job.batched == len(job.records) and not self._jobs.popleft().done.done():
                job.done.set_result(job.offsets)
        return count

    async def _produce(self, request: bytes) -> int:
        connection = await self._cluster.leader(self._partition)
        error, offset = wire.produce_reply(await connection.call(wire.PRODUCE, request))
        check(error, self._partition.topic)
        return offset
