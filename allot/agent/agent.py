"""The agent: announce the node, send its heartbeats, and read the events about it."""

import asyncio
import math
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import structlog

from allot.agent import own_secrets, state
from allot.agent.assignments import Assignments
from allot.agent.cleanups import Cleanups
from allot.agent.command_driver import LOGS, CommandDriver
from allot.agent.driver import Driver
from allot.agent.fingerprint import Fingerprinter
from allot.agent.link_prober import LinkProber
from allot.agent.send_buffer import SendBuffer
from allot.agent.start_log import StartLog
from allot.agent.supervisor import Supervisor
from allot.common.errors import Unavailable
from allot.common.retrier import Retrier
from allot.common.settings import Settings
from allot.common.tasks import race
from allot.common.transport import Subscription
from scheduler.events.durations import parse_ttl

log = structlog.get_logger()

_REFRESH_EVERY = 1.0
_LONGEST_HEARTBEAT = 10.0
_POLL_SECONDS = 5.0
_LAST_SEND_WITHIN = 2.0


async def run_agent(
    config: str | Path | None = None,
    *,
    driver: Driver | None = None,
    kafka: str | None = None,
    cell: str | None = None,
    stop_work: bool = False,
    url: str | None = None,
    token: str | None = None,
) -> None:
    """Runs an agent until it is cancelled. `driver` takes the place of `[driver] command`.

    Work is then left running, unless `stop_work` is given or the driver has no `recover`.
    """
    path = None if config is None else Path(config)
    if driver and getattr(driver.recover, "__func__", None) is Driver.recover:
        stop_work = True
    await Agent(path, Settings.of(kafka, None, cell, url=url, token=token), driver, stop_work).run()


async def run_until_signalled(config: Path | None, settings: Settings, stop_work: bool) -> None:
    agent, stopping = Agent(config, settings, None, stop_work), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, agent.refresh_requested.set)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopping.set)
    await race(agent.run(), stopping.wait())


async def fingerprint_of(config: Path | None) -> dict[str, Any]:
    fingerprinter = Fingerprinter(config)
    await fingerprinter.refresh()
    return fingerprinter.event


