"""Fetches input from Kafka into the inbox, and retries through any outage."""

import asyncio
from collections.abc import Callable

from allot.common.retrier import Retrier
from allot.common.tasks import race
from allot.server.outages import Outages
from allot.server.ports import Dependencies, Reader
from consumers.inbox import Chunk, Inbox

_PROBE_EVERY = 0.75
_SOONEST_PROBE = 0.05
_FEW_RECORDS = 16


class Intake:
    def __init__(
        self,
        deps: Dependencies,
        retrier: Retrier,
        inbox: Inbox,
        outages: Outages,
        next_due: Callable[[], float],
        is_committing: Callable[[], bool],
    ) -> None:
        self.has_input = asyncio.Event()  # Records have come, or a probe lets timers run.
        self.has_room = asyncio.Event()
        self.stepped = asyncio.Event()  # A step has ended, and its commit, if any, has started.
        self._deps, self._retrier, self._inbox, self._outages = deps, retrier, inbox, outages
        self._next_due, self._is_committing = next_due, is_committing
        self._tenants = deps.event_log.tenant_reader(inbox, self._add)

    async def run(self) -> None:
        await race(self._retrier.retry("read Kafka", self._read), self._tenants.run())

    def _add(self, chunk: Chunk) -> None:
        self._inbox.add(chunk, self._deps.now())
        self.has_input.set()

    async def _read(self) -> None:
        await self._deps.event_log.prepare()
        async with self._deps.event_log.reader(dict(self._inbox.fetched)) as reader:
            await race(self._fetch(reader), self._probe(reader))

    async def _fetch(self, reader: Reader) -> None:
        while True:
            while not self._inbox.wants_more:
                self.has_room.clear()
                await self.has_room.wait()
            records = 0
            for chunk in await reader.fetch():
                self._add(chunk)
                records += len(chunk.records)
            # To answer a few records sooner, their commit starts before the next fetch. That gains
            # nothing if the commit would have to wait for an earlier one.
            if 0 < records <= _FEW_RECORDS and not self._is_committing():
                self.stepped.clear()
                await self.stepped.wait()

    async def _probe(self, reader: Reader) -> None:
        """Polls the partitions' end offsets, which lets timers run.

        An empty fetch does not prove that nothing was sent.
        """
        while True:
            asked_at = self._deps.now()
            self._inbox.probed(asked_at, await reader.ends() | await self._tenants.ends())
            self._outages.probed()
            self._retrier.clear("read Kafka")
            self.has_input.set()
            due_in = self._next_due() - self._deps.now()
            await asyncio.sleep(min(max(due_in, _SOONEST_PROBE), _PROBE_EVERY))
