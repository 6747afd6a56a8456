"""The speed of network needs, matches, resolves and gangs."""

from pathlib import Path
from typing import Any

from allot import Resolved
from allot.files.events import read_events
from allot.local.stack import Stack
from benchmarks.growth import REQUESTS, UNIFORM, Figures, small, uniform_rate
from benchmarks.harness import Event, driving, node_event, request_event
from benchmarks.workload import Request

_SITES = 50


def _sited_cell() -> list[Event]:
    """Sites on a line, 4 ms apart."""
    nodes = [node_event(node, site=f"s{i % _SITES}") for i, node in enumerate(UNIFORM.nodes)]
    links = [
        {
            "type": "links",
            "from": {"site": f"s{a}"},
            "to": [{"site": f"s{b}", "rtt_ms": 1 + 4 * abs(a - b)} for b in range(_SITES)],
        }
        for a in range(_SITES)
    ]
    return nodes + links


async def sited(servers: Stack) -> Figures:
    async with driving(servers) as driver:
        await driver.register(_sited_cell())
        return {"rate": await uniform_rate(driver)}


async def network_needs(servers: Stack) -> Figures:
    def near(i: int) -> Event:
        return small(f"pod-{i}", network=[{"to": {"site": f"s{i % _SITES}"}, "max_rtt_ms": 20}])

    async with driving(servers) as driver:
        await driver.register(_sited_cell())
        return {"rate": REQUESTS / await driver.timed(map(near, range(REQUESTS)), REQUESTS)}


def islanded_cell() -> list[Event]:
    """Each node has 8 GPUs, in two islands."""
    gpus = [{"id": f"g{i}", "labels": {"island": i // 4}} for i in range(8)]
    nodes = [node_event(node) for node in UNIFORM.nodes]
    return [each | {"resources": each["resources"] | {"gpu": gpus}} for each in nodes]


def pair(i: int, *, is_matched: bool) -> Event:
    match = [{"resources": ["gpu"], "label": "island"}] * is_matched
    event = small(f"pod-{i}", match=match)
    return event | {"resources": event["resources"] | {"gpu": 2}}


async def pairs(servers: Stack, *, is_matched: bool) -> Figures:
    """Each request wants two GPUs."""
    async with driving(servers) as driver:
        await driver.register(islanded_cell())
        requests = (pair(i, is_matched=is_matched) for i in range(REQUESTS))
        return {"rate": REQUESTS / await driver.timed(requests, REQUESTS)}


async def resolves(servers: Stack) -> Figures:
    """Callers are on all 5,000 nodes, and the instances are running already."""
    service = {"type": "service", "name": "thumbs", "allocation": {"resources": {"cpu": 1}}}

    def ask(name: str, i: int) -> Event:
        caller = {"node": UNIFORM.nodes[i % len(UNIFORM.nodes)].name}
        return {"type": "resolve", "id": f"{name}-{i}", "service": "thumbs", "from": caller}

    def is_answer(event: object) -> bool:
        return type(event) is Resolved

    async with driving(servers) as driver:
        await driver.register([*_sited_cell(), service | {"perf": {"max_rtt_ms": 20}}])
        await driver.timed((ask("first", i) for i in range(_SITES)), _SITES, is_answer)
        seconds = await driver.timed((ask("q", i) for i in range(REQUESTS)), REQUESTS, is_answer)
    return {"rate": REQUESTS / seconds}


def regional_cell(matrix: Path) -> list[Event]:
    """5,000 nodes over a matrix's sites.

    A link has bandwidth for 400 callers, so some callers are served from another site.
    """
    links: list[Any] = read_events([matrix])
    sites = [each["from"]["site"] for each in links]
    for each in links:
        each["to"] = [to | {"bandwidth_mbps": 4000} for to in each["to"]]
    service: Event = {"type": "service", "name": "thumbs", "allocation": {"resources": {"cpu": 1}}}
    service |= {"callers_per_instance": 50, "perf": {"max_rtt_ms": 250, "reserve_mbps": 10}}
    nodes = [node_event(node, site=sites[i % len(sites)]) for i, node in enumerate(UNIFORM.nodes)]
    return [*nodes, *links, service]


async def reserving(servers: Stack, matrix: Path) -> Figures:
    """Callers in all sites reserve bandwidth, and start the instances that they need."""
    cell = regional_cell(matrix)
    sites = [each["from"] for each in cell if each["type"] == "links"]
    asks = (
        {"type": "resolve", "id": f"q-{i}", "service": "thumbs", "from": sites[i % len(sites)]}
        for i in range(REQUESTS)
    )
    async with driving(servers) as driver:
        await driver.register(cell)
        seconds = await driver.timed(asks, REQUESTS, lambda event: type(event) is Resolved)
    return {"rate": REQUESTS / seconds}


async def gang(servers: Stack) -> Figures:
    async with driving(servers) as driver:
        await driver.register(map(node_event, UNIFORM.nodes))
        event = request_event(Request("gang", 3000, 8192, count=1000), gang=True)
        return {"seconds": await driver.timed([event], 1000)}
