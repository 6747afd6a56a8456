"""Kafka and Redis as plain data. This Redis fences old leaders, but does not check capacity."""

import asyncio
import json
from collections import defaultdict
from typing import NamedTuple

import msgspec

from allot.server.commit_log.records import Record
from consumers.partitioning import partition_for
from consumers.subscriber import Tail
from scheduler.events.inbound import STREAM_OF, TYPES
from scheduler.store import sizes
from scheduler.store.errors import Fenced
from scheduler.store.journal import join_record
from scheduler.store.keys import FORMAT
from scheduler.store.store import LEASE_SECONDS
from tests.simulation.clock import now
from tests.support.memory_store import MemoryStore


class StoredRecord(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    value: bytes
    headers: tuple = ()


class at_once:  # noqa: N801 (It is used like a function.)
    """A server whose calls are awaited, and neither fail nor take time."""

    def __init__(self, server):
        self._server = server

    def __getattr__(self, name):
        async def call(*arguments, **options):
            return getattr(self._server, name)(*arguments, **options)

        return call


class CommitLog:
    def __init__(self):
        self.records, self.first = [], 0

    def span(self):
        return range(self.first, len(self.records))

    def read(self, start):
        return self.records[max(start, self.first) : start + 50], start + 50

    def append(self, header, value):
        self.records.append(Record(len(self.records), header, value))
        return len(self.records) - 1

    def delete_before(self, offset):
        self.first = min(max(self.first, offset), len(self.records))

    def lose_tail(self, count):
        del self.records[max(len(self.records) - count, self.first) :]


class Kafka:
    def __init__(self, checker):
        self.away_until = 0.0
        names = ("config:0", "nodes:0", "requests:0", "requests:1")
        names += ("requests.ml:0", "requests.guest:0")
        self.partitions = {f"allot.sim.{name}": [] for name in names}
        self.placements, self.checker = [], checker
        self.commits = CommitLog()
        self.grown = asyncio.Event()

    def produce(self, event, tenant=None):
        """Appends an event to its input topic, or to the topic of `tenant` if one is given."""
        stream = f"requests.{tenant}" if tenant else STREAM_OF[TYPES[event["type"]]]
        number = partition_for(event["id"].encode(), 2) if stream == "requests" else 0
        records = self.partitions[f"allot.sim.{stream}:{number}"]
        value = json.dumps(event).encode()
        records.append(StoredRecord(f"allot.sim.{stream}", number, len(records), 0, value))
        self.grown.set()
        self.grown = asyncio.Event()

    def publish(self, records):
        for _, value, _ in records:
            self.placements.append(value)
            self.checker.read(value)
        return len(self.placements)

    def tail(self, since):
        events = map(json.loads, self.placements[max(since - 1, 0) :])
        last = max(((event["epoch"], event["seq"]) for event in events), default=(0, 0))
        return Tail(last, 0, len(self.placements))


class Redis(MemoryStore):
    def __init__(self):
        super().__init__()
        self.away_until, self.lease, self.journal = 0.0, ("", 0.0), {}
        self.after_commit = len
        self.replicate()

    def replicate(self):
        hashes = {key: dict(fields) for key, fields in self.hashes.items()}
        self._replica = (hashes, self.lease, dict(self.journal))

    def fail_over(self):
        """Loses whatever the replica had not been sent."""
        hashes, self.lease, self.journal = self._replica
        self.hashes = defaultdict(dict, hashes)
        self.replicate()

    def empty(self):
        self._replica = ({}, ("", 0.0), {})
        self.fail_over()

    def acquire(self, token, scheduler, incarnation):
        if self.lease[1] > now() and not self.lease[0].startswith(scheduler):
            return False
        first = {"format": str(FORMAT), "incarnation": incarnation, "epoch": "1", "batch": "0"}
        self.hashes["meta"] = (self.hashes["meta"] or first | {"sizes": "{}"}) | {"owner": token}
        self.renew(token)
        return True

    def renew(self, token, seconds=LEASE_SECONDS):
        batch = self._fence(token)
        self.lease = (token, now() + seconds)
        return batch

    def note(self, token, fields):
        self._fence(token)
        self.hashes["meta"] = {k: v for k, v in (self.hashes["meta"] | fields).items() if v}

    def fields(self, key, names):
        return [value and value.encode() for value in map(self.hashes[key].get, names)]

    def lengths(self, names):
        return [len(self.hashes.get(name, ())) for name in names]

    def await_replicas(self, token, batch, _):
        if self.renew(token) < batch:
            raise Fenced("lost")
        self.replicate()

    def commit(self, token, commit):
        if (stored := self._fence(token)) == commit.batch:
            if commit.batch not in self.journal:
                raise Fenced("no record")
            return self.journal[commit.batch]
        if stored != commit.batch - 1:
            raise Fenced("wrong batch")
        saved = self.apply(commit)
        counted = self.hashes["meta"]["sizes"] = json.dumps(sizes.count(self.snapshot(True)))
        keys, plan = commit.pack()
        outcome = msgspec.msgpack.encode((keys, saved, ["sizes", counted]))
        self.journal[commit.batch] = join_record(plan, outcome)
        self.after_commit(self.hashes)
        return self.journal[commit.batch]

    def records(self, first, last):
        found = [self.journal.get(batch) for batch in range(first, last + 1)]
        return None if None in found else found

    def key_names(self):
        return list(self.hashes)

    def restore(self, token, step, writes, is_last):
        self._fence(token)
        if step > 1 and self.hashes["meta"].get("restoring") != str(step - 1):
            raise Fenced("wrong step")
        self.journal = {}
        for write in writes:
            self.write(*write)
        self.hashes["meta"] |= {"owner": token, "restoring": str(step)}
        if is_last:
            del self.hashes["meta"]["restoring"]

    def trim(self, token, batch, offset):
        self._fence(token)
        self.hashes["outbox"] = {k: v for k, v in self.hashes["outbox"].items() if int(k) > batch}
        self.hashes["meta"]["published_offset"] = str(offset)

    def _fence(self, token):
        if self.hashes["meta"].get("owner") != token:
            raise Fenced("not the owner")
        return int(self.hashes["meta"]["batch"])
