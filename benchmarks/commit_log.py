"""The commit log: what it costs, how long a recovery takes, and how large its topic gets."""

import asyncio
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import redis
from aiokafka import AIOKafkaConsumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from allot import Closed
from allot.common.settings import Settings
from allot.local import stack
from allot.local.servers import KafkaServer
from allot.local.stack import Stack
from benchmarks.growth import Figures
from benchmarks.harness import driving, node_event, request_event
from benchmarks.workload import uniform
from consumers.topics import LARGEST_BATCH

_CHURN_ROUNDS = 120
_CHURN_REQUESTS = 5000  # In each round.


def make_unsynced_topics(settings: Settings) -> None:
    """Creates a cell's topics with no sync to disk, as on a cluster that has replicas."""
    config = {"flush.messages": str(2**63 - 1), "max.message.bytes": str(LARGEST_BATCH)}
    admin = AdminClient({"bootstrap.servers": settings.kafka})
    wanted = [NewTopic(name, 1, config=config) for name in settings.topics.all]
    for made in admin.create_topics(wanted).values():
        made.result()


async def recovery(servers: Stack) -> float:
    """Seconds for `allot recover` of 100,000 allocations into an empty Redis, after a kill."""
    load = uniform(100_000)
    async with driving(servers) as driver:
        await driver.register(map(node_event, load.nodes))
        await driver.timed(map(request_event, load.requests), len(load.requests))
        driver.scheduler.kill()
        with redis.Redis.from_url(driver.settings.redis, socket_timeout=60) as connection:
            connection.flushall()
        began, command = time.perf_counter(), (sys.executable, "-m", "allot", "recover")
        env, pipe = stack.environment(driver.settings), subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*command, env=env, stdout=pipe)
        if b"Recovered 100,001 allocations" not in (said := (await process.communicate())[0]):
            raise ValueError(f"allot recover said: {said.decode()}")
        return time.perf_counter() - began


async def size_under_churn(servers: Stack) -> Figures:
    """The commit log's peak size in MiB, in the third and in the last quarter of a long run.

    History is kept for only a few seconds, so the cell itself soon stops growing.
    """
    assert isinstance(servers.kafka, KafkaServer)
    load, sizes = uniform(_CHURN_REQUESTS), []
    releases = [{"type": "release", "id": each.name} for each in load.requests]
    async with (
        driving(servers, "--keep-history", "5s") as driver,
        AIOKafkaConsumer(bootstrap_servers=driver.settings.kafka) as consumer,
    ):
        log = TopicPartition(driver.settings.topics.commits, 0)
        folder = servers.kafka.data / f"{log.topic}-0"
        await driver.register(map(node_event, load.nodes))
        for _ in range(_CHURN_ROUNDS):
            await driver.timed(map(request_event, load.requests), len(releases))
            await driver.timed(releases, len(releases), lambda event: type(event) is Closed)
            sizes.append(kept_mib(folder, (await consumer.beginning_offsets([log]))[log]))
    quarter = _CHURN_ROUNDS // 4
    return {"third": max(sizes[-2 * quarter : -quarter]), "last": max(sizes[-quarter:])}


def kept_mib(folder: Path, first_offset: int) -> float:
    """The size of the segments that still have a record.

    The broker unlinks the others at its next check of retention, which comes every five minutes.
    """
    segments, total = sorted(folder.glob("*.log")), 0
    deleted = sum([int(each.stem) <= first_offset for each in segments[1:]])
    for segment in segments[deleted:]:
        with suppress(FileNotFoundError):  # Kafka has just dropped it.
            total += segment.stat().st_size
    return total / 2**20
