"""Whether tenants whose queues never empty get GPU time in proportion to their weights."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import permutations
from math import inf
from typing import NamedTuple

from allot.files.jobs import Job
from allot.simulation.cluster import Cluster, gpu_nodes
from allot.simulation.replay import Replay
from scheduler.model.options import EngineOptions

WEIGHTS = (1, 2, 5)
WEEK = 7 * 86_400
_NODE_SIZE = 8


class Kind(NamedTuple):
    """A tenant's jobs, whose GPUs and minutes are drawn evenly from these."""

    sizes: tuple[int, ...]
    minutes: tuple[int, int]


KINDS = {
    "equal": Kind((4,), (60, 180)),
    "short": Kind((1,), (10, 60)),
    "long": Kind((8,), (240, 720)),
    "gangs": Kind((16, 32), (60, 240)),
}
MIXES = [("equal",) * 3, *permutations(("short", "long", "gangs"))]  # In the order of WEIGHTS.


class Outcome(NamedTuple):
    parts: list[float]  # Each tenant's GPU time over its weight's part of all that was used.
    utilisation: float  # A fraction.


def saturate(
    kinds: Mapping[int, Kind],
    with_run_for: bool,
    nodes: int = 16,
    seconds: float = WEEK,
    options: EngineOptions | None = None,
    seed: int = 0,
) -> Outcome:
    """Runs a tenant of each weight, whose waiting jobs could always fill the cell."""
    gpus = nodes * _NODE_SIZE
    quotas = [{"type": "quota", "tenant": str(weight), "weight": weight} for weight in kinds]
    run = Replay(Cluster(gpu_nodes(nodes, _NODE_SIZE) + quotas), options)
    shapes = {str(w): _shapes(kind, random.Random(f"{seed} {w}")) for w, kind in kinds.items()}
    waiting = Counter[str]()
    while run.now < seconds:
        while short := [tenant for tenant in shapes if waiting[tenant] < gpus]:
            for tenant in short:
                size, run_time = next(shapes[tenant])
                limit = 1.5 * run_time if with_run_for else inf
                run.submit(Job(0, run.now, run_time, limit, size, tenant))
                waiting[tenant] += size
        for job in run.step():
            waiting[job.tenant] -= job.size
    used = dict.fromkeys(shapes, 0.0)
    for each in run.schedule():
        ran = sum(min(end, seconds) - min(start, seconds) for start, end in each.runs)
        used[each.job.tenant] += each.job.size * ran
    total = sum(used.values())
    parts = [used[str(weight)] / (total * weight / sum(kinds)) for weight in kinds]
    return Outcome(parts, total / (gpus * seconds))


def _shapes(kind: Kind, chance: random.Random) -> Iterator[tuple[int, int]]:
    while True:
        yield chance.choice(kind.sizes), chance.randint(*(60 * each for each in kind.minutes))
