"""Running the HTTP server in a process of its own, beside a scheduler.

The scheduler opens the port and hands it over. The two then share one socket, on which the
scheduler answers each line with its status. The server ends when that socket closes.
"""

import asyncio
import os
import socket
import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
import structlog

from allot.common.errors import BadSetting
from allot.common.settings import Settings, split_address
from allot.server.status import SchedulerStatus
from allot.web.hosts import is_loopback
from allot.web.tokens import parse_tokens, read_tokens_file
from scheduler.events.errors import InvalidEvent

log = structlog.get_logger()

BACKLOG = 1024
_RESTART_AFTER = 1.0


class HttpOptions(msgspec.Struct, frozen=True):
    """The flags of `allot serve` that start with --http."""

    address: str
    token: str | None = None
    tokens_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def tls(self) -> ssl.SSLContext | None:
        """Returns the TLS context, or None with no certificate. Raises BadSetting."""
        if self.cert_file is None:
            if self.key_file is not None:
                raise BadSetting("--http-key needs its certificate; add --http-cert")
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.cert_file, self.key_file, password="")  # Never prompts.
        except OSError as error:
            cure = "give a PEM certificate, and its key with no passphrase"
            raise BadSetting(f"--http-cert and --http-key: {error.strerror}; {cure}") from None
        return context


class ServerConfig(msgspec.Struct):
    """The server's settings. They may have passwords, so they go on the socket and not in argv."""

    settings: Settings
    options: HttpOptions
    host: str  # As it is in the options' address.
    scheduler_pid: int


@asynccontextmanager
async def serving_http(
    options: HttpOptions, settings: Settings, status: SchedulerStatus
) -> AsyncIterator[None]:
    """Serves for the length of the block. Raises BadSetting for a bad address or file."""
    address, scheme = options.address, "https" if options.tls() else "http"
    if options.tokens_file:
        parse_tokens(read_tokens_file(options.tokens_file), options.tokens_file)
    try:
        host, port = split_address(address, "--http")
    except InvalidEvent as error:
        raise BadSetting(str(error)) from None
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        problem = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise BadSetting(f"--http {address}: {problem}; give another address") from None
    with listener:
        if not (options.token or options.tokens_file or is_loopback(host)):
            log.warning("anyone who reaches the HTTP port can read the cell; set --http-token")
        elif scheme == "http" and not is_loopback(host):
            log.warning("tokens cross the network in the clear; set --http-cert, or use a proxy")
        shown = f"[{host}]" if ":" in host else host
        log.info("listening", url=f"{scheme}://{shown}:{listener.getsockname()[1]}/")
        config = ServerConfig(settings, options, host, os.getpid())
        keeping = asyncio.create_task(_keep_running(listener, config, status))
        try:
            yield
        finally:
            keeping.cancel()
            with suppress(asyncio.CancelledError):
                await keeping


async def _keep_running(
    listener: socket.socket, config: ServerConfig, status: SchedulerStatus
) -> None:
    while True:
        try:
            problem = f"it ended with code {await _run(listener, config, status)}"
        except OSError as error:
            problem = str(error)
        log.error("the HTTP server has stopped; starting it again", problem=problem)
        await asyncio.sleep(_RESTART_AFTER)


async def _run(listener: socket.socket, config: ServerConfig, status: SchedulerStatus) -> int:
    """Runs the server until it ends, and returns its exit code."""
    own, childs_end = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=own)
    try:
        with childs_end:
            descriptors = listener.fileno(), childs_end.fileno()
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "allot.web", *map(str, descriptors)),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=descriptors,
            )
        try:
            with suppress(ConnectionError):
                writer.write(msgspec.json.encode(config) + b"\n")
                while await reader.readline():
                    writer.write(msgspec.json.encode(status.report()) + b"\n")
            return await child.wait()
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
    finally:
        writer.close()
