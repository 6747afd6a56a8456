"""Tokens for SASL OAUTHBEARER, from an OAuth server or from a command."""

import asyncio
import base64
import time
from abc import abstractmethod
from contextlib import suppress
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaError

from scheduler.events.errors import clip, printable

_DEADLINE = 8.0
_UNKNOWN_LIFE = 10.0  # Long enough for the connections that a client opens together.
_USED_FOR = 0.5  # Of a token's life, so that a session begun with it has time left.


class NoToken(KafkaError):  # type: ignore[misc]
    """No token could be had. As a KafkaError, it makes aiokafka connect again later."""


class _Reply(msgspec.Struct):
    access_token: str
    expires_in: float = _UNKNOWN_LIFE


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Gives a token to new connections, and fetches another once half its life has passed."""

    def __init__(self, extensions: dict[str, str]) -> None:
        self._extensions = extensions
        self._token, self._fresh_until = "", 0.0

    async def token(self) -> str:
        if (now := time.time()) >= self._fresh_until:
            self._token, life = await self._fetch()
            self._fresh_until = now + life * _USED_FOR
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    @abstractmethod
    async def _fetch(self) -> tuple[str, float]:
        """A new token, and the seconds for which it is valid. Raises NoToken."""


class ClientCredentials(Tokens):
    def __init__(
        self, url: str, client: tuple[str, str], scope: str | None, extensions: dict[str, str]
    ) -> None:
        super().__init__(extensions)
        self._url = url
        login = base64.b64encode(":".join(map(quote_plus, client)).encode()).decode()
        self._headers = {"Authorization": f"Basic {login}"}
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})

    async def _fetch(self) -> tuple[str, float]:
        import aiohttp  # It is slow to import, and most commands never need it.

        try:
            async with (
                asyncio.timeout(_DEADLINE),
                aiohttp.request(
                    "POST", self._url, data=self._form, headers=self._headers, allow_redirects=False
                ) as response,
            ):
                status, body = response.status, await response.read()
        except (aiohttp.ClientError, OSError):
            raise NoToken("ALLOT_KAFKA_TOKEN_URL does not answer, or fails TLS; check it") from None
        if status != 200:
            cure = "check it, and ALLOT_KAFKA_CLIENT_ID, _CLIENT_SECRET and _SCOPE"
            raise NoToken(f"ALLOT_KAFKA_TOKEN_URL answered {status}; {cure}")
        try:
            reply = msgspec.json.decode(body, type=_Reply, strict=False)
        except ValueError:
            raise NoToken("ALLOT_KAFKA_TOKEN_URL gave no access_token; check it") from None
        return reply.access_token, reply.expires_in


class TokenCommand(Tokens):
    def __init__(self, command: list[str], extensions: dict[str, str]) -> None:
        super().__init__(extensions)
        self._command = command

    async def _fetch(self) -> tuple[str, float]:
        pipe, name = asyncio.subprocess.PIPE, "ALLOT_KAFKA_TOKEN_COMMAND"
        try:
            child = await asyncio.create_subprocess_exec(
                *self._command, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
            )
        except OSError as error:
            raise NoToken(f"{name} cannot be run ({error.strerror}); check its path") from None
        try:
            output, complaint = await asyncio.wait_for(child.communicate(), _DEADLINE)
        except TimeoutError:
            raise NoToken(f"{name} took over {_DEADLINE:g} s; make it quicker") from None
        finally:
            with suppress(ProcessLookupError):
                child.kill()
        if child.returncode:
            said = printable(clip(complaint.decode(errors="replace").strip(), 200))
            raise NoToken(f"{name} exited with {child.returncode} ({said}); try it by hand")
        if len(words := output.decode(errors="replace").split()) != 1:
            raise NoToken(f"{name} must print the token and nothing else")
        return words[0], _UNKNOWN_LIFE
