"""HyperQueue on an array of `true` tasks, with one worker and its default settings.

Its server listens on every interface, so `rate` runs this module in a network namespace of its own.
"""

import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp

import psutil

from allot.local.tools import cache_folder, installing, say
from benchmarks.peers.runtime import PEER_ENV, PeerError

VERSION = "0.27.0"
# Its worker and client find the server by the host's name, which must lead to loopback.
_SET_UP = 'ip link set lo up && hostname localhost && exec "$@"'
_ISOLATED = ("unshare", "--map-root-user", "--net", "--uts", "sh", "-c", _SET_UP, "sh")


def rate(tasks: int, slots: int, scratch: Path) -> float:
    """Tasks a second, from the submission until the client has seen the last one finish.

    Their output files stay in `scratch`, since ext4 is slow to make files after many were deleted.
    """
    ended = subprocess.run(
        [*_ISOLATED, sys.executable, "-m", __name__, str(tasks), str(slots)],
        cwd=mkdtemp(prefix="hyperqueue-", dir=scratch),
        env=PEER_ENV | {"PYTHONPATH": f"{_installed()}:{Path(__file__).parents[2]}"},
        capture_output=True,
        text=True,
        check=False,
    )
    if ended.returncode:
        problem = "HyperQueue did not run in a network namespace; --no-peers leaves it out"
        raise PeerError(f"{problem}:\n{ended.stderr[-2000:]}")
    return tasks / float(ended.stdout.split()[-1])


def _installed() -> Path:
    folder = cache_folder() / f"hyperqueue-{VERSION}"
    with installing(folder) as is_needed:
        if is_needed:
            say(f"Installing hyperqueue {VERSION} from PyPI into {folder} (once)")
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
            subprocess.run([*pip, f"--target={folder}", f"hyperqueue=={VERSION}"], check=True)
    return folder


def _seconds(tasks: int, slots: int) -> float:
    if [name for name, each in psutil.net_if_stats().items() if each.isup] != ["lo"]:
        raise PeerError("HyperQueue may run only where loopback is the one interface")
    clusters, jobs = import_module("hyperqueue.cluster"), import_module("hyperqueue.job")
    warm_up, array = jobs.Job(), jobs.Job()
    warm_up.program(["true"])
    for _ in range(tasks):
        array.program(["true"])
    with clusters.LocalCluster(str(Path.cwd()), clusters.WorkerConfig(cores=slots)) as cluster:
        client = cluster.client()
        client.wait_for_jobs([client.submit(warm_up)])
        began = time.perf_counter()
        client.wait_for_jobs([client.submit(array)])  # It raises if a task has failed.
        return time.perf_counter() - began


if __name__ == "__main__":
    print(_seconds(int(sys.argv[1]), int(sys.argv[2])))
