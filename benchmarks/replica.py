"""How fast questions are answered from the replica, and what it costs the leader."""

import asyncio
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

import aiohttp
import uvloop

from allot import Closed, Pending
from allot.common.tasks import race
from allot.local import stack
from allot.local.process import Process
from allot.local.stack import Stack
from allot.local.tools import say
from benchmarks import speed, workload
from benchmarks.bench import Bench, Row, in_turns
from benchmarks.garbage import settle_garbage
from benchmarks.growth import Figures, small
from benchmarks.harness import Driver, driving, node_event
from benchmarks.workload import Node, Workload
from scheduler.store.store import LEASE_SECONDS

_NODES = 5000
_JOBS_ON_A_NODE = 20
_CLOSED_REQUESTS, _TASKS = 100_000, 5  # History has a record for each task of each.
_WAITING = 300
PAGE = ("summary", "heatmap", "waiting", "quotas", "pools", "services")
_LISTS = (
    *PAGE,
    "nodes",
    "requests",
    "running",
    "allocations",
    "timeline",
    "search?q=JOB-4242",
    "closed",
    "ended",
)
_SEARCHES = (
    "closed?q=EEP-7777",
    "ended?q=EEP-7777",
    "ended?q=nothing",
    "ended?tenant=team-3&node=node-17",
    "ended?reason=preempted",
    "history?q=eep-7777",
    "history?id=sweep-12/3",
)


def rows(bench: Bench) -> Iterator[Row]:
    found = bench.figures(questions, 1)
    for work, name, most in (
        (f"/api/why, the slowest of five in a queue of {_WAITING}", "why", 0.3),
        ("  the slowest list meanwhile", "list", 0.1),
        ("  the slowest search of history meanwhile", "search", 0.1),
    ):
        yield Row(work, f"{found[name]:.2f} s", f"{most} s", found[name] <= most)
    for state in ("running", "closed"):
        ratio = found[state] / found["imports"]
        result = f"{found[state]:.2f} s: {ratio:.1f}x the imports"
        yield Row(f"allot why of a {state} request", result, "3x", ratio <= 3)
    for allocations in (10_000, 100_000):
        seconds = bench.figures(partial(takeover, allocations=allocations))["seconds"]
        most = LEASE_SECONDS + 0.5
        work = f"takeover with {allocations:,} allocations"
        yield Row(work, f"{seconds:.1f} s", f"{most} s", seconds <= most)
    trace = workload.trace(bench.nodes, bench.pods[0])
    say("measuring the trace with five pages open")
    rates = in_turns(
        lambda pages: uvloop.run(watched(bench.servers, trace, pages)), 0, 5, bench.runs
    )
    yield Row("the trace with a replica and five pages", rates.result, "0.9x", rates.ratio >= 0.9)


async def questions(servers: Stack) -> Figures:
    """Each figure is the median of three tries. Every try is in a second of its own."""
    async with (
        driving(servers, "--http", "0") as driver,
        aiohttp.ClientSession(url_of(driver), raise_for_status=True) as session,
    ):
        await _fill(driver)
        await _until_caught_up(session)

        async def seconds(route: str) -> float:
            tries = []
            for _ in range(3):
                await asyncio.sleep(1 - time.time() % 1)  # So that no answer is shared.
                tries.append(await timed_get(session, route))
            say(f"  {route}: {median(tries):.3f} s")
            return median(tries)

        async def ask_why_forever() -> None:
            while True:
                for number in range(_WAITING - 50, _WAITING):
                    await timed_get(session, f"why?id=waits-{number}")

        async def read_meanwhile() -> None:
            found["list"] = max([await seconds(route) for route in _LISTS])
            found["search"] = max([await seconds(route) for route in _SEARCHES])

        places = 0, 30, 150, 257, _WAITING - 1
        found = {"why": max([await seconds(f"why?id=waits-{each}") for each in places])}
        await race(ask_why_forever(), read_meanwhile())
        return found | {
            "imports": _seconds_of(driver, "-c", "import aiokafka, redis.asyncio"),
            "running": _seconds_of(driver, "-m", "allot", "why", "job-4242"),
            "closed": _seconds_of(driver, "-m", "allot", "why", "sweep-4242"),
        }


