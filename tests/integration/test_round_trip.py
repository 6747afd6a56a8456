"""The contract, through librdkafka and plain Redis commands alone."""

import codecs
import json
import re

from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.cell import allocate, eventually, node


def test_a_request_is_placed_and_shows_in_redis(served):
    served.apply(node(cpu=4, memory="1GiB", gpu=["g0"]) | {"address": "192.0.2.7"})
    served.send(allocate("a", cpu="500m", gpu=1) | {"meta": {"image": "x"}, "token": "t"})

    placed = served.expect("placed", "a")

    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", placed.pop("time"))
    assert placed.pop("allocation")
    assert placed == {
        "type": "placed",
        "epoch": 1,
        "seq": 1,
        "request": "a",
        "index": 0,
        "tenant": "default",
        "node": "n1",
        "address": "192.0.2.7",
        "meta": {"image": "x"},
        "token": "t",
        "fence": 1,
        "pools": {},
        "grants": {
            "cpu": {"kind": "countable", "amount": 0.5},
            "gpu": {"kind": "dynamic", "items": ["g0"]},
        },
    }
    record = served.records[0]
    assert (record.key(), record.headers()[:2]) == (b"a", [("type", b"placed"), ("node", b"n1")])
    assert len(record.headers()) == 2
    stored = served.redis.hgetall(served.prefix + "node:n1")
    expected = {"status": "ready", "capacity:cpu": "4", "free:cpu": "3.5", "holder:gpu:g0": "a/0=1"}
    assert expected.items() <= stored.items()
    assert stored["free:memory"] == "1073741824"
    eventually(lambda: not served.redis.exists(served.prefix + "outbox"))


def test_bad_records_are_rejected_and_the_next_is_served(served, apache_kafka):
    bad = [None, b"", b"\xff\xfe", b"[" * 100_000, b'{"type": "node", "id": "n"}', b" " * 600_000]
    bad.append(b'{"type": "allocate", "id": "typo", "cuont": 2}')
    good = codecs.BOM_UTF8 + json.dumps(allocate("good")).encode() + b"\r\n"
    served.apply(node())
    for value in (*bad, good):
        served.producer.produce(served.topics.inputs["requests"], value)
    served.send()

    served.expect("placed", "good")

    *rejected, _ = served.events
    assert [each["offset"] for each in rejected] == list(range(len(bad)))
    assert (rejected[-1]["request"], rejected[-1]["error"]) == (
        "typo",
        'cuont: unknown field; did you mean "count"?',
    )
    assert served.offset(served.topics.inputs["requests"] + ":0") == len(bad) + 1


def test_a_new_scheduler_reads_quotas_and_nodes_before_earlier_requests(cell):
    cell.send(allocate("a", cpu=1) | {"count": 3})
    cell.send(*(node(f"n{i}", cpu=1) for i in range(3000)))
    cell.send({"type": "quota", "tenant": "default", "limits": {"cpu": 2}})

    cell.serve()

    assert cell.expect("pending", "a")["nodes"] == 3000
    assert [each["type"] for each in cell.events] == ["placed", "placed", "pending"]


def test_a_node_that_falls_silent_goes_down(served):
    served.apply(allocate("a"))
    served.send(node() | {"ttl": 2})

    assert served.expect("released", "a")["reason"] == "node_lost"
    assert served.field("node:n1", "status") == "down"


def test_compressed_and_transactional_producers(served, apache_kafka):
    topic, codecs = served.topics.inputs["requests"], ("gzip", "snappy", "lz4", "zstd")
    served.apply(node())
    for codec in codecs:
        producer = Producer(served.kafka | {"compression.type": codec})
        producer.produce(topic, json.dumps(allocate(codec) | {"meta": {"pad": "x" * 2000}}))
        producer.flush()
    producer = Producer(served.kafka | {"transactional.id": served.settings.cell})
    producer.init_transactions()
    for name, end in (
        ("aborted", producer.abort_transaction),
        ("kept", producer.commit_transaction),
    ):
        producer.begin_transaction()
        producer.produce(topic, json.dumps(allocate(name) | {"ttl": 1}))
        producer.flush()
        end()

    served.expect("closed", "kept", reason="expired")  # So the last marker did not stop the clock.

    assert [each["request"] for each in served.events if each["type"] == "placed"] == [
        *codecs,
        "kept",
    ]


def test_offsets_are_shared_with_lag_tools(served, apache_kafka):
    served.apply(node(), node("n2"))
    group = Consumer(served.kafka | {"group.id": f"allot.{served.settings.cell}"})
    partition = TopicPartition(served.topics.inputs["nodes"], 0)

    assert eventually(lambda: group.committed([partition], 30)[0].offset == 2)
    group.close()


def test_a_hand_edited_total_parks_one_request_until_it_is_repaired(served):
    served.apply(node(cpu=4, gpu=1))
    served.redis.hset(served.prefix + "node:n1", "free:cpu", "0")
    served.send(allocate("a", cpu=1), allocate("b", gpu=1))

    eventually(lambda: served.poll() and len(served.events) >= 2)  # In either order.
    answers = {each["request"]: each.get("cause", each["type"]) for each in served.events}
    assert answers == {"a": "parked", "b": "placed"}
    assert "node:n1 free:cpu is 0, and should be 4" in served.run("check", code=1)
    assert "repaired" in served.run("check", "--repair")
    served.send(allocate("a", cpu=1))
    served.expect("placed", "a")
