"""Calls to a gateway, and its failures as the client's errors."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TypeVar

import aiohttp
import msgspec

from allot.common.errors import BadSetting, Forbidden, Unavailable
from allot.common.gateway import reads
from allot.common.gateway.address import Address
from allot.common.tasks import cancel
from scheduler.events.errors import InvalidEvent, clip, printable, quote

T = TypeVar("T")
RETRY_EVERY = 0.25
_CONNECT_WITHIN = 10.0
_ANSWER_WITHIN = 15.0
_READ_WITHIN = 120.0  # A read of a large cell waits for its turn, and then takes a while.
_RETRY_FOR = 10.0  # If the gateway is busy, or has answered before and may be restarting.
_LONGEST_ERROR = 1000
_BAD_INPUT = (400, 413)


class Away(Unavailable):
    """The gateway cannot serve now, and the same call may work later."""


class Gone(Unavailable):
    """The gateway no longer has the events that a stream asked for."""


class _SafeToRepeat(Away):
    """The call is sure to have had no effect."""


class _Reply(msgspec.Struct):
    """The fields that are read of an error, and of /healthz."""

    error: str = ""
    cell: str = ""


class Connection:
    def __init__(self, address: Address) -> None:
        address.check()
        self.name = f"the gateway at {address.url}"
        self._address = address
        self._is_cell_checked = address.cell is None
        self._has_answered = False
        self._open: tuple[aiohttp.ClientSession, asyncio.Task[None]] | None = None

    async def close(self) -> None:
        """Closes the session. A later call opens a new one."""
        if self._open and self._open[1].get_loop() is asyncio.get_running_loop():
            (session, keeper), self._open = self._open, None
            await cancel(keeper)
            await session.close()

    async def post(
        self, path: str, body: bytes, query: Mapping[str, str], seconds: float = _ANSWER_WITHIN
    ) -> bytes:
        """Returns the reply's body. A call that surely had no effect is retried for a while."""
        deadline = time.monotonic() + _RETRY_FOR
        while True:
            try:
                async with self.call("POST", path, query, body, seconds) as response:
                    return await response.read()
            except _SafeToRepeat:
                if not self._has_answered or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(RETRY_EVERY)

    async def read(self, question: reads.Question, kind: type[T]) -> T:
        reply = await self.post(reads.PATH, msgspec.json.encode(question), {}, _READ_WITHIN)
        try:
            return msgspec.msgpack.decode(reply, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self.not_understood() from None

    @asynccontextmanager
    async def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: bytes | None = None,
        seconds: float = _ANSWER_WITHIN,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields a successful response. `seconds` is the longest silence.

        Raises Unavailable, or InvalidEvent if the gateway finds fault with what was sent.
        """
        if path != "/healthz":
            await self._check_cell()
        headers = {} if body is None else {"Content-Type": "application/json"}
        if token := self._address.token:
            headers["Authorization"] = f"Bearer {token}"
        try:
            async with self._session().request(
                method,
                self._address.url.rstrip("/") + path,
                params=query,
                data=body,
                headers=headers,
                allow_redirects=False,  # The token is for this address only.
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_WITHIN, sock_read=seconds),
            ) as response:
                self._has_answered = True
                if response.status >= 300:
                    raise await self._refusal(response)
                yield response
        # aiohttp's errors hold the request's headers, so none is passed on, even as a cause.
        except (aiohttp.ClientError, TimeoutError) as error:
            failure = self._failure(error)
        else:
            return
        raise failure from None

    def not_understood(self) -> Unavailable:
        cure = "check that --url is that of allot serve --http, with no path"
        return Unavailable(f"{self.name} gave a reply that is not Allot's; {cure}")

    def _session(self) -> aiohttp.ClientSession:
        """Returns the running loop's session. Each `asyncio.run` needs a session of its own."""
        loop = asyncio.get_running_loop()
        if self._open is None or self._open[1].done() or self._open[1].get_loop() is not loop:
            session = aiohttp.ClientSession()
            self._open = session, loop.create_task(_close_when_cancelled(session))
        return self._open[0]

    async def _check_cell(self) -> None:
        if self._is_cell_checked:
            return
        async with self.call("GET", "/healthz", {}) as response:
            served = (await _read_reply(response)).cell
        if not served:
            raise self.not_understood()
        if served != self._address.cell:
            problem = f"serves the cell {quote(served)}, and not {quote(self._address.cell)}"
            raise BadSetting(f"{self.name} {problem}; leave out --cell and ALLOT_CELL")
        self._is_cell_checked = True

    async def _refusal(self, response: aiohttp.ClientResponse) -> Exception:
        status, said = response.status, (await _read_reply(response)).error
        said = printable(clip(said, _LONGEST_ERROR))
        if said and status in _BAD_INPUT:
            return InvalidEvent("", said)
        if status == 401:
            problem = "does not know this token" if self._address.token else "needs a token"
            return Unavailable(f"{self.name} {problem}; set ALLOT_TOKEN to one that it has")
        if not said and status < 500 and status != 429:
            # A proxy may answer so while the gateway behind it restarts.
            return Away(f"{self.name} answers {status}; check --url, and any proxy")
        kinds = {403: Forbidden, 410: Gone, 429: _SafeToRepeat}
        kind = kinds.get(status, Away if status >= 500 else Unavailable)
        return kind(f"{self.name} answers {status}: {said or 'it cannot serve now; try again'}")

    def _failure(self, error: Exception) -> Unavailable:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            cure = "name its authority's file in SSL_CERT_FILE, or check the host's name"
            return Away(f"{self.name} has a certificate that is not trusted; {cure}")
        if isinstance(error, aiohttp.ClientSSLError):
            return Away(f"{self.name} does not speak TLS; check https:// and the port")
        if isinstance(error, aiohttp.ClientConnectorError):
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            cure = "check --url, and that allot serve --http runs there"
            return _SafeToRepeat(f"{self.name} does not answer ({why}); {cure}")
        what = "did not answer in time" if isinstance(error, TimeoutError) else "broke off"
        return Away(f"{self.name} {what}; check --url, and try again")


async def _read_reply(response: aiohttp.ClientResponse) -> _Reply:
    try:
        return msgspec.json.decode(await response.read(), type=_Reply)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _Reply()


async def _close_when_cancelled(session: aiohttp.ClientSession) -> None:
    async with session:
        await asyncio.Event().wait()
