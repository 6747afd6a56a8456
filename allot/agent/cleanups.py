"""Running `[driver] cleanup` once a released allocation has stopped, and sending the result."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import structlog

from allot.agent import shim
from allot.agent.cleanup_results import CleanupResults
from allot.agent.config import DriverSection
from allot.agent.fingerprint import Fingerprinter
from allot.agent.launcher import Launcher
from allot.agent.process_work import ProcessWork, tail_of
from allot.common.tasks import cancel
from scheduler.events.durations import parse_ttl, show_duration
from scheduler.events.errors import printable
from scheduler.events.limits import NAME_BYTES
from scheduler.events.outbound import Placed
from scheduler.specs.offers import CLEANUP_TIMEOUT

log = structlog.get_logger()

Task = asyncio.Task[None]


class _Cleanup(NamedTuple):
    items: set[tuple[str, str]]  # The resource and the id of each of this node's items.
    task: Task


class Cleanups:
    """At most one cleanup for each allocation. Each runs under a shim, and outlives the agent.

    A cleanup that cannot start within its timeout fails, which bounds the queue.
    """

    def __init__(
        self, state: Path, fingerprinter: Fingerprinter, send: Callable[[dict[str, Any]], None]
    ) -> None:
        self._fingerprinter, self._send = fingerprinter, send
        self._launcher = Launcher(
            state / "cleanups", state / "cleanup-logs", lambda: fingerprinter.source
        )
        self._results = CleanupResults(state / "cleaned.json")
        self._unfinished: dict[str, _Cleanup] = {}
        self._running: set[str] = set()
        self._has_room = asyncio.Event()

    async def recover(self) -> None:
        """Adopts the cleanups that an earlier agent started, ended or not."""
        for placed, work in await self._launcher.recover():
            if work.is_alive or work.number(shim.EXIT_FILE) is not None:
                self._running.add(placed.allocation)
                self._begin(placed, work, [])
            else:
                await work.stop()  # It never began, or the machine went down. It may start anew.
        await self._launcher.stop_strays()

    def request(self, placed: Placed, stopping: list[Task]) -> None:
        """Runs an allocation's cleanup after the tasks in `stopping`, or resends its result."""
        if placed.allocation in self._unfinished:
            return
        if placed.allocation in self._results:
            self._send(self._results.event(placed.allocation))
        else:
            self._begin(placed, None, [*stopping, *self.blocking(placed)])

    def blocking(self, placed: Placed) -> list[Task]:
        """Returns the unfinished cleanups of this allocation's items on this node."""
        items = self._items(placed) if self._unfinished else set()
        return [each.task for each in self._unfinished.values() if each.items & items]

    async def close(self) -> None:
        """Stops watching. A command that runs goes on, and its shim keeps its time limit."""
        await cancel(*(each.task for each in self._unfinished.values()))

    @property
    def _section(self) -> DriverSection:
        return self._fingerprinter.config.driver_or_default

    def _items(self, placed: Placed) -> set[tuple[str, str]]:
        names = placed.grants.keys() & self._fingerprinter.cleaned_resources
        return {(name, item) for name in names for item in placed.grants[name].items}

    def _scheduler_timeout(self, placed: Placed) -> float:
        """Returns how long the scheduler waits. Pools are taken to have the default."""
        resources = self._fingerprinter.cleaned_resources
        given = [
            resources[name].get("cleanup_timeout") for name in resources.keys() & placed.grants
        ]
        given += [None for grant in placed.pools.values() if grant.items]
        return max(parse_ttl(each) or CLEANUP_TIMEOUT for each in given or [None])

    def _begin(self, placed: Placed, work: ProcessWork | None, before: list[Task]) -> None:
        task = asyncio.create_task(self._clean(placed, work, before))
        self._unfinished[placed.allocation] = _Cleanup(self._items(placed), task)

    async def _clean(self, placed: Placed, work: ProcessWork | None, before: list[Task]) -> None:
        allocation = placed.allocation
        try:
            reason = await self._outcome(placed, work or await self._start(placed, before))
        except Exception as error:
            reason = str(error) or type(error).__name__
        if reason is None:
            log.info("cleaned", allocation=allocation, request=placed.request)
        else:
            reason = printable(reason).encode()[:NAME_BYTES].decode(errors="ignore")
            output = str(self._launcher.log_of(placed))
            log.error("the cleanup failed", allocation=allocation, problem=reason, output=output)
        del self._unfinished[allocation]
        self._running.discard(allocation)
        self._has_room.set()
        self._results.add(allocation, reason)
        self._send(self._results.event(allocation))

    async def _start(self, placed: Placed, before: list[Task]) -> ProcessWork:
        timeout = parse_ttl(self._section.cleanup_timeout) or self._scheduler_timeout(placed)
        longest_wait = max(timeout, self._scheduler_timeout(placed))
        cause = "its holder or an earlier cleanup had not stopped"
        try:
            async with asyncio.timeout(longest_wait):
                if before:
                    await asyncio.wait(before)
                cause = "others were running; raise driver.max_cleanups"
                while len(self._running) >= self._section.max_cleanups:
                    self._has_room.clear()
                    await self._has_room.wait()
        except TimeoutError:
            raise TimeoutError(
                f"not started in {show_duration(longest_wait)}, as {cause}"
            ) from None
        self._running.add(placed.allocation)
        log.info("cleaning", allocation=placed.allocation, request=placed.request)
        return await self._launcher.start(placed, self._section.cleanup, timeout=timeout)

    async def _outcome(self, placed: Placed, work: ProcessWork) -> str | None:
        """Waits until none of the command is left, and returns why it failed, if it did."""
        await work.wait()
        code = work.number(shim.EXIT_FILE)
        is_late = (work.folder / shim.TIMED_OUT_FILE).exists()
        await work.stop()
        if code == 0:
            return None
        if is_late:
            how = "it ran past its cleanup_timeout"
        else:
            how = "it was killed" if code is None or code < 0 else f"exit code {code}"
        last_line = tail_of(self._launcher.log_of(placed), 1)
        return f"{how}: {last_line.strip()}" if last_line else how
