"""A connection to the one server that holds a cell, found again after any failure.

All of a cell's keys are in one Cluster slot, so a plain client on that slot's primary can use
transactions and WAIT in the same way on a single server, behind Sentinel and in a Cluster.

redis-py's own clients are not used, even to find that primary. `RedisCluster` needs CLUSTER SLOTS
and COMMAND, which the documented users may not run. `Sentinel` believes the first answer without
checking the role, so it never gets past a Sentinel that names a replica.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from scheduler.store.address import Address
from scheduler.store.errors import StoreAway

_CONNECT_TIMEOUT = 2.0
_REPLY_TIMEOUT = 10.0
_FAILURES = (exceptions.RedisError, OSError, TimeoutError)
_SILENT = "does not answer; start it (allot dev does), or set --redis or ALLOT_REDIS"


class _Misdirected(exceptions.RedisError):
    """A Sentinel or a Cluster member named a server that cannot be used. The text says why."""


class Connection:
    def __init__(self, url: str, key: str) -> None:
        self.address = Address(url)
        self._key = key
        self._client: Redis | None = None
        self._connecting = asyncio.Lock()

    @asynccontextmanager
    async def use(self, seconds: float = _REPLY_TIMEOUT) -> AsyncIterator[Redis]:
        """Yields a client. Any failure of Redis within the block raises StoreAway."""
        client = self._client
        try:
            client = client or await self._connect()
            async with asyncio.timeout(seconds):
                yield client
        except _FAILURES as error:
            raise await self._away(client, error) from None

    async def run(self, source: str, digest: str, names: Sequence[str], *arguments: Any) -> Any:
        """Runs a script on the keys `names`, and sends its source if the server lacks it.

        redis-py's `Script` would use SCRIPT LOAD, which the documented users may not run.
        """
        async with self.use() as redis:
            try:
                return await redis.evalsha(digest, len(names), *names, *arguments)
            except exceptions.NoScriptError:
                return await redis.eval(source, len(names), *names, *arguments)

    async def _away(self, client: Redis | None, error: BaseException) -> StoreAway:
        if client is self._client and not isinstance(error, exceptions.OutOfMemoryError):
            await self.close()
        return StoreAway(f"Redis at {self.address} {_describe(error)}")

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.aclose()

    async def _connect(self) -> Redis:
        async with self._connecting:
            failures: list[BaseException] = []
            for server in self.address.servers:
                if self._client is None:
                    try:
                        self._client = await self._open_from(server)
                    except _FAILURES as error:
                        failures.append(error)
            if self._client is None:
                # A server that answered says more about what is wrong than one that is down.
                raise max(failures, key=lambda each: _describe(each) != _SILENT)
            return self._client

    async def _open_from(self, server: dict[str, Any]) -> Redis:
        """Opens a client on the cell's server, starting from one of the URL's."""
        server = dict(server)
        login = {name: server.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        if name := self.address.primary_name:
            async with _open(server | login | {"db": 0}) as sentinel:
                host, port = await _ask_sentinel(sentinel, name)
            return await self._follow(server | {"redis_connect_func": _greet_primary}, host, port)
        try:
            return await self._answering(server)
        except exceptions.MovedError as moved:
            host, port = _destination(server, moved), moved.port
        return await self._follow(server, host, port)

    async def _follow(self, server: dict[str, Any], host: str, port: int) -> Redis:
        """Opens a client on the server that a Sentinel or a Cluster member named.

        They usually give an IP address. If the certificate there is not for it, the server is
        reached by a name in the URL that resolves to it, and the certificate must be for that.
        """
        async for name in self.address.names_for(host):
            try:
                return await self._answering(server | {"host": name, "port": port})
            except exceptions.ConnectionError as error:
                if not _is_for_another_host(error):
                    raise
        setting = (
            "announce-hostnames yes on the Sentinels"
            if self.address.primary_name
            else "cluster-announce-hostname and cluster-preferred-endpoint-type hostname"
        )
        raise _Misdirected(
            f"leads to {host}:{port}, whose certificate is for another host; "
            f"list that host in the URL, or set {setting}"
        )

    async def _answering(self, server: dict[str, Any]) -> Redis:
        client = _open(server)
        try:
            async with asyncio.timeout(2 * _CONNECT_TIMEOUT):
                await client.exists(self._key)
        except BaseException:
            await client.aclose()
            raise
        return client


def _open(server: dict[str, Any]) -> Redis:
    defaults = {"socket_connect_timeout": _CONNECT_TIMEOUT, "socket_timeout": None}
    # No retries, since only the caller knows whether a command may be sent again.
    fixed = {"retry": Retry(NoBackoff(), 0), "protocol": 2, "decode_responses": False}
    options: dict[str, Any] = defaults | server | fixed
    return Redis.from_pool(ConnectionPool(**options))


def _destination(asked: dict[str, Any], moved: exceptions.MovedError) -> str:
    """The host that a MOVED means. An empty one stands for the host that was asked."""
    if "path" in asked:
        raise _Misdirected("redirects to another Cluster member; name the Cluster by host and port")
    if moved.host == "?":
        raise _Misdirected(
            "redirects to a Cluster member that has no host name; "
            "set cluster-announce-hostname on every member"
        )
    return str(moved.host or asked.get("host", "localhost"))


async def _ask_sentinel(sentinel: Redis, name: str) -> tuple[str, int]:
    async with asyncio.timeout(_CONNECT_TIMEOUT):
        found: Any = await sentinel.sentinel_get_master_addr_by_name(name, return_responses=True)
    if not found:
        raise exceptions.ResponseError(f"Sentinel monitors no primary named {name}")
    return found[0].decode(), found[1]


async def _greet_primary(line: AbstractConnection) -> None:
    """Logs in on a new socket, and refuses a replica.

    It runs for every socket, since the pool silently reopens those that a demotion closes.
    """
    await line.on_connect()
    if await _role(line) in (b"replica", b"slave"):
        raise _Misdirected(
            "names a replica as the primary; if no failover is under way, "
            "check what the Sentinels monitor"
        )


async def _role(line: AbstractConnection) -> bytes | None:
    """The server's role, or None if it will not say. HELLO needs no ACL right, unlike ROLE."""
    with suppress(exceptions.ResponseError):
        await line.send_command("HELLO")
        reply = await line.read_response()
        return dict[bytes, bytes](zip(reply[::2], reply[1::2], strict=True)).get(b"role")
    with suppress(exceptions.ResponseError):
        await line.send_command("ROLE")
        return bytes((await line.read_response())[0])
    return None


def _is_for_another_host(error: BaseException) -> bool:
    return "certificate is not valid for" in str(error)


def _describe(error: BaseException) -> str:
    if isinstance(error, _Misdirected):
        return str(error)
    if isinstance(error, exceptions.AuthenticationError):
        return "refused the login; check the user and password in --redis or ALLOT_REDIS"
    if isinstance(error, exceptions.OutOfMemoryError):
        return "is out of memory; raise maxmemory"
    if isinstance(error, exceptions.NoPermissionError):
        return f"denied a command ({error}); give its user the rights in docs/deployment.md"
    # Redis goes on to quote the arguments, which for AUTH are the password.
    if unknown := re.search(r"unknown command \W?(\w+)", str(error)):
        return f"lacks the command {unknown[1]}; check the URL, and the server's rename-command"
    if isinstance(error, exceptions.ResponseError | exceptions.BusyLoadingError):
        return f"cannot serve now: {str(error)[:200]}"
    if _is_for_another_host(error):
        return "failed the TLS check; name it in the URL as its certificate does"
    if "certificate" in str(error).lower():
        return "failed the TLS check; give its authority in the URL, as ?ssl_ca_certs=FILE"
    return _SILENT
