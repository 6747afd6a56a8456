"""The sender, the fetcher and the subscriber, on Apache Kafka."""

import asyncio
import json
import time
from random import Random

import pytest
from aiokafka import TopicPartition
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.produce import ProduceRequest
from confluent_kafka import Producer
from confluent_kafka import TopicPartition as Offset
from confluent_kafka.admin import NewTopic

from consumers.broker import Broker, BrokerAway
from consumers.fetcher import CorruptBatch, open_fetcher
from consumers.subscriber import subscribe
from producers import sender as sending
from producers.encoding import encode
from producers.publisher import Publisher
from producers.sender import Sender
from tests.support.cell import eventually

pytestmark = pytest.mark.usefixtures("apache_kafka")


@pytest.fixture
def at(cell):
    config = {"max.message.bytes": 2**21, "message.timestamp.type": "CreateTime"}
    topic = NewTopic(cell.topics.placements, 12, config=config)
    cell.admin.create_topics([topic])[topic.topic].result()
    return TopicPartition(topic.topic, 0)


@pytest.fixture
async def sender(cell):
    made = Sender(cell.settings.broker)
    yield made
    await made.close()


def records(*values):
    return [(None, value, []) for value in values]


async def stored(cell, *partitions, start=0):
    """In the order in which they are fetched."""
    async with open_fetcher(cell.settings.broker) as fetcher:
        fetcher.assign(partitions)
        ends, found = await fetcher.consumer.end_offsets(partitions), []
        for each in partitions:
            fetcher.seek(each, start)
        while fetcher.offsets != ends:
            found += [record for each in await fetcher.fetch() for record in each.records]
        return found


async def values_in(cell, at):
    return [each.value for each in await stored(cell, at)]


async def test_calls_at_once_share_batches_and_each_learns_its_offsets(cell, at, sender):
    chance = Random(0)
    calls = [
        [f"{i}/{j}".encode().ljust(chance.choice([9, 9, 200_000])) for j in range(1 + i % 7)]
        for i in range(40)
    ]

    receipts = await asyncio.gather(*(sender.send(at, records(*each)) for each in calls))

    values = await values_in(cell, at)
    assert values == [value for each in calls for value in each]
    assert [[values[i] for part in each for i in part] for each in receipts] == calls


async def test_a_batch_whose_reply_is_lost_is_stored_once(cell, at, sender, monkeypatch):
    await sender.send(at, records(b"a"))

    send, lost = AIOKafkaConnection.send, []

    async def lose(connection, reply):
        lost.append(await reply)
        connection.close()
        raise TimeoutError

    def send_once_in_vain(connection, request, **options):
        reply = send(connection, request, **options)
        return lose(connection, reply) if type(request) is ProduceRequest and not lost else reply

    monkeypatch.setattr(AIOKafkaConnection, "send", send_once_in_vain)

    assert await sender.send(at, records(b"b", b"c")) == [range(1, 3)]
    await sender.send(at, records(b"d"))
    assert (len(lost), await values_in(cell, at)) == (1, [b"a", b"b", b"c", b"d"])


async def test_a_call_that_is_given_up_holds_up_no_other(cell, at, sender):
    await sender.send(at, records(b"a"))
    sender.send(at, records(b"b")).cancel()

    assert await sender.send(at, records(b"c")) == [range(2, 3)]


async def test_a_refused_batch_fails_those_behind_it_and_the_next_call_works(cell, at, sender):
    calls = [sender.send(at, records(value)) for value in (b"x" * 3 * 2**20, b"behind")]

    failures = await asyncio.gather(*calls, return_exceptions=True)
    await sender.send(at, records(b"next"))

    assert all(type(each) is BrokerAway and "max.message.bytes" in str(each) for each in failures)
    assert await values_in(cell, at) == [b"next"]


async def test_a_broker_that_falls_silent_is_given_up(cell, at, sender, monkeypatch):
    await sender.send(at, records(b"a"))
    monkeypatch.setattr(sending, "_CHECK_EVERY", 0.1)
    monkeypatch.setattr("consumers.broker.DEADLINE", 0.2)
    monkeypatch.setattr(AIOKafkaConnection, "_handle_frame", lambda *_: None)

    with pytest.raises(BrokerAway, match="does not answer"):
        await sender.send(at, records(b"b"))


async def test_calls_that_wait_for_a_silent_broker_fail_together(cell, monkeypatch):
    accepted = []
    monkeypatch.setattr("consumers.broker.DEADLINE", 0.2)
    server = await asyncio.start_server(lambda _, line: accepted.append(line), "127.0.0.1", 0)
    publisher = Publisher(Broker(f"127.0.0.1:{server.sockets[0].getsockname()[1]}"), cell.topics)
    calls = [publisher.publish([encode({"type": "release", "id": name})]) for name in "abc"]

    failures = await asyncio.gather(*calls, return_exceptions=True)

    assert ([type(each) for each in failures], len(accepted)) == ([BrokerAway] * 3, 1)
    for each in (server, *accepted):
        each.close()


async def test_closing_stops_a_first_call(cell, at, sender):
    call = sender.send(at, records(b"a"))

    await sender.close()

    with pytest.raises(BrokerAway, match="closed during the call"):
        await call


