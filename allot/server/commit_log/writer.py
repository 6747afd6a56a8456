"""Appends to the commit log for one term, and learns from the log when the term is over."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial

import msgspec
from msgspec.structs import replace

from allot.common.retrier import Retrier
from allot.server.commit_log.reader import LogEnd, read_end
from allot.server.commit_log.records import (
    PART_BYTES,
    Entry,
    Frame,
    Head,
    Kind,
    LoggedCommit,
    Topic,
    pack,
)
from scheduler.store.errors import Fenced
from scheduler.store.version import Version

_RECORD_BYTES = 1024  # Added to each entry's size, since even an empty one takes time to read.
_STALL_SECONDS = 0.5
_EMPTY = Entry(b"", 0)


class LogWriter:
    """Its calls retry through an outage, and raise Fenced once another writer has taken over."""

    def __init__(self, topic: Topic, retrier: Retrier, token: str, end: LogEnd) -> None:
        self.head = end.head
        self.next_offset = end.span.stop
        self.published = end.head.published if end.head else None  # Goes with the next record.
        self.stalls = 0  # How many appends took so long that Kafka may have restarted.
        self._topic, self._retrier, self._token = topic, retrier, token
        self._previous = end.last.offset if end.last else None
        self._is_unsure = False  # Whether the last record that was sent may or may not be stored.
        self._turn = asyncio.Lock()

    async def lead(self) -> None:
        """Fences every earlier writer, unless one has written since the log's end was read."""
        await self._append("lead", _EMPTY)

    async def say_alive(self) -> None:
        await self._append("alive", _EMPTY)

    async def add_note(self, fields: Mapping[str, str]) -> None:
        """Records fields of `meta` that were set outside a commit. The last note counts."""
        await self._append("note", pack(fields))

    async def add_commits(self, commits: list[LoggedCommit], version: Version) -> None:
        await self._append(
            "commits", pack(commits), lambda head: head and replace(head, version=version)
        )

    async def add_snapshot(self, entry: Entry, start: int, version: Version | None = None) -> None:
        """Appends a snapshot. With a `version`, the snapshot replaces whatever the log had.

        From `start` on, the log must have every commit that came after the snapshot.
        """

        def with_snapshot(head: Head | None) -> Head | None:
            if version is not None:
                return Head(version, start, entry.size)
            return head and Head(head.version, start, entry.size)

        if version is not None:
            self.published = None
        await self._append("snapshot", entry, with_snapshot)

    async def resign(self) -> None:
        """Lets the next leader start at once. It tries once, and may raise BrokerAway."""
        span, last = await read_end(self._topic)
        if last and last.writer == self._token:
            head = last.head and replace(last.head, published=self.published)
            frame = Frame(span.stop, last.offset, self._token, "resign", head)
            await self._topic.append(msgspec.json.encode(frame), b"")

    async def _append(
        self,
        kind: Kind,
        entry: Entry,
        change: Callable[[Head | None], Head | None] = lambda head: head,
    ) -> None:
        starts = range(0, max(len(entry.compressed), 1), PART_BYTES)
        for part, start in enumerate(starts, 1):
            async with self._turn:
                head = self.head
                if part == len(starts):
                    if head:
                        head = replace(
                            head, bytes_since=head.bytes_since + entry.size + _RECORD_BYTES
                        )
                    head = change(head)
                head = head and replace(head, published=self.published)
                frame = Frame(0, self._previous, self._token, kind, head, part, len(starts))
                send = partial(self._send, frame, entry.compressed[start : start + PART_BYTES])
                began = (clock := asyncio.get_running_loop().time)()
                offset = await self._retrier.retry("write the commit log", send)
                if clock() - began > _STALL_SECONDS:
                    self.stalls += 1
                self.head, self._previous, self.next_offset = head, offset, offset + 1

    async def _send(self, frame: Frame, value: bytes) -> int:
        """Sends a record until it gets the offset that its frame names, and returns that offset."""
        while True:
            if self._is_unsure and (offset := await self._find_last_sent()) is not None:
                self._is_unsure = False
                return offset
            self._is_unsure = True
            header = msgspec.json.encode(replace(frame, offset=self.next_offset))
            if await self._topic.append(header, value) == self.next_offset:
                self._is_unsure = False
                return self.next_offset

    async def _find_last_sent(self) -> int | None:
        """Returns the offset of the last record that was sent, or None if it must go again."""
        span, last = await read_end(self._topic)
        if last and last.writer == self._token and last.previous == self._previous:
            return last.offset
        if (last.offset if last else None) != self._previous:
            raise Fenced("another scheduler has written to the commit log, or it has lost records")
        self.next_offset = span.stop
        return None
