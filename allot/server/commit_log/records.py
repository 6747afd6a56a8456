"""The records of the commit log. Later versions must go on reading them.

An entry is compressed, and split over as many records as it needs. The header `frame` of each
record names the offset that its writer expected it to get. A record at any other offset is void.
Kafka gives each offset once, so of two writers that both think that they lead, only one succeeds.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import cramjam
import msgspec
from msgspec import Struct

from scheduler.store.version import Version

PART_BYTES = 480 * 1024  # A part fills a Kafka batch, and is under a broker's default limit.

# "lead" begins a term, "alive" comes each second, and "resign" ends a term. They have no content.
Kind = Literal["lead", "alive", "resign", "commits", "note", "snapshot"]


class Published(Struct, frozen=True):
    """How far the outbox has been published."""

    batch: int
    offset: int  # The next offset of the placements topic.


class Head(Struct, frozen=True, omit_defaults=True):
    """What the log holds, up to and including one record."""

    version: Version  # The cell's version after the last commit.
    start: int  # From this offset on, the log has one whole snapshot and all commits after it.
    snapshot_bytes: int  # The size of that snapshot, before compression.
    bytes_since: int = 0  # The size of what has been written since, before compression.
    published: Published | None = None


class Frame(Struct, frozen=True, omit_defaults=True):
    offset: int
    previous: int | None  # The offset of the last record before it that is not void.
    writer: str  # The token of the term.
    kind: Kind
    head: Head | None  # None until the first snapshot is whole.
    part: int = 1
    parts: int = 1


class LoggedCommit(Struct, array_like=True):
    """An entry of the kind "commits" is a list of these."""

    batch: int
    record: bytes  # See scheduler/store/journal.py.
    events: bytes  # As the outbox has them.


class Record(NamedTuple):
    offset: int
    header: bytes  # Empty if it has none.
    value: bytes


class Topic(Protocol):
    """Partition 0 of a cell's commit log. Calls raise BrokerAway."""

    async def span(self) -> range:
        """The offsets that the partition has."""

    async def read(self, start: int) -> tuple[Sequence[Record], int]:
        """Some records from an offset of its span on, and the offset after them."""

    async def append(self, header: bytes, value: bytes) -> int:
        """Returns the record's offset. After a failure, the record may still arrive."""

    async def delete_before(self, offset: int) -> None: ...
    async def close(self) -> None: ...


class Entry(NamedTuple):
    """An entry's content, ready to append."""

    compressed: bytes
    size: int  # Before compression.


_decode_frame = msgspec.json.Decoder(Frame).decode


def frame_of(record: Record) -> Frame | None:
    """Returns None for a record that is void, or that no scheduler wrote."""
    try:
        frame = _decode_frame(record.header)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return frame if frame.offset == record.offset else None


def pack(content: object) -> Entry:
    encoded = msgspec.msgpack.encode(content)
    return Entry(bytes(cramjam.zstd.compress(encoded, level=1)), len(encoded))


def decompress(compressed: bytes) -> memoryview:
    """An entry's content, in MessagePack."""
    return memoryview(cramjam.zstd.decompress(compressed))
