"""Finding and stopping strays: work whose shim was killed, or whose folder was lost.

Such work is known by its cgroup, if it has one, and by the ALLOT_PLACED_FILE in its environment.
Work that runs as another user has that file elsewhere, so its ALLOT_TRACKED_AS stands in.
A shim has that variable too, for as long as it serves the allocation.
"""

import asyncio
import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from allot.agent import cgroups
from allot.common import process_tree

_LOOK_EVERY = 0.02


def folders() -> dict[int, Path]:
    """Returns the folder of the allocation that each process was started for, by pid."""
    found = {}
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            variables = psutil.Process(pid).environ()
            if path := variables.get("ALLOT_TRACKED_AS") or variables.get("ALLOT_PLACED_FILE"):
                found[pid] = Path(path).parent
    return found


async def stop(folder: Path, grace: float = 0) -> None:
    """Returns once none of an allocation's processes is left. SIGKILL comes after `grace`."""
    kill_at = time.monotonic() + grace
    found = await asyncio.to_thread(_find, folder, set())
    if grace:
        _signal(found, signal.SIGTERM)
    while found:
        if time.monotonic() >= kill_at:
            _signal(found, signal.SIGKILL)
        await asyncio.sleep(_LOOK_EVERY)
        found = await asyncio.to_thread(_find, folder, found)


def _find(folder: Path, known: set[psutil.Process]) -> set[psutil.Process]:
    """Returns the work's live processes. Those in `known` count even if their parent has gone."""
    pids = {pid for pid, each in folders().items() if each == folder}
    pids |= {each.pid for each in known if each.is_running()}
    if cgroup := cgroups.of_work(folder):
        pids |= cgroups.members(cgroup)
    pids |= {each.pid for each in process_tree.descendants(pids, process_tree.processes())}
    found = set()
    for pid in pids - {os.getpid()}:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            # A killed process is a zombie once its first thread has gone. Others may hold a device.
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                found.add(process)
    return found


def _signal(processes: Iterable[psutil.Process], number: int) -> None:
    for each in processes:
        with suppress(psutil.Error):
            each.send_signal(number)
