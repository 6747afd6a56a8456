"""Records that were fetched and not yet decided, and how far in time the scheduler has heard."""

from collections import deque
from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from consumers.marks import InputRecord, mark_after, without_record
from scheduler.events.inbound import TYPES_BY_STREAM
from scheduler.events.topics import tenant_of
from scheduler.store.commits import Position

_MOST_RECORDS = 50_000
_MOST_BYTES = 32 * 2**20
_MOST_PROBES = 64
_TURN = 20  # Records taken from one topic in a row, while other topics of its stream wait.

# A record's stream, its topic's tenant, its topic's number of partitions, and the record.
Taken = tuple[str, str | None, int, InputRecord]


def topic_of(key: str) -> str:
    """The topic in a partition's key, which is "<topic>:<partition>"."""
    return key.rpartition(":")[0]


class Chunk(Struct):
    """Part of one partition. It has no records when only transaction markers were passed."""

    key: str  # "<topic>:<partition>"
    records: Sequence[InputRecord]
    end: int
    partitions: int = 1  # Of its topic.
    fetched_at: float = 0.0
    taken: int = 0
    size: int = 0


class _Probe(NamedTuple):
    time: float
    ends: Mapping[str, int]


class _Load(Struct):
    """What waits in the inbox, of one topic or of several."""

    records: int = 0
    size: int = 0

    def is_over(self, fraction: float) -> bool:
        return self.records >= _MOST_RECORDS * fraction or self.size >= _MOST_BYTES * fraction


class _Backlog(_Load, kw_only=True):
    """One topic's chunks. A backlog is dropped once it is empty."""

    tenant: str | None
    chunks: deque[Chunk] = field(default_factory=deque)


def stream_of_partition(key: str) -> str:
    last = topic_of(key).rpartition(".")[2]
    return last if last in TYPES_BY_STREAM else "requests"  # A tenant's topic.


