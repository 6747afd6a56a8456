"""What lending idle guarantees does to waits, and what fair sharing costs in speed."""

import time
from pathlib import Path
from typing import NamedTuple

from allot.files.csv_table import read_columns, to_whole
from allot.files.philly import read_philly
from allot.files.text import read_text
from allot.local.stack import Stack
from allot.simulation.cluster import Cluster, gpu_nodes
from allot.simulation.replay import replay
from allot.simulation.schedule import waits
from allot.simulation.tenants import TenantFigures, by_tenant
from benchmarks.garbage import settle_garbage
from benchmarks.growth import REQUESTS, UNIFORM, Figures, small
from benchmarks.harness import Event, driving, is_placed, node_event
from benchmarks.stalls import Stepped

_NODE_SIZE = 8
_SHRINK = 4  # A tenant has a quarter of the nodes that it had, so that its jobs queue.
_TENANTS = 1000


class Replayed(NamedTuple):
    mean_wait: float
    tenants: dict[str, TenantFigures]
    rate: float  # Jobs a second.


def read_parts(path: Path) -> dict[str, int]:
    """Returns each tenant's GPUs in the test, from a CSV of its nodes in the trace."""
    rows, _ = read_columns(read_text(path), str(path), ("vc", "node_num"))
    return {
        row["vc"]: to_whole(row["node_num"], "node num", str(path), line) * _NODE_SIZE // _SHRINK
        for line, row in rows.items()
    }


def replayed(log: Path, parts: dict[str, int], field: str) -> Replayed:
    """Replays the jobs that fit their tenant's part of the GPUs.

    `field` is the quota's field that gets the part: "limits" or "guaranteed".
    """
    jobs = [job for job in read_philly(log)[0] if job.size <= parts.get(job.tenant, 0)]
    quotas = [{"type": "quota", "tenant": t, field: {"gpu": gpus}} for t, gpus in parts.items()]
    cluster = Cluster(gpu_nodes(sum(parts.values()) // _NODE_SIZE, _NODE_SIZE) + quotas)
    began = time.perf_counter()
    schedule = replay(cluster.admit(jobs)[0], cluster)
    rate = len(schedule) / (time.perf_counter() - began)
    return Replayed(waits(schedule).mean_wait, by_tenant(schedule, len(parts)), rate)


def _quotas() -> list[Event]:
    """Each guarantee covers half of its tenant's requests, so that the rest go by shares."""
    return [
        {"type": "quota", "tenant": f"t{i}", "guaranteed": {"cpu": "500m"}, "weight": 1 + i % 5}
        for i in range(_TENANTS)
    ]


def _request(i: int) -> Event:
    return small(f"pod-{i}", tenant=f"t{i % _TENANTS}")


async def many_tenants(servers: Stack) -> Figures:
    async with driving(servers) as driver:
        await driver.register([*_quotas(), *map(node_event, UNIFORM.nodes)])
        return {"rate": REQUESTS / await driver.timed(map(_request, range(REQUESTS)), REQUESTS)}


def engine_rate(is_shared: bool) -> float:
    """Placements in a second of the engine's CPU, with the quotas of `many_tenants` or none."""
    engine = Stepped(time.process_time)
    engine.send([*_quotas() * is_shared, *map(node_event, UNIFORM.nodes)])
    requests = [_request(i) if is_shared else small(f"pod-{i}") for i in range(REQUESTS)]
    settle_garbage()
    seconds = sum(engine.send(requests))
    return sum(map(is_placed, engine.events)) / seconds
