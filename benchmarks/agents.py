"""What a busy cell costs an agent that has nothing to run."""

import asyncio
import time
from itertools import count

import psutil

from allot.common.tasks import race
from allot.local import stack
from allot.local.process import Process
from allot.local.stack import Stack
from benchmarks.growth import Figures, small
from benchmarks.harness import Driver, driving, node_event
from benchmarks.workload import Node

_NODES = 1000
_JOBS_PER_SECOND = 1000
_TICK = 0.01
_SECONDS = 30


async def idle_agent(servers: Stack) -> Figures:
    """Measures an idle agent's CPU and bytes read, while one-second jobs run on 1,000 other nodes.

    `allot watch` reads every event, so it gives the bytes to compare with.
    """
    async with driving(servers) as driver:
        await driver.register(node_event(Node(f"node-{i}", 4000, 32768)) for i in range(_NODES))
        config = servers.folder / "idle.toml"
        config.write_text('id = "idle"\ntaints = ["idle"]\nstate_dir = "idle"\n')
        settings, folder = driver.settings, servers.folder
        agent = stack.allot_process(settings, folder / "idle.log", "agent", "--config", str(config))
        watcher = stack.allot_process(settings, folder / "watch.log", "watch")
        figures: Figures = {}

        async def measure() -> None:
            await asyncio.sleep(5)
            began, serial = time.monotonic(), driver.allocations_made
            before = [_used(agent), _used(watcher)]
            await asyncio.sleep(_SECONDS)
            (cpu, own), (_, every) = (
                [after - first for first, after in zip(start, _used(process), strict=True)]
                for start, process in zip(before, (agent, watcher), strict=True)
            )
            seconds, jobs = time.monotonic() - began, driver.allocations_made - serial
            totals = {"percent": 100 * cpu, "own_bytes": own, "all_bytes": every, "jobs": jobs}
            figures.update({name: total / seconds for name, total in totals.items()})

        try:
            agent.start()
            watcher.start()
            agent.wait_for(lambda: "this node's events only" in agent.output)
            await race(_load(driver), measure())
        finally:
            agent.stop()
            watcher.stop()
    return figures


async def _load(driver: Driver) -> None:
    began, each_tick = time.monotonic(), round(_JOBS_PER_SECOND * _TICK)
    for tick in count():
        numbers = range(tick * each_tick, (tick + 1) * each_tick)
        ended = [n - _JOBS_PER_SECOND for n in numbers if n >= _JOBS_PER_SECOND]
        await driver.client.send(
            *(small(f"job-{n}", strategy="spread") for n in numbers),
            *({"type": "release", "id": f"job-{n}"} for n in ended),
        )
        await asyncio.sleep(began + (tick + 1) * _TICK - time.monotonic())


def _used(process: Process) -> tuple[float, float]:
    """A process's CPU seconds, and the bytes that it has read from files and sockets."""
    found = psutil.Process(process.pid)
    return sum(found.cpu_times()[:2]), found.io_counters().read_chars
