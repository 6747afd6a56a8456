"""Tenant topics that are many, busy, deleted or held up, on a broker that creates topics on use."""

import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions, NewTopic

from consumers.tenant_topics import MOST_PARTITIONS
from tests.support.cell import allocate, eventually, node

pytestmark = pytest.mark.usefixtures("apache_kafka")


@pytest.fixture
def scheduler(cell):
    cell.add_tenant_topics("ml", "web")
    process = cell.serve()
    cell.apply(node())
    cell.send_as("ml", allocate("first"), allocate("second"))
    cell.expect("placed", "second")
    return process


def exists(cell, tenant):
    return cell.topics.of_tenant(tenant) in cell.admin.list_topics(timeout=30).topics


def delete(cell, tenant):
    (deletion,) = cell.admin.delete_topics([cell.topics.of_tenant(tenant)]).values()
    deletion.result()
    eventually(lambda: not exists(cell, tenant))


def await_a_timer(cell, seconds=1):
    cell.send_as("web", allocate("timed") | {"ttl": seconds})
    cell.expect("closed", "timed", reason="expired")


def placed(cell):
    return [each["request"] for each in cell.events if each["type"] == "placed"]


def test_a_deleted_topic_stays_deleted_and_a_new_one_is_read_from_its_start(cell, scheduler):
    delete(cell, "ml")
    await_a_timer(cell, 6)  # Past a refresh of metadata, and a commit to the group.
    assert not exists(cell, "ml")
    assert "it was deleted" in scheduler.output
    assert "timers go on" not in scheduler.output

    cell.add_tenant_topics("ml")
    cell.send_as("ml", allocate("third"))

    cell.expect("placed", "third")
    assert "it was recreated" in scheduler.output


@pytest.mark.parametrize("count", [1, 2, 5], ids=["shorter", "as long", "longer"])
def test_a_topic_that_is_recreated_while_no_scheduler_runs(cell, scheduler, count):
    scheduler.kill()
    delete(cell, "ml")
    cell.add_tenant_topics("ml")
    names = [f"new{i}" for i in range(count)]
    cell.send_as("ml", *map(allocate, names))

    scheduler = cell.serve()

    cell.expect("placed", names[-1])
    assert placed(cell) == ["first", "second", *names]
    assert scheduler.output.count("it was recreated") == 1


def test_records_lost_to_retention_or_corrupt_are_passed_over(cell, scheduler, apache_kafka):
    scheduler.stop()
    topic = cell.topics.of_tenant("ml")
    for name in ("lost", "before", "spoilt", "after"):
        cell.send_as("ml", allocate(name))
    cell.delete_records(topic, 3)
    (segment,) = (apache_kafka.data / f"{topic}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().rindex(b"spoilt"))
        file.write(b"S")

    scheduler = cell.serve()

    cell.expect("placed", "after")
    assert placed(cell) == ["first", "second", "before", "after"]
    assert "1 offsets were deleted" in scheduler.output
    assert "offset 4 is corrupt" in scheduler.output


def test_added_partitions_are_read_and_another_cells_topics_are_not(cell, scheduler):
    topic, other = cell.topics.of_tenant("ml"), f"{cell.topics.tenant_prefix}b.requests"
    cell.admin.create_topics([NewTopic(other, 1)])[other].result()
    cell.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    eventually(lambda: len(cell.producer.list_topics(topic).topics[topic].partitions) == 2)
    cell.producer.produce(other, json.dumps(allocate("foreign")))
    cell.producer.produce(topic, json.dumps(allocate("late")), key="late")

    cell.expect("placed", "late")
    scheduler.wait_for(lambda: "it could be another cell's" in scheduler.output)
    await_a_timer(cell)
    assert placed(cell) == ["first", "second", "late", "timed"]


def test_an_open_transaction_holds_timers_only_for_a_while(cell, scheduler):
    producer = Producer(cell.kafka | {"transactional.id": cell.settings.cell})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(cell.topics.of_tenant("ml"), json.dumps(allocate("held")))
    assert producer.flush(60) == 0

    await_a_timer(cell)
    assert "look for an open transaction" in scheduler.output
    producer.commit_transaction(60)

    cell.expect("placed", "held")


def test_a_flood_on_one_topic_delays_no_other_and_no_timer_overtakes_it(cell, scheduler):
    scheduler.stop()
    flood = [{"type": "release", "id": "nothing"}] * 90_000
    cell.send_as("ml", allocate("timed") | {"ttl": 0.1}, *flood)
    cell.send_as("web", allocate("quiet"))
    cell.send(allocate("shared"))

    cell.serve()

    assert max(cell.expect("placed")["seq"] for _ in range(3)) < 45_000
    assert cell.expect("closed", "timed")["seq"] == 90_007


def test_hundreds_of_topics_and_one_past_the_bound(cell, scheduler):
    tenants = [f"t{i}" for i in range(300)]
    cell.add_tenant_topics(*tenants)
    for tenant in tenants:
        cell.producer.produce(cell.topics.of_tenant(tenant), json.dumps(allocate(tenant)))
    assert {cell.expect("placed")["tenant"] for _ in tenants} == set(tenants)

    cell.add_tenant_topics("a-wide-one", partitions=MOST_PARTITIONS - 300)
    scheduler.wait_for(lambda: "a cell reads at most" in scheduler.output)
    scheduler.kill()
    scheduler = cell.serve()
    cell.send_as("t299", allocate("last"))

    cell.expect("placed", "last")
    await_a_timer(cell)
    assert len(placed(cell)) == 304
    assert scheduler.output.count("a cell reads at most") == 1
