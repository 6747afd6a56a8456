"""Ordinary failures of Kafka and Redis, none of which may run work twice or leak a grant."""

import asyncio
import json
import signal
import time
from collections import Counter
from dataclasses import replace

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from allot.common.settings import Settings
from allot.local.servers import KafkaServer, RedisServer
from consumers.partitioning import partition_for
from tests.support.cell import LiveCell, allocate, eventually, node
from tests.support.losses import empty_redis, keys_of, lose_tail
from tests.support.machine import Machine
from tests.support.storm import Storm

pytestmark = pytest.mark.usefixtures("apache_kafka")


def placements(cell):
    cell.poll()
    return Counter(each["request"] for each in cell.events if each["type"] == "placed")


def test_a_topic_that_lost_its_tail_runs_no_finished_job_again(launch, redis_server, tmp_path):
    kafka = launch(KafkaServer(tmp_path / "kafka"))
    flags = {"tenant": [], "shared": [], "accepting": ["--accept-data-loss"], "running": []}
    cells = [LiveCell(Settings(kafka.address, redis_server.url, n), tmp_path / n) for n in flags]

    def send(cell, name):
        job = allocate(name) | {"retries": 0}
        cell.send_as("ml", job) if cell is cells[0] else cell.send(job)

    with cells[0], cells[1], cells[2], cells[3]:
        cells[0].add_tenant_topics("ml")
        for cell in cells:
            scheduler = cell.serve()
            cell.apply(node())
            for name in "abc":
                send(cell, name)
                allocation = cell.expect("placed", name)["allocation"]
                cell.send({"type": "exited", "allocation": allocation, "code": 0})
                cell.expect("closed", name, reason="finished")
            if cell is not cells[3]:
                scheduler.stop()
        kafka.kill()
        topics = [
            cells[0].topics.of_tenant("ml"),
            *(c.topics.inputs["requests"] for c in cells[1:]),
        ]
        lose_tail(kafka, [f"{topic}-0" for topic in topics])
        kafka.start()
        kafka.wait()

        for cell, own in zip(cells, flags.values(), strict=True):
            vars(cell).pop("producer")
            send(cell, "d")  # It gets the offset that the lost record had.
            send(cell, "e")
            scheduler = cell.processes[0] if cell is cells[3] else cell.serve(*own)
            cell.expect("placed", "e")

            # A record that is read again within ten minutes would be answered with `closed`.
            assert [each["request"] for each in cell.events] == [*"aaabbbccc", "d", "e"]
            assert "has lost its last records" in scheduler.output


def test_events_that_placements_has_lost_are_published_again(launch, redis_server, tmp_path):
    kafka = launch(KafkaServer(tmp_path / "kafka"))
    with LiveCell(Settings(kafka.address, redis_server.url, "cut-placements"), tmp_path) as cell:
        scheduler = cell.serve()
        cell.apply(node())
        for name in "abc":
            cell.send(allocate(name))
            cell.expect("placed", name)
        scheduler.stop()
        cell.serve()  # It has published nothing itself.
        kafka.kill()
        lose_tail(kafka, [f"{cell.topics.placements}-0"], 2)
        kafka.start()
        kafka.wait()

        with LiveCell(cell.settings, tmp_path) as late:
            late.expect("placed", "c")
            cell.send(allocate("d"))
            late.expect("placed", "d")
            assert [each["request"] for each in late.events] == [*"abcd"]


def test_a_producers_fast_clock_hides_no_later_record(cell):
    topic, scheduler = cell.topics.of_tenant("ml"), cell.serve()
    cell.apply(node())
    cell.run("submit", "a", "--tenant-topic", "ml")
    ahead = int(time.time() + 3000) * 1000
    cell.producer.produce(topic, json.dumps(allocate("ahead")), timestamp=ahead)
    cell.expect("placed", "ahead")
    scheduler.stop()
    cell.admin.delete_topics([topic], operation_timeout=30)[topic].result()
    cell.run("release", "a", "--tenant-topic", "ml", "--timeout", "0.1", code=1)

    cell.serve()

    cell.expect("closed", "a")


@pytest.fixture
def evicting(cell, with_redis, launch, tmp_path):
    """Starts a Redis with these options, on which "a" holds the one GPU."""

    def start(*options):
        with_redis(launch(RedisServer(tmp_path / "redis", options=options)).url)
        scheduler = cell.serve()
        cell.apply(node(gpu=["g0"]), {"type": "quota", "tenant": "ml", "limits": {"gpu": 0}})
        cell.send(allocate("over"), {"type": "release", "id": "over"}, allocate("a", gpu=1))
        cell.expect("placed", "a")
        return scheduler

    return start


