"""Starting a command under a shim, and finding those that an earlier agent started."""

import asyncio
import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Thread
from urllib.parse import unquote

from allot.agent import cgroups, deadlines, environment, placed_copy, shim, strays
from allot.agent.command_user import User
from allot.agent.config import DriverSection, Source, parse_notice_signal
from allot.agent.process_work import ProcessWork, tail_of, write_placed
from scheduler.events import outbound
from scheduler.events.durations import parse_duration
from scheduler.events.errors import clip
from scheduler.events.log_files import file_name, log_name
from scheduler.events.outbound import Placed

_OLD_LOGS_KEPT = 200


class StartFailed(Exception):
    pass


class Launcher:
    """Runs one command for each allocation, with a folder in `work` and its output in `logs`."""

    def __init__(self, work: Path, logs: Path, source: Callable[[], Source]) -> None:
        self._work, self._logs, self._source = work, logs, source
        self._work.mkdir(exist_ok=True)
        self._logs.mkdir(exist_ok=True)

    def log_of(self, placed: Placed) -> Path:
        return self._logs / log_name(placed.allocation)

    async def start(
        self,
        placed: Placed,
        command: list[str] | None,
        *,
        cores: Sequence[int] = (),
        timeout: float | None = None,
        teardown: list[str] | None = None,
        user: User | None = None,
    ) -> ProcessWork:
        """Returns once the command runs.

        The shim stops it after `timeout` seconds, or with none, by the times of `placed`.
        A request's own command has a `user` to run as.
        """
        if command is None:
            raise StartFailed("the file's [driver] no longer has the command")
        folder = self._work / file_name(placed.allocation)
        self._forget_old_logs()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        if user and user.is_another:
            placed_copy.create(folder, user.gid)
        write_placed(folder, placed)
        order = {
            "command": command,
            "teardown": teardown,
            "user": user and user._asdict(),
            "cores": cores,
            "cgroup": str(cgroups.create_for(folder) or ""),
            "grace": parse_duration(self._section.grace, "grace"),
            "notice_signal": parse_notice_signal(self._section.notice_signal),
            "timeout": timeout,
            "notice_at": math.inf if timeout else deadlines.notice_at(placed),
            "kill_at": math.inf if timeout else deadlines.kill_at(placed),
        }
        (folder / "order.json").write_text(json.dumps(order))
        os.mkfifo(folder / "orders")
        os.mkfifo(folder / "alive")
        work = self._work_in(folder, placed)
        try:
            self._spawn(folder, placed, user=user)
            await work.until_spawned()
            if work.number(shim.GROUP_FILE) is None:
                log = self.log_of(placed)
                why = (tail_of(log, 1) or "").partition("cannot be run")[2]
                raise StartFailed(f"{clip(command[0], 200)} cannot be run{why}; see {log}")
        except Exception:
            await work.stop()
            raise
        return work

    async def recover(self) -> list[tuple[Placed, ProcessWork]]:
        """Returns the commands that an earlier agent started and did not stop, ended or not."""
        found = []
        for folder in sorted(self._work.iterdir()):
            placed = None
            with suppress(OSError):
                placed = outbound.decode((folder / "placed.json").read_bytes())
            if isinstance(placed, Placed) and (folder / "alive").exists():
                found.append((placed, work := self._work_in(folder, placed)))
                await work.until_spawned()
            else:
                placed_copy.remove(folder)
                shutil.rmtree(folder)
        return found

    async def stop_strays(self) -> list[str]:
        """Stops the commands whose folder has been lost, and returns their allocations."""
        folders = set((await asyncio.to_thread(strays.folders)).values())
        lost = [each for each in folders if each.parent == self._work and not each.exists()]
        grace = parse_duration(self._section.grace, "grace")
        await asyncio.gather(*(strays.stop(each, grace) for each in lost))
        return [unquote(each.name) for each in lost]

    @property
    def _section(self) -> DriverSection:
        return self._source().config.driver or DriverSection()

    def _work_in(self, folder: Path, placed: Placed) -> ProcessWork:
        tear_down = None
        with suppress(OSError, ValueError):
            if json.loads((folder / "order.json").read_bytes()).get("teardown"):
                tear_down = partial(self._spawn, folder, placed, "teardown")
        return ProcessWork(folder, placed, self._section, self.log_of(placed), tear_down)

    def _spawn(self, folder: Path, placed: Placed, *mode: str, user: User | None = None) -> None:
        own = environment.of_placement(placed) | {"ALLOT_PLACED_FILE": str(folder / "placed.json")}
        inherited = environment.inherited(self._section.inherit, user)
        if copy := placed_copy.path_of(folder):
            own |= {"ALLOT_TRACKED_AS": own["ALLOT_PLACED_FILE"], "ALLOT_PLACED_FILE": str(copy)}
        with (
            (folder / "alive").open("wb") as alive,
            (folder / "orders").open("r+b", buffering=0) as orders,
            self.log_of(placed).open("ab") as output,
        ):
            if user and user.is_another:
                with suppress(OSError):  # Without this, it could not open /dev/stdout again.
                    os.fchown(output.fileno(), user.uid, user.gid)
            pipes = [alive.fileno(), orders.fileno()]
            child = subprocess.Popen(
                [sys.executable, "-I", "-S", shim.__file__, str(folder), *map(str, pipes), *mode],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self._source().folder,
                env=inherited | self._section.env | own,
                pass_fds=pipes,
                start_new_session=True,
            )
        # Not an asyncio subprocess: the event loop kills those as it closes.
        Thread(target=child.wait, daemon=True).start()

    def _forget_old_logs(self) -> None:
        ended = [each for each in self._logs.iterdir() if not (self._work / each.stem).exists()]
        for each in sorted(ended, key=os.path.getmtime)[:-_OLD_LOGS_KEPT]:
            each.unlink()
