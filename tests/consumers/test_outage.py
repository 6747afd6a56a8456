"""What a long-lived client does, says and leaves behind when its broker goes away."""

import asyncio
import json
import subprocess
import sys

import pytest
from aiokafka import TopicPartition
from aiokafka.cluster import ClusterMetadata

from allot.local.process import HOST, free_port
from allot.local.servers import MemoryBroker
from consumers.broker import Broker, BrokerAway
from consumers.group import GroupOffsets
from consumers.subscriber import subscribe
from producers.by_node import NodeRouter
from producers.encoding import encode
from producers.publisher import Publisher
from producers.sender import Sender
from scheduler.events.topics import Topics

TOPICS = Topics("outage")
PLACEMENTS = TopicPartition(TOPICS.placements, 0)


def test_a_program_that_sets_up_no_logging_is_told_nothing_by_aiokafka():
    program = (
        "import asyncio, sys, allot\n"
        "try: asyncio.run(allot.Client(sys.argv[1]).renew('a'))\n"
        "except allot.Unavailable: print('unavailable')"
    )

    run = subprocess.run(
        [sys.executable, "-c", program, f"{HOST}:{free_port()}"],
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )

    assert (run.stdout, run.stderr) == ("unavailable\n", "")


async def test_a_producer_that_is_given_up_leaves_no_task(monkeypatch):
    monkeypatch.setattr("producers.sender._CHECK_EVERY", 0.2)
    kafka, before = MemoryBroker(), asyncio.all_tasks()
    sender = Sender(Broker(kafka.address))
    await sender.send(PLACEMENTS, [(None, b"a", [])])
    kafka.stop()

    with pytest.raises(BrokerAway):
        await sender.send(PLACEMENTS, [(None, b"b", [])])

    assert not (await asyncio.wait(asyncio.all_tasks() - before, timeout=30))[1]


async def publish_closed(kafka, *numbers):
    event = {"type": "closed", "request": "a", "reason": "released", "epoch": 1}
    sender = Sender(Broker(kafka.address))
    for seq in numbers:
        await sender.send(PLACEMENTS, [(None, json.dumps(event | {"seq": seq}).encode(), [])])
    await sender.close()


async def test_a_subscriber_finds_a_broker_that_has_moved(monkeypatch):
    """Two brokers with the same log stand for one that comes back at another address."""
    monkeypatch.setattr("consumers.subscriber._RECONNECT_AFTER", 1.0)
    before, after = MemoryBroker(), MemoryBroker()
    await publish_closed(before, 1)
    await publish_closed(after, 1, 2)
    broker = Broker(f"{before.address},{after.address}")
    async with subscribe(broker, TOPICS, from_start=True) as subscriber:
        events = await subscriber.poll(20)
        before.stop()

        async with asyncio.timeout(20):
            events += [await anext(aiter(subscriber))]

    after.stop()
    assert ([each.seq for each in events], subscriber.breaks) == ([1, 2], 0)


async def give_up_a_call(publisher):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(publisher.publish([encode({"type": "renew", "id": "a"})]), 0.05)


async def test_a_lookup_that_failed_with_no_caller_fails_no_later_call(monkeypatch):
    async def fail_late(*_):
        await is_given_up.wait()
        raise BrokerAway

    kafka, before, is_given_up = MemoryBroker(), asyncio.all_tasks(), asyncio.Event()
    publisher = Publisher(Broker(kafka.address), TOPICS)
    with monkeypatch.context() as outage:
        outage.setattr("producers.publisher.ensure_topics", fail_late)
        await give_up_a_call(publisher)
    is_given_up.set()
    await asyncio.wait(asyncio.all_tasks() - before)

    receipts = await publisher.publish([encode({"type": "renew", "id": "b"})])

    await publisher.close()
    kafka.stop()
    assert [each.offsets for each in receipts] == [range(1)]


async def test_closing_ends_a_lookup_and_fails_the_call_that_waits_for_it():
    accepted = []
    silent = await asyncio.start_server(lambda _, line: accepted.append(line), HOST, 0)
    publisher = Publisher(Broker(f"{HOST}:{silent.sockets[0].getsockname()[1]}"), TOPICS)
    before = asyncio.all_tasks()
    call = asyncio.create_task(publisher.publish([encode({"type": "renew", "id": "b"})]))
    await give_up_a_call(publisher)

    await publisher.close()

    with pytest.raises(BrokerAway, match="closed during the call"):
        await call
    for each in (silent, *accepted):
        each.close()
    await asyncio.sleep(0.1)
    assert asyncio.all_tasks() == before


async def test_the_router_looks_again_for_its_topic_after_a_failure(monkeypatch):
    """The agent that made the topic has had its answer, and will not sync again."""
    looks = asyncio.Queue()

    async def partition_count(*_):
        looks.put_nowait(None)
        raise BrokerAway

    monkeypatch.setattr("producers.by_node.partition_count", partition_count)
    router = NodeRouter(Broker(f"{HOST}:{free_port()}"), TOPICS.by_node)
    announcing = asyncio.create_task(router.announce_forever())

    await router.route([(None, b"{}", [("type", b"assigned"), ("node", b"n1")])])

    for _ in range(2):
        await asyncio.wait_for(looks.get(), 10)
    announcing.cancel()
    assert looks.empty()


async def test_sharing_offsets_survives_a_cluster_that_lists_no_broker(monkeypatch):
    """Kafka answers so for a moment after a pause, while its only broker is fenced."""
    kafka, before = MemoryBroker(), asyncio.all_tasks()
    group = GroupOffsets(Broker(kafka.address), "outage")
    monkeypatch.setattr(ClusterMetadata, "brokers", lambda _: set())

    with pytest.raises(BrokerAway, match="cannot serve now"):
        await group.commit({f"{TOPICS.placements}:0": 0})

    kafka.stop()
    assert asyncio.all_tasks() == before


async def test_a_sender_soon_gives_up_a_broker_that_has_moved(monkeypatch):
    monkeypatch.setattr("producers.sender._CHECK_EVERY", 0.2)
    before, after = MemoryBroker(), MemoryBroker()
    sender = Sender(Broker(f"{before.address},{after.address}"))
    await sender.send(PLACEMENTS, [(None, b"a", [])])
    before.stop()

    with pytest.raises(BrokerAway, match="other addresses"):
        await asyncio.wait_for(sender.send(PLACEMENTS, [(None, b"b", [])]), 20)

    assert await sender.send(PLACEMENTS, [(None, b"b", [])]) == [range(1)]
    await sender.close()
    after.stop()


async def test_a_subscriber_that_is_closed_in_an_outage_leaves_no_task():
    kafka, before = MemoryBroker(), asyncio.all_tasks()
    async with subscribe(Broker(kafka.address), TOPICS) as subscriber:
        kafka.stop()
        await subscriber.poll(0.35)

    assert asyncio.all_tasks() == before