def test_a_scheduler_refuses_a_redis_that_may_evict(cell, evicting):
    evicting().stop()
    cell.redis.config_set("maxmemory-policy", "allkeys-lru")

    assert "set maxmemory-policy noeviction" in cell.run("serve", code=1)


def test_keys_that_were_evicted_unseen_come_back(cell, evicting):
    hidden = ("--rename-command", "INFO", "")
    evicting(*hidden, "--maxmemory-policy", "allkeys-lru").stop()
    before = keys_of(cell)
    eventually(lambda: cell.redis.object("idletime", cell.prefix + "allocations") >= 2)
    cell.redis.config_set("maxmemory-samples", 64)  # More than there are keys, so it is exact.
    cell.redis.config_set("maxmemory", "20mb")
    for number in range(1000):
        cell.redis.set(f"other-{number}", "x" * 500_000)
        cell.field("meta", "batch")  # A key that is in use is spared.
        if not cell.redis.exists(cell.prefix + "allocations"):
            break
    cell.redis.config_set("maxmemory", 0)

    assert "allocations has 0 entries, and should have 1" in cell.run("check", code=1)
    cell.serve()
    cell.send(allocate("b", gpu=1))

    cell.expect("pending", "b")
    assert keys_of(cell)["allocations"] == before["allocations"]
    assert "ok" in cell.run("check")


def test_the_loss_of_any_one_key_is_noticed_and_mended(cell, evicting):
    evicting().stop()
    before = keys_of(cell)

    for name in before.keys() - {"meta"}:
        cell.redis.delete(cell.prefix + name)
        assert "should have" in cell.run("check", "--repair", code=1), name
        assert "Recovered 1 allocations" in cell.run("recover"), name
        assert keys_of(cell) == before, name


@pytest.mark.parametrize(
    "key", ["allocations", "node:n1", "tenant:default", "tenant:ml", "past_requests"]
)
def test_a_leader_mends_a_key_that_is_lost_under_it(cell, evicting, key):
    scheduler = evicting()
    cell.apply(allocate("stays"))
    cell.redis.delete(cell.prefix + key)
    cell.apply({"type": "release", "id": "a"})
    if key.startswith("tenant:"):  # Its loss is noticed only when the cell is loaded.
        scheduler.stop()
        scheduler.start()

    cell.send(allocate("ml", gpu=1) | {"tenant": "ml"})

    assert cell.expect("pending", "ml")["cause"] == "quota"
    assert "restoring Redis from the commit log" in scheduler.output
    assert "ok" in cell.run("check")
    assert cell.field("tenant:default", "instances") == "1"


def test_the_wrong_redis_neither_leads_nor_is_recovered_beside_an_idle_leader(
    served, launch, tmp_path
):
    served.apply(node())
    served.apply(allocate("a"))
    wrong = replace(served.settings, redis=launch(RedisServer(tmp_path / "wrong")).url)

    with LiveCell(wrong, tmp_path / "other") as other:
        assert "leads this cell on another Redis" in other.run("serve", code=1)
        for flags in ([], ["--dry-run"]):
            assert "a scheduler is running on this cell" in other.run("recover", *flags, code=1)
        assert keys_of(other).keys() == {"meta"}

    served.send(allocate("b"))
    assert served.expect("placed", "b")["seq"] == 2
    assert "dropping the cell" not in served.processes[0].output


def test_schedulers_on_two_copies_of_a_cell_never_both_publish(cell, launch, tmp_path):
    first = cell.serve()
    copy = replace(cell.settings, redis=launch(RedisServer(tmp_path / "copy")).url)
    with LiveCell(copy, tmp_path / "other") as other, Storm(cell) as storm:
        storm.await_events(200)
        first.send(signal.SIGSTOP)  # A frozen leader cannot be told from a dead one.
        other.run("recover")
        second = other.serve()
        storm.await_service()
        first.send(signal.SIGCONT)
        first.wait_for(lambda: "a scheduler leads this cell on another Redis" in first.output)
        storm.await_events(200)
        second.kill()
        storm.finish()

    assert first.exit_code is None


def test_a_planned_sentinel_failover_under_load_needs_no_operator(sentinel, with_redis):
    cell = with_redis(sentinel.url)
    schedulers = [cell.serve(), cell.serve(until="standing by")]

    def logs():
        return "".join(each.output for each in schedulers)

    with Storm(cell) as storm:
        storm.await_events(200)
        sentinel.fail_over(by_killing=False)
        eventually(lambda: storm.follow() or logs().count('"leading"') > 1)
        storm.finish()

    assert "restoring Redis from the commit log" in logs()
    assert [each.exit_code for each in schedulers] == [None, None]


