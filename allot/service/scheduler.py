"""A scheduler's life: stand by, lead, and load again whenever memory cannot be trusted."""

import asyncio
from contextlib import suppress
from itertools import count

import structlog

from allot.service.ports import Options, World
from allot.service.suspects import EngineFault, Suspects
from allot.service.term import Term
from allot.service.vitals import Vitals
from allot.tasks import race
from scheduler.store.errors import Fenced, Refused, StoreError

log = structlog.get_logger()

_POLL_EVERY = 0.25
_SHUTDOWN_SECONDS = 5.0


class Scheduler:
    def __init__(self, world: World, options: Options) -> None:
        self.vitals = Vitals()
        self._world, self._options = world, options
        self._suspects = Suspects()
        self._stopping = asyncio.Event()
        self._token: str | None = None
        self._sent = (0, 0)

    def stop(self) -> None:
        """Finishes what is in hand, and gives up the lease so that a standby leads at once."""
        self._stopping.set()

    async def run(self) -> None:
        """Returns after `stop`. Raises DataLoss or Unreadable when an operator must act."""
        try:
            await race(self._live(), self._run_out_of_patience())
        except Exception:
            await self._leave()
            raise
        await self._leave()

    async def _live(self) -> None:
        world, outlast = self._world, self.vitals.troubles.outlast
        for warning in await outlast("reach Redis", world.store.warnings):
            log.warning(warning)
        await outlast("reach Kafka", world.log.prepare)
        for number in count(1):
            # A new token fences this process's own earlier commits, should one still be in flight.
            token = f"{world.name}/{number}"
            await self._stand_by(token)
            await self._lead(token)
            if self._stopping.is_set():
                return

    async def _stand_by(self, token: str) -> None:
        world, vitals = self._world, self.vitals

        async def acquire() -> bool:
            return await world.store.acquire(token, f"{world.name}/", world.unique())

        while not await vitals.troubles.outlast("reach Redis", acquire):
            if vitals.role != "standby":
                vitals.role = "standby"
                log.info("standing by")
            await asyncio.sleep(_POLL_EVERY)
        self._token = token

    async def _lead(self, token: str) -> None:
        term = Term(self._world, self._options, self.vitals, self._suspects, token)
        try:
            await term.run(self._stopping, self._sent)
        except (Fenced, Refused, EngineFault) as error:
            level = log.warning if isinstance(error, Fenced) else log.error
            level("dropping the cell in memory", why=type(error).__name__, problem=str(error))
            self.vitals.reloads[type(error).__name__] += 1
            if isinstance(error, Refused):
                self._suspects.refused(error.requests)
        finally:
            self._sent = max(self._sent, term.sent)
            self.vitals.step_down()
        self.vitals.role = "starting"
        await self._world.log.close()  # No send of this term may be retried during the next.

    async def _run_out_of_patience(self) -> None:
        await self._stopping.wait()
        if self.vitals.role == "leader":
            await asyncio.sleep(_SHUTDOWN_SECONDS)

    async def _leave(self) -> None:
        if self._token is not None:
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(1):
                    await self._world.store.resign(self._token)
        await self._world.log.close()
