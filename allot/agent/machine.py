"""What this machine has. Nothing here asks the network."""

import math
import os
import platform
import socket
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from allot.agent import cgroups, gpus, numa
from allot.agent.config import Config
from scheduler.events.errors import InvalidEvent
from scheduler.events.quantities import MIB, ONE, parse_quantity, to_number


class Machine(NamedTuple):
    host: str
    labels: dict[str, str]
    cores: list[int]
    cpus: float
    memory: int
    gpus: list[dict[str, Any]]
    numa_nodes: dict[int, str]  # By core.
    gpu_warnings: list[str]


def detect(root: Path = Path("/"), with_gpus: bool = True) -> Machine:
    """Reads the machine. With `with_gpus` it can block for long, because NVML can hang."""
    limits = cgroups.limits(root)
    warnings: list[str] = []
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = sorted(os.sched_getaffinity(0) if has_affinity else range(psutil.cpu_count() or 1))
    labels = {"os": platform.system().lower(), "arch": platform.machine()}
    return Machine(
        socket.gethostname(),
        labels | {"kernel": platform.release(), "hostname": socket.gethostname()},
        cores,
        min(len(cores), limits.cpus),
        int(min(psutil.virtual_memory().total, limits.memory)),
        gpus.detect(root, warnings) if with_gpus else [],
        numa.of_cores(root),
        warnings,
    )


def free_disk(path: str) -> int:
    try:
        return psutil.disk_usage(path).free
    except OSError as error:
        raise InvalidEvent("disk_path", f"{error.strerror}; name a folder that exists") from None


def resources(machine: Machine, disk: int, config: Config) -> dict[str, dict[str, Any]]:
    """Returns the machine's resources less the reserve, which takes the lowest cores."""

    def less_reserve(name: str, total: float) -> int:
        return max(int(total * ONE) - parse_quantity(getattr(config.reserve, name), name, name), 0)

    def in_bytes(name: str, total: int) -> dict[str, Any]:
        size = less_reserve(name, total) // ONE
        return {"kind": "countable", "capacity": size if size >= MIB else 0}

    def as_item(core: int) -> str | dict[str, Any]:
        node = machine.numa_nodes.get(core)
        return str(core) if node is None else {"id": str(core), "labels": {"numa": node}}

    cpu = less_reserve("cpu", machine.cpus)
    cores = machine.cores[len(machine.cores) - math.floor(cpu / ONE) :]
    found: dict[str, dict[str, Any]] = {
        "cpu": {"kind": "capped-ratio", "capacity": to_number(cpu)},
        "cores": {"kind": "dynamic", "items": [as_item(core) for core in cores]},
        "memory": in_bytes("memory", machine.memory),
        "disk": in_bytes("disk", disk),
    }
    return found | ({"gpu": {"kind": "dynamic", "items": machine.gpus}} if machine.gpus else {})
