"""One driver process, tracked through its folder, so that a restarted agent can adopt it."""

import asyncio
import math
import os
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from allot.agent import cgroups, deadlines, placed_file, shim, strays
from allot.agent.config import DriverSection
from scheduler.events.durations import parse_duration
from scheduler.events.log_files import last_lines
from scheduler.events.outbound import Placed

_READY_WITHIN = 300.0
_TAIL_BYTES = 16 * 1024


class ProcessWork:
    """Watches and stops a driver process through its shim.

    The shim holds the other end of the pipe `alive`, so a reused pid is never mistaken for it.
    """

    def __init__(
        self,
        folder: Path,
        placed: Placed,
        section: DriverSection,
        log: Path,
        tear_down: Callable[[], None] | None,
        on_stopped: Callable[[], None],
    ) -> None:
        """`tear_down` starts another shim, which runs only the driver's `teardown`."""
        self.folder = folder
        self._placed, self._section, self._log = placed, section, log
        self._tear_down, self._is_gone = tear_down, False
        self._on_stopped = on_stopped
        # Work that is adopted from an agent of release 0.1 has a shim with no such pipe.
        self._takes_orders = self._has_file("orders")
        self._pipe = os.open(folder / "alive", os.O_RDONLY | os.O_NONBLOCK)

    def _has_file(self, name: str) -> bool:
        return os.path.exists(f"{self.folder}/{name}")

    def number(self, name: str) -> int | None:
        """Returns the number that the shim has written to this file, or None."""
        try:
            with open(f"{self.folder}/{name}", "rb", buffering=0) as file:
                return int(file.read(64))
        except (OSError, ValueError):
            return None

    @property
    def is_alive(self) -> bool:
        try:
            while os.read(self._pipe, 64):
                pass
        except BlockingIOError:
            return True
        return False

    async def until(self, is_done: Callable[[], object]) -> None:
        """Waits until `is_done()` is true or the shim has ended."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._pipe, readable.set)
        try:
            while self.is_alive and not is_done():
                readable.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(5):
                        await readable.wait()
        finally:
            loop.remove_reader(self._pipe)

    async def until_spawned(self) -> None:
        """Waits until there is a process group to signal, or the shim has ended."""
        await self.until(lambda: self.number(shim.GROUP_FILE))

    async def ready(self) -> None:
        """Waits until the work listens on its `ready_port`, or a service has run `ready_after`."""
        grant = self._placed.grants.get(self._section.ready_port or "")
        if grant and grant.items:
            await self._until_listening(int(grant.items[0]))
        elif self._placed.service:
            await self._survive_ready_after()

    async def _survive_ready_after(self) -> None:
        """Each `started` ends an old instance in a rollout, so work that crashes must send none."""
        with suppress(TimeoutError):
            async with asyncio.timeout(parse_duration(self._section.ready_after, "ready_after")):
                await self.until(lambda: self.number(shim.EXIT_FILE) is not None)
                raise ChildProcessError("it ended before it had run for ready_after")

    async def _until_listening(self, port: int) -> None:
        async with asyncio.timeout(_READY_WITHIN):
            while self.is_alive:
                for host in dict.fromkeys(("127.0.0.1", self._placed.address or "127.0.0.1")):
                    if await _is_listening(host, port):
                        return
                await asyncio.sleep(0.05)
        if self._placed.service or self.number(shim.EXIT_FILE) != 0:
            raise ConnectionError("it ended before it listened on its port")

    async def wait(self) -> bool:
        await self.until(lambda: False)
        if not (self._is_gone or self._has_file(shim.GONE_FILE)):  # The shim was killed.
            await strays.stop(self.folder)
            if self._tear_down:
                self._tear_down()
                await self.until(lambda: False)
        self._is_gone = True
        return self.number(shim.EXIT_FILE) == 0 and not self._was_interrupted

    @property
    def _was_interrupted(self) -> bool:
        return self._has_file(shim.NOTICE_FILE)

    def result(self) -> tuple[int | None, str]:
        """Returns the exit code and a message. A signal is 128 plus its number, as in a shell."""
        code, where = self.number(shim.EXIT_FILE), f"log: {self._log.absolute()}"
        if code is None:
            return None, where if self.is_alive else f"its shim was stopped or killed; {where}"
        if code < 0:
            return 128 - code, f"killed by {_signal_name(-code)}; {where}"
        if code == 0 and self._was_interrupted:
            return code, f"it ended after its notice; {where}"
        return code, where

    def output(self) -> str | None:
        return tail_of(self._log, self._section.output_lines)

    async def stop(self) -> None:
        if not (self._is_gone or self._send_order("stop")):
            await strays.stop(self.folder, parse_duration(self._section.grace, "grace"))
        await self.wait()
        os.close(self._pipe)
        self._on_stopped()
        await asyncio.to_thread(self._remove_folders)  # This may block on the disk.

    def _remove_folders(self) -> None:
        if cgroup := cgroups.of_work(self.folder):
            cgroups.remove(cgroup)
        placed_file.remove_copy(self.folder)
        shutil.rmtree(self.folder, ignore_errors=True)

    def update(self, placed: Placed) -> bool:
        if not self._section.restart_on_resize:
            self.update_times(placed)
        return not self._section.restart_on_resize

    def keeps_time(self) -> bool:
        return self._takes_orders

    def give_notice(self, deadline: object) -> bool:
        return False  # Only a shim gives notice.

    def force_stop(self) -> bool:
        return self._send_order(f"times {-math.inf} {-math.inf}")

    def update_times(self, placed: Placed) -> None:
        with suppress(OSError):  # A full disk must not cost the work its notice.
            placed_file.write(self.folder, placed)
        self.send_times(placed)

    def send_times(self, placed: Placed) -> None:
        self._send_order(f"times {deadlines.notice_at(placed)} {deadlines.kill_at(placed)}")

    def _send_order(self, line: str) -> bool:
        """Sends a line to the shim. Returns False if the shim is alive but cannot be reached."""
        try:
            orders = os.open(self.folder / "orders", os.O_WRONLY | os.O_NONBLOCK)
            with open(orders, "wb") as pipe:
                pipe.write(line.encode() + b"\n")
        except OSError:
            return not self.is_alive
        return True


def tail_of(log: Path, lines: int) -> str | None:
    """Returns a log's last lines, or None if it is blank or cannot be read."""
    if not lines:
        return None
    try:
        with log.open("rb") as output:
            output.seek(max(output.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return last_lines(output.read(_TAIL_BYTES).decode(errors="replace"), lines)
    except OSError:
        return None


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


async def _is_listening(host: str, port: int) -> bool:
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), 1)
    except OSError:
        return False
    writer.close()
    return True
