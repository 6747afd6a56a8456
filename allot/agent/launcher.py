"""Starting a command under a shim, and finding those that an earlier agent started."""

import asyncio
import json
import math
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import structlog

from allot.agent import cgroups, deadlines, environment, placed_file, shim, strays
from allot.agent.command_user import User
from allot.agent.config import DriverSection, Source, parse_max_log, parse_notice_signal
from allot.agent.process_work import ProcessWork, tail_of
from allot.agent.shim_job import Job
from allot.agent.shim_pool import ShimPool
from scheduler.events import outbound
from scheduler.events.durations import parse_duration
from scheduler.events.errors import clip
from scheduler.events.log_files import file_name, log_name
from scheduler.events.outbound import Placed

log = structlog.get_logger()

_OLD_LOGS_KEPT = 200


class StartFailed(Exception):
    pass


class Launcher:
    """Runs one command for each allocation, with a folder in `work` and its output in `logs`."""

    def __init__(self, work: Path, logs: Path, source: Callable[[], Source]) -> None:
        self._work, self._logs, self._source = work, logs, source
        self._work.mkdir(exist_ok=True)
        self._logs.mkdir(exist_ok=True)
        # A shim that has run a request's command has given up setuid programs for good.
        self._shims, self._command_shims = ShimPool(), ShimPool()
        self._cgroup = cgroups.delegated()
        ended = [each for each in logs.iterdir() if not (work / each.stem).exists()]
        self._old_logs = dict.fromkeys(sorted(ended, key=os.path.getmtime))  # Oldest first.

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

        The shim stops the command after `timeout` seconds. Without a timeout, the shim keeps the
        time limit and the deadline of `placed`. Only a request's own command has a `user`.
        """
        if command is None:
            raise StartFailed("the file's [driver] no longer has the command")
        folder = self._work / file_name(placed.allocation)
        self._old_logs.pop(self.log_of(placed), None)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        if user and user.is_another:
            placed_file.prepare_copy(folder, user.gid)
        placed_file.write(folder, placed)
        cgroup = cgroups.create_for(folder, self._cgroup) if self._cgroup else None
        order = {
            "command": command,
            "teardown": teardown,
            "user": user and user._asdict(),
            "cores": list(cores),
            "cgroup": str(cgroup or ""),
            "grace": parse_duration(self._section.grace, "grace"),
            "notice_signal": int(parse_notice_signal(self._section.notice_signal)),
            "max_log": parse_max_log(self._section.max_log),
            "timeout": timeout,
            "notice_at": math.inf if timeout else deadlines.notice_at(placed),
            "kill_at": math.inf if timeout else deadlines.kill_at(placed),
        }
        if teardown:  # The next agent must run it, if the shim is killed.
            (folder / "order.json").write_text(json.dumps({"teardown": teardown}))
        os.mkfifo(folder / "orders")
        os.mkfifo(folder / "alive")
        work = self._work_in(folder, placed, teardown)
        try:
            self._spawn(folder, placed, order, user)
            await work.until_spawned()
            if work.number(shim.GROUP_FILE) is None:
                output = self.log_of(placed)
                why = (tail_of(output, 1) or "").partition("cannot be run")[2]
                raise StartFailed(f"{clip(command[0], 200)} cannot be run{why}; see {output}")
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
                placed = outbound.decode((folder / placed_file.NAME).read_bytes())
            if isinstance(placed, Placed) and (folder / "alive").exists():
                work = self._work_in(folder, placed, _teardown_in(folder))
                found.append((placed, work))
                await work.until_spawned()
            else:
                placed_file.remove_copy(folder)
                shutil.rmtree(folder)
                self._forget(folder)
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
        return self._source().config.driver_or_default

    def _work_in(self, folder: Path, placed: Placed, teardown: list[str] | None) -> ProcessWork:
        order = {"command": None, "teardown": teardown}
        tear_down = partial(self._spawn, folder, placed, order) if teardown else None
        forget = partial(self._forget, folder)
        return ProcessWork(folder, placed, self._section, self.log_of(placed), tear_down, forget)

    def _spawn(
        self, folder: Path, placed: Placed, order: dict[str, Any], user: User | None = None
    ) -> None:
        own = environment.of_placement(placed, partial(log.warning, allocation=placed.allocation))
        own["ALLOT_PLACED_FILE"] = str(folder / placed_file.NAME)
        inherited = environment.inherited(self._section.inherit, user)
        if copy := placed_file.path_of_copy(folder):
            own |= {"ALLOT_TRACKED_AS": own["ALLOT_PLACED_FILE"], "ALLOT_PLACED_FILE": str(copy)}
        with (
            (folder / "alive").open("wb", buffering=0) as alive,
            (folder / "orders").open("r+b", buffering=0) as orders,
            self.log_of(placed).open("ab", buffering=0) as output,
        ):
            if user and user.is_another:
                with suppress(OSError):  # Without this, it could not open /dev/stdout again.
                    os.fchown(output.fileno(), user.uid, user.gid)
            cwd, env = str(self._source().folder.absolute()), inherited | self._section.env | own
            files = alive.fileno(), orders.fileno(), output.fileno()
            shims = self._command_shims if user else self._shims
            shims.start(Job(str(folder), order, cwd, env, *files))

    def _forget(self, folder: Path) -> None:
        """Frees the shim of work that is gone, and counts its log among the old ones."""
        self._shims.release(str(folder))
        self._command_shims.release(str(folder))
        self._old_logs[self._logs / f"{folder.name}.log"] = None
        while len(self._old_logs) > _OLD_LOGS_KEPT:
            del self._old_logs[oldest := next(iter(self._old_logs))]
            with suppress(OSError):
                oldest.unlink()


def _teardown_in(folder: Path) -> list[str] | None:
    try:
        order = json.loads((folder / "order.json").read_bytes())
    except (OSError, ValueError):
        return None
    teardown: list[str] | None = order.get("teardown")
    return teardown
