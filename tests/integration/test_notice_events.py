"""`evicting` and `booked` on their way to agents and clients. The test is the publisher."""

import asyncio
import json
import time

import pytest
from aiokafka import TopicPartition

import allot
from allot.cli import formatting
from allot.client.event_router import EventRouter, receive
from allot.server.kafka_log import KafkaLog
from consumers.by_node import subscribe_to_node
from consumers.fetcher import open_fetcher
from producers.relay import OutboxBatch
from scheduler.events.durations import timestamp
from tests.support.cell import eventually

pytestmark = pytest.mark.usefixtures("apache_kafka")

LATER = timestamp(time.time() + 86400)
CONFIG = """
id = "n"
state_dir = "state"
[driver]
command = ["sh", "-c", "trap 'exit 0' TERM; echo $ALLOT_ENDS_AT >> ran; while :; do sleep .1; done"]
"""


@pytest.fixture
async def log(cell):
    made = KafkaLog(cell.settings, accept_loss=False)
    await made.prepare()
    yield made
    await made.close()


async def publish(log, first_seq, *events):
    for seq, event in enumerate(events, first_seq):
        event.epoch, event.seq, event.time = 1, seq, timestamp(time.time())
    batch = OutboxBatch.of_events(1, events, None)
    assert OutboxBatch.of_lines(1, batch.lines) == batch
    await log.publish(batch.records)
    return batch.records


def evicting():
    return allot.Evicting("r", 0, "a-1", "n", "preempted", LATER, "hotfix")


async def test_both_reach_a_follower_a_waiting_call_and_their_node(cell, log):
    events = [allot.Booked("r", 0, "n", {}, LATER, LATER), evicting()]
    router = EventRouter(cell.settings)
    async with (
        asyncio.timeout(60),
        cell.client() as client,
        client.follow() as followed,
        router.listening(("request", "r")) as queue,
        subscribe_to_node(cell.settings.broker, cell.topics, "n") as own,
    ):
        await log.tail(0)
        records = await publish(log, 1, *events)

        for stream in map(aiter, (followed, own)):
            assert [await anext(stream) for _ in events] == events
        assert [await receive(queue) for _ in events] == events
    await router.close()

    assert [(key, headers) for key, _, headers in records] == [
        (b"r", [("type", kind), ("node", b"n")]) for kind in (b"booked", b"evicting")
    ]
    assert all("r/0" in formatting.event(each) for each in events)


async def test_an_agent_gives_notice_and_reports_the_exit(cell, log):
    (config := cell.folder / "node.toml").write_text(CONFIG)
    agent, ran = cell.start("agent", "--config", str(config)), cell.folder / "ran"
    agent.wait_for(lambda: "reading the whole cell's events" in agent.output)
    placed = allot.Placed("r", 0, "a-1", "default", "n", None, {}, {}, {}, ends_at=LATER)
    machine = json.loads(agent.output.splitlines()[0])["machine"]
    await publish(log, 1, allot.Assigned("n", True, [placed], 0, True, machine=machine))
    eventually(ran.exists)

    await publish(log, 2, evicting())

    report = await first_exit(cell)
    assert (report["allocation"], report["ok"], report["code"]) == ("a-1", False, 0)
    assert ran.read_text().split() == [LATER]


async def first_exit(cell):
    partitions = [
        TopicPartition(topic, number)
        for topic in cell.topics.inputs.values()
        for number in cell.admin.list_topics(topic, timeout=30).topics[topic].partitions
    ]
    async with asyncio.timeout(60), open_fetcher(cell.settings.broker) as fetcher:
        fetcher.assign(partitions)
        for each in partitions:
            fetcher.seek(each, 0)
        while True:
            for record in (r for each in await fetcher.fetch() for r in each.records):
                if (event := json.loads(record.value))["type"] == "exited":
                    return event
