"""The parent of `allot run`'s command. It ends the command when `allot run` no longer can.

Run as a plain script: guard.py SOCKET CLOCK DEADLINE GROUP COMMAND... The socket brings lines of
`until TIME`, `signal NUMBER` and `notice NUMBER`. When it closes, or the time passes, every
descendant is killed. Once none is left, the guard answers `exit CODE`, `late CODE` if it killed the
command, or `not_started ERRNO`.
"""

import math
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module

if __name__ == "__main__":
    sys.path.append(os.path.abspath(os.path.join(__file__, "../../../..")))

from allot.common import process_tree

FORWARDED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_QUICK_COMMAND = 0.05  # Seconds. For a command that ends sooner, psutil is never loaded.
_LEFTOVERS_GRACE = 5.0  # Seconds from SIGTERM to SIGKILL, for what outlives the command.


def signal_descendants(number: int) -> bool:
    """Signals every descendant of this process, and returns whether any was alive."""
    import psutil

    is_any = False
    for each in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            is_any |= each.status() != psutil.STATUS_ZOMBIE
            each.send_signal(number)
    return is_any


class Guard:
    def __init__(self, connection: socket.socket, clock: int, deadline: float) -> None:
        self._connection, self._clock, self._deadline = connection, clock, deadline
        self._unread = b""
        self._code: int | None = None
        self._has_notice = False
        self._wakeup, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in FORWARDED:  # One that is ignored, as under nohup, stays so for the command.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)

    def run(self, command: list[str], group: int) -> str:
        process_tree.adopt_orphans()
        if self._seconds_left() <= 0:
            return f"late {-signal.SIGKILL}"
        try:
            child = subprocess.Popen(
                command,
                process_group=group,
                close_fds=False,
                preexec_fn=process_tree.die_with_parent,
            )
        except OSError as error:
            return f"not_started {error.errno}"
        self._wait_for(child.pid, _QUICK_COMMAND)
        if self._code is None and self._seconds_left() > 0:
            import_module("psutil")  # Now, so that loading it does not delay a kill.
        self._wait_for(child.pid, math.inf)
        is_late = self._code is None
        if not is_late:
            self._let_leftovers_end(child.pid)
        while self._reap(child.pid):
            signal_descendants(signal.SIGKILL)
            time.sleep(0.005)
        return f"{'late' if is_late else 'exit'} {self._code}"

    def _wait_for(self, child: int, seconds: float) -> None:
        """Waits until the command has exited or its time is up, but for at most these seconds."""
        until = time.monotonic() + seconds
        while self._reap(child) and self._code is None:
            if (left := min(self._seconds_left(), until - time.monotonic())) <= 0:
                return
            self._listen(left)

    def _let_leftovers_end(self, child: int) -> None:
        """Waits for leftovers. A notice may have ended only a wrapper, so they keep its time."""
        if not self._has_notice and self._reap(child):
            signal_descendants(signal.SIGTERM)
        until = time.monotonic() + _LEFTOVERS_GRACE
        while self._reap(child) and self._seconds_left() > 0:
            if not self._has_notice and time.monotonic() > until:
                return
            self._listen(self._seconds_left())

    def _seconds_left(self) -> float:
        return self._deadline - time.clock_gettime(self._clock)

    def _listen(self, seconds: float) -> None:
        watched = [self._connection.fileno(), self._wakeup]
        ready = select.select(watched, [], [], min(max(seconds, 0), 0.5))[0]
        if self._wakeup in ready:
            os.read(self._wakeup, 4096)
        if self._connection.fileno() not in ready:
            return
        received = b""
        with suppress(OSError):
            received = self._connection.recv(4096)
        *orders, self._unread = (self._unread + received if received else b"until 0\n").split(b"\n")
        for word, value in map(bytes.split, orders):
            if word == b"until":
                self._deadline = float(value)
            else:
                self._has_notice |= word == b"notice"
                signal_descendants(int(value))

    def _reap(self, child: int) -> bool:
        """Notes the command's exit. Returns whether any descendant is left."""
        codes, has_children = process_tree.reap()
        self._code = codes.get(child, self._code)
        return has_children


def main(descriptor: str, clock: str, deadline: str, group: str, *command: str) -> None:
    connection = socket.socket(fileno=int(descriptor))
    connection.set_inheritable(False)
    answer = Guard(connection, int(clock), float(deadline)).run(list(command), int(group))
    with suppress(OSError):
        connection.sendall(answer.encode() + b"\n")
    os._exit(0)  # `allot run` waits for this process, and Python's own shutdown is slow.


if __name__ == "__main__":
    main(*sys.argv[1:])
