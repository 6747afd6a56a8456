"""A small cell that has something for every metric, and for every kind of field in a ledger."""

from typing import Any

from allot.simulation.simulator import Simulator
from scheduler.model.cell import Cell

_A100 = [{"label": "model", "op": "==", "value": "A100"}]
_EVENTS: list[dict[str, Any]] = [
    {
        "type": "quota",
        "tenant": "ml",
        "limits": {"gpu": 8},
        "max_instances": 8,
        "guaranteed": {"gpu": 1},
        "max_priority": 10,
        "scoped_limits": [{"resource": "gpu", "where": _A100, "limit": 2}],
    },
    {"type": "pool", "name": "vlan", "resource": {"kind": "dynamic", "ranges": [[100, 199]]}},
    {
        "type": "node",
        "id": "n1",
        "labels": {"model": "A100"},
        "resources": {"cpu": 8, "gpu": ["g0", "g1"]},
    },
    {"type": "cordon", "id": "n1", "resource": "gpu", "item": "g1"},
    {"type": "allocate", "id": "runs", "tenant": "ml", "resources": {"cpu": 1, "gpu": 1}},
    {"type": "allocate", "id": "waits", "tenant": "ml", "resources": {"cpu": 16}},
]


def sample_cell() -> Cell:
    simulator = Simulator(Cell(), now=1_000_000)
    simulator.send(_EVENTS)
    return simulator.engine.cell
