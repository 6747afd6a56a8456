"""The packing test of the FGD paper (USENIX ATC 2023), through the engine alone."""

from pathlib import Path
from typing import NamedTuple

from allot.files.traces import read_nodes, read_pods
from allot.simulation import runs
from scheduler.model.options import EngineOptions

# The authors' published results, by trace.
FGD = {"default": 95.39, "gpuspec33": 94.55, "gpushare100": 86.90}  # `tight` must beat it.
BEST_FIT = {"default": 93.08, "gpuspec33": 93.09, "gpushare100": 85.01}
BEST_FIT_MARGIN = 0.3  # How many points `pack` may be under BestFit.


class Packing(NamedTuple):
    percent: float  # The part of the GPUs that is allocated at the end.
    rate: float


def packing(nodes: Path, pods: Path, strategy: str, seeds: int = 10) -> Packing:
    events = [node for node in read_nodes(nodes) if "gpu" in node["resources"]] + read_pods(pods)
    loads = (runs.at_load(events, "gpu", 1.3, seed) for seed in range(seeds))
    mean = runs.mean([runs.run(load, EngineOptions(strategy)) for load in loads])
    return Packing(mean.used["gpu"], mean.placed / mean.seconds)
