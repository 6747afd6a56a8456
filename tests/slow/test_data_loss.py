"""Each kind of loss stops the scheduler with its cure, and the cure works."""

import pytest
from confluent_kafka import KafkaError
from confluent_kafka.admin import NewTopic

from tests.support.cell import allocate, eventually, node
from tests.support.losses import empty_redis

pytestmark = pytest.mark.usefixtures("apache_kafka")


@pytest.fixture
def stopped(cell):
    """A cell that placed one request."""
    scheduler = cell.serve()
    cell.apply(node(cpu=8))
    cell.send(allocate("a", cpu=1))
    cell.expect("placed", "a")
    scheduler.stop()
    return cell


def recreate(cell, topic):
    cell.admin.delete_topics([topic], operation_timeout=30)[topic].result()
    failure = cell.admin.create_topics([NewTopic(topic, 1)])[topic].exception()
    # A client that refreshes its metadata may have had the broker create it first.
    assert failure is None or failure.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS
    vars(cell).pop("producer", None)


def lose_the_log(cell):
    cell.delete_records(cell.topics.commits)


def test_losing_redis_and_the_log_begins_a_new_epoch_and_runs_nothing_again(stopped):
    empty_redis(stopped)
    lose_the_log(stopped)

    message = stopped.run("serve", code=1)
    scheduler = stopped.serve("--accept-data-loss")
    stopped.apply(node(cpu=8))
    stopped.send(allocate("b"))

    assert "Kafka has epoch 1 seq 1, but Redis is at epoch 1 seq 0" in message
    assert "--accept-data-loss" in message
    placed = stopped.expect("placed", epoch=2, seq=1)
    assert placed["request"] == "b"
    assert placed["allocation"] != stopped.events[0]["allocation"]
    scheduler.stop()
    empty_redis(stopped)
    assert "still in epoch 2" in stopped.run("recover")


def test_accepting_a_loss_loses_nothing_that_the_log_has(stopped):
    empty_redis(stopped)

    stopped.serve("--accept-data-loss")
    stopped.send(allocate("b"))

    stopped.expect("placed", "b", epoch=1, seq=2)
    assert stopped.field("allocations", "a/0")


def test_a_lost_log_is_written_again_from_redis(stopped):
    lose_the_log(stopped)

    stopped.serve().stop()

    empty_redis(stopped)
    assert "Recovered 1 allocations" in stopped.run("recover")


def test_a_running_scheduler_notices_that_redis_was_emptied(stopped):
    scheduler = stopped.serve()

    empty_redis(stopped)

    assert eventually(lambda: scheduler.exit_code) == 1
    assert "Run allot recover" in scheduler.output


def test_missing_entries_that_the_log_lacks_too(stopped):
    stopped.redis.delete(stopped.prefix + "allocations")
    lose_the_log(stopped)

    assert "keys were evicted or edited" in stopped.run("serve", code=1)
    stopped.serve("--accept-data-loss")

    stopped.expect("placed", "a", seq=2)


def test_offsets_lost_to_retention(stopped):
    stopped.send(allocate("lost"), allocate("kept"))
    stopped.delete_records(stopped.topics.inputs["requests"], 2)

    assert "were deleted before they were read" in stopped.run("serve", code=1)
    stopped.serve("--accept-data-loss")

    assert stopped.expect("placed")["request"] == "kept"


@pytest.mark.parametrize("records", [0, 3], ids=["still empty", "already longer"])
def test_a_recreated_input_topic(stopped, records):
    recreate(stopped, stopped.topics.inputs["requests"])
    stopped.send(*(allocate(f"b{i}") for i in range(records)))

    assert "the topic was recreated" in stopped.run("serve", code=1)
    scheduler = stopped.serve("--accept-data-loss")
    scheduler.wait_for(lambda: "accepted data loss" in scheduler.output)
    stopped.apply(allocate("last"))
    scheduler.stop()
    stopped.serve()
    stopped.send(allocate("after"))

    stopped.expect("placed", "after", epoch=1)
    assert [e["request"] for e in stopped.events] == [
        "a",
        *(f"b{i}" for i in range(records)),
        "last",
        "after",
    ]


def test_a_recreated_placements_topic(stopped):
    recreate(stopped, stopped.topics.placements)

    scheduler = stopped.serve()

    assert "the placements topic was recreated" in scheduler.output
    assert [each["request"] for each in stopped.json("sync", "n1")] == ["a"]


def test_a_corrupt_batch_in_kafka(stopped, apache_kafka):
    for name in ("before", "spoilt", "after"):
        stopped.send(allocate(name))
    (segment,) = (apache_kafka.data / f"{stopped.topics.inputs['requests']}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().rindex(b"spoilt"))
        file.write(b"S")

    assert "the batch at offset 2 of" in stopped.run("serve", code=1)
    stopped.serve("--accept-data-loss")

    stopped.expect("placed", "after")
    assert [each["request"] for each in stopped.events] == ["a", "before", "after"]


def test_a_leader_replaces_a_log_that_has_a_corrupt_record(stopped, apache_kafka):
    (segment,) = (apache_kafka.data / f"{stopped.topics.commits}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().rindex(b'"commits"'))
        file.write(b"S")

    assert "is corrupt or missing" in stopped.run("recover", "--dry-run", code=1)
    scheduler = stopped.serve()
    scheduler.wait_for(lambda: "logged a snapshot" in scheduler.output)
    scheduler.stop()

    empty_redis(stopped)
    assert "Recovered 1 allocations" in stopped.run("recover")


def test_a_corrupt_batch_in_the_outbox(stopped):
    stopped.redis.hset(stopped.prefix + "outbox", "1", "{not json")
    lose_the_log(stopped)

    assert "the outbox in Redis is corrupt" in stopped.run("serve", code=1)
    stopped.serve("--accept-data-loss")
    stopped.send({"type": "sync", "id": "n1"})

    assert len(stopped.expect("assigned", epoch=2, seq=1)["allocations"]) == 1


@pytest.mark.parametrize(
    ("key", "field"), [("allocations", "a/0"), ("requests", "a"), ("outbox", "1")]
)
def test_damage_in_redis_is_mended_from_the_log(stopped, key, field):
    stopped.redis.hset(stopped.prefix + key, field, "{not json")
    if key != "outbox":  # To drop the entry would give its grants to another.
        assert "run allot recover" in stopped.run("check", "--repair", code=1)

    stopped.serve()
    stopped.send({"type": "sync", "id": "n1"})

    (running,) = stopped.expect("assigned", epoch=1, seq=2)["allocations"]
    assert running["allocation"] == stopped.events[0]["allocation"]


def test_a_damaged_entry_in_redis(stopped):
    stopped.redis.hset(stopped.prefix + "allocations", "a/0", "{not json")
    lose_the_log(stopped)

    assert "damaged or orphaned" in stopped.run("serve", code=1)
    stopped.serve("--accept-data-loss")

    stopped.expect("placed", "a", seq=2)
    assert stopped.field("node:n1", "free:cpu") == "7"


def test_a_newer_storage_format_is_left_alone(stopped):
    stopped.redis.hset(stopped.prefix + "meta", "format", "4")
    before = stopped.redis.hgetall(stopped.prefix + "meta")

    for command in ("serve", "nodes", "check"):
        assert "stored in format 4" in stopped.run(command, code=1)
    assert stopped.redis.hgetall(stopped.prefix + "meta") == before
