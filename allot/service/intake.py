"""Keeping the inbox fed from Kafka, through any outage."""

import asyncio
from collections.abc import Callable

from allot.service.ports import Reader, World
from allot.tasks import race
from allot.troubles import Troubles
from consumers.inbox import Inbox

_PROBE_EVERY = 0.75
_SOONEST_PROBE = 0.05
_FEW_RECORDS = 16


class Intake:
    def __init__(
        self, world: World, troubles: Troubles, inbox: Inbox, next_due: Callable[[], float]
    ) -> None:
        self.news = asyncio.Event()  # Records have come, or time is known to have passed.
        self.room = asyncio.Event()
        self._world, self._troubles, self._inbox = world, troubles, inbox
        self._next_due = next_due

    async def run(self) -> None:
        await self._troubles.outlast("read Kafka", self._read)

    async def _read(self) -> None:
        await self._world.log.prepare()
        async with self._world.log.reader(dict(self._inbox.fetched)) as reader:
            await race(self._fetch(reader), self._probe(reader))

    async def _fetch(self, reader: Reader) -> None:
        while True:
            while not self._inbox.wants_more:
                self.room.clear()
                await self.room.wait()
            records = 0
            for chunk in await reader.fetch():
                self._inbox.add(chunk, self._world.now())
                self.news.set()
                records += len(chunk.records)
            if 0 < records <= _FEW_RECORDS:  # Their step and their commit go before the next fetch.
                await asyncio.sleep(0)
                await asyncio.sleep(0)

    async def _probe(self, reader: Reader) -> None:
        """A quiet fetch does not prove that nothing was sent. Only a probe lets timers run."""
        while True:
            asked_at = self._world.now()
            self._inbox.probed(asked_at, await reader.ends())
            self._troubles.clear("read Kafka")
            self.news.set()
            due_in = self._next_due() - self._world.now()
            await asyncio.sleep(min(max(due_in, _SOONEST_PROBE), _PROBE_EVERY))
