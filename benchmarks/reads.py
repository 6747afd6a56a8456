"""What reading a large, busy cell costs the reader, and everyone else who uses its Redis."""

import asyncio
import subprocess
import sys
import time
from typing import Any

from redis.asyncio import Redis

from allot import Pending
from allot.common.tasks import race
from allot.local import stack
from allot.local.stack import Stack
from benchmarks.garbage import settle_garbage
from benchmarks.growth import Figures, small
from benchmarks.harness import Driver, driving, node_event
from benchmarks.workload import Node

_NODES = 5000
_ALLOCATIONS = 100_000
_JOBS_PER_SECOND = 100
_COMMANDS = {"why": ("why", "stuck"), "check": ("check",)}
_READS = {b"HSCAN", b"SSCAN", b"HGETALL", b"SMEMBERS", b"HMGET", b"EXEC"}


async def busy_reads(servers: Stack, scale: float = 1.0) -> Figures:
    """Runs `allot why` and `allot check` while jobs come and go, each in a tenant of its own.

    `slowlog_ms` is the longest read that Redis timed. `ping_ms` is the longest that another client
    waited, which also counts commits, their fsync and a busy machine.
    """
    async with driving(servers) as driver, Redis.from_url(driver.settings.redis) as redis:
        nodes, allocations = round(_NODES * scale), round(_ALLOCATIONS * scale)
        await driver.register(node_event(Node(f"node-{i}", 4000, 32768)) for i in range(nodes))
        await driver.timed((small(f"old-{i}") for i in range(allocations)), allocations)
        stuck = {"type": "allocate", "id": "stuck", "resources": {"cpu": 5}}
        await driver.timed([stuck], 1, lambda event: type(event) is Pending)
        settle_garbage()
        figures: Figures = {}
        waits: list[float] = []

        async def measure() -> None:
            for name, arguments in _COMMANDS.items():
                figures[f"{name}_seconds"] = await _run(driver, *arguments)
            figures["ping_ms"] = 1000 * max(waits)

        before: Any = await redis.config_get("slowlog-*")
        await redis.config_set("slowlog-log-slower-than", 500, "slowlog-max-len", 100_000)
        await redis.slowlog_reset()
        try:
            await race(_load(driver), _ping(redis, waits), measure())
            log: Any = await redis.slowlog_get(-1)
        finally:
            for name, value in before.items():
                await redis.config_set(name, value)
        reads = [each["duration"] for each in log if each["command"].split()[0] in _READS]
        return figures | {"slowlog_ms": max(reads, default=0) / 1000}


async def _run(driver: Driver, *arguments: str) -> float:
    """The seconds that a command takes. It must succeed."""
    began = time.monotonic()
    command = [sys.executable, "-m", "allot", *arguments]
    # In a thread, since the event loop's own way to start a process would hold up the pings.
    done = await asyncio.to_thread(
        subprocess.run, command, env=stack.environment(driver.settings), capture_output=True
    )
    if done.returncode:
        output = (done.stderr + done.stdout).decode()
        raise RuntimeError(f"allot {arguments[0]} failed: {output[:2000]}")
    return time.monotonic() - began


async def _load(driver: Driver) -> None:
    """Jobs last a second. All that are due go together, so a slow send does not lower the rate."""
    began, sent = time.monotonic(), 0
    while True:
        due = range(sent, sent := 1 + int((time.monotonic() - began) * _JOBS_PER_SECOND))
        ended = [n - _JOBS_PER_SECOND for n in due if n >= _JOBS_PER_SECOND]
        await driver.client.send(
            *(small(f"job-{n}", tenant=f"tenant-{n}") for n in due),
            *({"type": "release", "id": f"job-{n}"} for n in ended),
        )
        await asyncio.sleep(began + sent / _JOBS_PER_SECOND - time.monotonic())


async def _ping(redis: Redis, waits: list[float]) -> None:
    while True:
        began = time.perf_counter()
        await redis.ping()
        waits.append(time.perf_counter() - began)
        await asyncio.sleep(0.001)
