"""Kafka's Fetch 10 and Produce 7 as bytes. Every broker since 2.1 speaks both.

These two are on the way of each answer, where aiokafka's general codec is too slow.
"""

from collections.abc import Iterable
from struct import Struct
from typing import NamedTuple

import msgspec

FETCH = (1, 10)  # The API's key and version.
PRODUCE = (0, 7)
READ_COMMITTED = 1

_ALL_REPLICAS = -1
_FETCH_BYTES = 8 * 2**20
_PARTITION_BYTES = 2**20

_SHORT, _INT, _LONG_PAIR = Struct(">h"), Struct(">i"), Struct(">qq")
_FETCH_HEAD = Struct(">iiiibiii")  # Replica, wait, least, most, isolation, session, epoch, topics.
_FETCH_PARTITION = Struct(">iiqqi")  # Number, leader's epoch, offset, log's start, most bytes.
_FETCHED_HEAD = Struct(">4xh4xi")  # Error, topics.
_FETCHED_PARTITION = Struct(">ihq16xi")  # Number, error, high watermark, aborted transactions.
_PRODUCE_HEAD = Struct(">hhii")  # Transaction, acks, timeout, topics.
_PRODUCE_PARTITION = Struct(">iii")  # Partitions, number, bytes.
_PRODUCED = Struct(">8xhq")  # Error, first offset.


class Partition(NamedTuple):
    topic: str
    number: int

    @property
    def key(self) -> str:
        return f"{self.topic}:{self.number}"


class Fetched(msgspec.Struct):
    error: int
    high_watermark: int
    aborted: list[tuple[int, int]]  # The producer and first offset of each such transaction.
    batches: bytes


def text(value: str) -> bytes:
    encoded = value.encode()
    return _SHORT.pack(len(encoded)) + encoded


def fetch_request(offsets: Iterable[tuple[Partition, int]], wait_ms: int) -> bytes:
    """The broker fills its reply in this order, so a topic may be named more than once."""
    topics: list[tuple[str, list[bytes]]] = []
    for (topic, number), offset in offsets:
        if not topics or topics[-1][0] != topic:
            topics.append((topic, []))
        topics[-1][1].append(_FETCH_PARTITION.pack(number, -1, offset, -1, _PARTITION_BYTES))
    parts = [_FETCH_HEAD.pack(-1, wait_ms, 1, _FETCH_BYTES, READ_COMMITTED, 0, -1, len(topics))]
    for topic, partitions in topics:
        parts += (text(topic), _INT.pack(len(partitions)), *partitions)
    return b"".join(parts) + _INT.pack(0)


def fetch_reply(reply: bytes) -> tuple[int, dict[Partition, Fetched]]:
    """The error of the whole request, and each partition that has an error or batches."""
    failure, topics = _FETCHED_HEAD.unpack_from(reply)
    at, found = _FETCHED_HEAD.size, {}
    for _ in range(topics):
        name_at = at + _SHORT.size
        at = name_end = name_at + _SHORT.unpack_from(reply, at)[0]
        at += _INT.size
        for _ in range(_INT.unpack_from(reply, name_end)[0]):
            number, error, high, transactions = _FETCHED_PARTITION.unpack_from(reply, at)
            at = aborted_at = at + _FETCHED_PARTITION.size
            if transactions > 0:
                at += transactions * _LONG_PAIR.size
            size, start = _INT.unpack_from(reply, at)[0], at + _INT.size
            aborted = list(_LONG_PAIR.iter_unpack(reply[aborted_at:at])) if at > aborted_at else []
            at = start + size if size > 0 else start
            if error or size > 0:
                partition = Partition(reply[name_at:name_end].decode(), number)
                found[partition] = Fetched(error, high, aborted, reply[start:at])
    return failure, found


def produce_request(partition: Partition, batch: bytes | bytearray, timeout_ms: int) -> bytes:
    head = _PRODUCE_HEAD.pack(-1, _ALL_REPLICAS, timeout_ms, 1)
    where = _PRODUCE_PARTITION.pack(1, partition.number, len(batch))
    return b"".join((head, text(partition.topic), where, batch))


def produce_reply(reply: bytes) -> tuple[int, int]:
    """The error, and the batch's first offset."""
    name = _SHORT.unpack_from(reply, _INT.size)[0]
    error, offset = _PRODUCED.unpack_from(reply, _INT.size + _SHORT.size + name)
    return error, offset
