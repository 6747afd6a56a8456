"""A scheduler's lifecycle: stand by, lead, and reload whenever memory cannot be trusted."""

import asyncio
from contextlib import suppress
from itertools import count

import structlog

from allot.common.tasks import race
from allot.server.commit_log.follower import Follower
from allot.server.commit_log.watch import LeaderWatch
from allot.server.ports import Dependencies, Options, Reload
from allot.server.quarantine import EngineFault, Quarantine
from allot.server.status import SchedulerStatus
from allot.server.takeover import TakeoverState
from allot.server.term import Term
from consumers.broker import BrokerAway, DataLoss
from scheduler.store.errors import Fenced, Refused, StoreError

log = structlog.get_logger()

_ASK_FOR_LEASE_EVERY = 0.125
_FOLLOW_EVERY = 0.25
_SHUTDOWN_SECONDS = 5.0
_RESIGN_SECONDS = 1.0


class Scheduler:
    def __init__(self, deps: Dependencies, options: Options) -> None:
        self.status = SchedulerStatus()
        self._deps, self._options = deps, options
        self._quarantine = Quarantine()
        self._stopping = asyncio.Event()
        self._token: str | None = None
        self._takeover = TakeoverState(
            LeaderWatch(deps.commit_log, deps.name), Follower(deps.commit_log, keeps_history=False)
        )
        self._warnings: list[str] = []

    def stop(self) -> None:
        """Asks `run` to finish its commits and give up the lease, so a standby leads at once."""
        self._stopping.set()

    async def run(self) -> None:
        """Stands by or leads until `stop`. Raises DataLoss or a StoreError for an operator."""
        try:
            await race(self._election_loop(), self._shutdown_deadline())
        except Exception:
            await self._resign()
            raise
        await self._resign()

    async def _election_loop(self) -> None:
        deps, retry = self._deps, self.status.retrier.retry
        await self._check_redis()
        await retry("reach Kafka", deps.event_log.prepare)
        for number in count(1):
            # A new token fences this process's own earlier commits, should one still be in flight.
            token = f"{deps.name}/{number}"
            await self._stand_by(token)
            await self._check_redis()  # After a failover, Redis is another server.
            await self._lead(token)
            if self._stopping.is_set():
                return

    async def _check_redis(self) -> None:
        warnings = await self.status.retrier.retry("reach Redis", self._deps.store.check_settings)
        for warning in warnings:
            if warning not in self._warnings:
                log.warning(warning)
        self._warnings = warnings

    async def _stand_by(self, token: str) -> None:
        if not await self._acquire(token):
            self.status.role = "standby"
            log.info("standing by")
            await race(self._await_lease(token), self._follow_forever())
        self._token = token

    async def _acquire(self, token: str) -> bool:
        deps = self._deps

        async def acquire() -> bool:
            return await deps.store.acquire(token, f"{deps.name}/", deps.unique())

        return await self.status.retrier.retry("reach Redis", acquire)

    async def _await_lease(self, token: str) -> None:
        await asyncio.sleep(_ASK_FOR_LEASE_EVERY)
        while not await self._acquire(token):
            await asyncio.sleep(_ASK_FOR_LEASE_EVERY)

    async def _follow_forever(self) -> None:
        """Keeps a copy of the cell. If that fails, the takeover loads the cell from Redis."""
        while True:
            await self._takeover.watch.look()
            with suppress(BrokerAway, DataLoss):
                await self._takeover.follower.catch_up()
            await asyncio.sleep(_FOLLOW_EVERY)

    async def _lead(self, token: str) -> None:
        term = Term(self._deps, self._options, self.status, self._quarantine, self._takeover, token)
        try:
            await term.run(self._stopping)
        except (Fenced, Reload, Refused, EngineFault) as error:
            level = log.warning if isinstance(error, Fenced | Reload) else log.error
            level("dropping the cell in memory", why=type(error).__name__, problem=str(error))
            self.status.reloads[type(error).__name__] += 1
            if isinstance(error, Refused):
                self._quarantine.refused(error.requests)
        finally:
            self.status.step_down()
        self.status.role = "starting"
        with suppress(BrokerAway, TimeoutError):
            async with asyncio.timeout(_RESIGN_SECONDS):
                await term.resign()
        await self._close_kafka()  # No send of this term may be retried during the next.

    async def _shutdown_deadline(self) -> None:
        await self._stopping.wait()
        if self.status.role == "leader":
            await asyncio.sleep(_SHUTDOWN_SECONDS)

    async def _resign(self) -> None:
        if self._token is not None:
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(_RESIGN_SECONDS):
                    await self._deps.store.resign(self._token)
        await self._close_kafka()

    async def _close_kafka(self) -> None:
        await asyncio.gather(self._deps.event_log.close(), self._deps.commit_log.close())
