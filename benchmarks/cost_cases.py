"""Workloads in which evictions, holds and bookings could cost too much, at any scale."""

import time
from random import Random

from benchmarks.stall_cases import (
    REPEATS,
    Event,
    Stall,
    different_sizes,
    gpus,
    job,
    jobs,
    nodes,
    release,
)
from scheduler.events.durations import timestamp

MANY_REPEATS = 200  # The number of repeats in `everything_together`.


def drain_with_notice(scale: float) -> Stall:
    """1,500 nodes each run three jobs with a grace, and a fifth of the nodes drain."""
    count = round(1500 * scale)
    setup = [*nodes(count, cpu=4.5), *jobs(3 * count, {"cpu": 1}, grace=1, strategy="spread")]
    drains: list[Event] = [{"type": "drain", "id": f"n{count - 1 - i}"} for i in range(count // 5)]
    return Stall(setup, drains, release)


def evictions_with_notice(scale: float) -> Stall:
    """300 jobs each evict one victim that has a grace."""
    setup = [*nodes(1000 * scale, cpu=1.5), *jobs(1000 * scale, {"cpu": 1}, grace=1)]
    urgent = [job(f"w{i}", {"cpu": 1}, priority=10) for i in range(round(300 * scale))]
    return Stall(setup, urgent, release)


def _lent(gpu_count: int, **more: object) -> list[Event]:
    quota: Event = {"type": "quota", "tenant": "ml", "guaranteed": {"gpu": gpu_count}}
    borrowed = jobs(gpu_count, {"gpu": 1}, **more)
    return [quota, *nodes(gpu_count / 8, cpu=64, gpu=gpus(8)), *borrowed]


def reclaims_with_notice(scale: float) -> Stall:
    """600 borrowed one-GPU jobs have a grace, and their owner sends 200 single requests."""
    own = [job(f"w{i}", {"gpu": 1}, tenant="ml") for i in range(round(200 * scale))]
    return Stall(_lent(8 * round(75 * scale), grace=1), own, release)


def gang_reclaims_nodes(scale: float) -> Stall:
    """A gang of 20 with `same` reclaims whole nodes that each run eight small jobs."""
    gang = job("gang", {"gpu": 8}, count=round(20 * scale), gang=True, tenant="ml", same=["zone"])
    return Stall(_lent(8 * round(200 * scale)), [gang], release)


def gangs_behind_limits(scale: float) -> Stall:
    """1,000 nodes are full of jobs with time limits, and 8 gangs of 100 nodes wait."""
    running = jobs(2000 * scale, {"cpu": 4})
    setup = [each | {"run_for": 3600 + i * 7919 % 36_000} for i, each in enumerate(running)]
    gang = {"count": round(100 * scale), "gang": True, "run_for": "1h"}
    waiting = [job(f"w{i}", {"cpu": 8 - i / 10}, **gang) for i in range(8)]
    return Stall([*nodes(1000 * scale, cpu=8.5), *setup], waiting, release)


def _quotas(count: int, **terms: object) -> list[Event]:
    return [
        {"type": "quota", "tenant": f"t{i}", "weight": 1 + i % 3, **terms} for i in range(count)
    ]


def many_sizes_shared_fairly(scale: float) -> Stall:
    """20,000 different requests of 20 tenants wait, with weights and limits."""
    running = jobs(4000 * scale, {"cpu": 2})
    setup = [*_quotas(20, limits={"cpu": 8000}), *nodes(1000 * scale, cpu=8.5, memory="64GiB")]
    setup += [each | {"tenant": f"t{i % 20}"} for i, each in enumerate(running)]
    waiting = [
        job(f"w{i}", {"cpu": 2, "memory": f"{100 + i}MiB"}, tenant=f"t{i % 20}")
        for i in range(round(20_000 * scale))
    ]
    return Stall(setup, waiting, release)


def planned_drain_of_all(scale: float) -> Stall:
    """All of 500 nodes have a planned drain, and 200 requests wait for it to be over."""
    count, start = round(500 * scale), time.time() + 7200
    window = {"start_at": timestamp(start), "until": timestamp(start + 3600)}
    setup = [*nodes(count, cpu=8.5), *jobs(4 * count, {"cpu": 2}, run_for="1h")]
    setup += [{"type": "drain", "id": f"n{i}", **window} for i in range(count)]
    long = {"run_for": "4h", "preemptible": False}
    waiting = [job(f"w{i}", {"cpu": 2 + i / 100}, **long) for i in range(round(200 * scale))]
    return Stall(setup, waiting, release)


def bookings_on_one_node(scale: float) -> Stall:
    """500 bookings are made of one node's phone."""
    start = time.time() + 7200
    setup = [*nodes(1, cpu=64, phone=["px1"]), *jobs(REPEATS, {"cpu": 1})]
    bookings = [
        job(f"b{i}", {"phone": 1}, run_for="30m", start_at=timestamp(start + 3600 * i))
        for i in range(round(500 * scale))
    ]
    return Stall(setup, bookings, release)


def everything_together(scale: float) -> Stall:
    """500 nodes have tenants, limits, gangs, notice, arrays, bookings and drains together.

    There is a backlog, and then releases and requests come one at a time.
    """
    count, now, random = round(500 * scale), time.time(), Random(0)

    def request(name: str) -> Event:
        kind = random.choice([{}, {}, {}, {"count": 4}, {"count": 2, "gang": True}])
        terms = {"tenant": f"t{random.randrange(10)}", "priority": random.randrange(3), **kind}
        terms |= {"run_for": random.randint(600, 36_000), "grace": random.choice([0, 0, 2])}
        return job(name, {"gpu": random.choice([1, 1, 2, 4, 8]), "cpu": 4}, **terms)

    setup = _quotas(10, guaranteed={"gpu": count // 2}, limits={"gpu": 2 * count})
    setup += nodes(count, cpu=64, gpu=gpus(8))
    for i in range(count // 25):
        start = timestamp(now + 3600 + 600 * i)
        setup.append({"type": "drain", "id": f"n{i}", "start_at": start})
        setup.append(job(f"b{i}", {"gpu": 2}, tenant=f"t{i % 10}", run_for="1h", start_at=start))
    setup += [request(f"job{i}") for i in range(max(round(1.4 * count), REPEATS))]
    setup += [request(f"w{i}") for i in range(count // 2)]
    later = [request(f"later{i}") for i in range(MANY_REPEATS)]
    return Stall(setup, [], lambda n, running: [later[n]] if n % 2 else release(n, running))


CASES = (
    drain_with_notice,
    evictions_with_notice,
    reclaims_with_notice,
    gang_reclaims_nodes,
    gangs_behind_limits,
    different_sizes,
    many_sizes_shared_fairly,
    planned_drain_of_all,
    bookings_on_one_node,
    everything_together,
)
