"""The requests of a shared cell, which use several features at once."""

import random
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import NamedTuple

from allot import Closed, Pending, Placed
from allot.local.stack import Stack
from benchmarks.garbage import settle_garbage
from benchmarks.growth import REQUESTS, UNIFORM, Figures, shape, small
from benchmarks.harness import Event, driving, node_event, request_event
from benchmarks.stalls import Stepped
from benchmarks.workload import Node, Request

_TENANTS = 50
_GPU_NODES = 1000
_GUARANTEE, _LIMIT = 120, 200  # Of each tenant, in GPUs.
# The GPUs that each tenant wants. Capped at the limits, they add up to 95% of the cell.
_WANTED = [400] * 10 + [140] * 40
# The weight of each kind of job, by its GPUs for each instance and its count.
_JOBS = {(1, 1): 60, (2, 1): 15, (4, 1): 12, (8, 1): 10, (8, 2): 2, (8, 4): 1}


class Mix(NamedTuple):
    cell: list[Event]
    jobs: list[Event]  # The requests that are sent before the clock starts.
    timed: list[Event]
    flags: tuple[str, ...] = ()  # The scheduler's flags.


def plain() -> Mix:
    return Mix([*map(node_event, UNIFORM.nodes)], [], [*map(request_event, UNIFORM.requests)])


def featured(*, is_grouped: bool = False) -> Mix:
    """Requests that use a quota, a pool, `ttl`, `spread`, `prefer` and `meta`.

    With `is_grouped`, each tenant's requests form one group, and are spread together.
    """
    tenants = [f"t{i}" for i in range(_TENANTS)]
    cell: list[Event] = [
        {"type": "quota", "tenant": name, "limits": {"cpu": 1000}} for name in tenants
    ]
    cell += [{"type": "pool", "name": "licence", "resource": 2 * REQUESTS}]
    cell += [
        node_event(node, labels={"rack": f"r{i // 50}", "disk": "hdd" if i % 3 else "nvme"})
        for i, node in enumerate(UNIFORM.nodes)
    ]
    common: Event = {
        "pools": {"licence": 1},
        "ttl": "10m",
        "spread": [{"label": "rack"}],
        "prefer": [{"label": "disk", "op": "==", "value": "nvme", "weight": 30}],
    }
    timed = [
        small(f"pod-{i}", tenant=tenants[i % _TENANTS], meta={"commit": f"{i:08x}"}, **common)
        for i in range(REQUESTS)
    ]
    return Mix(cell, [], [e | {"group": e["tenant"]} for e in timed] if is_grouped else timed)


def distinct_shapes() -> Mix:
    return Mix([*map(node_event, UNIFORM.nodes)], [], [*map(shape, range(REQUESTS))])


def shared_day() -> Mix:
    cell, jobs, churn = endless_day()
    return Mix(cell, jobs, list(islice(churn, REQUESTS)))


def endless_day() -> tuple[list[Event], list[Event], Iterator[Event]]:
    """A cell, its first jobs, and what follows.

    Jobs end at random, and each tenant submits others until it wants as much as before.
    """
    chance, numbers = random.Random(0), count()
    quota = {"type": "quota", "guaranteed": {"gpu": _GUARANTEE}, "limits": {"gpu": _LIMIT}}
    cell = [quota | {"tenant": f"t{i}", "weight": 1 + i % 5} for i in range(_TENANTS)]
    cell += [node_event(Node(f"node-{i}", 64_000, 512 * 1024, 8)) for i in range(_GPU_NODES)]
    open_jobs: list[dict[str, int]] = [{} for _ in range(_TENANTS)]  # Their GPUs, oldest first.

    def submit(tenant: int) -> Iterator[Event]:
        while sum(open_jobs[tenant].values()) < _WANTED[tenant] - 4:
            [(gpus, size)] = chance.choices(list(_JOBS), list(_JOBS.values()))
            job = Request(f"job-{next(numbers)}", 6000 * gpus, 48 * 1024 * gpus, gpus, size)
            run_for = chance.choice(["1h", "4h", "24h"])
            open_jobs[tenant][job.name] = gpus * size
            yield request_event(job, tenant=f"t{tenant}", gang=size > 1, run_for=run_for)

    def churn() -> Iterator[Event]:
        while True:
            jobs = open_jobs[tenant := chance.randrange(_TENANTS)]
            ended = chance.choice(list(jobs)[: len(jobs) // 2])  # The older half is running.
            del jobs[ended]
            yield {"type": "release", "id": ended}
            yield from submit(tenant)

    return cell, [job for tenant in range(_TENANTS) for job in submit(tenant)], churn()


def contended_day() -> Mix:
    """The same day with evictions and holds.

    The limits allow for all of this smaller cell, jobs of a low priority fill every gap, and a
    request gets its hold at once.
    """
    day = shared_day()
    fillers = [
        request_event(Request(f"filler-{i}", 6000, 48 * 1024, 1), priority=-10, run_for="4h")
        for i in range(500)
    ]
    cell = day.cell[: -_GPU_NODES // 20]
    return Mix(cell, day.jobs + fillers, day.timed, ("--hold-after", "0"))


def preempting(grace: int, requests: int = 5000) -> Mix:
    """Every node is full with four jobs, and each new request evicts one."""
    low = [request_event(Request(f"low-{i}", 999, 500), grace=grace) for i in range(20_000)]
    high = [request_event(Request(f"high-{i}", 999, 500), priority=10) for i in range(requests)]
    return Mix([*map(node_event, UNIFORM.nodes)], low, high)


async def rate(servers: Stack, mix: Mix) -> Figures:
    """Events a second, until each has had its first answer."""
    async with driving(servers, *mix.flags) as driver:
        await driver.register(mix.cell)
        if mix.jobs:
            await driver.timed(mix.jobs, len(mix.jobs), first_answers(mix.jobs))
        seconds = await driver.timed(mix.timed, len(mix.timed), first_answers(mix.timed))
    return {"rate": len(mix.timed) / seconds}


def first_answers(events: list[Event]) -> Callable[[object], int]:
    """Returns a function that counts how many of these events a published event first answers.

    If a job is released before its turn, one `closed` answers both the `allocate` and the
    `release`.
    """
    unanswered = {(each["id"], each["type"] == "release") for each in events}

    def answered_by(event: object) -> int:
        if not isinstance(event, Placed | Pending | Closed):
            return 0
        before = len(unanswered)
        unanswered.discard((event.request, False))
        if type(event) is Closed:
            unanswered.discard((event.request, True))
        return before - len(unanswered)

    return answered_by


def engine_rate(mix: Mix) -> float:
    """Events in a second of the engine's CPU, with no servers."""
    engine = Stepped(time.process_time)
    engine.send(mix.cell)
    engine.send(mix.jobs)
    settle_garbage()
    return len(mix.timed) / sum(engine.send(mix.timed))
