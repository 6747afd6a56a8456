"""Following published events with GET /api/events, a stream of server-sent events."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

import aiohttp

from allot.common.errors import Unavailable
from allot.common.gateway import reads
from allot.common.gateway.address import Address
from allot.common.gateway.connection import RETRY_EVERY, Away, Connection, Gone
from allot.common.tasks import cancel
from allot.common.transport import Number
from scheduler.events import outbound
from scheduler.events.outbound import OutboundEvent

_SILENT_AFTER = 15.0  # The gateway sends a keep-alive far more often.
_START = (1, 0)  # Before a cell's first event.
_CHUNKS_KEPT = 16  # The most that are kept unpolled. The rest waits in the gateway or in Kafka.
_LONGEST_LINE = 2**24
_ID = re.compile(rb"([0-9]{1,19})-([0-9]{1,19})")


class _Message(NamedTuple):
    number: Number
    event: OutboundEvent | None  # None if it only gives the position, or is of an unknown type.
    follows_gap: bool = False


class GatewaySubscription:
    """A task reads the stream, and after a failure resumes it behind the last message."""

    def __init__(self, connection: Connection, node: str | None, after: Number | None) -> None:
        self.last: Number = (0, 0)
        self.breaks = 0
        self.lacks_start = after is not None and after > _START
        self._connection = connection
        self._filter = {} if node is None else {"node": node}
        self._chunks: asyncio.Queue[list[_Message] | Exception] = asyncio.Queue(_CHUNKS_KEPT)
        self._position = after  # How far the task has read, which may be ahead of `last`.
        self._has_gap = False
        self._heard_at = 0.0
        self._failure: Exception | None = None

    @property
    def is_hearing(self) -> bool:
        return time.time() <= self._heard_at + _SILENT_AFTER

    def skip_to(self, number: Number) -> None:
        self.last = number

    async def poll(self, seconds: float = 1.0) -> list[OutboundEvent]:
        before = self.last, self.breaks
        events: list[OutboundEvent] = []
        deadline = asyncio.get_running_loop().time() + seconds
        while (self.last, self.breaks) == before:
            try:
                async with asyncio.timeout_at(deadline):
                    chunk = self._failure or await self._chunks.get()
            except TimeoutError:
                break
            if isinstance(chunk, Exception):
                self._failure = chunk
                raise chunk
            events = [event for each in chunk if (event := self._take(each))]
        return events

    async def run(self, opened: asyncio.Future[None]) -> None:
        """Reads the stream until cancelled.

        It sets `opened` once the stream's start is known, or to the error of the first call.
        """
        while True:
            try:
                await self._read_stream(opened)
            except Gone:
                self._has_gap, self._position = True, None  # It goes on from the present end.
            except Exception as error:
                if not opened.done():
                    opened.set_exception(error)
                    return
                if not isinstance(error, Away):
                    await self._chunks.put(error)
                    return
            await asyncio.sleep(RETRY_EVERY)

    def _take(self, message: _Message) -> OutboundEvent | None:
        """Moves `last` to a message, and returns its event unless that is a repeat.

        A stream leaves out what its token may not see, so a jump in `seq` is not a break.
        """
        if message.follows_gap:
            self.last, self.breaks = message.number, self.breaks + 1
        elif message.number > self.last:
            self.breaks += 0 < self.last[0] < message.number[0]
            self.last = message.number
        else:
            return None
        return message.event

    async def _read_stream(self, opened: asyncio.Future[None]) -> None:
        query = dict(self._filter)
        if self._position is not None:
            query["after"] = f"{self._position[0]}-{self._position[1]}"
        async with self._connection.call("GET", "/api/events", query, None, _SILENT_AFTER) as reply:
            if reply.content_type != "text/event-stream":
                raise self._connection.not_understood()
            async for messages in _messages_of(reply):
                messages[0] = messages[0]._replace(follows_gap=self._has_gap)
                self._position, self._has_gap = messages[-1].number, False
                self._heard_at = time.time()
                if not opened.done():
                    self.last = messages[0].number  # The first only says where the stream starts.
                    opened.set_result(None)
                await self._chunks.put(messages)
        if not opened.done():
            raise Away(f"{self._connection.name} ended the stream at once; try again")


async def _messages_of(reply: aiohttp.ClientResponse) -> AsyncIterator[list[_Message]]:
    """Yields whole messages, as many as have come. One that is cut short is never yielded."""
    unread = b""
    async for received in reply.content.iter_any():
        *whole, unread = (unread + received).split(b"\n\n")
        if len(unread) > _LONGEST_LINE:
            raise Unavailable("the gateway's stream has a line of over 16 MiB; check --url")
        if messages := [message for each in whole if (message := _parse(each))]:
            yield messages


def _parse(block: bytes) -> _Message | None:
    fields = {}
    for line in block.split(b"\n"):
        name, _, value = line.partition(b":")
        fields[name] = value.removeprefix(b" ")
    if not (found := _ID.fullmatch(fields.get(b"id", b""))):
        return None
    return _Message((int(found[1]), int(found[2])), outbound.decode(fields.get(b"data")))


@asynccontextmanager
async def subscribe_on_gateway(
    address: Address, *, from_start: bool = False, node: str | None = None
) -> AsyncIterator[GatewaySubscription]:
    """Yields a subscription that sees every event that is published after this has been entered."""
    connection = Connection(address)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(connection.close)
        after = await connection.read(reads.ReadStart(), tuple[int, int]) if from_start else None
        subscription = GatewaySubscription(connection, node, after)
        opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        stack.push_async_callback(cancel, asyncio.create_task(subscription.run(opened)))
        await opened
        yield subscription
