"""Runs a scheduler on real Kafka and Redis servers."""

import asyncio
import gc
import os
import secrets
import signal
import socket
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from functools import partial

import structlog

from allot.common.settings import Settings
from allot.server.commit_log.kafka import KafkaTopic
from allot.server.commit_log.snapshot_process import take_in_a_process
from allot.server.kafka_log import KafkaLog
from allot.server.ports import Dependencies, Options
from allot.server.scheduler import Scheduler
from allot.server.status import SchedulerStatus
from allot.server.watchdog import ThreadWatchdog
from scheduler.store.audit import mend

log = structlog.get_logger()


Companion = Callable[[Settings, SchedulerStatus], AbstractAsyncContextManager[None]]


async def serve(settings: Settings, options: Options, companion: Companion | None) -> None:
    """Runs a scheduler until it is stopped. The `companion`, such as HTTP, runs beside it."""
    # A cell is millions of long-lived objects. At the default thresholds the collector walks
    # them again and again while they are being made. The middle generation is kept small, because
    # no request is answered while the collector walks it.
    gc.set_threshold(100_000, 1, 100)
    settings = replace(settings, role="scheduler")
    store = settings.store()
    deps = Dependencies(
        name=f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(8)}",
        event_log=KafkaLog(settings, options.accept_data_loss),
        commit_log=KafkaTopic(settings.broker, settings.topics.commits),
        store=store,
        take_snapshot=partial(take_in_a_process, settings.redis, settings.cell),
        repair=partial(mend, store),
        now=time.time,
        cpu_time=time.thread_time,
        unique=lambda: secrets.token_hex(4),
        watchdog=ThreadWatchdog(settings),
    )
    scheduler = Scheduler(deps, options)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, scheduler.stop)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(store.close)
        if companion is not None:
            await stack.enter_async_context(companion(settings, scheduler.status))
        log.info("starting", cell=settings.cell, kafka=settings.broker.servers)
        await scheduler.run()
    log.info("stopped")
