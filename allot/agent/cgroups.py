"""Control groups: this process's limits in v1 or v2, and a v2 group for each allocation."""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from allot.agent.files import read_or_empty


class Limits(NamedTuple):
    cpus: float
    memory: float


def limits(root: Path = Path("/")) -> Limits:
    """Returns the tightest limits of this group and its ancestors; infinite where there is none."""
    cpus = memory = math.inf
    for folder in _folders(root):
        quota = _numbers(folder / "cpu.max") or [
            *_numbers(folder / "cpu.cfs_quota_us"),
            *_numbers(folder / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and quota[0] > 0:
            cpus = min(cpus, quota[0] / quota[1])
        most = _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
        memory = min([memory, *most])
    return Limits(cpus, memory)


def delegated(root: Path = Path("/")) -> Path | None:
    """Returns this process's v2 group, if the process may create groups below it."""
    for line in read_or_empty(root / "proc/self/cgroup").splitlines():
        for mount in ("sys/fs/cgroup", "sys/fs/cgroup/unified") if line.startswith("0::") else ():
            own = root / mount / line[3:].lstrip("/")
            if os.access(own / "cgroup.procs", os.W_OK) and _is_delegated(own):
                return own
    return None


def create_for(work: Path, own: Path) -> Path | None:
    """Creates a group below `own` for the work that has this folder. Returns None if that fails."""
    cgroup = own / f"allot-{hashlib.sha256(bytes(work)).hexdigest()[:16]}"
    try:
        (work / "cgroup").symlink_to(cgroup)  # The next agent may be in another group.
        cgroup.mkdir(exist_ok=True)
    except OSError:
        return None
    return cgroup


def of_work(work: Path) -> Path | None:
    return (work / "cgroup").readlink() if (work / "cgroup").is_symlink() else None


def members(cgroup: Path) -> set[int]:
    """Returns the pids in a group and in the groups below it."""
    texts = [read_or_empty(Path(each, "cgroup.procs")) for each, _, _ in os.walk(cgroup)]
    return {int(pid) for text in texts for pid in text.split()} - {0}  # 0 is in another namespace.


def remove(cgroup: Path) -> None:
    for each, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            os.rmdir(each)


def _is_delegated(cgroup: Path) -> bool:
    """Root can write to any group, so for root only the mark of systemd's Delegate= counts."""
    if os.geteuid() != 0:
        return True
    for name in ("user.delegate", "trusted.delegate"):
        with suppress(OSError):
            return os.getxattr(cgroup, name) == b"1"
    return False


def _folders(root: Path) -> Iterator[Path]:
    for line in read_or_empty(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or {"cpu", "memory"} & set(controllers.split(",")):
            own = Path(path.lstrip("/"))
            for part in (own, *own.parents):
                yield root / "sys/fs/cgroup" / controllers / part


def _numbers(path: Path) -> list[float]:
    return [math.inf if word == "max" else int(word) for word in read_or_empty(path).split()]
