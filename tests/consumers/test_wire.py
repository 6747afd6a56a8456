"""The hand-packed requests and replies, against aiokafka's own codec."""

import pytest
from aiokafka.protocol.fetch import FetchRequest_v10, FetchResponse_v10
from aiokafka.protocol.produce import ProduceRequest_v7, ProduceResponse_v7
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from hypothesis import given
from hypothesis import strategies as st

from consumers import wire
from consumers.batches import CorruptBatch, unpack
from consumers.wire import Fetched, Partition

names, numbers = st.text("abé.-", min_size=1, max_size=9), st.integers(0, 99)
offsets, codes = st.integers(0, 2**63 - 1), st.sampled_from([0, 0, 0, 6, -1])
fetched = st.tuples(
    codes, offsets, st.none() | st.lists(st.tuples(offsets, offsets)), st.none() | st.binary()
)
AT = Partition("t", 0)


@given(st.dictionaries(st.builds(Partition, names, numbers), offsets))
def test_a_fetch_request(wanted):
    request = FetchRequest_v10.decode(wire.fetch_request(wanted.items(), 250))

    assert (request.replica_id, request.max_wait_time, request.isolation_level) == (-1, 250, 1)
    asked = [((topic, each[0]), each[2]) for topic, entries in request.topics for each in entries]
    assert asked == list(wanted.items())


@given(codes, st.dictionaries(names, st.dictionaries(numbers, fetched)))
def test_a_fetch_reply(failure, topics):
    entries = [
        (topic, [(n, error, high, 1, 2, *rest) for n, (error, high, *rest) in each.items()])
        for topic, each in topics.items()
    ]

    assert wire.fetch_reply(FetchResponse_v10(7, failure, 0, entries).encode()) == (
        failure,
        {
            (topic, number): Fetched(error, high, aborted or [], batches or b"")
            for topic, each in topics.items()
            for number, (error, high, aborted, batches) in each.items()
            if error or batches
        },
    )


@given(names, numbers, st.binary(), codes, offsets)
def test_produce(topic, number, batch, error, offset):
    request = ProduceRequest_v7(None, -1, 900, [(topic, [(number, batch)])])
    reply = ProduceResponse_v7([(topic, [(number, error, offset, -1, 3)])], 0)

    assert wire.produce_request(Partition(topic, number), batch, 900) == request.encode()
    assert wire.produce_reply(reply.encode()) == (error, offset)


def batch(first, *values):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 9999)
    for number, value in enumerate(values):
        builder.append(number, None, None, value, [])
    return first.to_bytes(8) + bytes(builder.build())[8:]


def read(batches, offset):
    records, end = unpack(AT, Fetched(0, 0, [], batches), offset)
    return [each.value for each in records], end


def test_reading_starts_inside_a_batch_and_stops_before_a_cut_one():
    batches = batch(5, b"a", b"b", b"c") + batch(8, b"d") + batch(9, b"e")[:-1]

    assert read(batches, 6) == ([b"b", b"c", b"d"], 9)


def test_records_before_a_corrupt_batch_are_kept():
    spoilt = batch(1, b"bad").replace(b"bad", b"bid")

    assert read(batch(0, b"a") + spoilt + batch(2, b"c"), 0) == ([b"a"], 1)
    with pytest.raises(CorruptBatch):
        read(spoilt + batch(2, b"c"), 1)
