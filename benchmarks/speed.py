"""Allot on the workloads that the peers run."""

import asyncio
import time

from allot import Pending, Placed
from allot.local.stack import Stack
from benchmarks.harness import Driver, Prepare, driving, node_event, request_event
from benchmarks.latency import LATENCY_RATE, LATENCY_REQUESTS, percentile
from benchmarks.workload import Workload, uniform

_WARM_UP_ROUNDS = 6
_WARM_UP_TRIPS = 3000


async def warm_up(servers: Stack) -> None:
    """Loads Kafka until its JVM has optimised the code in use, as on a broker in service.

    That takes some 15,000 runs of the code. Each round uses a new cell, because the JVM discards
    optimised code when a path is taken for the first time.
    """
    load = uniform()
    for _ in range(_WARM_UP_ROUNDS):
        async with driving(servers) as driver:
            await driver.register(map(node_event, load.nodes))
            for request in load.requests[:_WARM_UP_TRIPS]:
                await driver.timed([request_event(request)], 1)
            rest = load.requests[_WARM_UP_TRIPS:]
            await driver.timed(map(request_event, rest), len(rest))


async def throughput(
    servers: Stack, load: Workload, *flags: str, prepare: Prepare | None = None
) -> float:
    async with driving(servers, *flags, prepare=prepare) as driver:
        await driver.register(map(node_event, load.nodes))
        return await placement_rate(driver, load)


async def placement_rate(driver: Driver, load: Workload) -> float:
    """Placements a second. The clock stops when every request is placed or told why not."""
    unanswered = {request.name: request.count for request in load.requests}
    placed = 0

    def completes(event: object) -> bool:
        nonlocal placed
        if not isinstance(event, Placed | Pending) or event.request not in unanswered:
            return False
        placed += type(event) is Placed
        left = unanswered[event.request] = unanswered[event.request] - 1
        if is_complete := not left or type(event) is Pending:
            del unanswered[event.request]
        return is_complete

    seconds = await driver.timed(map(request_event, load.requests), len(unanswered), completes)
    return placed / seconds


async def latency(
    servers: Stack, load: Workload, prepare: Prepare | None = None
) -> tuple[float, float]:
    """p50 and p99 in milliseconds, by nearest rank. A slow answer delays no later request."""
    requests = load.requests[:LATENCY_REQUESTS]
    sent: dict[str, float] = {}
    delays: list[float] = []

    def note(event: Placed) -> bool:
        delays.append(1000 * (time.perf_counter() - sent[event.request]))
        return True

    async with driving(servers, prepare=prepare) as driver:
        await driver.register(map(node_event, load.nodes))
        async with asyncio.TaskGroup() as group:
            group.create_task(driver.receive(len(requests), note))
            began = time.perf_counter()
            for number, request in enumerate(requests):
                await asyncio.sleep(began + number / LATENCY_RATE - time.perf_counter())
                sent[request.name] = time.perf_counter()
                group.create_task(driver.client.send(request_event(request)))
    return percentile(delays, 50), percentile(delays, 99)
