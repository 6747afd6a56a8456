"""Reads the commit log: its last record, or everything that is needed to rebuild the cell."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from allot.server.commit_log.records import (
    Frame,
    Head,
    Kind,
    LoggedCommit,
    Topic,
    decompress,
    frame_of,
)
from consumers.broker import DataLoss

_decode_commits = msgspec.msgpack.Decoder(list[LoggedCommit]).decode


class BrokenLog(DataLoss):
    """The log lacks a part of what would rebuild the cell."""


class LogEnd(NamedTuple):
    span: range
    last: Frame | None  # The last record that is not void.

    @property
    def head(self) -> Head | None:
        return self.last.head if self.last else None


@dataclass
class Contents:
    """The last whole snapshot and what followed it, still compressed."""

    head: Head
    snapshot: bytes = b""
    note: bytes = b""  # The last note, if there is one.
    entries: list[bytes] = field(default_factory=list)  # Those of the kind "commits".

    def add(self, kind: Kind, entry: bytes) -> None:
        if kind == "commits":
            self.entries.append(entry)
        elif kind == "snapshot":
            self.snapshot = entry
        elif kind == "note":
            self.note = entry

    def commits_after(self, batch: int) -> Iterator[LoggedCommit]:
        for entry in self.entries:
            yield from (each for each in commits_in(entry) if each.batch > batch)


class Assembler:
    """Joins the records of each entry."""

    def __init__(self) -> None:
        self._parts: dict[Kind, list[bytes]] = {}  # Commits go on between a snapshot's parts.

    def add(self, frame: Frame, value: bytes) -> bytes | None:
        """Returns the entry if this record completes it."""
        if frame.part == 1:
            self._parts[frame.kind] = []
        (parts := self._parts.setdefault(frame.kind, [])).append(value)
        is_whole = len(parts) == frame.part == frame.parts
        return b"".join(self._parts.pop(frame.kind)) if is_whole else None


def commits_in(entry: bytes) -> list[LoggedCommit]:
    return _decode_commits(decompress(entry))


async def read_end(topic: Topic) -> LogEnd:
    span = await topic.span()
    stop, length = span.stop, 1
    while stop > span.start:
        start = max(stop - length, span.start)
        if frames := [frame async for frame, _ in read_frames(topic, start, stop)]:
            return LogEnd(span, frames[-1])
        stop, length = start, 4 * length
    return LogEnd(span, None)


async def read_contents(topic: Topic, end: LogEnd) -> Contents:
    """Raises BrokenLog unless the log is whole from its last snapshot up to `end`."""
    if end.head is None:
        raise BrokenLog("the commit log has no snapshot of the cell")
    if end.head.start < end.span.start:
        raise BrokenLog("retention has deleted the last snapshot in the commit log")
    contents, previous = Contents(end.head), None
    assembler = Assembler()
    async for frame, value in read_frames(topic, end.head.start, end.span.stop):
        expected = frame.previous
        if expected is not None and expected >= end.head.start and expected != previous:
            raise BrokenLog(
                f"the record at offset {expected:,} of the commit log is corrupt or missing"
            )
        previous = frame.offset
        if (entry := assembler.add(frame, value)) is not None:
            contents.add(frame.kind, entry)
    if end.last is None or previous != end.last.offset:
        raise BrokenLog("the commit log was cut short while it was read")
    return contents


async def read_frames(topic: Topic, start: int, stop: int) -> AsyncIterator[tuple[Frame, bytes]]:
    while start < stop:
        records, start = await topic.read(start)
        for record in records:
            if record.offset < stop and (frame := frame_of(record)):
                yield frame, record.value
