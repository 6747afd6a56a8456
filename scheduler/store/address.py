"""A Redis URL, which may name several servers, or Sentinels."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import unquote

from redis.asyncio.connection import parse_url

_FORMS = "redis://HOST:PORT, rediss://HOST:PORT, unix://PATH or redis+sentinel://HOST:PORT/NAME"
_URL = re.compile(r"(rediss?)(\+sentinel)?://(.*@)?([^/?@]*)(/[^?]*)?(\?.*)?")
_LOOKUP_TIMEOUT = 2.0


class Address:
    """The servers that a URL names. `str` of an address leaves out the user and password."""

    def __init__(self, url: str) -> None:
        self.primary_name: str | None = None
        try:
            self.servers = self._parse(url)
        except ValueError:  # The error's text may quote part of a password.
            cure = f"write {_FORMS}, with any of @ : / ? # in a password percent-encoded"
            raise ValueError(f"the Redis URL cannot be read; {cure}") from None

    def _parse(self, url: str) -> list[dict[str, Any]]:
        if url.startswith("unix://"):
            return [dict(parse_url(url))]
        if (match := _URL.fullmatch(url)) is None:
            raise ValueError
        scheme, sentinel, user, hosts, path, query = match.groups("")
        if sentinel:
            name, _, path = path.removeprefix("/").partition("/")
            self.primary_name, path = unquote(name), f"/{path}"
        if not hosts or self.primary_name == "" or re.search("[/?#]", user):
            raise ValueError
        default = {"port": 26379 if sentinel else 6379}
        urls = (f"{scheme}://{user}{host}{path}{query}" for host in hosts.split(","))
        return [default | dict(parse_url(each)) for each in urls]

    async def names_for(self, host: str) -> AsyncIterator[str]:
        """Yields `host`, and then each other host in the URL that resolves to it."""
        yield host
        for name in dict.fromkeys(server.get("host") for server in self.servers):
            if name and name != host and host in await _resolve(name):
                yield name

    def __str__(self) -> str:
        return ",".join(s.get("path") or f"{s.get('host')}:{s['port']}" for s in self.servers)


async def _resolve(name: str) -> set[str]:
    """A host's IP addresses, or none if it cannot be looked up."""
    try:
        async with asyncio.timeout(_LOOKUP_TIMEOUT):
            found = await asyncio.get_running_loop().getaddrinfo(name, None)
    except OSError:
        return set()
    return {str(address[0]) for *_, address in found}
