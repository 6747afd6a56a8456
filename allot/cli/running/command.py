"""A command under its guard, kept in step with a lease."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from allot.agent import environment, placed_file
from allot.cli.running import guard
from allot.client.keepalive import CLOCK, now
from allot.client.lease import Lease
from allot.common import process_tree
from allot.common.tasks import cancel

# An outer `allot run` or an agent may have set these, and they describe another allocation.
_PLACEMENT_PREFIXES = tuple(
    f"ALLOT_{name}"
    for name in ("RESOURCE_", "POOL_", "SHARE_", "AMOUNT_", "LABEL_", "ENDS_AT", "SITE", "GANG_")
)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


class Ending(NamedTuple):
    """How a command ended."""

    how: str  # One of the guard's answers, or `unguarded` if the guard died.
    code: int  # Negative for a signal, and the errno for `not_started`.


class Command:
    def __init__(self, arguments: Sequence[str], lease: Lease, tell: Callable[[str], None]) -> None:
        self._arguments, self._lease, self._tell = arguments, lease, tell
        self._connection, self._guards_end = socket.socketpair()
        self._connection.setblocking(False)
        self._has_terminal = _foreground_group() is not None

    async def run(self) -> Ending:
        """Returns once the command and all that it started are gone."""
        with TemporaryDirectory(prefix="allot-run-", ignore_cleanup_errors=True) as folder:
            placed_file.write(Path(folder), self._lease.placed)
            child = self._start_guard(Path(folder))
            following = asyncio.create_task(self._follow_lease(Path(folder)))
            answer = b""
            try:
                with suppress(ConnectionError):
                    answer = await asyncio.get_running_loop().sock_recv(self._connection, 64)
            finally:
                await cancel(following)
                self._connection.close()
                while not answer and guard.signal_descendants(signal.SIGKILL):
                    await asyncio.sleep(0.005)
                await asyncio.to_thread(child.wait)
        how, code = answer.decode().split() or ("unguarded", -signal.SIGKILL)
        return Ending(str(how), int(code))

    def forward(self, number: int) -> None:
        """Passes on a signal, unless the terminal has given it to the command as well."""
        if not (number in _FROM_THE_KEYBOARD and _foreground_group() == os.getpgrp()):
            self._order("signal", number)

    def _start_guard(self, folder: Path) -> "subprocess.Popen[bytes]":
        """Starts the guard in a process group of its own, to outlive a signal to this one.

        On a terminal the command stays in this group, where it can read the keyboard.
        """
        process_tree.adopt_orphans()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_PLACEMENT_PREFIXES)}
        own = environment.of_placement(self._lease.placed, self._tell)
        own["ALLOT_PLACED_FILE"] = str(folder / placed_file.NAME)
        group = os.getpgrp() if self._has_terminal else 0
        with self._guards_end as guards_end:
            guards_end.set_inheritable(True)
            options = map(str, (guards_end.fileno(), CLOCK, self._deadline(), group))
            return subprocess.Popen(
                [sys.executable, "-P", guard.__file__, *options, *self._arguments],
                env=inherited | own,
                close_fds=False,  # Such as those of a shell's <(...), or of make's job server.
                process_group=0,
            )

    async def _follow_lease(self, folder: Path) -> None:
        """Passes each new deadline, `placed` and notice on to the guard and the command."""
        lease, has_notice = self._lease, False
        written = lease.placed
        while True:
            self._order("until", self._deadline())
            if lease.placed != written:
                with suppress(OSError):
                    placed_file.write(folder, written := lease.placed)
            if (lease.notice or lease.lost) and lease.seconds_left and not has_notice:
                has_notice = True
                self._order("notice", signal.SIGTERM)
            await lease.wait_for_change()

    def _deadline(self) -> float:
        return now() + self._lease.seconds_left

    def _order(self, word: str, value: float) -> None:
        with suppress(OSError):  # The guard has ended.
            self._connection.send(f"{word} {value}\n".encode())


def _foreground_group() -> int | None:
    """The foreground process group of the controlling terminal, if there is one."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None
