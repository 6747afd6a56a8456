"""One connection to one broker. aiokafka opens it and logs in; from then on it is used directly."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from struct import Struct
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection

from consumers import wire
from consumers.broker import CLIENT, DEADLINE, Broker

Address = tuple[str, int]
Listener = Callable[[bytes | Exception], None]

_REQUEST = Struct(">ihhi")  # Size, API key, version, correlation id.
_REPLY = Struct(">ii")  # Size, correlation id.
_SIZE_BYTES = 4
_CLIENT = wire.text(CLIENT)
_OPEN_DEADLINE = DEADLINE / 2  # So that another broker can be tried in time.
_LONGEST_IDLE = 200.0  # Load balancers drop a quiet connection without telling either end.


class _Call(NamedTuple):
    number: int
    deadline: float
    listener: Listener


class Connection(asyncio.Protocol):
    """Each request ends with its reply, or with an error that closes the connection."""

    def __init__(self, opener: Any, transport: asyncio.Transport) -> None:
        self._opener, self._transport = opener, transport
        self._loop = asyncio.get_running_loop()
        self._calls: deque[_Call] = deque()
        self._number = 0
        self._unread = bytearray()
        self._used_at = self._loop.time()
        self._timer: asyncio.TimerHandle | None = None
        transport.set_protocol(self)

    @staticmethod
    async def open(broker: Broker, address: Address) -> "Connection":
        opener = AIOKafkaConnection(*address, client_id=CLIENT, **broker.security)
        try:
            async with asyncio.timeout(_OPEN_DEADLINE):
                _, writer = await opener.connect()
        except (errors.KafkaError, OSError) as error:
            raise errors.KafkaConnectionError(str(error)) from None
        return Connection(opener, writer.transport)

    @property
    def is_usable(self) -> bool:
        return self._opener is not None and self._loop.time() < self._used_at + _LONGEST_IDLE

    def request(self, api: tuple[int, int], body: bytes, listener: Listener) -> None:
        if self._opener is None or self._transport.is_closing():
            self.close()
            listener(errors.KafkaConnectionError())
            return
        self._number = number = (self._number + 1) % 2**31
        size = _REQUEST.size - _SIZE_BYTES + len(_CLIENT) + len(body)
        self._transport.write(b"".join((_REQUEST.pack(size, *api, number), _CLIENT, body)))
        self._used_at = now = self._loop.time()
        self._calls.append(_Call(number, now + DEADLINE, listener))
        if self._timer is None:
            self._timer = self._loop.call_later(DEADLINE, self._check_deadline)

    def call(self, api: tuple[int, int], body: bytes) -> asyncio.Future[bytes]:
        reply: asyncio.Future[bytes] = self._loop.create_future()
        self.request(api, body, partial(_settle, reply))
        return reply

    async def ask(self, request: Any) -> Any:
        """Sends one of aiokafka's versioned requests."""
        reply = await self.call((request.API_KEY, request.API_VERSION), request.encode())
        return request.RESPONSE_TYPE.decode(reply)

    def close(self) -> None:
        opener, self._opener = self._opener, None
        if opener is not None:
            opener.close()
            self._transport.abort()
        if self._timer is not None:
            self._timer.cancel()
        while self._calls:
            self._calls.popleft().listener(errors.KafkaConnectionError())

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while len(unread) >= _REPLY.size:
            size, number = _REPLY.unpack_from(unread)
            if not self._calls or self._calls[0].number != number or size < _SIZE_BYTES:
                self.close()
                return
            if len(unread) < (end := _SIZE_BYTES + size):
                return
            reply = bytes(memoryview(unread)[_REPLY.size : end])
            del unread[:end]
            self._calls.popleft().listener(reply)

    def _check_deadline(self) -> None:
        """One timer serves all calls, since setting one for each would delay them."""
        self._timer = None
        if self._calls and (left := self._calls[0].deadline - self._loop.time()) > 0:
            self._timer = self._loop.call_later(left, self._check_deadline)
        elif self._calls:
            self.close()


def _settle(future: asyncio.Future[bytes], reply: bytes | Exception) -> None:
    if future.done():
        return
    if isinstance(reply, Exception):
        future.set_exception(reply)
    else:
        future.set_result(reply)
