"""The route from which Allot's own client reads a cell's stored keys, as it would from Redis.

So commands and `Client` work out their answers with the same code over either transport.
"""

import asyncio
import gzip
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

import msgspec
from aiohttp import web

from allot.common.gateway import reads
from allot.common.settings import Settings
from allot.web.access import access_of
from allot.web.forks import Forks
from allot.web.hiding import Owns
from allot.web.limits import SLOWEST_PEER
from allot.web.published import open_topic
from allot.web.query import BadQuery
from allot.web.replica import Replica
from allot.web.scheduler_link import SchedulerLink
from allot.web.stored_cell_hiding import TenantsView
from consumers.broker import BrokerAway
from scheduler.events.errors import clip, quote
from scheduler.store.keys import DAY_PREFIXES, FORMAT, HISTORY
from scheduler.store.mirror import Mirror
from scheduler.store.snapshot import Hash

LARGEST_ANSWER = 2**30  # Bytes, before it is compressed.
_LARGEST_WITHOUT_A_FORK = 128 * 1024
_CATCH_UP_WITHIN = 10.0
_TURN_WITHIN = 30.0
_WRITE_WITHIN = 60.0
_TYPE = "application/msgpack"

_decode = msgspec.json.Decoder(reads.Question).decode


class StoredCell:
    def __init__(self, settings: Settings, replica: Replica, scheduler: SchedulerLink) -> None:
        self._settings = settings
        self._replica, self._scheduler, self._forks = replica, scheduler, Forks()

    async def answer(self, request: web.Request) -> web.StreamResponse:
        """The server has already refused a node's token, as for every other read."""
        access, read = access_of(request), await _read_of(request)
        if isinstance(read, reads.ReadStatus):
            is_served = (await self._scheduler.status()).is_ready
            status = reads.Status(is_served, access.tenant, access.user)
            return web.Response(body=msgspec.msgpack.encode(status), content_type=_TYPE)
        if isinstance(read, reads.ReadStart):
            async with self._turn():
                start = await self._before_oldest_event()
            return web.Response(body=msgspec.msgpack.encode(start), content_type=_TYPE)
        mirror, owns = await self._caught_up(), self._replica.owned_by(access.tenant)
        if not _is_small(mirror, read):
            return await self._answer_in_a_fork(request, lambda: _encoded(mirror, read, owns))
        return web.Response(body=_encoded(mirror, read, owns), content_type=_TYPE)

    async def _caught_up(self) -> Mirror:
        """Returns a copy with every commit that was logged before the call. Raises BadQuery.

        A commit is logged before its events are published, so a caller finds what it has heard of.
        """
        asked_at = time.time()
        while True:
            mirror = (await self._replica.fresh()).mirror
            if self._replica.as_of >= asked_at:
                return mirror
            if time.time() > asked_at + _CATCH_UP_WITHIN:
                raise BadQuery(503, "this server's copy of the cell is behind; check its Kafka")
            await asyncio.sleep(0.05)

    async def _before_oldest_event(self) -> tuple[int, int]:
        await self._caught_up()
        latest = self._replica.last_event
        try:
            async with open_topic(self._settings) as reader:
                if reader.subscriber.first == 0:
                    return 0, 0
                reader.subscriber.start_at(reader.subscriber.first)
                while not reader.is_at_end:
                    if segments := await reader.read():
                        epoch, seq = segments[0].entries[0].number
                        return epoch, seq - 1
        except BrokerAway as error:
            raise BadQuery(503, str(error)) from None
        return latest

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Only a few costly answers are under way at once."""
        try:
            await asyncio.wait_for(self._forks.turn.acquire(), _TURN_WITHIN)
        except TimeoutError:
            raise BadQuery(503, "too many clients are reading the whole cell; try again") from None
        try:
            yield
        finally:
            self._forks.turn.release()

    async def _answer_in_a_fork(
        self, request: web.Request, encode: Callable[[], bytes]
    ) -> web.StreamResponse:
        """Holds its turn until the answer is written, so that few large answers are in memory."""
        async with self._turn():
            body = await self._forks.run(lambda: gzip.compress(encode(), 1))
            response = web.Response(
                body=body, content_type=_TYPE, headers={"Content-Encoding": "gzip"}
            )
            await _write(request, response)
            return response


async def _write(request: web.Request, response: web.Response) -> None:
    try:
        async with asyncio.timeout(_WRITE_WITHIN):
            await response.prepare(request)
            await response.write_eof()
    except (TimeoutError, ConnectionError):
        if request.transport:
            request.transport.abort()


async def _read_of(request: web.Request) -> reads.Question:
    try:
        async with asyncio.timeout(SLOWEST_PEER):
            read: reads.Question = _decode(await request.read())
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise BadQuery(400, "body: it is cut short or badly encoded; send it again") from None
    except web.HTTPRequestEntityTooLarge:
        problem = f"it is over {request.client_max_size >> 20}MiB"
        raise BadQuery(413, f"body: {problem}; ask for fewer names at once") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cure = "this route is for Allot's own client, of the server's version"
        raise BadQuery(400, f"body: {clip(str(error))}; {cure}") from None
    if isinstance(read, reads.ReadKeys):
        for name in read.names:
            if name in HISTORY:
                raise BadQuery(400, f"names: {quote(name)} is too large; read it by its fields")
    return read


def _is_small(mirror: Mirror, read: reads.ReadFields | reads.ReadKeys) -> bool:
    """Whether the answer is small enough to encode without a fork."""
    if isinstance(read, reads.ReadKeys) and read.state:
        return False
    hashes = _chosen(mirror, read).values()
    return sum(map(len, hashes)) <= reads.MOST_NAMES and _size(hashes) <= _LARGEST_WITHOUT_A_FORK


def _size(hashes: Iterable[Hash]) -> int:
    return sum(sum(map(len, each)) + sum(map(len, each.values())) for each in hashes)


def _chosen(mirror: Mirror, read: reads.ReadFields | reads.ReadKeys) -> dict[str, Hash]:
    keys = mirror.keys
    if isinstance(read, reads.ReadFields):
        fields, names = keys.get(read.key, {}), map(str.encode, read.names)
        return {read.key: {name: fields[name] for name in names if name in fields}}
    state = [key for key in keys if _is_state(key)] if read.state else []
    return {key: keys.get(key, {}) for key in (*state, *read.names)}


def _is_state(key: str) -> bool:
    return key not in (*HISTORY, "outcomes") and not key.startswith(DAY_PREFIXES)


def _encoded(mirror: Mirror, read: reads.ReadFields | reads.ReadKeys, owns: Owns | None) -> bytes:
    hashes = _chosen(mirror, read)
    if _size(hashes.values()) > LARGEST_ANSWER:
        raise BadQuery(403, "the answer would have over 1 GiB; read this cell with --redis")
    if owns is not None:
        view = TenantsView(mirror.keys, owns)
        hashes = {key: view.of(key, fields) for key, fields in hashes.items()}
    return msgspec.msgpack.encode(reads.Keys(FORMAT, hashes))
