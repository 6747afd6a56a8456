"""A made-up GPU cluster in the CSV form of Alibaba's trace, for when no real one is given."""

import csv
import random
from collections.abc import Sequence
from pathlib import Path

_NODES = {  # Thousandths of a cpu, MiB, GPUs and their model, with how many there are.
    (32_000, 262_144, 0, ""): 300,
    (96_000, 393_216, 8, "large"): 550,
    (104_000, 524_288, 2, "small"): 420,
    (64_000, 262_144, 4, "medium"): 253,
}
_GPU_ASKS = {(0, 0): 13, (1, 1000): 48, (2, 1000): 0.5, (4, 1000): 0.3, (8, 1000): 0.4}
_GPU_ASKS |= {(1, share): 5.4 for share in (110, 220, 330, 470, 600, 720, 810)}


def generate(folder: Path) -> tuple[Path, Path]:
    chance = random.Random(0)
    nodes = [kind for kind, count in _NODES.items() for _ in range(count)]
    chance.shuffle(nodes)
    shapes = [
        (cpu * max(gpus, 1), cpu * max(gpus, 1) * chance.choice((2, 3, 4)), gpus, share)
        for gpus, share in chance.choices(list(_GPU_ASKS), list(_GPU_ASKS.values()), k=120)
        for cpu in [chance.choice((3000, 4000, 6000, 8000, 11_000))]
    ]
    pods = chance.choices(shapes, [1 / (rank + 3) for rank in range(len(shapes))], k=8000)
    return (
        _write(folder / "nodes.csv", "sn,cpu_milli,memory_mib,gpu,model", "node", nodes),
        _write(folder / "pods.csv", "name,cpu_milli,memory_mib,num_gpu,gpu_milli", "pod", pods),
    )


def _write(path: Path, header: str, noun: str, rows: Sequence[tuple[object, ...]]) -> Path:
    with path.open("w", newline="") as file:
        named = [(f"{noun}-{i}", *row) for i, row in enumerate(rows)]
        csv.writer(file).writerows([header.split(","), *named])
    return path
