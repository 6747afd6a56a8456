"""The topic on which each agent reads about its own node."""

import asyncio
import json

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from consumers import by_node
from consumers.by_node import subscribe_to_node
from consumers.partitioning import partition_for
from tests.support.cell import allocate, eventually, node

pytestmark = pytest.mark.usefixtures("apache_kafka")


def pinned(name, node_id):
    return allocate(name) | {"constraints": [{"label": "node.id", "op": "==", "value": node_id}]}


def start_agent(cell):
    config = cell.folder / "node.toml"
    config.write_text(
        f'id = "mine"\nstate_dir = "state"\n[driver]\n'
        f'command = ["sh", "-c", "echo $ALLOT_REQUEST >> {cell.folder}/ran; exec sleep 600"]\n'
    )
    return cell.start("agent", "--config", str(config))


def ran(cell):
    path = cell.folder / "ran"
    return path.read_text().split() if path.exists() else []


async def live(cell, subscriber):
    await asyncio.to_thread(cell.send, {"type": "sync", "id": "nobody"})
    await asyncio.wait_for(subscriber.until_live(), 60)


async def next_events(subscriber, count):
    events = []
    async with asyncio.timeout(60):
        while len(events) < count:
            events += await subscriber.poll()
    return events


def test_a_cell_with_no_agent_has_no_such_topic(served):
    served.apply(node(), allocate("a"), {"type": "sync", "id": "n1"})

    served.expect("assigned")

    assert served.topics.by_node not in served.admin.list_topics().topics


def test_an_agent_moves_to_its_partition_and_runs_its_work_once_through_a_failover(cell):
    scheduler, agent = cell.serve(), start_agent(cell)
    cell.send(pinned("first", "mine"))
    agent.wait_for(lambda: "reading this node's events only" in agent.output)
    eventually(lambda: ran(cell) == ["first"])  # Programs started together write in any order.
    cell.send(pinned("second", "mine"))
    eventually(lambda: len(ran(cell)) == 2)

    scheduler.kill()
    cell.send(pinned("third", "mine"))
    cell.serve()

    eventually(lambda: len(ran(cell)) == 3)
    cell.send(pinned("fourth", "mine"))
    eventually(lambda: len(ran(cell)) == 4)
    assert ran(cell) == ["first", "second", "third", "fourth"]
    _, _, after_the_move = agent.output.partition("reading this node's events only")
    assert "reading the whole cell's events" not in after_the_move


async def test_each_partition_has_its_nodes_events_in_order_through_a_crash(cell):
    names, scheduler = [f"n{i}" for i in range(40)], cell.serve()
    async with subscribe_to_node(cell.settings.broker, cell.topics, "n0") as subscriber:
        await live(cell, subscriber)
    cell.apply(*(node(name, cpu=50) for name in names))
    for number in range(20):
        cell.send(allocate(f"r{number}", cpu=1) | {"count": 80, "strategy": "spread"})
        if number == 10:
            cell.expect("placed", "r9")
            scheduler.kill()
    cell.serve()
    cell.expect("placed", "r19", index=79)
    consumer, copied = Consumer(cell.kafka | {"group.id": "copy"}), {name: [] for name in names}
    consumer.assign([TopicPartition(cell.topics.by_node, n, OFFSET_BEGINNING) for n in range(64)])

    def read():
        for record in consumer.consume(5000, 0.1):
            event = json.loads(record.value())
            if (events := copied.get(event.get("node"))) is not None:
                assert record.partition() == partition_for(event["node"].encode(), 64)
                events += [event] * (not events or event["seq"] > events[-1]["seq"])
        return sum(map(len, copied.values())) >= 1600

    eventually(read)
    consumer.close()
    assert copied == {n: [e for e in cell.events if e.get("node") == n] for n in names}


async def test_a_subscriber_gets_only_its_node_and_counts_what_retention_took(served):
    topic, home = served.topics.by_node, partition_for(b"n1", 64)
    neighbour = next(n for i in range(999) if partition_for((n := f"x{i}").encode(), 64) == home)
    served.apply(node("n1"), node(neighbour))
    async with subscribe_to_node(served.settings.broker, served.topics, "n1") as subscriber:
        await live(served, subscriber)
        breaks = subscriber.breaks
        served.apply(pinned("theirs", neighbour), pinned("mine", "n1"))
        assert [each.request for each in await next_events(subscriber, 1)] == ["mine"]
        assert subscriber.breaks == breaks

        # The loop is held up meanwhile, and the first of these answers the fetch that is under way.
        for name in ("fetched", "lost"):
            served.apply(pinned(name, "n1"))
            served.expect("placed", name)
        eventually(lambda: any(b'"lost"' in each.value() for each in served.read(topic)))
        end = served.consumer.get_watermark_offsets(TopicPartition(topic, home), 30)[1]
        for deletion in served.admin.delete_records([TopicPartition(topic, home, end)]).values():
            deletion.result()
        served.apply(pinned("kept", "n1"))
        while (await next_events(subscriber, 1))[-1].request != "kept":
            pass

    assert subscriber.breaks == breaks + 1


async def test_a_subscriber_is_not_live_once_no_scheduler_writes(cell, monkeypatch):
    scheduler = cell.serve()
    async with subscribe_to_node(cell.settings.broker, cell.topics, "n1") as subscriber:
        assert not subscriber.is_live
        await live(cell, subscriber)
        scheduler.stop()
        monkeypatch.setattr(by_node, "_SILENT_AFTER", 0.2)

        async with asyncio.timeout(60):
            while subscriber.is_live:
                assert await subscriber.poll(0.1) == []
