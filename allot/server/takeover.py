"""Takes a cell over after winning its lease. It first makes Redis and the commit log agree.

The log is the authority. Redis may be ahead of the log by commits that were never published, and
those are then appended to the log. If Redis is behind the log or damaged, it is restored from it.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, NoReturn

import structlog

from allot.server import unpublished
from allot.server.commit_log import restore
from allot.server.commit_log.follower import Follower
from allot.server.commit_log.image import pack_image
from allot.server.commit_log.reader import BrokenLog, LogEnd, read_contents, read_end
from allot.server.commit_log.records import LoggedCommit
from allot.server.commit_log.stored_cell import StoredCell, load
from allot.server.commit_log.watch import LeaderWatch
from allot.server.commit_log.writer import LogWriter
from allot.server.crash_log import CrashLog
from allot.server.ports import Dependencies, Options, Reload
from allot.server.status import SchedulerStatus
from allot.server.warm_cell import warm_cell
from consumers.broker import DataLoss
from consumers.marks import read_until
from consumers.subscriber import Number, Tail
from producers.relay import OutboxBatch
from scheduler.model.cell import Cell
from scheduler.model.changes import Changes
from scheduler.store import sizes
from scheduler.store.commits import Commit, Position, commit_of
from scheduler.store.errors import Fenced
from scheduler.store.keys import AUDIT_LOG, FORMAT, PAST_ALLOCATIONS, PAST_REQUESTS
from scheduler.store.migration import migrate
from scheduler.store.snapshot import Snapshot
from scheduler.store.version import TERM, term_of, version_after, version_of

log = structlog.get_logger()

_ACCEPT = "start with --accept-data-loss to go on from what is left; consumers must then sync"


class LoadedCell(NamedTuple):
    cell: Cell
    batch: int
    term: str
    positions: dict[str, Position]
    unsent: list[OutboxBatch]
    crash_log: CrashLog
    writer: LogWriter
    placements_end: int
    is_warm: bool  # Whether it is the standby's copy, and so was not loaded from Redis.


@dataclass
class TakeoverState:
    """What one attempt to take over leaves for the next."""

    watch: LeaderWatch
    follower: Follower
    must_check_history: bool = False  # A snapshot has found damage.
    has_rebuilt: bool = False  # If damage remains after a rebuild, the log has it too.


@dataclass
class Takeover:
    deps: Dependencies
    options: Options
    status: SchedulerStatus
    state: TakeoverState
    token: str

    def __post_init__(self) -> None:
        self._store, self._topic = self.deps.store, self.deps.commit_log
        self._retry = self.status.retrier.retry
        self._incarnation = ""  # The incarnation of the cell that Redis has.
        self._is_warm = False
        self._end: LogEnd

    async def run(self) -> LoadedCell:
        """Returns the cell to lead.

        Raises Reload after it has changed Redis, and DataLoss if an operator has to act.
        """
        stored = await self._load()
        await self._retry("reach Kafka", self.deps.event_log.prepare)
        until_free = partial(self.state.watch.until_free, self._on_live_leader)
        self._end = await self._retry("read the commit log", until_free)
        self.status.role = "loading"
        tail = await self._placements_tail(stored)
        why_not_restored = await self._restore_if_needed(stored, tail)
        stored = await self._check_entries(stored, why_not_restored)
        head = self._end.head
        published = max(tail.last, head.version.last_event) if head else tail.last
        loss = self._loss(stored, published)
        if loss and not self.options.accept_data_loss:
            await self._stop(
                f"{loss}, and {why_not_restored}. Restore a newer backup, or {_ACCEPT}"
            )
        unsent = await unpublished.batches(self._topic, self._retry, self._end, stored, tail)

        writer = LogWriter(self._topic, self.status.retrier, self.token, self._end)
        await self._renew()
        await writer.lead()
        snapshot = await self._complete_log(writer, stored.snapshot)
        self.state.must_check_history = self.state.has_rebuilt = False
        cell, batch = stored.cell, snapshot.counter("batch")
        crash_log = CrashLog.open(snapshot.hashes["meta"], cell)
        term = term_of(batch + 1, self.token)
        loaded = LoadedCell(
            cell,
            batch,
            term,
            snapshot.positions,
            unsent,
            crash_log,
            writer,
            tail.end,
            self._is_warm,
        )
        if not sizes.is_counted(snapshot):
            loaded = await self._migrate(loaded, snapshot)
        if loss:
            loaded = await self._begin_epoch(loaded, snapshot, published)
            log.error("accepted data loss", problem=loss, epoch=cell.epoch)
        return loaded

    async def _load(self) -> StoredCell | None:
        """The cell that Redis has, or None if a restore was interrupted."""
        fields = partial(self._store.fields, "meta", ["incarnation", "restoring", sizes.SIZES])
        incarnation, restoring, counted = await self._retry("load the cell", fields)
        self._incarnation = (incarnation or b"").decode(errors="replace")
        mirror = self.state.follower.take()
        if restoring:
            return None
        history, stored = self.state.must_check_history or not counted, None
        if mirror and not history:
            stored = await self._retry("load the cell", partial(warm_cell, self._store, mirror))
        self._is_warm = stored is not None
        stored = stored or await self._read(history)
        if history or await self._has_history(stored.cell):
            return stored
        return await self._read(history=True)

    async def _read(self, history: bool) -> StoredCell:
        read = partial(self._store.snapshot, history=history)
        snapshot = await self._retry("load the cell", read)
        with self.deps.watchdog.loading(self.token):
            return load(snapshot)

    async def _has_history(self, cell: Cell) -> bool:
        """Whether each key of the history still has its oldest record.

        A key that was evicted lacks that record, even if newer ones have been written since.
        """
        dropped, last = cell.history.span.dropped, cell.history.span.last
        for key, oldest, newest in (
            (PAST_REQUESTS, dropped.requests + 1, last.requests),
            (PAST_ALLOCATIONS, dropped.allocations + 1, last.allocations),
            (AUDIT_LOG, dropped.audit_entries + 1, last.audit_entries),
        ):
            read = partial(self._store.fields, key, [str(oldest)])
            if oldest <= newest and await self._retry("load the cell", read) == [None]:
                return False
        return True

    def _on_live_leader(self, end: LogEnd) -> None:
        if end.head and end.head.version.incarnation != self._incarnation:
            raise DataLoss(
                "a scheduler leads this cell on another Redis, and this one does not have the "
                "cell; check --redis and --cell"
            )
        if self.status.role != "standby":
            self.status.role = "standby"
            log.warning("standing by, since a scheduler leads this cell on another Redis")

    async def _placements_tail(self, stored: StoredCell | None) -> Tail:
        since = stored.snapshot.counter("published_offset") if stored else 0
        tail = await self._retry("read Kafka", partial(self.deps.event_log.tail, since))
        is_new = stored is not None and stored.snapshot.counter("batch") == 0
        if is_new and tail.first == tail.end > 0 and not self._end.head:
            return tail._replace(last=(1, 1))  # There were events, which retention has deleted.
        return tail

    async def _restore_if_needed(self, stored: StoredCell | None, tail: Tail) -> str:
        """Restores Redis from the log if that is needed and possible, and then raises Reload.

        Otherwise it returns why the log cannot help, for the message about any loss.
        """
        if (head := self._end.head) is None:
            return "the commit log has no snapshot of the cell"
        is_log_behind = head.version.last_event < tail.last
        if stored:
            damage = stored.damage or unpublished.describe_loss(stored, tail)
        else:
            damage = "it is half restored"
        if stored and not damage:
            version = version_of(stored.snapshot)
            if version.includes(head.version) or (
                is_log_behind and version.last_event >= tail.last
            ):
                return "the commit log has lost commits too"
        if self.state.has_rebuilt and stored and damage:
            return "the commit log has the same fault"
        try:
            read = partial(read_contents, self._topic, self._end)
            contents = await self._retry("read the commit log", read)
        except BrokenLog as error:
            return str(error)
        if not self.options.accept_data_loss:
            await self._check_may_restore(head.version.incarnation, is_log_behind)
        problem = damage or "it lacks commits that the log has"
        log.warning("restoring Redis from the commit log", problem=problem)
        if stored and not damage and restore.can_catch_up(stored.snapshot, contents):
            catch_up = partial(restore.catch_up, self._store, self.token, stored.snapshot, contents)
            await self._retry("restore Redis", catch_up)
        else:
            rebuild = partial(restore.rebuild, self._store, self.token, contents)
            if not await self._retry("restore Redis", rebuild):
                await self._retry("restore Redis", self.deps.repair)
            self.state.has_rebuilt = True
        raise Reload("Redis was restored from the commit log")

    async def _check_may_restore(self, incarnation: str, is_log_behind: bool) -> None:
        if is_log_behind:
            await self._stop(
                "Redis and the commit log have both lost commits that were published. "
                f"Restore a newer backup, or {_ACCEPT}"
            )
        if incarnation != self._incarnation:
            await self._stop(
                "this Redis does not have the cell that the commit log has: it is empty, or "
                "belongs to another cell. Check --redis and --kafka. Run allot recover to rebuild "
                "the cell in it"
            )

    async def _check_entries(self, stored: StoredCell | None, why_not_restored: str) -> StoredCell:
        if stored is None:
            await self._stop(
                f"a restore of Redis was interrupted, and {why_not_restored}; restore a backup"
            )
        if problem := stored.missing or stored.unreadable:
            if not self.options.accept_data_loss:
                await self._stop(
                    f"{problem}, and {why_not_restored}. Restore a backup, or {_ACCEPT}"
                )
            await self._renew()
            await self._retry("reach Redis", self.deps.repair)
            log.error("accepted data loss", problem=problem)
            raise Reload("the loss of entries was accepted")
        return stored

    def _loss(self, stored: StoredCell, published: Number) -> str:
        cell = stored.cell
        if published > (cell.epoch, cell.seq):
            return (
                f"Kafka has epoch {published[0]} seq {published[1]}, but Redis is at epoch "
                f"{cell.epoch} seq {cell.seq}, so it has lost commits or is the wrong server"
            )
        return stored.corrupt_outbox

    async def _stop(self, problem: str) -> NoReturn:
        """Raises DataLoss, or Fenced if another scheduler has led since the cell was read."""
        await self._renew()
        end = await self._retry("read the commit log", partial(read_end, self._topic))
        if end.last != self._end.last:
            raise Fenced("another scheduler has written to the commit log")
        raise DataLoss(problem)

    async def _renew(self) -> None:
        await self._retry("renew the lease", partial(self._store.renew, self.token))

    async def _complete_log(self, writer: LogWriter, snapshot: Snapshot) -> Snapshot:
        """Appends what only Redis has. Returns the snapshot, with the history if that was read."""
        version, head = version_of(snapshot), writer.head
        if head and version.includes(head.version) and sizes.is_counted(snapshot):
            batches = range(head.version.batch + 1, version.batch + 1)
            if not batches:
                return snapshot
            read = partial(self._store.records, batches[0], batches[-1])
            if records := await self._retry("load the cell", read):
                events = dict(snapshot.outbox)
                commits = [
                    LoggedCommit(batch, record, events.get(batch, b""))
                    for batch, record in zip(batches, records, strict=True)
                ]
                await writer.add_commits(commits, version)
                return snapshot
        if not snapshot.has_history:
            stored = await self._read(history=True)
            if stored.missing or version_of(stored.snapshot) != version:
                self.state.must_check_history = True
                raise Reload(stored.missing or "Redis has changed")
            snapshot = stored.snapshot
        with self.deps.watchdog.loading(self.token):
            entry = pack_image(snapshot)
        await writer.add_snapshot(entry, writer.next_offset, version)
        return snapshot

    async def _migrate(self, loaded: LoadedCell, snapshot: Snapshot) -> LoadedCell:
        positions = loaded.positions
        if snapshot.counter("format") < FORMAT:
            # Older formats stored the last record's timestamp, and not the highest timestamp.
            now = self.deps.now()
            positions = {
                k: Position(n, read_until(mark, now)) for k, (n, mark) in positions.items()
            }
        commit = commit_of(loaded.cell, Changes(), loaded.batch + 1, b"", positions)
        migrate(commit, snapshot)
        return await self._commit(loaded._replace(positions=positions), commit)

    async def _begin_epoch(
        self, loaded: LoadedCell, snapshot: Snapshot, published: Number
    ) -> LoadedCell:
        cell, skipped = loaded.cell, dict[str, Position]()
        if published > (cell.epoch, cell.seq):
            # Nothing shows how far the lost commits had read, and no record may take effect twice.
            ends = await self._retry("read Kafka", self.deps.event_log.input_ends)
            mark = read_until(None, self.deps.now())
            skipped = {key: Position(end, mark) for key, end in ends.items() if end}
        cell.epoch, cell.seq = max(cell.epoch, published[0]) + 1, 0
        cell.incarnation = self.deps.unique()
        commit = commit_of(cell, Changes(), loaded.batch + 1, b"", skipped)
        commit.write("HDEL", "outbox", [str(number) for number, _ in snapshot.outbox])
        loaded = loaded._replace(positions=loaded.positions | skipped, unsent=[])
        return await self._commit(loaded, commit)

    async def _commit(self, loaded: LoadedCell, commit: Commit) -> LoadedCell:
        commit.write("HSET", "meta", [TERM, loaded.term])
        record = await self._retry("commit", partial(self._store.commit, self.token, commit))
        version = version_after(loaded.cell, commit.batch, loaded.term)
        await loaded.writer.add_commits([LoggedCommit(commit.batch, record, b"")], version)
        return loaded._replace(batch=commit.batch)
