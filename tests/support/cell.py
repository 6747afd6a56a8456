"""A cell on real servers, as its users see it: librdkafka, Redis, and the command line."""

import asyncio
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from redis import Redis

from allot import Client, SyncClient
from allot.agent import strays
from allot.local import stack
from producers.encoding import key_of
from scheduler.events.inbound import STREAM_OF, TYPES

ROOT = Path(__file__).parents[2]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def whole_lines(path):
    """The lines of a file that is still being written. A reader can see part of one write."""
    return path.read_text().split("\n")[:-1] if path.exists() else []


class LiveCell:
    def __init__(self, settings, folder, variables=None):
        self.settings, self.folder, self.variables = settings, folder, variables or {}
        self.topics, self.prefix = settings.topics, f"allot:{{{settings.cell}}}:"
        self.processes, self.records, self.events = [], [], []
        self.kafka = {"bootstrap.servers": settings.kafka, "log_level": 0}
        self.kafka |= {"reconnect.backoff.max.ms": 200, "topic.metadata.refresh.interval.ms": 1000}
        self._seen, self._logged, self._has_replica = 0, 0, False

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        for process in reversed(self.processes):
            process.stop()
            print(f"--- {process.name}\n{process.output[-4000:]}")
        for folder in set(strays.folders().values()):  # Work outlives its agent.
            if folder.is_relative_to(self.folder.resolve()):
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(asyncio.run, strays.stop(folder)).result()
        for name in ("consumer", "_commits", "redis"):
            if name in vars(self):
                getattr(self, name).close()
        for name in ("producer", "admin"):
            vars(self).pop(name, None)

    @cached_property
    def redis(self):
        return Redis.from_url(self.settings.redis, decode_responses=True)

    @cached_property
    def producer(self):
        options = {"enable.idempotence": True, "linger.ms": 0, "message.max.bytes": 2**21}
        options |= {"partitioner": "murmur2_random"}
        return Producer(self.kafka | options)

    @cached_property
    def admin(self):
        return AdminClient(self.kafka)

    @cached_property
    def consumer(self):
        options = {"group.id": "test", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
        consumer = Consumer(self.kafka | options | {"auto.offset.reset": "earliest"})
        consumer.assign([TopicPartition(self.topics.placements, 0, OFFSET_BEGINNING)])
        return consumer

    @cached_property
    def _commits(self):
        options = {"group.id": "test", "enable.auto.commit": False, "auto.offset.reset": "earliest"}
        consumer = Consumer(self.kafka | options)
        consumer.assign([TopicPartition(self.topics.commits, 0, OFFSET_BEGINNING)])
        return consumer

    def client(self, **options):
        return Client(self.settings.kafka, self.settings.redis, self.settings.cell, **options)

    def sync_client(self):
        return SyncClient(self.settings.kafka, self.settings.redis, self.settings.cell)

    def variables_for(self, command):
        return self.variables

    def start(self, *arguments):
        log = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        process = stack.allot_process(self.settings, log, *arguments)
        process.env |= self.variables_for(arguments[0])
        self.processes.append(process)
        process.start()
        return process

    def serve(self, *flags, until='"leading"'):
        self._has_replica |= "--http" in flags
        scheduler = self.start("serve", *flags)
        scheduler.wait_for(lambda: until in scheduler.output)
        return scheduler

    def run(self, *arguments, code=0, stdin=None):
        done = subprocess.run(
            [sys.executable, "-m", "allot", *map(str, arguments)],
            env=stack.environment(self.settings) | self.variables_for(arguments[0]),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + (done.stderr if code else "")

    def json(self, *arguments, code=0):
        return json.JSONDecoder().raw_decode(self.run(*arguments, "--json", code=code))[0]

    def produce(self, *events):
        for event in events:
            topic = self.topics.inputs[STREAM_OF[TYPES[event["type"]]]]
            self.producer.produce(topic, json.dumps(event), key=key_of(event))

    def send(self, *events):
        self.produce(*events)
        assert self.producer.flush(60) == 0

    def send_as(self, tenant, *events):
        """Sends events on the tenant's topic, which must exist."""
        # A new producer, so that it remembers no topic that was deleted since.
        producer = Producer(self.kafka)
        for event in events:
            producer.produce(self.topics.of_tenant(tenant), json.dumps(event), key=event["id"])
        assert producer.flush(60) == 0

    def add_tenant_topics(self, *tenants, partitions=1):
        config = {"max.message.bytes": 2**21}
        wanted = [NewTopic(self.topics.of_tenant(t), partitions, config=config) for t in tenants]
        for made in self.admin.create_topics(wanted).values():
            made.result()

    def apply(self, *events):
        """Sends events, and waits until they are committed and any replica can read that commit."""
        self.send(*events)
        for topic in self.topics.inputs.values():
            for number in self.admin.list_topics(topic, timeout=30).topics[topic].partitions:
                end = self.consumer.get_watermark_offsets(TopicPartition(topic, number), 30)[1]
                eventually(lambda key=f"{topic}:{number}", end=end: self.offset(key) >= end)
        if self._has_replica:
            self.await_log()

    def await_log(self):
        """Waits until the commit log has all that Redis has now. Redis gets each commit first."""
        batch = int(self.field("meta", "batch") or 0)

        def has_batch():
            for record in self._commits.consume(5000, 0):
                if not record.error():
                    head = json.loads(dict(record.headers())["frame"])["head"]
                    self._logged = head["version"]["batch"] if head else 0
            return self._logged >= batch

        eventually(has_batch)

    def delete_records(self, topic, before=-1):
        """Deletes the records before an offset, as retention does. By default it deletes all."""
        (deletion,) = self.admin.delete_records([TopicPartition(topic, 0, before)]).values()
        deletion.result()

    def forget_topics(self):
        """Starts afresh, once the topics have been deleted."""
        if consumer := vars(self).pop("consumer", None):
            consumer.close()
        vars(self).pop("producer", None)
        self.records, self.events, self._seen = [], [], 0

    def read(self, topic):
        """All the records that a topic has now."""
        options = {"group.id": "test", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
        consumer, found = Consumer(self.kafka | options), []
        left = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in left])
        while left:
            if (record := consumer.poll(60)).error():
                left.discard(record.partition())
            else:
                found.append(record)
        consumer.close()
        return found

    def offset(self, key):
        return int(self.field("offsets", key) or 0)

    def field(self, key, name):
        return self.redis.hget(self.prefix + key, name)

    def poll(self, seconds=0.02):
        """Reads and returns the new records, including repeats. `events` gets each event once."""
        fresh = [each for each in self.consumer.consume(5000, seconds) if not each.error()]
        self.records += fresh
        for record in fresh:
            event, last = json.loads(record.value()), self.events[-1] if self.events else None
            if not last or (event["epoch"], event["seq"]) > (last["epoch"], last["seq"]):
                self.events.append(event)
        return fresh

    def expect(self, kind, request=None, **fields):
        """The next event that has these fields."""
        wanted = {"type": kind} | ({"request": request} if request else {}) | fields

        def find():
            self.poll()
            while self._seen < len(self.events):
                self._seen += 1
                if wanted.items() <= self.events[self._seen - 1].items():
                    return self.events[self._seen - 1]
            return None

        return eventually(find)


def node(name="n1", **resources):
    return {"type": "node", "id": name, "resources": resources}


def allocate(name, **resources):
    return {"type": "allocate", "id": name, "resources": resources}
