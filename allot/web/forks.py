"""Working out a costly answer in a fork of this process, so that no other reader waits for it.

The fork has the cell as it was at that moment, and may change it in trials as it likes.
"""

import asyncio
import gc
import os
import signal
import socket
from collections.abc import Callable
from typing import NoReturn

import structlog

from allot.web.query import BadQuery

log = structlog.get_logger()

MOST_AT_ONCE = 4  # Further costly questions wait for their turn.
LONGEST = 60  # Seconds.
_ANSWERED = 200
_NICENESS = 10


def lower_priority() -> None:
    """Lowers this process's priority, so that placing work comes before questions about it."""
    os.nice(max(_NICENESS - os.nice(0), 0))


class Forks:
    def __init__(self) -> None:
        self.turn = asyncio.Semaphore(MOST_AT_ONCE)  # Hold it while calling `run`.

    async def run(self, compute: Callable[[], bytes]) -> bytes:
        """Returns what `compute` returns, or raises the BadQuery that it raises."""
        own, childs_end = socket.socketpair()
        with own, childs_end:
            try:
                if os.fork() == 0:
                    _answer(compute, childs_end)
            except OSError as error:
                raise BadQuery(503, f"no process can be started: {error.strerror}") from None
            childs_end.close()
            own.setblocking(False)
            reply = await _read_all(own)
        # The status comes last, so a reply that was cut short has none.
        body, _, status = reply.rpartition(b"\0")
        if not status.isdigit():
            raise BadQuery(503, f"the answer failed or took over {LONGEST} s; see the server's log")
        if int(status) != _ANSWERED:
            raise BadQuery(int(status), body.decode())
        return body


async def _read_all(connection: socket.socket) -> bytes:
    loop, parts = asyncio.get_running_loop(), []
    while part := await loop.sock_recv(connection, 2**20):
        parts.append(part)
    return b"".join(parts)


def _answer(compute: Callable[[], bytes], connection: socket.socket) -> NoReturn:
    try:
        signal.alarm(LONGEST)
        lower_priority()
        gc.disable()  # A collection would write to every page, and so copy it.
        # The port and the readers' connections must close when the server closes them.
        os.closerange(3, connection.fileno())
        os.closerange(connection.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        try:
            body, status = compute(), _ANSWERED
        except BadQuery as error:
            body, status = str(error).encode(errors="replace"), error.status
        connection.sendall(b"%b\0%d" % (body, status))
        connection.close()
    except Exception:
        log.exception("a question could not be answered")
    finally:
        os._exit(0)
