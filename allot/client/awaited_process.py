"""Ending the child process that an interrupted block is waiting for, with all that it started."""

import subprocess
import time
from contextlib import suppress
from types import FrameType

import psutil


def kill_awaited(frame: FrameType | None) -> None:
    """If the frame is within a call of a `Popen`, returns once that process tree is dead."""
    while frame:
        child = frame.f_locals.get("self") if frame.f_globals is vars(subprocess) else None
        if isinstance(child, subprocess.Popen):
            if getattr(child, "pid", None) and child.returncode is None:
                _kill_tree(child.pid)
            return
        frame = frame.f_back


def _kill_tree(pid: int) -> None:
    tree: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        tree.append(psutil.Process(pid))
    for each in tree:
        with suppress(psutil.Error):
            each.suspend()  # So that it starts no child after they are listed.
            tree.extend(each.children())
    killed = []
    for each in tree:
        with suppress(psutil.Error):
            each.kill()
            killed.append(each)
    while any(map(_is_alive, killed)):
        time.sleep(0.005)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
