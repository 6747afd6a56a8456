"""An idempotent producer that waits for every replica, and keeps each partition's order."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient

from consumers.broker import Broker, BrokerAway, ignore_failure

ProducerRecord = tuple[bytes | None, bytes, list[tuple[str, bytes]]]  # The key, value and headers.

BATCH_BYTES = 512 * 1024
_REQUEST_MS = 15_000  # A quota of 50 KiB/s holds a full batch back for some 10 s.
_CHECK_EVERY = 5.0  # Seconds between checks that Kafka is up, while a batch is unacknowledged.
_PATIENCE = 45.0  # Seconds to wait for an acknowledgement from a Kafka that is up.


class _Job:
    __slots__ = ("batched", "done", "offsets", "records")

    def __init__(
        self, records: Sequence[ProducerRecord], done: asyncio.Future[list[range]]
    ) -> None:
        self.records, self.done = records, done
        self.batched = 0
        self.offsets: list[range] = []


class _Recreated(Exception):
    """A partition's offsets have gone back, so the producer's id may now be another's."""


class Sender:
    """Sends to topics that exist. A partition's batch is acknowledged before its next one goes.

    What is sent meanwhile shares the next batch. A failure raises BrokerAway in every call that
    waits, after which Kafka may have the first of their records. The next call starts a new
    producer, since one that has failed may never work again.
    """

    def __init__(self, broker: Broker, *, may_resend: bool = True) -> None:
        """With `may_resend`, a batch goes again if its partition's offsets have gone back."""
        self._broker, self._may_resend = broker, may_resend
        self._jobs: dict[TopicPartition, deque[_Job]] = {}
        self._has_jobs = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def send(
        self, partition: TopicPartition, records: Sequence[ProducerRecord]
    ) -> asyncio.Future[list[range]]:
        """Queues one record or more. The future's result is their offsets."""
        loop = asyncio.get_running_loop()
        # A producer ends with its event loop, as between two calls of `asyncio.run`.
        if self._task is None or self._task.done() or self._task.get_loop() is not loop:
            self._jobs, self._has_jobs = {}, asyncio.Event()
            self._task = loop.create_task(self._run(self._jobs, self._has_jobs))
        job = _Job(records, loop.create_future())
        self._jobs.setdefault(partition, deque()).append(job)
        self._has_jobs.set()
        return job.done

    async def close(self) -> None:
        """Fails the calls that are under way. A later call connects again."""
        task = self._task
        if task is not None and not task.done() and task.get_loop() is asyncio.get_running_loop():
            self._fail(self._jobs, self._broker.away(errors.ProducerClosed()))
            while not task.done():  # aiokafka may swallow a cancellation.
                task.cancel()
                await asyncio.wait([task], timeout=3)

    async def _run(self, jobs: dict[TopicPartition, deque[_Job]], has_jobs: asyncio.Event) -> None:
        options = {"max_batch_size": BATCH_BYTES, "request_timeout_ms": _REQUEST_MS}
        while self._jobs is jobs:
            try:
                async with self._broker.client(
                    AIOKafkaProducer, enable_idempotence=True, **options
                ) as producer:
                    await self._send_all(producer, jobs, has_jobs)
            except Exception as error:
                self._fail(jobs, error)

    async def _send_all(
        self, producer: Any, jobs: dict[TopicPartition, deque[_Job]], has_jobs: asyncio.Event
    ) -> None:
        """Sends until a new producer is needed. Jobs that may not be resent are then failed."""
        ends: dict[TopicPartition, int] = {}
        try:
            while await has_jobs.wait():
                while jobs:
                    await self._send_round(producer, jobs, ends)
                has_jobs.clear()
        except _Recreated:
            if not self._may_resend:
                self._fail(jobs, BrokerAway(f"Kafka at {self._broker.servers} has lost records"))
        except BrokerAway as error:
            self._fail(jobs, error)  # Now, since stopping the producer may take a while.

    async def _send_round(
        self,
        producer: Any,
        jobs: dict[TopicPartition, deque[_Job]],
        ends: dict[TopicPartition, int],
    ) -> None:
        """Sends one batch to each partition that has records waiting."""
        sent, counts = {}, {}
        async with self._broker.guard():
            for at, waiting in list(jobs.items()):
                counts[at] = _fill(batch := producer.create_batch(), waiting)
                sent[at] = await producer.send_batch(batch, at.topic, partition=at.partition)
                sent[at].add_done_callback(ignore_failure)
        offsets = await self._offsets(producer, list(sent.values()))
        for at, offset in zip(sent, offsets, strict=True):
            if offset < ends.get(at, 0):
                raise _Recreated
            for count in counts[at]:
                job = jobs[at][0]
                job.offsets.append(range(offset, offset := offset + count))
                job.batched += count
                if job.batched == len(job.records) and not jobs[at].popleft().done.done():
                    job.done.set_result(job.offsets)
            ends[at] = offset
            if not jobs[at]:
                del jobs[at]

    async def _offsets(self, producer: Any, sent: list[asyncio.Future[Any]]) -> list[int]:
        """Waits for batches to be acknowledged, and returns each one's first offset."""
        broker, deadline = self._broker, time.monotonic() + _PATIENCE
        acknowledged = sent[0]
        if len(sent) > 1:
            (acknowledged := asyncio.gather(*sent)).add_done_callback(ignore_failure)
        while not (await asyncio.wait([acknowledged], timeout=_CHECK_EVERY))[0]:
            async with broker.client(AIOKafkaAdminClient) as admin, broker.guard():
                listed = (await admin.describe_cluster())["brokers"]
            if acknowledged.done():
                break
            known = {(each.host, each.port) for each in producer.client.cluster.brokers()}
            if listed and known.isdisjoint((each["host"], each["port"]) for each in listed):
                # aiokafka would go on trying only the brokers that it knows.
                raise BrokerAway(f"Kafka at {broker.servers} is now at other addresses; try again")
            if time.monotonic() > deadline:
                raise BrokerAway(
                    f"Kafka at {broker.servers} answers, but has stored nothing for "
                    f"{_PATIENCE:g} s; bring back the topic's replicas, or raise the produce "
                    f"quota of the client id {broker.client_id}"
                )
        if error := acknowledged.exception():
            raise broker.away(error) if isinstance(error, errors.KafkaError) else error
        return [each.result().offset for each in sent]

    def _fail(self, jobs: dict[TopicPartition, deque[_Job]], error: Exception) -> None:
        """Fails the jobs of one producer, and lets the next call start another."""
        if self._jobs is jobs:
            self._task, self._jobs = None, {}
        for job in [each for waiting in jobs.values() for each in waiting]:
            if not job.done.done():
                job.done.set_exception(error)


def _fill(batch: Any, jobs: deque[_Job]) -> list[int]:
    """Puts the jobs' next records in the batch, and returns how many of each it took."""
    append, now = batch.append, int(time.time() * 1000)
    counts: list[int] = []
    for job in jobs:
        count = 0
        for key, value, headers in islice(job.records, job.batched, None):
            if append(timestamp=now, key=key, value=value, headers=headers) is None:
                return [*counts, count] if count else counts
            count += 1
        counts.append(count)
    return counts
