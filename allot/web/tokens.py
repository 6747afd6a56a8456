"""The tokens that a server accepts, and the file that lists them. No message has a secret."""

import asyncio
import hashlib
import hmac
import re
import tomllib
from pathlib import Path
from typing import Any, Literal

import msgspec
import structlog
from aiohttp import web

from allot.common.errors import BadSetting
from allot.web.access import Access
from scheduler.events.errors import InvalidEvent
from scheduler.events.limits import check_length, check_name

log = structlog.get_logger()

READER = Access("reader")
_SHORTEST_SECRET = 32
_MOST_NODES = 256  # Of one token. Each of its records names them all.
_LOOK_EVERY = 0.5
_INDEXED = 8  # A token is looked up by this many bytes of its digest, and then compared whole.


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    role: Literal["admin", "tenant", "node", "reader"]
    secret: str | None = None
    sha256: str | None = None
    tenant: str | None = None
    user: str | None = None
    nodes: tuple[str, ...] = ()


class Tokens:
    """The tokens of --http-token and --http-tokens."""

    def __init__(self, readers_secret: str | None, path: str | None) -> None:
        self.are_required = bool(readers_secret or path)
        self._fixed = {_digest(readers_secret): READER} if readers_secret else {}
        self._path = path
        self._known: dict[bytes, tuple[bytes, Access]] = {}
        self._use({})
        self._applied = self._read()
        self._apply(self._applied)

    def access_of(self, request: web.Request) -> Access | None:
        """What the request's token may do now, or None if it has no valid one."""
        given = token_of(request)
        digest, access = self._known.get(given[:_INDEXED], (b"", None))
        return access if hmac.compare_digest(given, digest) else None

    async def watch(self) -> None:
        """Applies a changed file once it has stayed the same, since it may be half written."""
        before = self._applied
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            content = self._read()
            if content == before != self._applied:
                self._applied = content
                self._apply(content)
            before = content

    def _read(self) -> bytes | str:
        """The file's content, or else why it cannot be read."""
        try:
            return read_tokens_file(self._path) if self._path else b""
        except BadSetting as error:
            return str(error)

    def _apply(self, content: bytes | str) -> None:
        if self._path is None:
            return
        try:
            if isinstance(content, str):
                raise BadSetting(content)
            self._use(found := parse_tokens(content, self._path))
            log.info("read the tokens", count=len(found))
        except BadSetting as error:
            log.error("the tokens stay as they were", problem=str(error))

    def _use(self, found: dict[bytes, Access]) -> None:
        self._known = {each[0][:_INDEXED]: each for each in (found | self._fixed).items()}


def token_of(request: web.Request) -> bytes:
    """The digest of the request's secret, which is empty if it has none."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return _digest(secret) if scheme.lower() == "bearer" and secret else b""


def read_tokens_file(path: str) -> bytes:
    """Returns the file's content. Raises BadSetting."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise BadSetting(f"--http-tokens {path}: {error.strerror}; name a TOML file") from None


def parse_tokens(content: bytes, path: str) -> dict[bytes, Access]:
    """What each token may do, by the digest of its secret. Raises BadSetting."""
    try:
        document = tomllib.loads(content.decode())
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        where = re.search(r" \(at [^()]*\)$", str(error))  # The rest may quote a secret.
        problem = f"it is not valid TOML{where[0] if where else ''}"
        raise BadSetting(f"--http-tokens {path}: {problem}; correct it") from None
    entries = document.pop("token", [])
    if document or not isinstance(entries, list):
        raise BadSetting(
            f"--http-tokens {path}: it may have only tokens; start each with [[token]]"
        )
    found: dict[bytes, Access] = {}
    for number, each in enumerate(entries, 1):
        try:
            digest, access = _parse_entry(each)
            if digest in found:
                raise InvalidEvent("secret", "an earlier token has it too; give each its own")
        except InvalidEvent as error:
            raise BadSetting(f"--http-tokens {path}, token {number}: {error}") from None
        found[digest] = access
    return found


def _parse_entry(fields: Any) -> tuple[bytes, Access]:
    _check_no_stray_secret(fields)
    try:
        entry = msgspec.convert(fields, _Entry)
    except msgspec.ValidationError as error:
        cure = "give a role of admin, tenant, node or reader, and see docs/http.md for the rest"
        raise InvalidEvent("", f"{error}; {cure}") from None
    for field, role, is_given in (
        ("tenant", "tenant", entry.tenant is not None),
        ("nodes", "node", bool(entry.nodes)),
    ):
        if is_given and entry.role != role:
            raise InvalidEvent(field, f'is only for the role "{role}"; leave it out')
        if entry.role == role and not is_given:
            raise InvalidEvent(field, f'is required with the role "{role}"; add it')
    check_length(entry.nodes, "nodes", _MOST_NODES)
    names = [("tenant", entry.tenant), ("user", entry.user), *[("nodes", n) for n in entry.nodes]]
    for field, name in names:
        if name is not None:
            check_name(name, field)
    return _digest_in(entry), Access(entry.role, entry.tenant, entry.nodes, entry.user)


def _check_no_stray_secret(fields: Any) -> None:
    """The error for an unknown field or role quotes it, and it may be a misplaced secret."""
    quotable = [*fields, fields.get("role")] if isinstance(fields, dict) else []
    if any(isinstance(each, str) and len(each) >= _SHORTEST_SECRET for each in quotable):
        problem = "a field's name or the role looks like a secret"
        raise InvalidEvent("", f'{problem}; write it as secret = "..."')


def _digest_in(entry: _Entry) -> bytes:
    if (entry.secret is None) == (entry.sha256 is None):
        raise InvalidEvent("secret", "give exactly one of secret and sha256")
    if entry.sha256 is not None:
        if not re.fullmatch(r"[0-9A-Fa-f]{64}", entry.sha256):
            raise InvalidEvent("sha256", "is not a digest; give 64 hexadecimal digits")
        return bytes.fromhex(entry.sha256)
    secret = entry.secret or ""
    if len(secret) < _SHORTEST_SECRET or not re.fullmatch(r"[!-~]([ -~]*[!-~])?", secret):
        problem = f"must have at least {_SHORTEST_SECRET} printable ASCII characters"
        raise InvalidEvent("secret", f"{problem}; make one with openssl rand -hex 32")
    return _digest(secret)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="surrogateescape")).digest()
