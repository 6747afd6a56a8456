"""The shims that an agent has started. A shim whose work is gone takes the next allocation.

Starting Python costs several times as much as all else that a short task needs.
"""

import socket
import subprocess
import sys
import weakref
from contextlib import suppress
from threading import Thread

from allot.agent import environment, shim, shim_job
from allot.agent.shim_job import Job

_MOST_KEPT = 128  # Of busy shims, and of idle ones. Each connection is an open file.
_SEND_WITHIN = 5.0


class ShimPool:
    """Has a connection to each shim. Once that is closed, the shim finishes its work and exits."""

    def __init__(self) -> None:
        self._busy: dict[str, socket.socket] = {}  # By the folder of their work, oldest first.
        self._idle: list[socket.socket] = []
        weakref.finalize(self, _close_all, self._busy, self._idle)

    def start(self, job: Job) -> None:
        """Gives the job to the shim that was busy last, so that spare shims time out and exit."""
        connection = self._give_to_idle(job) or _give_to_new(job)
        if earlier := self._busy.pop(job.folder, None):
            earlier.close()
        self._busy[job.folder] = connection
        if len(self._busy) > _MOST_KEPT:
            self._busy.pop(next(iter(self._busy))).close()

    def release(self, folder: str) -> None:
        """Frees the shim of the work that had this folder. None of that work may be left."""
        if connection := self._busy.pop(folder, None):
            self._idle.append(connection)
            if len(self._idle) > _MOST_KEPT:
                self._idle.pop(0).close()

    def _give_to_idle(self, job: Job) -> socket.socket | None:
        while self._idle:
            connection = self._idle.pop()
            with suppress(OSError):  # The shim has exited. It never runs a half-sent job.
                job.send(connection)
                return connection
            connection.close()
        return None


def _give_to_new(job: Job) -> socket.socket:
    connection, shims_end = socket.socketpair()
    try:
        with shims_end:
            child = subprocess.Popen(
                [sys.executable, "-I", "-S", shim.__file__, str(shims_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=job.output,
                stderr=job.output,
                cwd="/",
                env=environment.inherited(()) | shim_job.BLANK_MARK,
                pass_fds=[shims_end.fileno()],
                start_new_session=True,
            )
        # Not an asyncio subprocess: the event loop kills those as it closes.
        Thread(target=child.wait, daemon=True).start()
        connection.settimeout(_SEND_WITHIN)
        job.send(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _close_all(busy: dict[str, socket.socket], idle: list[socket.socket]) -> None:
    for connection in (*busy.values(), *idle):
        connection.close()