async def _fill(driver: Driver) -> None:
    """A full history, then a full cell of jobs with limits, and then a queue of such jobs."""
    nodes = [Node(f"node-{i}", 100 * _JOBS_ON_A_NODE, 32768) for i in range(_NODES)]
    await driver.client.apply(map(node_event, nodes))
    for first in range(0, _CLOSED_REQUESTS, 10_000):
        names = {f"sweep-{i}": f"team-{i % 10}" for i in range(first, first + 10_000)}
        sweeps = (small(name, _TASKS, tenant=tenant) for name, tenant in names.items())
        await driver.timed(sweeps, len(names) * _TASKS)
        releases = ({"type": "release", "id": name} for name in names)
        await driver.timed(releases, len(names), lambda event: type(event) is Closed)
    count = _NODES * _JOBS_ON_A_NODE
    jobs = (small(f"job-{i}", run_for=3600 + i * 7919 % 36_000) for i in range(count))
    await driver.timed(jobs, count)
    waiting = (
        {"type": "allocate", "id": f"waits-{i}", "run_for": 600 * (1 + i % 7)}
        | {"resources": {"cpu": (1 + i % 4) / 2}}
        for i in range(_WAITING)
    )
    await driver.timed(waiting, _WAITING, lambda event: type(event) is Pending)
    settle_garbage()


async def _until_caught_up(session: aiohttp.ClientSession) -> None:
    while True:
        async with session.get("api/waiting?limit=1") as response:
            if (await response.json())["total"] == _WAITING:
                return


async def timed_get(session: aiohttp.ClientSession, route: str) -> float:
    began = time.perf_counter()
    async with session.get(f"api/{route}") as response:
        await response.read()
    return time.perf_counter() - began


def _seconds_of(driver: Driver, *arguments: str) -> float:
    """The median of five runs of Python with these arguments."""
    tries, env = [], stack.environment(driver.settings)
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], env=env, capture_output=True, check=True)
        tries.append(time.perf_counter() - began)
    return median(tries)


async def takeover(servers: Stack, allocations: int) -> Figures:
    """From `kill -9` of the leader until a request sent at that moment is placed."""
    async with driving(servers) as driver:
        await driver.register(map(node_event, workload.uniform().nodes))
        await driver.timed((small(f"pod-{i}") for i in range(allocations)), allocations)
        leader = driver.scheduler
        standby = Process("standby", leader.command, servers.folder / "standby.log", leader.env)
        standby.start()
        try:
            standby.wait_for(lambda: "following" in standby.output)
            leader.send(signal.SIGKILL)
            return {"seconds": await driver.timed([small("after")], 1)}
        finally:
            standby.stop()


async def watched(servers: Stack, load: Workload, pages: int) -> float:
    """Placements a second, with this many live pages open. With 0 pages, no HTTP server runs."""

    async def poll(session: aiohttp.ClientSession) -> None:
        while True:
            for route in PAGE:
                await timed_get(session, route)
            await asyncio.sleep(2)

    async def place(driver: Driver) -> None:
        rates.append(await speed.placement_rate(driver, load))

    if not pages:
        return await speed.throughput(servers, load)
    rates: list[float] = []
    async with (
        driving(servers, "--http", "0") as driver,
        aiohttp.ClientSession(url_of(driver), raise_for_status=True) as session,
    ):
        await driver.register(map(node_event, load.nodes))
        await timed_get(session, "summary")
        await race(place(driver), *[poll(session) for _ in range(pages)])
    return rates[0]


def url_of(driver: Driver) -> str:
    return str(re.findall(r'http://[^"]+', driver.scheduler.output)[0])
