"""Running the HTTP server in a process of its own, beside a scheduler.

The scheduler opens the port and hands it over. The two then share one socket, on which the
scheduler answers each line with its status. The server ends when that socket closes.
"""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
import structlog

from allot.common.errors import BadSetting
from allot.common.settings import Settings, split_address
from allot.server.status import SchedulerStatus
from allot.web.hosts import is_loopback
from scheduler.events.errors import InvalidEvent

log = structlog.get_logger()

_RESTART_AFTER = 1.0


class Briefing(msgspec.Struct):
    """The first line on the socket. It may have passwords, so it is no argument."""

    settings: Settings
    token: str | None
    is_local: bool  # Whether the port is on loopback.
    scheduler_pid: int


@asynccontextmanager
async def serving_http(
    address: str, token: str | None, settings: Settings, status: SchedulerStatus
) -> AsyncIterator[None]:
    """Raises BadSetting if the address cannot be had."""
    try:
        host, port = split_address(address, "--http")
    except InvalidEvent as error:
        raise BadSetting(str(error)) from None
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=128)
    except OSError as error:
        problem = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise BadSetting(f"--http {address}: {problem}; give another address") from None
    with listener:
        if not (token or is_loopback(host)):
            log.warning("anyone who reaches the HTTP port can read the cell; set --http-token")
        shown = f"[{host}]" if ":" in host else host
        log.info("listening", url=f"http://{shown}:{listener.getsockname()[1]}/")
        briefing = Briefing(settings, token, is_loopback(host), os.getpid())
        keeping = asyncio.create_task(_keep_running(listener, briefing, status))
        try:
            yield
        finally:
            keeping.cancel()
            with suppress(asyncio.CancelledError):
                await keeping


async def _keep_running(
    listener: socket.socket, briefing: Briefing, status: SchedulerStatus
) -> None:
    while True:
        try:
            problem = f"it ended with code {await _run(listener, briefing, status)}"
        except OSError as error:
            problem = str(error)
        log.error("the HTTP server has stopped; starting it again", problem=problem)
        await asyncio.sleep(_RESTART_AFTER)


async def _run(listener: socket.socket, briefing: Briefing, status: SchedulerStatus) -> int:
    """Returns the server's exit code."""
    own, others = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=own)
    try:
        with others:
            descriptors = listener.fileno(), others.fileno()
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "allot.web", *map(str, descriptors)),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=descriptors,
            )
        try:
            with suppress(ConnectionError):
                writer.write(msgspec.json.encode(briefing) + b"\n")
                while await reader.readline():
                    writer.write(msgspec.json.encode(status.report()) + b"\n")
            return await child.wait()
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
    finally:
        writer.close()
