"""What other programs can do to a cell's topics, and the topics that Allot makes itself."""

import json
import time

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import ConfigResource, NewTopic

from tests.support.cell import allocate, eventually, node

pytestmark = pytest.mark.usefixtures("apache_kafka")


def settings_of(cell, topic):
    (found,) = cell.admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {name: entry.value for name, entry in found.result().items()}


def test_heartbeats_behind_an_open_transaction_keep_their_node(served):
    other = Producer(served.kafka | {"transactional.id": served.settings.cell})
    other.init_transactions()  # It can outlast the ttl on a new broker.
    served.apply(node("live", cpu=1) | {"ttl": 5})
    served.apply(allocate("a", cpu=1))
    other.begin_transaction()
    other.produce(served.topics.inputs["nodes"], json.dumps(node("other")))
    other.flush()

    def beat_until(condition):
        eventually(lambda: served.send({"type": "heartbeat", "id": "live"}) or condition())

    twice_the_ttl = time.monotonic() + 10
    beat_until(lambda: time.monotonic() > twice_the_ttl)
    other.commit_transaction()
    served.send(allocate("clock", gpu=1) | {"wait": 0.5})
    beat_until(lambda: served.poll() and served.events[-1]["type"] == "closed")

    assert [each["type"] for each in served.events] == ["placed", "pending", "closed"]


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_header_key_that_is_not_utf8_stops_nothing(cell, compression):
    scheduler = cell.serve()
    cell.apply(node())
    scheduler.stop()
    producer = Producer(cell.kafka | {"linger.ms": 1000, "compression.type": compression})
    for name, key in (("before", b"k"), ("odd", b"caf\xe9"), ("after", b"k")):
        event = json.dumps(allocate(name) | {"meta": {"pad": "x" * 500}})
        producer.produce(cell.topics.inputs["requests"], event, headers=[(key, b"v")])
    producer.produce(cell.topics.inputs["nodes"], json.dumps(node("n2")))
    producer.produce(cell.topics.placements, "{}", headers=[(b"\xff", b"v")])
    assert producer.flush(60) == 0

    cell.serve()

    eventually(lambda: cell.redis.hlen(cell.prefix + "allocations") == 3)
    assert cell.field("node:n2", "status") == "ready"
    assert cell.run("submit", "later").startswith("placed")


@pytest.mark.parametrize("first", ["agent", "client", "scheduler"])
def test_whoever_makes_a_topic_makes_it_right(cell, first):
    cell.variables = {"XDG_STATE_HOME": str(cell.folder)}
    if first == "agent":
        cell.start("agent")
        eventually(lambda: cell.topics.inputs["nodes"] in cell.admin.list_topics().topics)
    elif first == "client":
        cell.run("submit", "a", "--timeout", "0.1", code=1)

    scheduler = cell.serve()

    assert {settings_of(cell, t)["max.message.bytes"] for t in cell.topics.all} == {"2097152"}
    assert {settings_of(cell, t)["flush.messages"] for t in cell.topics.all} == {"1"}
    assert '"level": "warning"' not in scheduler.output


def test_the_scheduler_warns_once_of_each_unsafe_setting(cell):
    config = {"cleanup.policy": "compact", "unclean.leader.election.enable": "true"}
    topic = cell.topics.inputs["config"]
    cell.admin.create_topics([NewTopic(topic, 1, config=config)])[topic].result()

    scheduler = cell.serve()
    cell.apply(node())

    for cure in ("cleanup.policy=delete", "unclean.leader.election.enable=false", "max.message"):
        assert scheduler.output.count(f"set {cure}") == 1
    assert scheduler.output.count(f"the topic {topic} ") == 3


def test_the_retention_and_partitions_of_an_operators_topics_are_checked(cell):
    topics, inputs = cell.topics, cell.topics.inputs
    own_times = {"message.timestamp.type": "CreateTime"}
    cures = {
        "retention.ms=-1": NewTopic(topics.commits, 1),
        "retention.ms=86400000": NewTopic(inputs["nodes"], 1, config={"retention.ms": 60_000}),
        "retention.bytes=-1": NewTopic(inputs["config"], 1, config={"retention.bytes": 2**20}),
        "partitioner=murmur2_random": NewTopic(inputs["requests"], 8, config=own_times),
        "flush.messages=1": NewTopic(topics.placements, 1, config={"flush.messages": 1000}),
    }
    for made in cell.admin.create_topics(list(cures.values())).values():
        made.result()

    lines = cell.serve().output.splitlines()

    cures["message.timestamp.type=LogAppendTime"] = cures["partitioner=murmur2_random"]
    for cure, topic in cures.items():
        (line,) = [each for each in lines if cure in each]
        assert f"the topic {topic.topic} " in line