def test_quotas_and_pools_outlast_the_retention_of_their_events(cell):
    scheduler = cell.serve()
    quota = {"type": "quota", "tenant": "ml", "limits": {"seat": 1}}
    cell.apply(node(), quota, {"type": "pool", "name": "seat", "resource": 2})
    scheduler.stop()
    for topic in cell.topics.inputs.values():
        cell.delete_records(topic)
    empty_redis(cell)

    cell.run("recover")
    cell.serve()
    cell.send(allocate("a") | {"tenant": "ml", "count": 2, "pools": {"seat": 1}})

    cell.expect("placed", "a")
    assert cell.expect("pending", "a")["cause"] == "quota"


@pytest.mark.parametrize("tenant", [None, "ml"])
def test_records_with_no_key_on_three_partitions_leak_no_grant(cell, tenant):
    topic = cell.topics.of_tenant(tenant) if tenant else cell.topics.inputs["requests"]
    cell.admin.create_topics([NewTopic(topic, 3)])[topic].result()
    scheduler = cell.serve()
    cell.apply(node())
    scheduler.stop()
    producer, names = Producer(cell.kafka), [f"r{number}" for number in range(200)]
    for number, name in enumerate(names):  # Each pair of partitions has its turn.
        producer.produce(topic, json.dumps(allocate(name)), partition=number % 3)
        release = {"type": "release", "id": name}
        producer.produce(topic, json.dumps(release), partition=number // 3 % 3)
    assert producer.flush(60) == 0

    scheduler = cell.serve()

    eventually(lambda: sum(cell.offset(f"{topic}:{n}") for n in range(3)) == 400)
    eventually(lambda: cell.poll() is None or len(cell.events) == int(cell.field("meta", "seq")))
    errors = {each["request"]: each["error"] for each in cell.events if "error" in each}
    held = set(cell.redis.hkeys(cell.prefix + "requests"))
    assert held <= errors.keys(), "a release was overtaken, and nobody was told"
    assert all("partitioner=murmur2_random" in error for error in errors.values())
    right = {n for i, n in enumerate(names) if partition_for(n.encode(), 3) == i % 3}
    assert placements(cell).keys() == right
    scheduler.wait_for(lambda: f"the topic {topic} has 3 partitions" in scheduler.output)


def test_node_and_config_events_in_the_wrong_partition_are_rejected(cell):
    topics = [cell.topics.inputs[stream] for stream in ("nodes", "config")]
    for made in cell.admin.create_topics([NewTopic(each, 2) for each in topics]).values():
        made.result()
    cell.serve()
    cell.apply(node("x"))
    wrong = 1 - partition_for(b"x", 2)

    for topic, event in (
        (topics[0], {"type": "cordon", "id": "x"}),
        (topics[1], {"type": "remove_quota", "tenant": "x"}),
    ):
        cell.producer.produce(topic, json.dumps(event), partition=wrong)
        assert f"belong in partition {1 - wrong}" in cell.expect("rejected", topic=topic)["error"]
    cell.producer.produce(topics[0], json.dumps({"type": "sync", "id": "x"}), partition=wrong)

    assert cell.expect("assigned")["known"]


def make_again(cell):
    for process in cell.processes:
        if process.name == "allot serve":
            process.stop()
    for deletion in cell.admin.delete_topics(cell.topics.all, operation_timeout=30).values():
        deletion.result()
    empty_redis(cell)
    cell.forget_topics()
    cell.serve()


@pytest.mark.parametrize("is_longer", [False, True], ids=["still short", "already longer"])
async def test_a_client_outlives_its_cell(served, is_longer):
    served.apply(node())
    async with served.client() as client:
        for name in "abc":
            await client.submit(name)

        make_again(served)  # It holds up the client, which so sees nothing of it.
        served.apply(node())
        served.apply(*(allocate(f"r{number}") for number in range(3 * is_longer)))
        await asyncio.to_thread(eventually, lambda: len(placements(served)) == 3 * is_longer)

        answer = await client.submit("d", timeout=60)

    assert answer.placed[0].seq == 1 + 3 * is_longer


def test_an_agent_outlives_its_cell(served):
    machine = Machine(served)
    agent = machine.start(resources={"slot": 1})
    agent.wait_for(lambda: "reading this node's events only" in agent.output)
    served.send(*({"type": "release", "id": "none"} for _ in range(50)), allocate("old", slot=1))
    machine.started("old")

    make_again(served)
    served.send(allocate("new", slot=1))

    machine.started("new")


def test_by_node_has_only_events_about_a_node(served):
    machine = Machine(served)
    agent = machine.start(resources={"slot": 1})
    agent.wait_for(lambda: "reading this node's events only" in agent.output)

    for event in (allocate("waits", gpu=1), {"type": "release", "id": "waits"}):
        served.apply(event)
    served.apply(allocate("runs", slot=1))
    machine.started("runs")

    events = [json.loads(each.value()) for each in served.read(served.topics.by_node) if each.key()]
    assert {each["type"] for each in events} == {"assigned", "placed"}
