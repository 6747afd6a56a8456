"""Gangs that prefer few racks, the cost of alternatives, and a node that fails everything."""

import heapq
import random
import time
from collections.abc import Iterator
from statistics import median

import uvloop

from allot import Placed
from allot.local.stack import Stack
from allot.local.tools import say
from benchmarks import mixes
from benchmarks.bench import Bench, Row, in_turns
from benchmarks.harness import Event, driving
from benchmarks.stalls import Stepped
from scheduler.model.options import EngineOptions

_NODES, _NODES_IN_A_RACK, _RACKS_IN_A_BLOCK, _GANG = 5000, 20, 10, 256
_JOBS, _JOB_SECONDS, _FLEET = 1000, 600, 16


def rows(bench: Bench) -> Iterator[Row]:
    say("measuring a gang with prefer_same")
    seconds = median(uvloop.run(gang_seconds(bench.servers)) for _ in range(bench.runs))
    work = f"a gang of {_GANG} with prefer_same"
    yield Row(work, f"{1000 * seconds:.0f} ms", "100 ms", seconds <= 0.1)

    def rate(mix: mixes.Mix) -> float:
        return uvloop.run(mixes.rate(bench.servers, mix))["rate"]

    say("measuring alternatives")
    found = in_turns(rate, mixes.plain(), with_alternatives(), bench.runs)
    yield Row("requests whose first alternative fits", found.result, "0.8x", found.ratio >= 0.8)
    failed = failures_beside_a_broken_node()
    yield Row(f"failures of {_JOBS:,} jobs beside a broken node", str(failed), "20", failed <= 20)


def fragmented_cell() -> list[Event]:
    """Each node has from 0 to 8 GPUs left, drawn evenly."""
    chance, nodes = random.Random(0), []
    for number in range(_NODES):
        rack = number // _NODES_IN_A_RACK
        labels = {"rack": f"r{rack}", "block": f"b{rack // _RACKS_IN_A_BLOCK}"}
        resources = {"cpu": 64, "memory": "512GiB", "gpu": chance.randint(0, 8)}
        about = {"id": f"n{number}", "labels": labels, "resources": resources}
        nodes.append({"type": "node"} | about)
    return nodes


def gang(name: str, count: int) -> Event:
    terms = {"count": count, "gang": True, "prefer_same": ["rack", "block"]}
    return {"type": "allocate", "id": name, "resources": {"gpu": 4}} | terms


async def gang_seconds(servers: Stack) -> float:
    """From sending a gang to the `placed` of its last member, after one small gang."""
    async with driving(servers) as driver:
        await driver.register(fragmented_cell())
        await driver.timed([gang("first", 2)], 2)
        return await driver.timed([gang("train", _GANG)], _GANG)


def with_alternatives() -> mixes.Mix:
    """The plain requests, each with its resources as the first of two alternatives."""
    plain, fallback = mixes.plain(), {"resources": {"gpu": 1}}
    timed = [
        each | {"resources": {}, "alternatives": [{"resources": each["resources"]}, fallback]}
        for each in plain.timed
    ]
    return plain._replace(timed=timed)


def failures_beside_a_broken_node() -> int:
    """Counts the jobs that fail, in simulated time, when every job on `n0` fails after a second.

    The jobs have no retries.
    """
    engine = Stepped(time.process_time, EngineOptions(publishes_pending=False))
    engine.send([{"type": "node", "id": f"n{i}", "resources": {"gpu": 4}} for i in range(_FLEET)])
    job = {"type": "allocate", "resources": {"gpu": 1}, "retries": 0}
    events: list[Event] = [job | {"id": f"job-{number}"} for number in range(_JOBS)]
    # A heap of each job's end time, allocation and exit code.
    ends: list[tuple[float, str, int]] = []
    codes: list[int] = []
    while len(codes) < _JOBS:
        engine.send(events)
        for each in [each for each in engine.events if isinstance(each, Placed)]:
            seconds, code = (1, 1) if each.node == "n0" else (_JOB_SECONDS, 0)
            heapq.heappush(ends, (engine.now + seconds, each.allocation, code))
        engine.now, events = max(min(engine.engine.next_due, ends[0][0]), engine.now + 1), []
        while ends and ends[0][0] <= engine.now:
            _, allocation, code = heapq.heappop(ends)
            events.append({"type": "exited", "allocation": allocation, "code": code})
            codes.append(code)
    return sum(codes)
