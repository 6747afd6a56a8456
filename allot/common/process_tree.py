"""Finding and signalling all that a process has started, in whichever session or process group.

It uses the standard library only, so that a shim can import it.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_libc = ctypes.CDLL(None)  # Loaded here, since that is not safe between a fork and its exec.


class Process(NamedTuple):
    pid: int
    parent: int
    group: int


def prctl(option: int, value: int) -> None:
    """Sets an option of this process on Linux, and does nothing elsewhere."""
    if sys.platform == "linux":
        _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans() -> None:
    """Makes this process a subreaper: the parent of any descendant that loses its own."""
    prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    """Has this process killed when the thread that started it ends."""
    prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def reap() -> tuple[dict[int, int], bool]:
    """Returns the exit codes of the children that have ended, and whether any child is left."""
    codes = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return codes, False
    return codes, True


def processes() -> list[Process]:
    """Lists the machine's processes. The list is empty where there is no /proc."""
    found = []
    with suppress(OSError):
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb", 0) as stat:
                _, parent, group, _ = stat.read(1024).rpartition(b")")[2].split(None, 3)
                found.append(Process(int(name), int(parent), int(group)))
    return found


def descendants(roots: Iterable[int], among: Iterable[Process]) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for each in among:
        children.setdefault(each.parent, []).append(each)
    found = [child for root in roots for child in children.pop(root, ())]
    for each in found:  # The list grows as it is read.
        found += children.pop(each.pid, ())
    return found


def signal_descendants(*numbers: int, group: int | None = None) -> None:
    """Signals each descendant of this process once. Those in `group` are signalled as a group."""
    everyone = processes()
    found = descendants([os.getpid()], everyone)
    targets = [each.pid for each in found if each.group != group]
    if group and (len(targets) < len(found) or not everyone):  # An empty group's id can be reused.
        targets.append(-group)
    for number in numbers:
        for target in targets:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)
