"""Following what commits write, so that a read in slices comes out as of one commit.

commit.lua records each commit in the hash `journal`. A field that no commit wrote during a read
is correct as read, and any other takes its last value from those records. So the reader needs
neither a pause in commits nor an atomic read.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from scheduler.store.commits import Write
from scheduler.store.keys import JOURNAL
from scheduler.store.line import Command, Line
from scheduler.store.scan import SLICE_BYTES, Hash, to_hash

_HEADERS_AT_ONCE = 1000
_PAIR = b"\x92"  # In MessagePack, this makes an array of the two values that follow.


class LostTrack(Exception):
    """The record of a commit since the read began is missing, so the read must begin again."""


class Head(NamedTuple):
    """The fields of `meta` that say how far a cell has come."""

    format: bytes | None
    owner: bytes | None
    batch: bytes | None
    restoring: bytes | None

    @classmethod
    def command(cls, prefix: str) -> Command:
        return ("HMGET", prefix + "meta", *cls._fields)


class _Entry(msgspec.Struct, array_like=True):
    """The start of an entry of `Commit.pack`."""

    key: int
    kind: str
    is_gone: bool
    definition: dict[str, str] | bool


_Plan = tuple[list[_Entry], list[str], list[str], list[tuple[str, int, list[str]]]]
_Saved = dict[str, str | bool] | list[None]  # False deletes. Lua packs an empty table as a list.


class _Outcome(msgspec.Struct, array_like=True):
    """What commit.lua adds to the plan."""

    keys: list[str]
    saved: list[_Saved]
    counters: list[str] = []  # Fields of `meta` and their values. Format 2 has none.


_decode = msgspec.msgpack.Decoder(tuple[_Plan, _Outcome]).decode


class Follower:
    """Collects the record of every commit after `head`, before Redis drops it."""

    def __init__(self, line: Line, prefix: str, head: Head) -> None:
        self.batch = int(head.batch or 0)
        self._line, self._prefix, self._owner = line, prefix, head.owner
        self._records: list[bytes] = []

    async def ask(self, commands: Sequence[Command]) -> list[Any]:
        """Runs commands, and then fetches every commit whose writes they can have seen."""
        *replies, fields = await self._line.ask([*commands, Head.command(self._prefix)])
        head = Head(*fields)
        last = int(head.batch or 0)
        # If Redis has lost commits, the next owner gives their numbers to others.
        if head.owner != self._owner or last < self.batch or head.restoring:
            raise LostTrack
        self._records += await read_records(self._line, self._prefix, self.batch + 1, last)
        self.batch = last
        return replies

    def replay(self, keys: dict[str, Hash]) -> None:
        """Brings keys, by their full names, up to `batch`. A set is a hash of empty values."""
        for record in self._records:
            try:
                for command, key, arguments in writes_of(record):
                    apply(keys.setdefault(self._prefix + key, {}), command, arguments)
            except ValueError:
                raise LostTrack from None
        if self._records:
            keys[self._prefix + "meta"][b"batch"] = b"%d" % self.batch


async def read_records(line: Line, prefix: str, first: int, last: int) -> list[bytes]:
    """The records of the batches from `first` to `last`. Raises LostTrack if one is gone."""

    async def get(fields: list[str]) -> list[bytes]:
        (values,) = await line.ask([("HMGET", prefix + JOURNAL, *fields)])
        if None in values:
            raise LostTrack
        return list(values)

    records = []
    for start in range(first, last + 1, _HEADERS_AT_ONCE):
        batches = range(start, last + 1)[:_HEADERS_AT_ONCE]
        headers = [header.split() for header in await get([*map(str, batches)])]
        parts: list[bytes] = []
        wanted: list[str] = []
        weight = 0
        for batch, (size, count) in zip(batches, headers, strict=True):
            for part in range(int(count)):
                if weight >= SLICE_BYTES:
                    parts += await get(wanted)
                    wanted, weight = [], 0
                wanted.append(f"{batch}:{part + 1}")
                weight += int(size) // int(count)
        rest = iter(parts + await get(wanted))
        for _, count in headers:
            records.append(join_record(*(next(rest) for _ in range(int(count)))))
    return records


def join_record(*parts: bytes) -> bytes:
    """A commit's record, from its plan and its outcome."""
    return b"".join([_PAIR, *parts])


def writes_of(record: bytes) -> Iterator[Write]:
    """The plain commands that have the same effect as a commit, leaving out its events."""
    (entries, freed, granted, writes), outcome = _decode(record)
    prefix = outcome.keys[0].removesuffix("meta")
    keys = [each.removeprefix(prefix) for each in outcome.keys]
    for entry, fields in zip(entries, outcome.saved, strict=True):
        key = keys[entry.key - 1]
        if entry.is_gone or entry.definition is not False:
            yield "DEL", key, []
        if not entry.is_gone and isinstance(fields, dict):
            present, absent = list[str](), list[str]()
            for field, value in fields.items():
                if isinstance(value, str):
                    present += (field, value)
                else:
                    absent.append(field)
            yield "HSET", key, present
            if absent:
                yield "HDEL", key, absent
    yield "HDEL", "allocations", freed
    yield "HSET", "allocations", granted
    for command, number, arguments in writes:
        yield command, keys[number - 1], arguments
    yield "HSET", "meta", outcome.counters


def apply(fields: Hash, command: str, arguments: list[str]) -> None:
    """Does to a key in memory what the command does in Redis. A set's values are empty."""
    encoded = [*map(str.encode, arguments)]
    match command:
        case "HSET":
            fields.update(to_hash(encoded))
        case "SADD":
            fields.update(dict.fromkeys(encoded, b""))
        case "HDEL" | "SREM":
            for each in encoded:
                fields.pop(each, None)
        case "DEL":
            fields.clear()
        case _:
            raise NotImplementedError(f"a commit's {command} cannot be replayed")