async def test_a_log_that_starts_again_gets_a_new_producer(cell, at, sender, apache_kafka):
    """A wiped Kafka gives the old id to another client, and could drop its batches as repeats."""
    await sender.send(at, records(b"a", b"b", b"c"))
    cell.admin.delete_topics([at.topic], operation_timeout=30)[at.topic].result()
    eventually(lambda: not (apache_kafka.data / f"{at.topic}-0").exists())
    cell.admin.create_topics([NewTopic(at.topic, 1)])[at.topic].exception()

    await sender.send(at, records(b"d"))

    assert await values_in(cell, at) == [b"d", b"d"]


async def test_a_refused_timestamp_names_the_clock(cell, at, sender, monkeypatch):
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 2 * 3600)

    with pytest.raises(BrokerAway, match="set this machine's clock right"):
        await sender.send(at, records(b"a"))


async def test_reading_starts_inside_a_batch(cell, at, sender):
    await sender.send(at, records(b"a", b"b", b"c"))

    assert [each.value for each in await stored(cell, at, start=1)] == [b"b", b"c"]


async def test_records_before_a_corrupt_batch_are_kept(cell, at, sender, apache_kafka):
    for value in (b"a", b"spoilt", b"c"):
        await sender.send(at, records(value))
    (segment,) = (apache_kafka.data / f"{at.topic}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().rindex(b"spoilt"))
        file.write(b"S")

    async with open_fetcher(cell.settings.broker) as fetcher:
        fetcher.assign([at])
        fetcher.seek(at, 0)
        ((_, kept, end),) = await fetcher.fetch(60)
        with pytest.raises(CorruptBatch):
            await fetcher.fetch(60)

    assert ([each.value for each in kept], end) == ([b"a"], 1)


def test_a_sender_outlives_its_event_loop(cell, at):
    sender = Sender(cell.settings.broker)

    async def send():
        return await sender.send(at, records(b"a"))

    receipts = [asyncio.run(send()) for _ in range(2)]

    asyncio.run(sender.close())
    assert receipts == [[range(1)], [range(1, 2)]]


async def test_an_error_that_aiokafka_lacks_is_final(cell, sender):
    topic = NewTopic(cell.topics.placements, 1, config={"cleanup.policy": "compact"})
    cell.admin.create_topics([topic])[topic.topic].result()

    with pytest.raises(BrokerAway, match="not compacted"):
        await sender.send(TopicPartition(topic.topic, 0), records(b"no key"))


async def test_busy_partitions_starve_no_other(cell, at, sender):
    *busy, large = [TopicPartition(at.topic, number) for number in range(12)]
    for each in busy:
        await sender.send(each, records(*[b"x" * 100_000] * 40))
    await sender.send(large, records(b"y" * 1_500_000))

    found = await stored(cell, *busy, large)

    assert len(found) == 441
    assert [each.partition for each in found].index(large.partition) <= 220  # In the first fetch.


@pytest.mark.parametrize("header", [b"plain", b"caf\xe9"])
async def test_only_committed_records_of_interleaved_transactions_are_read(cell, at, header):
    chance, kept = Random(0), []
    producers = {
        Producer(cell.kafka | {"transactional.id": f"{at.topic}-{name}"}): [] for name in "abc"
    }
    for producer in producers:
        producer.init_transactions()
        producer.begin_transaction()

    def end(producer, commits):
        (producer.commit_transaction if commits else producer.abort_transaction)()
        kept.extend(producers[producer] if commits else ())
        producers[producer].clear()
        producer.begin_transaction()

    for number in range(60):
        producer = chance.choice(list(producers))
        producers[producer].append(b"%02d" % number)
        producer.produce(at.topic, producers[producer][-1], partition=0, headers=[(header, b"v")])
        producer.flush()
        if chance.random() < 0.3:
            end(producer, chance.random() < 0.5)
    for producer in producers:
        end(producer, True)
    async with open_fetcher(cell.settings.broker) as fetcher:
        fetcher.assign([at])
        fetcher.seek(at, 0)
        found = []
        while len(found) < len(kept):
            found += [record.value for each in await fetcher.fetch() for record in each.records]

    assert 10 < len(kept) < 50
    assert found == sorted(kept)


async def test_a_subscriber_that_retention_overtakes_goes_on_and_counts_a_break(cell, at, sender):
    def closed(seq):
        event = {"type": "closed", "request": "a", "reason": "released", "epoch": 1, "seq": seq}
        return json.dumps(event).encode()

    await sender.send(at, records(closed(1)))
    async with subscribe(cell.settings.broker, cell.topics) as subscriber:
        # The loop is held up meanwhile, so only the fetch that is under way gets any of these.
        for seq in range(2, 20):
            cell.producer.produce(at.topic, closed(seq), partition=0)
            cell.producer.flush()
        for deletion in cell.admin.delete_records([Offset(at.topic, 0, 18)]).values():
            deletion.result()

        while (events := await subscriber.poll(60)) == [] or events[-1].seq < 19:
            pass

    assert ([each.seq for each in events], subscriber.breaks) == ([19], 1)
