"""A scheduler process on a cell of its own, and a driver that times it through Kafka."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any

import psutil
import redis

from allot import Client, Placed, Rejected
from allot.common.settings import Settings
from allot.common.tasks import race
from allot.local import stack
from allot.local.process import Process
from allot.local.stack import Stack
from benchmarks.garbage import settle_garbage
from benchmarks.workload import Node, Request
from consumers.subscriber import Subscriber, subscribe
from scheduler.events.outbound import OutboundEvent
from scheduler.store.keys import prefix

Event = dict[str, Any]
Prepare = Callable[[Settings], None]  # Is called before a cell's scheduler starts.
_CHUNK = 500
SILENCE = 120  # Seconds without an answer, after which a run has failed.


def node_event(node: Node, **more: Any) -> Event:
    resources: Event = {"cpu": f"{node.cpu_milli}m", "memory": f"{node.memory_mib}MiB"}
    if node.gpus:
        resources["gpu"] = [f"g{i}" for i in range(node.gpus)]
    return {"type": "node", "id": node.name, "resources": resources, **more}


def request_event(request: Request, **more: Any) -> Event:
    resources: Event = {"cpu": f"{request.cpu_milli}m", "memory": f"{request.memory_mib}MiB"}
    if request.gpus:
        resources["gpu"] = request.gpus
    return {
        "type": "allocate",
        "id": request.name,
        "count": request.count,
        "resources": resources,
        **more,
    }


def is_placed(event: OutboundEvent) -> bool:
    return type(event) is Placed


class Driver:
    def __init__(
        self,
        servers: Stack,
        settings: Settings,
        scheduler: Process,
        client: Client,
        events: Subscriber,
    ) -> None:
        self.settings = settings
        self.servers, self.scheduler, self.client, self.events = servers, scheduler, client, events

    async def register(self, nodes: Iterable[Event]) -> None:
        """Applies these events, and then makes one warm-up placement, as the peers' runs do."""
        await self.client.apply(nodes)
        warm_up = {"type": "allocate", "id": "warm-up", "resources": {"cpu": "1m"}}
        await self.timed([warm_up], 1)
        settle_garbage()

    async def timed(
        self, events: Iterable[Event], answers: int, counts: Callable[[Any], int] = is_placed
    ) -> float:
        """Seconds from before the first event is encoded until the last answer is decoded."""
        began = time.perf_counter()
        await race(self._send(iter(events)), self.receive(answers, counts))
        return time.perf_counter() - began

    async def _send(self, events: Iterator[Event]) -> None:
        while chunk := list(islice(events, _CHUNK)):
            await self.client.send(*chunk)
        await asyncio.Event().wait()

    async def receive(self, answers: int, counts: Callable[[Any], int]) -> None:
        while answers > 0:
            if not (batch := await self.events.poll(SILENCE)):
                raise TimeoutError(f"{answers} answers are missing; see {self.scheduler.log}")
            if rejected := [each for each in batch if type(each) is Rejected]:
                raise ValueError(rejected[0].error)
            answers -= sum(map(counts, batch))

    @property
    def allocations_made(self) -> int:
        with redis.Redis.from_url(self.settings.redis) as connection:
            serial: Any = connection.hget(prefix(self.settings.cell) + "meta", "serial")
        return int(serial)

    @property
    def memory_mib(self) -> float:
        return psutil.Process(self.scheduler.pid).memory_info().rss / 2**20

    @property
    def peak_memory_mib(self) -> float:
        with open(f"/proc/{self.scheduler.pid}/status") as status:
            return int(status.read().split("VmHWM:")[1].split()[0]) / 1024

    @property
    def cpu_seconds(self) -> float:
        return sum(psutil.Process(self.scheduler.pid).cpu_times()[:2])

    @property
    def redis_mib(self) -> float:
        with redis.Redis.from_url(self.servers.redis.url) as connection:
            return float(connection.info("memory")["used_memory"]) / 2**20


@asynccontextmanager
async def driving(
    servers: Stack, *flags: str, prepare: Prepare | None = None
) -> AsyncIterator[Driver]:
    settings = servers.settings(f"bench-{secrets.token_hex(4)}")
    if prepare:
        prepare(settings)
    with stack.leading(settings, servers.folder / "scheduler.log", *flags) as scheduler:
        async with (
            Client(settings.kafka, settings.redis, settings.cell) as client,
            subscribe(settings.broker, settings.topics) as events,
        ):
            yield Driver(servers, settings, scheduler, client, events)
    with redis.Redis.from_url(settings.redis, socket_timeout=60) as connection:
        connection.flushall()
