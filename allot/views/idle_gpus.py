"""Idle GPUs, and stranded GPUs: those that are idle but have no cpu or memory left.

Each GPU of a node stands for an equal part of the node's cpu and memory, as in the scheduler's
rule for borrowed work. An idle GPU is stranded once nothing is left of its part.
"""

from collections import Counter
from math import ceil
from typing import NamedTuple

from scheduler.events.quantities import ONE
from scheduler.model.cell import Cell
from scheduler.model.entities import Node
from scheduler.resources.items import ItemState

GPU = "gpu"
LACKS = ("cpu", "memory")
_LACK_OF = {"cpu": "cpu", "cores": "cpu", "memory": "memory"}  # By resource.


class IdleGpus(NamedTuple):
    idle: int
    stranded: Counter[str]  # By what is lacking most.


def idle_gpus(cell: Cell) -> IdleGpus:
    """Counts whole GPUs that nobody holds, and that are open to new work."""
    total, stranded = 0, Counter(dict.fromkeys(LACKS, 0))
    for node in cell.nodes.values():
        if node.status == "ready" and (idle := _idle(node)):
            total += idle
            usable, lack = _usable(node)
            if usable < idle:
                stranded[lack] += idle - usable
    return IdleGpus(total, stranded)


def _idle(node: Node) -> int:
    if (gpus := node.resources.get(GPU)) is None or gpus.offer.kind == "ratio":
        return 0
    if isinstance(gpus, ItemState):
        return gpus.items.size - (gpus.taken | gpus.closed).bit_count()
    return max(int(gpus.free // ONE), 0)


def _usable(node: Node) -> tuple[int, str]:
    """Returns how many GPUs the scarcest resource still suffices for, and that resource."""
    count = node.resources[GPU].offer.capacity // ONE
    parts_left = [
        (max(each.free, 0) / each.offer.capacity, lack)
        for name, lack in _LACK_OF.items()
        if (each := node.resources.get(name)) and each.offer.capacity and each.offer.kind != "ratio"
    ]
    part, lack = min(parts_left, default=(1.0, ""))
    return ceil(round(part * count, 9)), lack
