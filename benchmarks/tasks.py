"""How fast an array of tasks that do nothing gets through one agent."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import uvloop

from allot import Closed
from allot.local import stack
from allot.local.process import Process
from allot.local.stack import Stack
from allot.local.tools import say
from benchmarks.bench import Bench, Row, in_turns
from benchmarks.harness import Driver, Event, driving
from benchmarks.peers import hq

SLOTS = 8
_TASKS = 1000
_PEER_TASKS = 5000  # HyperQueue's client looks for the end only once a second.


def rows(bench: Bench) -> Iterator[Row]:
    work = f"{_TASKS:,} tasks of true on {SLOTS} slots"

    def rate_of(name: str) -> float:
        say(f"measuring {name} on short tasks")
        if name == "allot":
            return uvloop.run(rate(bench.servers, _TASKS))
        return hq.rate(_PEER_TASKS, SLOTS, bench.servers.folder)

    if bench.with_peers:
        found = in_turns(rate_of, "hyperqueue", "allot", bench.runs)
        yield Row(f"{work}, against HyperQueue", found.result, "0.5x", found.ratio >= 0.5)
    else:
        yield Row(work, f"{median(rate_of('allot') for _ in range(bench.runs)):,.0f}/s")


async def rate(servers: Stack, tasks: int) -> float:
    """Tasks a second, from the submission until the request has closed."""
    async with driving(servers) as driver:
        with running_agent(driver, "worker"):
            await seconds_for(driver, "first", 1)
            return tasks / await seconds_for(driver, "array", tasks)


async def seconds_for(driver: Driver, name: str, tasks: int) -> float:
    def is_done(event: object) -> bool:
        if type(event) is Closed and event.finished != tasks:
            raise ValueError(f"only {event.finished} of {tasks} tasks finished")
        return type(event) is Closed

    return await driver.timed([array(name, tasks)], 1, is_done)


def array(name: str, tasks: int) -> Event:
    request = {"type": "allocate", "id": name, "count": tasks, "retries": 0}
    return request | {"resources": {"slot": 1}, "command": ["true"]}


@contextmanager
def running_agent(driver: Driver, name: str) -> Iterator[Process]:
    """An agent that runs commands. Its state folder is `name`, in a folder named after the cell."""
    folder = driver.servers.folder / driver.settings.cell
    folder.mkdir(exist_ok=True)
    section = {"run_commands": True} | ({"user": "nobody"} if os.geteuid() == 0 else {})
    config = {"id": name, "state_dir": name, "resources": {"slot": SLOTS}, "driver": section}
    (path := folder / f"{name}.json").write_text(json.dumps(config))
    log = folder / f"{name}.log"
    agent = stack.allot_process(driver.settings, log, "agent", "--config", str(path))
    agent.start()
    try:
        agent.wait_for(lambda: "synced" in agent.output.partition("this node's events only")[2])
        yield agent
    finally:
        agent.stop()