class Inbox:
    def __init__(self, stored: Mapping[str, Position]) -> None:
        self.fetched = dict(stored)
        self.read = dict(stored)
        self.heard_until = 0.0
        self._moved: dict[str, Position | None] = {}
        # By stream and topic, in the order of their turns.
        self._backlogs: dict[str, dict[str, _Backlog]] = {name: {} for name in TYPES_BY_STREAM}
        self._own, self._of_tenants = _Load(), _Load()
        self._probes: deque[_Probe] = deque()
        self._latest = _Probe(0.0, {})
        self._knows_the_nodes = False
        self._waited = dict.fromkeys(TYPES_BY_STREAM, 0)  # Batches that left each stream waiting.

    @property
    def is_full(self) -> bool:
        return self._own.is_over(1)

    @property
    def wants_more(self) -> bool:
        """Whether the cell's own topics may be fetched.

        Requests that wait for the nodes to be read must not keep them from being fetched.
        """
        return not (self.is_full and self.has_records)

    def has_room_for(self, topic: str) -> bool:
        """Whether a tenant's topic may be fetched. A busy one leaves room for the others."""
        backlog = self._backlogs["requests"].get(topic)
        return not (self._of_tenants.is_over(4) or (backlog and backlog.is_over(0.2)))

    @property
    def has_records(self) -> bool:
        return self._has_backlog or self.has_requests

    @property
    def has_requests(self) -> bool:
        return bool(self._backlogs["requests"]) and self.is_open

    @property
    def is_open(self) -> bool:
        """Whether requests may be taken: not until earlier config and node events are applied."""
        if not self._knows_the_nodes and self._probes:
            ends = self._probes[0].ends
            self._knows_the_nodes = self._has_read(
                {key: end for key, end in ends.items() if stream_of_partition(key) != "requests"}
            )
        return self._knows_the_nodes

    @property
    def lag(self) -> dict[str, int]:
        ends = self._latest.ends
        return {key: max(end - self._offset(key), 0) for key, end in ends.items()}

    @property
    def oldest(self) -> float | None:
        waiting = (each for stream in self._backlogs.values() for each in stream.values())
        return min((each.chunks[0].fetched_at for each in waiting), default=None)

    def add(self, chunk: Chunk, now: float) -> None:
        records = chunk.records
        chunk.fetched_at, chunk.size = now, sum([len(each.value or b"") for each in records])
        backlogs, topic = self._backlogs[stream_of_partition(chunk.key)], topic_of(chunk.key)
        if topic not in backlogs:
            backlogs[topic] = _Backlog(tenant=tenant_of(topic))
        backlogs[topic].chunks.append(chunk)
        self._count(backlogs[topic], len(records), chunk.size)
        self.fetched[chunk.key] = _after(chunk, 0, len(records), self.fetched)

    def probed(self, time: float, ends: Mapping[str, int]) -> None:
        """Notes the partitions' `ends`, which cover everything that was sent before `time`."""
        # A probe is replaced when there are too many, or when a recreated topic voids it.
        while len(self._probes) >= _MOST_PROBES or (
            self._probes and any(ends.get(k, 0) < end for k, end in self._probes[-1].ends.items())
        ):
            self._probes.pop()
        self._latest = _Probe(time, ends)
        self._probes.append(self._latest)

    def catch_up(self) -> None:
        """Advances `heard_until` to the last probe that has been read through."""
        while self._probes and self.is_open and self._has_read(self._probes[0].ends):
            self.heard_until = self._probes.popleft().time

    def take(self, most: int) -> Generator[Taken, None, None]:
        """Yields config, then nodes, then requests, one record at a time.

        Records stay in the inbox until they are yielded. A batch starts at the stream that has
        waited longest, and a stream's topics take turns, so no topic is starved.
        """
        first, streams = self._first_stream(), list(self._backlogs)
        for stream in streams[streams.index(first) :]:
            if stream == "requests" and first != stream and (self._has_backlog or not self.is_open):
                return
            backlogs, self._waited[stream] = self._backlogs[stream], 0
            left = most
            while backlogs and left > 0:
                topic, backlog = next(iter(backlogs.items()))
                tenant, chunk = backlog.tenant, backlog.chunks[0]
                start, turn = chunk.taken, left if len(backlogs) == 1 else min(left, _TURN)
                try:
                    for record in chunk.records[start : start + turn]:
                        chunk.taken += 1
                        yield stream, tenant, chunk.partitions, record
                finally:
                    left -= chunk.taken - start
                    self._advance(backlogs.pop(topic), chunk.taken - start)
                    if backlog.chunks:
                        backlogs[topic] = backlog

    def forget(self, key: str) -> None:
        """Drops a partition's position, unless records of its topic still wait."""
        if topic_of(key) not in self._backlogs[stream_of_partition(key)]:
            del self.fetched[key], self.read[key]
            self._moved[key] = None

    def moved(self) -> dict[str, Position | None]:
        """The positions that have changed since the last call, with None for a forgotten one."""
        moved, self._moved = self._moved, {}
        return moved

    @property
    def _has_backlog(self) -> bool:
        return bool(self._backlogs["config"] or self._backlogs["nodes"])

    def _first_stream(self) -> str:
        waited = self._waited
        first = max(waited, key=waited.__getitem__)
        for stream, backlogs in self._backlogs.items():
            waited[stream] += self.has_requests if stream == "requests" else bool(backlogs)
        return first

    def _advance(self, backlog: _Backlog, taken: int) -> None:
        chunk = backlog.chunks[0]
        position = _after(chunk, chunk.taken - taken, chunk.taken, self.read)
        self.read[chunk.key] = self._moved[chunk.key] = position
        freed = backlog.chunks.popleft().size if chunk.taken == len(chunk.records) else 0
        self._count(backlog, -taken, -freed)

    def _count(self, backlog: _Backlog, records: int, size: int) -> None:
        for load in (backlog, self._of_tenants if backlog.tenant else self._own):
            load.records += records
            load.size += size

    def _offset(self, key: str) -> int:
        return self.read[key].offset if key in self.read else 0

    def _has_read(self, ends: Mapping[str, int]) -> bool:
        return all(self._offset(key) >= end for key, end in ends.items())


def _after(chunk: Chunk, start: int, stop: int, before: Mapping[str, Position]) -> Position:
    """The position once the chunk's records from `start` to `stop` have been read as well."""
    offset, mark = before.get(chunk.key, Position(0))
    if not stop:
        return Position(chunk.end, mark if offset < chunk.end else without_record(mark))
    records = chunk.records[start:stop]
    is_all = stop == len(chunk.records)
    return Position(chunk.end if is_all else records[-1].offset + 1, mark_after(records, mark))
