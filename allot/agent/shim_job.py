"""What a shim is given for one allocation, and how that travels over a Unix socket.

It uses the standard library only, so that a shim can import it. The variables may hold secrets,
so they are never written to the allocation's folder.
"""

import ctypes
import marshal
import os
import socket
import struct
from typing import Any, NamedTuple

# A shim starts with room in its environment for the longest path. Slashes at a path's end mean
# nothing, so they fill the rest.
_MARK, _MARK_BYTES = "ALLOT_TRACKED_AS", 4096
BLANK_MARK = {_MARK: "/" * _MARK_BYTES}
_LENGTH = struct.Struct("I")
_getenv = ctypes.CDLL(None).getenv
_getenv.restype = ctypes.c_void_p


class Job(NamedTuple):
    folder: str
    order: dict[str, Any]  # With no `command`, only the teardown is run.
    cwd: str
    env: dict[str, str]
    alive: int  # A pipe that the shim holds open for as long as any of the work may be running.
    orders: int  # A pipe that brings lines of `stop` and `times NOTICE_AT KILL_AT`.
    output: int

    @property
    def files(self) -> list[int]:
        return [self.alive, self.orders, self.output]

    def send(self, connection: socket.socket) -> None:
        body = marshal.dumps((self.folder, self.order, self.cwd, self.env))
        message = _LENGTH.pack(len(body)) + body
        if rest := message[socket.send_fds(connection, [message], self.files) :]:
            connection.sendall(rest)

    def enter(self) -> None:
        """Sends this process's output to the job's log, and marks it for the search for strays."""
        _mark(os.fsencode(f"{self.folder}/placed.json"))
        _print_to(self.output)

    def leave(self) -> None:
        _mark(b"")
        _print_to(0)  # A shim's standard input is /dev/null.
        for each in self.files:
            os.close(each)


def receive(connection: socket.socket) -> Job | None:
    """Waits for a job. Returns None if the connection is closed before all of one has come."""
    header, files, _, _ = socket.recv_fds(connection, _LENGTH.size, 3)
    if len(header) < _LENGTH.size:
        return None
    (length,), body = _LENGTH.unpack(header), b""
    while len(body) < length:
        if not (more := connection.recv(length - len(body))):
            return None
        body += more
    folder, order, cwd, env = marshal.loads(body)
    return Job(folder, order, cwd, env, *files)


def _mark(path: bytes) -> None:
    """Writes over the variable in place, since /proc shows only what a process started with."""
    ctypes.memmove(_getenv(_MARK.encode()), path.ljust(_MARK_BYTES, b"/"), _MARK_BYTES)


def _print_to(file: int) -> None:
    os.dup2(file, 1)
    os.dup2(file, 2)
