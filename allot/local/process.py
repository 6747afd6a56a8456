"""A server as a child process, which does not outlive its parent."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from allot.common.process_tree import die_with_parent

HOST = "127.0.0.1"


class SetupFailed(Exception):
    """A local server could not be installed or started. The message says what to do."""


def free_port(wanted: int = 0, flag: str = "") -> int:
    """Returns the wanted port if it is free, or for 0 a port that the system picks.

    For about a minute afterwards, the system does not pick that port for anyone else.
    """
    try:
        probe = socket.create_server((HOST, wanted))
    except (OSError, OverflowError):
        raise SetupFailed(f"port {wanted} is taken; give {flag} 0 to pick a free one") from None
    # A server may take seconds to start. The side of a connection that closes first lingers in
    # TIME_WAIT, and meanwhile only a socket that asks for its port by number can have it.
    with probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


class Process:
    def __init__(
        self, name: str, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.name, self.command, self.log = name, list(command), log
        self.env = dict(env or os.environ)
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @property
    def pid(self) -> int:
        return self._child.pid if self._child else 0

    @property
    def exit_code(self) -> int | None:
        return self._child.poll() if self._child else None

    @property
    def output(self) -> str:
        """What the process has logged since it was last started."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def start(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=self.env,
                start_new_session=True,  # Ctrl-C reaches only the parent, which stops in order.
                preexec_fn=die_with_parent,
            )

    def wait_for(self, is_ready: Callable[[], object], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not is_ready():
            if self.exit_code is not None or time.monotonic() > deadline:
                if is_ready():
                    return
                ending = "\n".join(self.output.splitlines()[-8:])
                raise SetupFailed(f"{self.name} did not start; {self.log} ends with:\n{ending}")
            time.sleep(0.02)

    def send(self, number: int) -> None:
        if self._child:
            self._child.send_signal(number)

    def stop(self, grace: float = 20) -> None:
        if self._child:
            self._child.terminate()
            self._child.send_signal(signal.SIGCONT)
            try:
                self._child.wait(grace)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()
