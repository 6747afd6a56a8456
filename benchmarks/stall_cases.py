"""Workloads that could stall a cell, at any scale. Each leaves room for 0.1 cpu more."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from scheduler.events.durations import timestamp

Event = dict[str, Any]
Allocations = Mapping[tuple[str, int], str]  # The ids, by request and index.


class Stall(NamedTuple):
    setup: list[Event]
    onset: list[Event]  # What starts the trouble.
    # Makes the nth of at least REPEATS small events that follow the onset. Usually one job ends.
    repeat: Callable[[int, Allocations], list[Event]]


REPEATS = 40


def nodes(count: float, **resources: Any) -> list[Event]:
    return [
        {"type": "node", "id": f"n{i}", "resources": resources, "labels": {"zone": f"z{i % 5}"}}
        for i in range(round(count))
    ]


def job(name: str, resources: Event, **more: Any) -> Event:
    return {"type": "allocate", "id": name, "resources": resources, **more}


def jobs(count: float, resources: Event, **more: Any) -> list[Event]:
    return [job(f"job{i}", resources, **more) for i in range(round(count))]


def release(number: int, _: Allocations) -> list[Event]:
    return [{"type": "release", "id": f"job{number}"}]


def _quota(**limits: float) -> Event:
    return {"type": "quota", "tenant": "ml", "limits": limits}


def gpus(count: int) -> list[str]:
    return [f"g{i}" for i in range(count)]


def at_the_gpu_quota(scale: float) -> Stall:
    """A tenant at its GPU quota runs 5,000 cpu tasks, and has 20 GPU jobs waiting above them."""
    ml = {"tenant": "ml"}
    setup = [_quota(gpu=8), *nodes(1000 * scale, cpu=64, gpu=gpus(8))]
    setup += [job("train", {"gpu": 1}, count=8, priority=10, **ml), *jobs(REPEATS, {"cpu": 1})]
    setup += [job(f"task{i}", {"cpu": 1}, **ml) for i in range(round(5000 * scale))]
    waiting = [job(f"w{i}", {"gpu": 1, "cpu": 1 + i}, priority=10, **ml) for i in range(20)]
    return Stall(setup, waiting, release)


def gang_one_node_short(scale: float) -> Stall:
    """On 1,000 nodes, a priority gang of 500 is one node short even with evictions."""
    size = round(500 * scale)
    setup = [*nodes(2 * size, cpu=64, gpu=gpus(8))]
    setup += [job("low", {"gpu": 1, "cpu": 1}, count=8 * (size - 1))]
    setup += [job("kept", {"gpu": 8}, count=size + 1, preemptible=False)]
    setup += jobs(REPEATS, {"cpu": 1}, strategy="spread")
    gang = job("gang", {"gpu": 8, "cpu": 8}, count=size, gang=True, priority=10)
    return Stall(setup, [gang], release)


def gang_at_the_quota(scale: float) -> Stall:
    """A tenant at its quota runs 40,000 tasks in 4,000 sizes, and sends a gang of 1,100."""
    tasks, sizes = round(40_000 * scale), round(4000 * scale)
    setup = [_quota(cpu=tasks), *nodes(1000 * scale, cpu=64, memory="512GiB")]
    setup += [
        job(f"task{i}", {"cpu": 1, "memory": f"{500 + i % sizes}MiB"}, tenant="ml")
        for i in range(tasks)
    ]
    gang = job("gang", {"cpu": 1}, count=round(1100 * scale), gang=True, priority=10, tenant="ml")
    return Stall([*setup, *jobs(REPEATS, {"cpu": 1})], [gang], release)


def gang_on_a_full_cell(scale: float) -> Stall:
    """A priority gang of 1,100 has to evict on as many nodes."""
    setup = [*nodes(5000 * scale, cpu=4.5), *jobs(20_000 * scale, {"cpu": 1})]
    gang = job("gang", {"cpu": 3}, count=round(1100 * scale), gang=True, priority=10)
    return Stall(setup, [gang], release)


def draining(scale: float) -> Stall:
    """On a full cell of 20,000 single requests on 5,000 nodes, 1,000 nodes drain."""
    setup = [*nodes(5000 * scale, cpu=4.5), *jobs(20_000 * scale, {"cpu": 1})]
    last = range(round(4000 * scale), round(5000 * scale))
    return Stall(setup, [{"type": "drain", "id": f"n{i}"} for i in last], release)


def _full_cell(scale: float) -> list[Event]:
    return [*nodes(1000 * scale, cpu=8.5, memory="64GiB"), *jobs(4000 * scale, {"cpu": 2})]


def different_sizes(scale: float) -> Stall:
    """5,000 requests of different sizes wait."""
    sizes = [{"cpu": 2, "memory": f"{100 + i}MiB"} for i in range(round(5000 * scale))]
    return Stall(_full_cell(scale), [job(f"w{i}", s) for i, s in enumerate(sizes)], release)


def equal_with_spread(scale: float) -> Stall:
    """5,000 equal requests with `spread` wait."""
    spread = [{"label": "zone", "max_skew": 1}]
    waiting = [job(f"w{i}", {"cpu": 2}, spread=spread) for i in range(round(5000 * scale))]
    return Stall(_full_cell(scale), waiting, release)


def own_links(scale: float) -> Stall:
    """5,000 nodes report their own links.

    Each repeat sends one more report, and a job that must be near a request of 200 instances.
    """
    sited = [each | {"site": f"s{i % 10}"} for i, each in enumerate(nodes(5000 * scale, cpu=64))]

    def links(number: int, rtt: float) -> Event:
        to = [{"site": f"s{site}", "rtt_ms": rtt + site} for site in range(10)]
        return {"type": "links", "from": {"node": f"n{number}"}, "to": to}

    def repeat(number: int, _: Allocations) -> list[Event]:
        near = [{"to": {"request": "db"}, "max_rtt_ms": 5}]
        return [links(number, 1.5), job(f"near{number}", {"cpu": 1}, network=near)]

    setup = [*sited, *[links(i, 1 + i % 7) for i in range(len(sited))]]
    return Stall(setup, [job("db", {"cpu": 1}, count=round(200 * scale), max_per_node=1)], repeat)


def callers_on_their_own_nodes(scale: float) -> Stall:
    """2,500 callers each need an instance of one service on their own node."""
    service: Event = {"type": "service", "name": "cache", "allocation": {"resources": {"cpu": 1}}}
    service |= {"perf": {"max_rtt_ms": 0}, "max_instances": 10_000}
    homes = nodes(2500 * scale, cpu=4)
    resolves = [
        {"type": "resolve", "id": f"q{i}", "service": "cache", "from": {"node": each["id"]}}
        for i, each in enumerate(homes)
    ]
    return Stall([service, *homes, *jobs(REPEATS, {"cpu": 0.1})], resolves, release)


def resize_under_a_quota(scale: float) -> Stall:
    """A resize of 20,000 instances waits under a quota, and the tenant's other jobs end."""
    count = round(20_000 * scale)
    setup = [_quota(cpu=count + REPEATS), *nodes(1000 * scale, cpu=64)]
    setup += [job("web", {"cpu": 1}, count=count, tenant="ml")]
    setup += jobs(REPEATS, {"cpu": 1}, tenant="ml")
    return Stall(setup, [job("web", {"cpu": 2}, count=count, tenant="ml")], release)


