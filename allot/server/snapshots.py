"""Bounds the commit log: the leader adds a snapshot now and then, and deletes the older records."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import structlog

from allot.server.commit_log.reader import BrokenLog, read_contents, read_end
from allot.server.commit_log.records import Head
from allot.server.commit_log.writer import LogWriter
from allot.server.ports import Dependencies, Options, Reload
from allot.server.takeover import TakeoverState
from consumers.broker import BrokerAway
from scheduler.store.errors import StoreAway

log = structlog.get_logger()

# A snapshot is due once the log has grown by this many times the size of the last snapshot. A
# higher factor makes snapshots rarer, and the log and a recovery longer.
_GROWTH = 3
_LOOK_EVERY = 1.0
# A check asks Kafka whether it still has the last snapshot.
_LOOKS_PER_CHECK = 10
# Once an hour, a check also reads the whole log, to find a corrupt record.
_CHECKS_PER_FULL_READ = 360
_RETRY_AFTER = 10.0
_POLL = 0.05


@dataclass
class Snapshots:
    deps: Dependencies
    options: Options
    state: TakeoverState
    token: str
    writer: LogWriter
    is_published: Callable[[int], bool]  # Takes the number of a batch.
    _problem: str = ""  # Why the last deletion failed, so that it is logged only once.

    async def keep_forever(self) -> None:
        """Raises Reload if the cell in Redis is damaged, so that the log never gets the damage."""
        is_broken = False
        for number in count():
            for _ in range(_LOOKS_PER_CHECK):
                await asyncio.sleep(_LOOK_EVERY)
                if (head := self.writer.head) and (is_broken or self._has_grown(head)):
                    await self._add_snapshot(head)
                    await self._delete_old_records()
                    is_broken = False
            with suppress(BrokerAway):
                is_broken = not await self._is_whole(read_all=number % _CHECKS_PER_FULL_READ == 0)

    async def _is_whole(self, *, read_all: bool) -> bool:
        """Whether the log could still rebuild the cell. It also retries a failed deletion."""
        end = await read_end(self.deps.commit_log)
        if end.head is None or end.span.start > end.head.start:
            return False
        if end.span.start < end.head.start:
            await self._delete_old_records()
        try:
            if read_all:
                await read_contents(self.deps.commit_log, end)
        except BrokenLog as error:
            log.warning("replacing the commit log with a snapshot", problem=str(error))
            return False
        return True

    def _has_grown(self, head: Head) -> bool:
        return head.bytes_since >= max(_GROWTH * head.snapshot_bytes, self.options.snapshot_after)

    async def _add_snapshot(self, head: Head) -> None:
        start, began = self.writer.next_offset, self.deps.now()
        try:
            taken = await self.deps.take_snapshot()
        except StoreAway as error:
            log.warning("cannot take a snapshot for the commit log", problem=str(error))
            await asyncio.sleep(_RETRY_AFTER)
            return
        if taken.owner != self.token or taken.batch < head.version.batch:
            return  # Redis has failed over, which ends the term.
        if taken.damage:
            self.state.must_check_history = True
            raise Reload(taken.damage)
        # The snapshot may lack events that were committed while it was read.
        while not self.is_published(taken.batch):
            await asyncio.sleep(_POLL)
        await self.writer.add_snapshot(taken.entry, start)
        seconds = round(self.deps.now() - began, 2)
        log.info("logged a snapshot", bytes=len(taken.entry.compressed), seconds=seconds)

    async def _delete_old_records(self) -> None:
        try:
            if head := self.writer.head:
                await self.deps.commit_log.delete_before(head.start)
            self._problem = ""
        except BrokerAway as error:
            if str(error) != self._problem:
                log.warning(
                    "cannot delete old records, so the commit log grows", problem=str(error)
                )
            self._problem = str(error)
