"""Whether memory and disk level off under a steady load, with agents, a replica and readers."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import count, islice
from pathlib import Path

import aiohttp
import psutil
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition

from allot import Closed, Rejected
from allot.common.tasks import race
from allot.local.process import Process
from allot.local.servers import KafkaServer
from allot.local.stack import Stack
from allot.local.tools import say
from benchmarks import commit_log, mixes, replica, tasks
from benchmarks.bench import Bench, Row
from benchmarks.growth import Figures
from benchmarks.harness import Driver, Event, driving

_AGENTS = ("agent-0", "agent-1", "agent-2")
_EVENTS_PER_SECOND = 50  # Events of the shared day's workload.
_TASKS_PER_SECOND = 6
_READERS = 2
_READ_EVERY = 5.0
_SAMPLE_EVERY = 5.0
_KEEP_HISTORY = "30s"
_MOST_GROWTH = 1.1
_LOG = "the commit log"
_SEGMENT_MIB = 8  # Kafka frees the log's disk a whole segment at a time.
_TASKS = "tasks-"  # The prefix of each array's id.


def rows(bench: Bench) -> Iterator[Row]:
    """Peaks are compared, since the commit log and the heaps rise and fall."""
    say(f"soaking for {bench.minutes:g} minutes")
    soak = Soak()
    uvloop.run(soak.run(bench.servers, 60 * bench.minutes))
    third = len(soak.samples) // 3
    for name in soak.samples[0]:
        sizes = [each[name] for each in soak.samples]
        middle, last = max(sizes[-2 * third : -third]), max(sizes[-third:])
        result = f"at most {middle:,.2f} MiB in the middle third, and {last:,.2f} in the last"
        most = _MOST_GROWTH * middle + (_SEGMENT_MIB if name == _LOG else 0)
        yield Row(name, result, f"{most:,.2f} MiB", last <= most)
    counts = soak.counts
    result = f"{counts['finished']:,} of {counts['tasks']:,} finished, {counts['failed']:,} failed"
    yield Row("tasks", result, "all finish", counts["finished"] == counts["tasks"])
    yield Row("the day's events, and reads", f"{counts['events']:,} and {counts['reads']:,}")
    yield Row("CPU, with the servers", f"{soak.cores:.2f} of a core")


class Soak:
    def __init__(self) -> None:
        self.samples: list[Figures] = []  # In MiB.
        self.counts = Counter[str]()
        self.cores = 0.0

    async def run(self, servers: Stack, seconds: float) -> None:
        cell, jobs, churn = mixes.endless_day()
        async with (
            driving(servers, "--http", "0", "--keep-history", _KEEP_HISTORY) as driver,
            aiohttp.ClientSession(replica.url_of(driver), raise_for_status=True) as session,
        ):
            await driver.register(cell)
            await driver.timed(jobs, len(jobs), mixes.first_answers(jobs))
            with ExitStack() as running:
                agents = [running.enter_context(tasks.running_agent(driver, n)) for n in _AGENTS]
                before = _cpu_seconds()
                await race(
                    self._send(driver, churn, seconds),
                    self._follow(driver),
                    self._sample(driver, agents),
                    *(self._read(session) for _ in range(_READERS)),
                )
                self.cores = (_cpu_seconds() - before) / seconds

    async def _send(self, driver: Driver, churn: Iterator[Event], seconds: float) -> None:
        """Returns after so many seconds, once the last tasks have had time to end."""
        began = time.monotonic()
        for tick in range(round(seconds)):
            array = tasks.array(f"{_TASKS}{tick}", _TASKS_PER_SECOND) | {"strategy": "spread"}
            await driver.client.send(array, *islice(churn, _EVENTS_PER_SECOND))
            self.counts.update(tasks=_TASKS_PER_SECOND, events=_EVENTS_PER_SECOND)
            await asyncio.sleep(began + tick + 1 - time.monotonic())
        await asyncio.sleep(_SAMPLE_EVERY)

    async def _follow(self, driver: Driver) -> None:
        async for event in driver.events:
            if type(event) is Rejected:
                raise ValueError(event.error)
            if type(event) is Closed and event.request.startswith(_TASKS):
                self.counts.update(finished=event.finished or 0, failed=event.failed or 0)

    async def _read(self, session: aiohttp.ClientSession) -> None:
        while True:
            for route in (*replica.PAGE, "running", "ended"):
                await replica.timed_get(session, route)
                self.counts["reads"] += 1
            await asyncio.sleep(_READ_EVERY)

    async def _sample(self, driver: Driver, agents: list[Process]) -> None:
        servers, settings = driver.servers, driver.settings
        assert isinstance(servers.kafka, KafkaServer)
        log = TopicPartition(settings.topics.commits, 0)
        segments = servers.kafka.data / f"{log.topic}-0"
        states = [servers.folder / settings.cell / name for name in _AGENTS]
        web = psutil.Process(driver.scheduler.pid).children()[0]
        async with AIOKafkaConsumer(bootstrap_servers=settings.kafka) as consumer:
            for number in count():
                await asyncio.sleep(_SAMPLE_EVERY)
                first_offset = (await consumer.beginning_offsets([log]))[log]
                sample = {
                    "the scheduler's memory": driver.memory_mib,
                    "the web process's memory": _memory_mib(web.pid),
                    "Redis's memory": driver.redis_mib,
                    _LOG: commit_log.kept_mib(segments, first_offset),
                    "the agents' memory": sum(_memory_mib(each.pid) for each in agents),
                    "the agents' state folders": sum(map(_folder_mib, states)),
                }
                self.samples.append(sample)
                if number % round(60 / _SAMPLE_EVERY) == 0:
                    say("  " + ", ".join(f"{name} {mib:.1f}" for name, mib in sample.items()))


def _memory_mib(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 2**20


def _folder_mib(folder: Path) -> float:
    """Each entry counts for at least a block, so that a leak of empty files shows."""
    total = 0
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with suppress(FileNotFoundError):
                total += max(Path(parent, name).lstat().st_size, 4096)
    return total / 2**20


def _cpu_seconds() -> float:
    """The CPU seconds of this process and its descendants, including those that have ended."""
    total, own = 0.0, psutil.Process()
    for each in (own, *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total
