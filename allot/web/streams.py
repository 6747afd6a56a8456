"""GET /api/events: published events as server-sent events."""

import asyncio
import re
import time
from collections.abc import Callable

from aiohttp import web

from allot.web.access import Access, access_of
from allot.web.feed import Feed, Selection
from allot.web.hiding import encode_for
from allot.web.limits import SLOWEST_PEER, ConcurrencyLimit
from allot.web.published import Entry, open_topic
from allot.web.query import BadQuery, check_names
from allot.web.replica import Replica
from allot.web.routes import STREAM_PARAMETERS
from allot.web.tokens import Tokens, token_of
from consumers.broker import BrokerAway
from consumers.subscriber import Number
from scheduler.events.errors import InvalidEvent, quote

_KEEP_ALIVE_EVERY = 3.0
_WRITE_BYTES = 64 * 1024
_MOST_READING_BACK = 8  # Each has a Kafka consumer of its own.
_LONGEST_TURN_WAIT = 10.0
_POSITION = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")
_HEADERS = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}  # That is for nginx.
_START_AFRESH = "read /api/snapshot, and go on from its epoch and seq"


class _Ended(Exception):
    """The stream cannot go on. Its reader learns why when it resumes."""


class Streams:
    def __init__(
        self, feed: Feed, replica: Replica, tokens: Tokens, listeners: ConcurrencyLimit
    ) -> None:
        self._feed, self._replica, self._tokens, self._listeners = feed, replica, tokens, listeners
        self._turns = asyncio.Semaphore(_MOST_READING_BACK)

    async def get(self, request: web.Request) -> web.StreamResponse:
        check_names(request.query, [each.name for each in STREAM_PARAMETERS], "events")
        access, after, tokens = access_of(request), _position_in(request), self._tokens
        selection = _selection(request, access)

        def is_allowed() -> bool:
            return not tokens.are_required or tokens.access_of(request) == access

        with self._listeners.taking(token_of(request)):
            await self._feed.until_reading()
            if access.tenant is not None and self._replica.cell is None:
                await self._replica.fresh()  # Only the replica knows the tenants below this one.
            if after is not None and after > self._feed.last:
                await self._check_exists(after)
            stream = _Stream(request, self._replica, after or self._feed.last, is_allowed)
            try:
                if stream.position < self._feed.floor:
                    await self._read_back(stream, selection)
                await self._follow(stream, selection)
            except BrokerAway as error:
                if not stream.response.prepared:
                    raise BadQuery(503, str(error)) from None
            except (ConnectionError, TimeoutError):
                stream.abort()
            except _Ended:
                pass
        return stream.response

    async def _check_exists(self, position: Number) -> None:
        """Raises BadQuery unless the commit log, which is ahead of the topic, has this position."""
        asked_at = time.time()
        await self._replica.fresh()
        if position <= self._replica.last_event:
            return
        if self._replica.as_of < asked_at:
            raise BadQuery(503, "this server has not reached that position yet; try again")
        problem = f"the cell has had no event {_show(position)}, so it may have been made again"
        raise BadQuery(410, f"after: {problem}; {_START_AFRESH}")

    async def _read_back(self, stream: "_Stream", selection: Selection) -> None:
        """Sends events from Kafka, until the stream has reached those that are in memory."""
        try:
            await asyncio.wait_for(self._turns.acquire(), _LONGEST_TURN_WAIT)
        except TimeoutError:
            problem = f"{_MOST_READING_BACK} streams are already reading old events"
            raise BadQuery(429, f"after: {problem}; try again") from None
        try:
            async with open_topic(self._feed.settings) as reader:
                segments = await reader.seek(stream.position, self._feed.last)
                if segments is None:
                    problem = f"the events after {_show(stream.position)} are no longer kept"
                    raise BadQuery(410, f"after: {problem}; {_START_AFRESH}")
                await stream.send([], stream.position)
                while stream.position < self._feed.floor:
                    for entries, is_after_gap in segments or await reader.read():
                        if is_after_gap:
                            raise _Ended
                        await stream.send(selection.of(entries), entries[-1].number)
                    segments = []
        finally:
            self._turns.release()

    async def _follow(self, stream: "_Stream", selection: Selection) -> None:
        with self._feed.listening(selection, stream.position, stream.abort) as listener:
            await stream.send([], stream.position)
            while True:
                entries = await listener.take(_KEEP_ALIVE_EVERY)
                if listener.is_cut:
                    return
                await stream.send(entries, entries[-1].number if entries else self._feed.last)


class _Stream:
    """One response. Its headers go with what is sent first."""

    def __init__(
        self, request: web.Request, replica: Replica, start: Number, is_allowed: Callable[[], bool]
    ) -> None:
        self.position = start
        self.response = web.StreamResponse(headers=_HEADERS)
        self._request, self._replica, self._is_allowed = request, replica, is_allowed
        self._access = access_of(request)
        self._owns = replica.owned_by(self._access.tenant)

    async def send(self, entries: list[Entry], position: Number) -> None:
        """Sends all the selected events up to a position. With none, it sends the position."""
        if not self.response.prepared:
            await self.response.prepare(self._request)
        if nodes := self._access.nodes:
            entries = [each for each in entries if each.node in nodes]
        await self._learn_tenants(entries)
        text = bytearray()
        for each in entries:
            text += b"id: %d-%d\ndata: %b\n\n" % (*each.number, self._visible_data(each))
            if len(text) >= _WRITE_BYTES:
                await self._write(text)
                text = bytearray()
        self.position = max(self.position, position)
        if not entries:
            text += b"id: %d-%d\n\n" % self.position
        if text:
            await self._write(text)

    def abort(self) -> None:
        """Closes the connection, and drops what its reader has not taken."""
        if transport := self._request.transport:
            transport.abort()

    async def _learn_tenants(self, entries: list[Entry]) -> None:
        """Lets the replica reach these events, if the tree of tenants decides who sees them."""
        tenant = self._access.tenant
        if tenant is None or all(each.tenant == tenant for each in entries):
            return
        if self._replica.last_event < entries[-1].number:
            await self._replica.fresh()

    def _visible_data(self, entry: Entry) -> bytes:
        """The event's JSON, as the holder of this token may see it."""
        if self._owns is None or self._owns(entry.tenant):
            return entry.data
        return encode_for(self._owns, entry.event)

    async def _write(self, text: bytearray) -> None:
        if not self._is_allowed():
            raise _Ended
        async with asyncio.timeout(SLOWEST_PEER):
            await self.response.write(bytes(text))
        await asyncio.sleep(0)  # A write that fits the socket lets nothing else run.


def _selection(request: web.Request, access: Access) -> Selection:
    keys = [(name, each) for name, each in request.query.items() if name != "after"]
    if access.role == "node" and (scope := access.scope):
        try:
            for node in request.query.getall("node", ()):
                scope.check_node(node, "node")
        except InvalidEvent as error:
            raise BadQuery(403, str(error)) from None
        keys = keys or [("node", each) for each in access.nodes]
    return Selection(frozenset(keys))


def _position_in(request: web.Request) -> Number | None:
    """Reads where to resume. The header wins, since a client reconnects with the same URL."""
    name, text = "Last-Event-ID", request.headers.get("Last-Event-ID") or None
    if text is None:
        name, text = "after", request.query.get("after")
    if text is None:
        return None
    if not (found := _POSITION.fullmatch(text)):
        raise BadQuery(400, f"{name}: {quote(text)} is no position; give EPOCH-SEQ, as in 1-42")
    return max((int(found[1]), int(found[2])), (1, 0))


def _show(position: Number) -> str:
    return "{}-{}".format(*position)
