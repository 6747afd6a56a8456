"""After a commit in Redis: logs the commit, publishes its events, and trims the outbox."""

from functools import partial

from allot.server.commit_log.records import LoggedCommit, Published
from allot.server.outages import Outages
from allot.server.ports import Dependencies, Options
from allot.server.status import SchedulerStatus
from allot.server.takeover import LoadedCell
from producers.relay import OutboxBatch, Relay, in_parts
from producers.sender import ProducerRecord
from scheduler.store.errors import Fenced
from scheduler.store.version import Version


class Outlet:
    def __init__(
        self,
        deps: Dependencies,
        options: Options,
        status: SchedulerStatus,
        token: str,
        loaded: LoadedCell,
        outages: Outages,
    ) -> None:
        self.relay = Relay(self._send, self._trim)
        self._deps, self._options, self._status = deps, options, status
        self._token, self._writer, self._outages = token, loaded.writer, outages
        self._retry = status.retrier.retry
        self._versions: dict[int, Version] = {}  # By batch, for those that are not logged yet.
        self._offset = loaded.placements_end
        self._has_failed = False  # Whether the last attempt to publish failed.
        self._checked_stalls = 0
        for each in loaded.unsent:
            self.relay.add(each)

    def add(self, batch: OutboxBatch, version: Version) -> None:
        """Takes a batch that Redis has just committed."""
        self._versions[batch.number] = version
        self.relay.add(batch)

    async def check_after_a_stall(self) -> None:
        """Raises Fenced if the placements topic has lost events, for the next term to send them."""
        if (stalls := self._writer.stalls) > self._checked_stalls:
            await self._retry("publish", self._check_placements)
            self._checked_stalls = stalls

    async def _check_placements(self) -> None:
        expected = self._offset
        if (await self._deps.event_log.tail(expected)).end < expected:
            raise Fenced("the placements topic has lost events")

    async def _send(self, batches: list[OutboxBatch]) -> int | None:
        return await self._outages.timed(self._log_and_publish(batches))

    async def _log_and_publish(self, batches: list[OutboxBatch]) -> int | None:
        if new := [each for each in batches if each.number in self._versions]:
            versions = [self._versions.pop(each.number) for each in new]
            commits = [LoggedCommit(each.number, each.commit, each.lines) for each in new]
            await self._writer.add_commits(commits, versions[-1])
        last = batches[-1].number
        if not (batches := [each for each in batches if each.records]):
            return None
        if replicas := self._options.wait_replicas:
            wait = partial(self._deps.store.await_replicas, self._token, last, replicas)
            await self._retry("replicate", wait)
        await self.check_after_a_stall()
        for part in in_parts(batches):
            await self._retry("publish", partial(self._publish, part))
        self._writer.published = Published(last, self._offset)
        for each in batches:
            if each.read_at is not None:
                self._status.published(len(each.records), self._deps.now() - each.read_at)
        return self._offset

    async def _publish(self, records: list[ProducerRecord]) -> None:
        if self._has_failed:
            await self._check_placements()
        self._has_failed = True
        self._offset = await self._deps.event_log.publish(records)
        self._has_failed = False

    async def _trim(self, batch: int, offset: int) -> None:
        trim = partial(self._deps.store.trim, self._token, batch, offset)
        await self._retry("trim the outbox", trim)
