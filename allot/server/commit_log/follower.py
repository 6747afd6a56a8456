"""Keeps a copy of the cell by following the commit log, for a standby or for readers."""

import asyncio

import structlog

from allot.server.commit_log import restore
from allot.server.commit_log.reader import (
    Assembler,
    BrokenLog,
    commits_in,
    read_contents,
    read_end,
    read_frames,
)
from allot.server.commit_log.records import Frame, Head, Topic
from scheduler.store.mirror import Mirror

log = structlog.get_logger()

_READ_AGAIN_AFTER = 10.0  # How long to wait before an incomplete log is read again.


class _LostTrack(Exception):
    """The log no longer goes on from the last record that was read."""


class Follower:
    """Applies the log to a mirror. A call may be cancelled, and the next goes on from there."""

    def __init__(self, topic: Topic, *, keeps_history: bool) -> None:
        self.mirror: Mirror | None = None
        self._last: Frame | None = None  # The last record that the mirror has had.
        self._topic, self._keeps_history = topic, keeps_history
        self._next_offset = 0
        self._assembler = Assembler()
        self._is_lost = True
        self._broken, self._broken_until = "", 0.0

    async def catch_up(self) -> Mirror:
        """Applies all that the log has now. Raises BrokerAway, or BrokenLog if it is not whole."""
        if self.mirror is not None and not self._is_lost:
            try:
                await self._follow(self.mirror)
                return self.mirror
            except _LostTrack as error:
                log.info("loading the cell from the commit log again", why=str(error))
                self._is_lost = True
        return await self._load()

    def take(self) -> Mirror | None:
        """Hands the mirror over to the caller. Returns None if it is out of step with the log."""
        mirror, self.mirror, self._last = self.mirror, None, None
        return None if self._is_lost else mirror

    async def _load(self) -> Mirror:
        clock = asyncio.get_running_loop().time
        if clock() < self._broken_until:
            raise BrokenLog(self._broken)
        end = await read_end(self._topic)
        try:
            contents = await read_contents(self._topic, end)
        except BrokenLog as error:
            if end.head:  # The whole log may have been read, so do not repeat that at once.
                self._broken, self._broken_until = str(error), clock() + _READ_AGAIN_AFTER
            raise
        mirror = Mirror(keeps_history=self._keeps_history)
        mirror.write(restore.all_writes(contents))
        mirror.cell()
        self.mirror, self._last, self._next_offset = mirror, end.last, end.span.stop
        self._assembler = Assembler()
        log.info("following the commit log", batch=mirror.batch)
        self._is_lost = end.last is None or end.last.part < end.last.parts
        return mirror

    async def _follow(self, mirror: Mirror) -> None:
        span = await self._topic.span()
        if not span.start <= self._next_offset <= span.stop:
            raise _LostTrack("records that were due next are gone")
        async for frame, value in read_frames(self._topic, self._next_offset, span.stop):
            self._check(frame)
            if frame.kind == "commits" and (entry := self._assembler.add(frame, value)):
                self._apply(mirror, entry)
            if frame.head is None or frame.head.version.batch != mirror.batch:
                raise _LostTrack("a commit is missing")
            if frame.head.published:
                mirror.keys["meta"][b"published_offset"] = b"%d" % frame.head.published.offset
            self._last, self._next_offset = frame, frame.offset + 1
            await asyncio.sleep(0)  # Readers get their answers while it catches up.
        self._next_offset = span.stop

    def _check(self, frame: Frame) -> None:
        last = self._last
        if last is None or frame.previous != last.offset:
            raise _LostTrack("a record is missing")
        if frame.writer != last.writer:
            # If the log has lost its tail, other records may have taken the same offsets.
            if frame.kind != "lead" or _version(frame.head) != _version(last.head):
                raise _LostTrack("a new leader has gone on from other records")
        elif frame.kind == "snapshot" and last.kind == "lead":
            raise _LostTrack("a new leader has replaced the log with a snapshot")

    def _apply(self, mirror: Mirror, entry: bytes) -> None:
        if (commits := commits_in(entry))[0].batch != mirror.batch + 1:
            raise _LostTrack("a commit is missing")
        try:
            for commit in commits:
                mirror.add_commit(commit.batch, commit.record)
            mirror.cell()
        except Exception as error:  # A copy that cannot be patched must not end a standby.
            log.exception("cannot apply a commit to the copy of the cell")
            raise _LostTrack(type(error).__name__) from error


def _version(head: Head | None) -> object:
    return head and head.version