class Agent:
    _assignments: Assignments  # It is set once `run` has locked the state folder.

    def __init__(
        self, path: Path | None, settings: Settings, driver: Driver | None, stop_work: bool
    ) -> None:
        self.refresh_requested = asyncio.Event()
        self._settings = settings = replace(settings, role="agent")
        self._own_driver, self._stops_work = driver, stop_work
        self._fingerprinter = Fingerprinter(path, has_own_driver=driver is not None)
        self._id: str = self._fingerprinter.event["id"]
        self._retrier = Retrier(Unavailable)
        self._sender = settings.sender()
        self._send_buffer = SendBuffer(self._sender, self._retrier)
        self._awake_at = time.time()  # The wall clock also runs while the machine sleeps.

    async def run(self) -> None:
        fingerprinter, cell = self._fingerprinter, self._settings.cell
        with state.locked_folder(fingerprinter.source, cell, self._id) as folder:
            machine = state.machine_of(folder)
            fingerprinter.disk.remember_in(folder / "disk")
            if self._own_driver is None:
                own_secrets.hide()
                fingerprinter.announce_logs(folder / LOGS)
            driver = self._own_driver or CommandDriver(folder, lambda: fingerprinter.source)
            cleanups = Cleanups(folder, fingerprinter, self._report)
            supervisor = Supervisor(driver, StartLog(folder), self._report, cleanups.blocking)
            self._assignments = Assignments(
                machine, fingerprinter, supervisor, cleanups, self._send_buffer.send
            )
            log.info("starting", node=self._id, cell=cell, machine=machine, state=str(folder))
            try:
                await race(
                    self._send_buffer.run(),
                    self._send_heartbeats(machine),
                    self._serve(supervisor, cleanups),
                )
            finally:
                await _await_shielded(
                    asyncio.create_task(self._shut_down(supervisor, cleanups, machine))
                )

    async def _serve(self, supervisor: Supervisor, cleanups: Cleanups) -> None:
        self._assignments.placed = {each.allocation: each for each in await supervisor.recover()}
        await cleanups.recover()
        await race(
            self._retrier.retry("read events", self._follow),
            self._refresh_fingerprint(),
            LinkProber(self._id, self._report).run(lambda: self._fingerprinter.config.measure),
        )

    async def _shut_down(self, supervisor: Supervisor, cleanups: Cleanups, machine: str) -> None:
        closing = asyncio.create_task(supervisor.close(self._stops_work))
        await race(asyncio.wait([closing]), self._send_buffer.run(), self._send_heartbeats(machine))
        await closing
        await cleanups.close()
        try:
            await asyncio.wait_for(self._send_buffer.flush(), _LAST_SEND_WITHIN)
        except (Unavailable, TimeoutError):
            log.warning("Kafka has not taken the last reports; the next agent will send its own")
        await self._sender.close()

    def _report(self, event: dict[str, Any]) -> None:
        if not self._assignments.is_displaced:
            self._send_buffer.send(event)

    async def _follow(self) -> None:
        # Each transport is imported on use, so that an agent loads only its own.
        if gateway := self._settings.gateway:
            from allot.common.gateway.subscription import subscribe_on_gateway

            async with subscribe_on_gateway(gateway, node=self._id) as subscription:
                log.info("reading this node's events only", url=gateway.url)
                await self._read(subscription, lambda: True)
        else:
            from allot.agent.kafka_feed import KafkaFeed

            await KafkaFeed(self._settings, self._id, self._read).follow()

    async def _read(self, subscription: Subscription, should_continue: Callable[[], bool]) -> None:
        self._retrier.clear("read events")
        self._assignments.sync()
        while should_continue():
            breaks, events = subscription.breaks, await subscription.poll(_POLL_SECONDS)
            self._sync_if_stalled()
            if subscription.breaks != breaks or self._assignments.is_answer_overdue:
                self._assignments.sync()
            for event in events:
                if getattr(event, "node", None) == self._id:
                    self._assignments.handle(event)

    async def _refresh_fingerprint(self) -> None:
        fingerprinter = self._fingerprinter
        await fingerprinter.refresh(granted_disk=self._assignments.granted_disk)
        self._assignments.sync()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.refresh_requested.wait(), _REFRESH_EVERY)
            is_requested, before = self.refresh_requested.is_set(), fingerprinter.event
            roles_before = (fingerprinter.runs_work, fingerprinter.cleans)
            self.refresh_requested.clear()
            await fingerprinter.refresh(is_requested, self._assignments.granted_disk)
            if is_requested or fingerprinter.event != before:
                log.info("sending a new fingerprint")
                self._assignments.send_fingerprint()
            if (fingerprinter.runs_work, fingerprinter.cleans) != roles_before:
                self._assignments.sync()

    @property
    def _heartbeat_every(self) -> float:
        return min((parse_ttl(self._fingerprinter.config.ttl) or math.inf) / 3, _LONGEST_HEARTBEAT)

    def _sync_if_stalled(self) -> None:
        """Syncs after a freeze, since an unread `placed` may be of work that has since moved."""
        before, self._awake_at = self._awake_at, time.time()
        if self._awake_at - before > self._heartbeat_every:
            self._assignments.sync()

    async def _send_heartbeats(self, machine: str) -> None:
        beat_at = -math.inf
        while True:
            self._sync_if_stalled()
            pause = self._heartbeat_every
            if time.monotonic() >= beat_at + pause:
                beat_at = time.monotonic()
                if self._assignments.is_displaced:
                    self._assignments.sync()  # This takes the id if the other machine is down.
                else:
                    self._send_buffer.send(
                        {"type": "heartbeat", "id": self._id, "machine": machine}
                    )
            await asyncio.sleep(min(pause / 4, _REFRESH_EVERY))


async def _await_shielded(task: asyncio.Task[None]) -> None:
    """Waits for the task however often the caller is cancelled, so work gets its whole grace."""
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    task.result()
