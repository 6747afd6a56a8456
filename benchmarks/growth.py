"""What happens to speed and memory as a cell grows, fills and churns."""

import asyncio
import json
import random
import time
from collections.abc import Iterator
from itertools import chain

from allot import Closed, Pending, Placed
from allot.common.tasks import race
from allot.local.stack import Stack
from benchmarks import workload
from benchmarks.harness import Driver, Event, driving, node_event, request_event
from benchmarks.workload import Node, Request

Figures = dict[str, float]
UNIFORM = workload.uniform()
REQUESTS = len(UNIFORM.requests)


def small(name: str, count: int = 1, **more: object) -> Event:
    return request_event(Request(name, 100, 500, count=count), **more)


async def uniform_rate(driver: Driver) -> float:
    return REQUESTS / await driver.timed(map(request_event, UNIFORM.requests), REQUESTS)


async def uniform(servers: Stack) -> Figures:
    async with driving(servers) as driver:
        await driver.register(map(node_event, UNIFORM.nodes))
        return {"rate": await uniform_rate(driver)}


async def large_cell(servers: Stack) -> Figures:
    """50,000 nodes, and 500,000 requests of one instance each."""
    async with driving(servers) as driver:
        await driver.register(node_event(Node(f"node-{i}", 4000, 32768)) for i in range(50_000))
        seconds = await driver.timed((small(f"old-{i}") for i in range(500_000)), 500_000)
        figures = {"filling_rate": 500_000 / seconds, "rate": await uniform_rate(driver)}
        figures |= {"memory_mib": driver.peak_memory_mib, "redis_mib": driver.redis_mib}
        scheduler = driver.scheduler
        scheduler.stop()
        scheduler.start()
        scheduler.wait_for(lambda: '"leading"' in scheduler.output)
        line = next(each for each in scheduler.output.splitlines() if '"leading"' in each)
        figures["reload_seconds"] = json.loads(line)["load_seconds"]
        figures["memory_mib"] = max(figures["memory_mib"], driver.peak_memory_mib)
        return figures


async def ports(servers: Stack) -> Figures:
    """The extra memory when each node has its own range of ports, and gives out two of them."""
    memory = []
    for has_ports in (False, True):
        async with driving(servers) as driver:
            nodes = [node_event(node) for node in UNIFORM.nodes]
            requests = [request_event(each, strategy="spread") for each in UNIFORM.requests]
            for i, node in enumerate(nodes if has_ports else ()):
                node["resources"]["port"] = {"kind": "dynamic", "ranges": [[i, i + 11_999]]}
            for request in requests if has_ports else ():
                request["resources"]["port"] = 1
            await driver.register(nodes)
            await driver.timed(requests, REQUESTS)
            memory.append(driver.memory_mib)
    return {"extra_mib": memory[1] - memory[0]}


async def long_queue(servers: Stack) -> Figures:
    """50,000 requests of 100 shapes wait for a zone that is full."""
    in_zone = [{"label": "zone", "op": "==", "value": "busy"}]
    async with driving(servers) as driver:
        busy = [
            node_event(Node(f"busy-{i}", 4000, 32768), labels={"zone": "busy"}) for i in range(100)
        ]
        await driver.register([*map(node_event, UNIFORM.nodes), *busy])
        filler = request_event(Request("filler", 3990, 500, count=100), constraints=in_zone)
        await driver.timed([filler], 100)
        waiting = (Request(f"waiting-{i}", 1000 + i % 100, 500) for i in range(50_000))
        events = (request_event(each, constraints=in_zone) for each in waiting)
        await driver.timed(events, 50_000, lambda event: type(event) is Pending)
        return {"rate": await uniform_rate(driver)}


async def heartbeats(servers: Stack) -> Figures:
    """The rate counts placements alone, while 1,000 heartbeats a second come in."""
    figures: Figures = {}

    async def beat(driver: Driver) -> None:
        began = time.perf_counter()
        for tick in range(10**9):
            first = tick * 10 % len(UNIFORM.nodes)
            nodes = UNIFORM.nodes[first : first + 10]
            await driver.client.send(*({"type": "heartbeat", "id": node.name} for node in nodes))
            await asyncio.sleep(began + tick / 100 - time.perf_counter())

    async def place(driver: Driver) -> None:
        await asyncio.sleep(5)
        figures["rate"] = await uniform_rate(driver)

    async with driving(servers) as driver:
        await driver.register(node_event(node, ttl="30s") for node in UNIFORM.nodes)
        await race(beat(driver), place(driver))
    return figures


async def churn(servers: Stack) -> Figures:
    """Random releases alternate with new requests, on a cell that is 90% full."""
    held = 18_000

    def turns() -> Iterator[Event]:
        for i, old in enumerate(random.Random(1).sample(range(held), REQUESTS)):
            yield {"type": "release", "id": f"old-{old}"}
            yield request_event(Request(f"new-{i}", 999, 500))

    async with driving(servers) as driver:
        await driver.register(map(node_event, UNIFORM.nodes))
        await driver.timed(
            (request_event(Request(f"old-{i}", 999, 500)) for i in range(held)), held
        )
        seconds = await driver.timed(turns(), 2 * REQUESTS, lambda e: type(e) in (Placed, Closed))
    return {"rate": 2 * REQUESTS / seconds}


def shape(number: int) -> Event:
    """A request whose resources are different for each number."""
    return request_event(Request(f"pod-{number}", 50 + number % 200, 100 + number // 200))


async def memory_of_shapes(servers: Stack) -> Figures:
    """Memory is read after 10,000 shapes, and again once 40,000 more have come and gone."""
    async with driving(servers) as driver:
        await driver.register(map(node_event, UNIFORM.nodes))
        await driver.timed(map(shape, range(REQUESTS)), REQUESTS)
        before = driver.memory_mib
        passing = range(REQUESTS, 5 * REQUESTS)
        events = chain(*((shape(i), {"type": "release", "id": f"pod-{i}"}) for i in passing))
        await driver.timed(events, len(passing), lambda event: type(event) is Closed)
        return {"memory_mib": before, "later_mib": driver.memory_mib}


async def idle(servers: Stack) -> Figures:
    async with driving(servers) as driver:
        await driver.register(map(node_event, UNIFORM.nodes))
        await uniform_rate(driver)
        await asyncio.sleep(7)
        before = driver.cpu_seconds
        await asyncio.sleep(30)
        return {"percent": 100 * (driver.cpu_seconds - before) / 30}
