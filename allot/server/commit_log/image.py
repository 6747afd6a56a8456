"""The content of a snapshot in the commit log: all of a cell's keys, as commands that make them."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct

from allot.server.commit_log.records import Entry, decompress, pack
from scheduler.store.commits import Write
from scheduler.store.keys import LEDGER_INDEXES, ledger_key
from scheduler.store.snapshot import Hash, Snapshot

# Fields of `meta` that are about the process that holds the lease, and not about the cell.
_OF_THE_LEADER = ("owner", "suspect", "hung")
_WRITE_BYTES = 256 * 1024

_decode_write = msgspec.msgpack.Decoder(Write).decode


class Image(Struct):
    meta: dict[str, str]
    outbox: dict[str, str]
    packed_writes: list[Raw] = []  # All other keys. They are decoded one at a time.

    @property
    def writes(self) -> Iterator[Write]:
        return map(_decode_write, self.packed_writes)


def meta_and_outbox(snapshot: Snapshot) -> Image:
    meta, outbox = (_as_text(snapshot.hashes[key]) for key in ("meta", "outbox"))
    return Image({name: meta[name] for name in meta if name not in _OF_THE_LEADER}, outbox)


def pack_image(snapshot: Snapshot) -> Entry:
    """Compresses a snapshot for the log. It must have the outbox and the history."""
    image = meta_and_outbox(snapshot)
    image.packed_writes = [Raw(msgspec.msgpack.encode(each)) for each in _writes(snapshot)]
    return pack(image)


def unpack_image(compressed: bytes) -> Image:
    return msgspec.msgpack.decode(decompress(compressed), type=Image)


def _writes(snapshot: Snapshot) -> Iterator[Write]:
    for key, fields in (snapshot.hashes | snapshot.others).items():
        if key not in ("meta", "outbox"):
            yield from _hash_writes(key, fields)
    for (kind, name), fields in snapshot.ledgers.items():
        yield "SADD", LEDGER_INDEXES[kind], [name]
        yield from _hash_writes(ledger_key((kind, name)), fields)


def _hash_writes(key: str, fields: Hash) -> Iterator[Write]:
    arguments: list[str] = []
    size = 0
    for name, value in fields.items():
        arguments += (name.decode(errors="replace"), value.decode(errors="replace"))
        size += len(name) + len(value)
        if size >= _WRITE_BYTES:
            yield "HSET", key, arguments
            arguments, size = [], 0
    if arguments:
        yield "HSET", key, arguments


def _as_text(fields: Hash) -> dict[str, str]:
    return {k.decode(errors="replace"): v.decode(errors="replace") for k, v in fields.items()}