def resize_on_a_full_cell(scale: float) -> Stall:
    """A resize of 20,000 instances waits for room."""
    count = round(20_000 * scale)
    setup = [*nodes(1000 * scale + 2, cpu=20.5), *jobs(REPEATS, {"cpu": 1}, strategy="spread")]
    setup += [job("web", {"cpu": 1}, count=count)]
    return Stall(setup, [job("web", {"cpu": 2}, count=count)], release)


def long_array(scale: float) -> Stall:
    """`count` 100,000 waits on a small cell, and its instances exit."""

    def repeat(number: int, allocations: Allocations) -> list[Event]:
        return [{"type": "exited", "allocation": allocations["sweep", number]}]

    sweep = job("sweep", {"cpu": 1}, count=round(100_000 * scale), wait="1h")
    return Stall(nodes(10, cpu=8.5), [sweep], repeat)


def large_answers(scale: float) -> Stall:
    """100,000 instances are placed, and as many are released."""
    count = round(100_000 * scale)
    setup = [*nodes(2000 * scale, cpu=128), *jobs(REPEATS, {"cpu": 1})]
    onset = [{"type": "release", "id": "old"}, job("new", {"cpu": 1}, count=count)]
    return Stall([*setup, job("old", {"cpu": 1}, count=count)], onset, release)


def over_time(scale: float) -> Stall:
    """20,000 jobs with time limits fill 5,000 nodes.

    Another 5,000 of all sizes wait, and 1,000 are booked.
    """
    setup = nodes(5000 * scale, cpu=8.5, memory="64GiB")
    running = jobs(20_000 * scale, {"cpu": 2, "memory": "8GiB"}, preemptible=False)
    setup += [each | {"run_for": 3600 + i * 7919 % 36_000} for i, each in enumerate(running)]
    now = time.time()
    setup += [
        job(f"b{i}", {"cpu": 4}, run_for="1h", start_at=timestamp(now + 40_000 + i % 50 * 600))
        for i in range(round(1000 * scale))
    ]
    waiting = [
        job(
            f"w{i}",
            {"cpu": 8 - i % 7, "memory": f"{100 + i}MiB"},
            run_for=600 + i * 104_729 % 86_400,
        )
        | {"preemptible": i % 2 == 0}
        for i in range(round(5000 * scale))
    ]
    return Stall(setup, waiting, release)


CASES = (
    at_the_gpu_quota,
    gang_one_node_short,
    gang_at_the_quota,
    gang_on_a_full_cell,
    draining,
    equal_with_spread,
    own_links,
    callers_on_their_own_nodes,
    resize_under_a_quota,
    resize_on_a_full_cell,
    long_array,
    large_answers,
    over_time,
)
