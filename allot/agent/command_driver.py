"""The driver that runs the operator's `[driver] command` for each allocation, with no shell."""

from collections.abc import Callable
from pathlib import Path

from allot.agent import environment
from allot.agent.config import DriverSection, Source
from allot.agent.launcher import Launcher
from allot.agent.process_work import ProcessWork
from allot.agent.start_log import StartLog
from scheduler.events.outbound import Placed


class CommandDriver:
    def __init__(self, state: Path, source: Callable[[], Source]) -> None:
        self._launcher, self._source = Launcher(state / "work", state / "logs", source), source
        self._starts = StartLog(state)

    async def start(self, placed: Placed) -> ProcessWork:
        section, cores = (
            self._source().config.driver or DriverSection(),
            environment.cores_of(placed),
        )
        return await self._launcher.start(
            placed, section.command, cores=cores, teardown=section.teardown
        )

    async def recover(self) -> list[tuple[Placed, ProcessWork]]:
        found = await self._launcher.recover()
        for placed, work in found:
            work.send_times(placed)  # The last agent may have died before it could.
        for allocation in await self._launcher.stop_strays():
            await self._starts.add(allocation)
        return found
