"""Kafka, Redis and schedulers together."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from allot.common.settings import Settings
from allot.local import jars, tools
from allot.local.process import Process, SetupFailed
from allot.local.servers import KafkaServer, MemoryBroker, RedisServer


@dataclass(frozen=True)
class Stack:
    folder: Path
    kafka: KafkaServer | MemoryBroker
    redis: RedisServer

    def settings(self, cell: str = "default") -> Settings:
        return Settings(self.kafka.address, self.redis.url, cell)


@contextmanager
def running(
    folder: Path,
    kafka_port: int = 0,
    redis_port: int = 0,
    broker: str = "auto",
    long_lived: bool = False,
) -> Iterator[Stack]:
    """Runs Kafka and Redis for the length of the block.

    `broker` is "kafka", "memory", or "auto" for Kafka unless its jars cannot be had.
    """
    with ExitStack() as servers:
        kafka: KafkaServer | MemoryBroker
        if _has_kafka(broker):
            kafka = KafkaServer(folder / "kafka", kafka_port, long_lived=long_lived)
            redis = RedisServer(folder / "redis", redis_port)
            kafka.start()
        else:
            kafka = MemoryBroker()
            # This broker keeps nothing, so offsets that Redis kept would look like data loss.
            redis = RedisServer(folder / "redis-in-memory", redis_port, ["--appendonly", "no"])
        servers.callback(kafka.stop)
        redis.start()
        servers.callback(redis.stop)
        redis.wait()
        if isinstance(kafka, KafkaServer):
            kafka.wait()
        yield Stack(folder, kafka, redis)


def _has_kafka(broker: str) -> bool:
    if broker != "memory":
        try:
            return bool(jars.classpath() and tools.java())
        except SetupFailed as error:
            if broker == "kafka":
                raise
            tools.say(f"Apache Kafka cannot be had: {error}")
    tools.say("Using an in-memory broker, not Apache Kafka. It is slow, and keeps nothing.")
    return False


def environment(settings: Settings) -> dict[str, str]:
    """Returns a child's environment, with these settings in place of the user's ALLOT_*."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ALLOT_")}
    own = {"ALLOT_KAFKA": settings.kafka, "ALLOT_REDIS": settings.redis}
    return inherited | own | {"ALLOT_CELL": settings.cell}


def allot_process(settings: Settings, log: Path, *arguments: str) -> Process:
    command = [sys.executable, "-m", "allot", *arguments]
    return Process(f"allot {arguments[0]}", command, log, environment(settings))


@contextmanager
def leading(settings: Settings, log: Path, *flags: str) -> Iterator[Process]:
    """Runs a scheduler for the length of the block, which begins once it leads its cell."""
    scheduler = allot_process(settings, log, "serve", *flags)
    scheduler.start()
    try:
        scheduler.wait_for(lambda: '"leading"' in scheduler.output)
        yield scheduler
    finally:
        scheduler.stop()
