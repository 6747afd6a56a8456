"""The driver that runs a request's `command`, or else the operator's, with no shell."""

from collections.abc import Callable
from pathlib import Path

from allot.agent import command_user, environment
from allot.agent.config import Source
from allot.agent.launcher import Launcher, StartFailed
from allot.agent.process_work import ProcessWork
from allot.agent.start_log import StartLog
from scheduler.events.outbound import Placed

LOGS = "logs"  # In the state folder.


class CommandDriver:
    def __init__(self, state: Path, source: Callable[[], Source]) -> None:
        self._launcher, self._source = Launcher(state / "work", state / LOGS, source), source
        self._state, self._starts = state, StartLog(state)

    async def start(self, placed: Placed) -> ProcessWork:
        section = self._source().config.driver_or_default
        cores = environment.cores_of(placed)
        if not placed.command:
            return await self._launcher.start(
                placed, section.command, cores=cores, teardown=section.teardown
            )
        if not section.run_commands:
            raise StartFailed("this agent runs no commands, as its [driver] has no run_commands")
        user = command_user.find(section.user)
        if user.is_another:
            self._state.chmod(0o700)  # The operator may have made the folder, with wider rights.
        return await self._launcher.start(placed, list(placed.command), cores=cores, user=user)

    async def recover(self) -> list[tuple[Placed, ProcessWork]]:
        found = await self._launcher.recover()
        for placed, work in found:
            work.send_times(placed)  # The last agent may have died before it could.
        for allocation in await self._launcher.stop_strays():
            await self._starts.add(allocation)
        return found
