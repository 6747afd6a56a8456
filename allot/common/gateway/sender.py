"""Sending events with POST /api/events."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from allot.common.errors import Forbidden, Unavailable
from allot.common.gateway.address import Address
from allot.common.gateway.connection import Connection
from allot.common.tasks import cancel
from allot.common.transport import Receipt
from producers.encoding import EncodedEvent
from scheduler.events.errors import InvalidEvent
from scheduler.events.inbound import TYPES_BY_STREAM

# The limits of one POST, which are within the gateway's own. A larger event is sent alone.
MOST_EVENTS = 2000
MOST_BYTES = 2**20
_STREAM_ORDER = {stream: number for number, stream in enumerate(TYPES_BY_STREAM)}


class _Stored(msgspec.Struct):
    topic: str
    partition: int
    offset: int


class _Accepted(msgspec.Struct):
    receipts: list[_Stored]


class _Job(NamedTuple):
    """One call of `send`."""

    events: Sequence[EncodedEvent]
    key: bytes | None
    done: asyncio.Future[list[Receipt]]


class GatewaySender:
    """Sends one POST at a time, so that a release cannot overtake its request.

    Calls that are made meanwhile share the next POST.
    """

    def __init__(self, address: Address) -> None:
        self._connection = Connection(address)
        self._jobs: deque[_Job] = deque()
        self._task: asyncio.Task[None] | None = None

    async def send(self, events: Sequence[EncodedEvent], key: bytes | None = None) -> list[Receipt]:
        if not events:
            return []
        loop = asyncio.get_running_loop()
        if self._task is None or self._task.done() or self._task.get_loop() is not loop:
            self._jobs = deque()
            self._task = loop.create_task(self._run(self._jobs))
        # Configuration and nodes go before requests, also where that takes several POSTs.
        in_order = sorted(events, key=lambda each: _STREAM_ORDER[each.stream])
        self._jobs.append(job := _Job(in_order, key, loop.create_future()))
        return await job.done

    async def keeps_order(self) -> bool:
        return False  # The gateway does not say how many partitions there are.

    async def close(self) -> None:
        """Fails the calls that are under way. A later one starts afresh."""
        if self._task is not None and self._task.get_loop() is asyncio.get_running_loop():
            _fail(self._jobs, Unavailable("the client was closed while it was sending"))
            await cancel(self._task)
        await self._connection.close()

    async def _run(self, jobs: deque[_Job]) -> None:
        while jobs:
            group = _next_group(jobs)
            try:
                await self._send_group(group)
            except Exception as error:
                # Fail the later jobs too, or each would wait as long for a gateway that is away.
                _fail(jobs, error)
                return
            for _ in group:
                jobs.popleft()

    async def _send_group(self, group: Sequence[_Job]) -> None:
        stored: list[_Stored] = []
        try:
            for values in _lists([each.value for job in group for each in job.events]):
                stored += await self._post(values, group[0].key)
        except (InvalidEvent, Forbidden) as error:
            if len(group) == 1:
                _fail(group, error)
                return
            for job in group:  # The gateway took no event, though only one job may be at fault.
                await self._send_group([job])
            return
        start = 0
        for job in group:
            own = stored[start : (start := start + len(job.events))]
            if not job.done.done():
                job.done.set_result(_receipts(own))

    async def _post(self, values: list[bytes], key: bytes | None) -> list[_Stored]:
        query = {} if key is None else {"key": key.decode()}
        reply = await self._connection.post("/api/events", b"[%b]" % b",".join(values), query)
        try:
            return msgspec.json.decode(reply, type=_Accepted).receipts
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._connection.not_understood() from None


def _next_group(jobs: deque[_Job]) -> list[_Job]:
    """The first job, and as many of the next as fit in one POST with it."""
    group: list[_Job] = []
    count = size = 0
    for job in jobs:
        count, size = count + len(job.events), size + sum(len(each.value) for each in job.events)
        if group and (job.key != group[0].key or count > MOST_EVENTS or size > MOST_BYTES):
            break
        group.append(job)
    return group


def _lists(values: list[bytes]) -> Iterator[list[bytes]]:
    """Splits events into lists that each fit in one POST."""
    part: list[bytes] = []
    size = 0
    for value in values:
        if part and (len(part) == MOST_EVENTS or size + len(value) > MOST_BYTES):
            yield part
            part, size = [], 0
        part.append(value)
        size += len(value)
    yield part


def _receipts(stored: list[_Stored]) -> list[Receipt]:
    """Joins consecutive offsets, since each rejection is looked up in every receipt."""
    found: list[Receipt] = []
    for key, offset in sorted((f"{each.topic}:{each.partition}", each.offset) for each in stored):
        if found and found[-1].key == key and found[-1].offsets.stop == offset:
            found[-1] = Receipt(key, range(found[-1].offsets.start, offset + 1))
        else:
            found.append(Receipt(key, range(offset, offset + 1)))
    return found


def _fail(jobs: Sequence[_Job], error: Exception) -> None:
    for job in jobs:
        if not job.done.done():
            job.done.set_exception(error)
