"""The engine, driven synchronously, with every step committed to a store and checked."""

import asyncio
import json
import secrets
from typing import NamedTuple

from redis import Redis

from producers.relay import OutboxBatch
from scheduler.engine.engine import Engine
from scheduler.events import outbound
from scheduler.events.inbound import STREAM_OF, TYPES, TYPES_BY_STREAM
from scheduler.specs.commands import decode
from scheduler.store import ledgers
from scheduler.store.audit import audit
from scheduler.store.commits import commit_of
from scheduler.store.keys import HISTORY
from scheduler.store.restore import restore
from scheduler.store.snapshot import of_keys
from scheduler.store.store import Store
from scheduler.store.usage import day_keys
from tests.support.memory_store import MemoryStore
from tests.support.state import picture, validate

START = 1_767_607_200.0  # 2026-01-05T10:00:00Z
TOKEN = "rig/1"
# A cell's hashes and sets by name, in one reply. A check follows each step, and the dozens of round
# trips of `Store.snapshot` would take as long as the step.
READ_KEYS = """
local prefix, found = ARGV[1], {}
for _, key in ipairs(redis.call("KEYS", prefix .. "*")) do
  local name, kind, fields = key:sub(#prefix + 1), redis.call("TYPE", key).ok, {}
  if kind == "set" then
    for _, member in ipairs(redis.call("SMEMBERS", key)) do fields[member] = "" end
  elseif kind == "hash" and name ~= "journal" and name ~= "outbox" then
    local flat = redis.call("HGETALL", key)
    for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  end
  if next(fields) then found[name] = fields end
end
return cjson.encode(found)
"""


class Origin(NamedTuple):
    topic: str
    partition: int
    offset: int


def inputs_of(events):
    """Decodes events, and orders them by stream as the service loop does with a batch."""
    streams = [STREAM_OF[TYPES[event["type"]]] for event in events]
    return [
        (decode(json.dumps(event).encode(), stream), Origin(stream, 0, offset))
        for wanted in TYPES_BY_STREAM
        for offset, (event, stream) in enumerate(zip(events, streams, strict=True))
        if stream == wanted
    ]


class Rig:
    """Commits to a store in memory, so it needs no server."""

    def __init__(self, options=None):
        self.now, self.options = START, options
        self.memory = MemoryStore()
        self.reload()

    @property
    def cell(self):
        return self.engine.cell

    def reload(self):
        snapshot = self.snapshot()
        cell, damage = restore(snapshot)
        assert damage == []
        self.batch = snapshot.counter("batch")
        self.engine = Engine(cell, self.now, self.options)

    def send(self, *events):
        """Returns what is published until the engine rests, as JSON values."""
        published = self.step(inputs_of(events))
        for _ in range(10_000):
            if not self.engine.has_work:
                return published
            published += self.step([])
        raise AssertionError("the engine never rests")

    def wait(self, seconds, tick=0.5):
        published, end = [], self.now + seconds
        while self.now < end:
            due = max(self.engine.next_due, self.now + tick)
            self.now = min(self.now + max(tick, seconds / 200), due, end)
            published += self.send()
        return published

    def check(self):
        """The cell in memory is consistent, and is what the store holds."""
        validate(self.cell)
        stored, in_memory = picture(self.stored_cell()), picture(self.cell)
        for part in in_memory:
            assert stored[part] == in_memory[part], (part, stored[part], in_memory[part])

    def snapshot(self):
        return self.memory.snapshot()

    def stored_cell(self):
        return restore(self.snapshot())[0]

    def field(self, key, name):
        """A field of a stored hash.

        A ledger's fields are computed here, since only the Lua scripts keep a ledger's totals.
        """
        if ":" not in key:
            return self.memory.hashes[key].get(name)
        cell, ledger = self.stored_cell(), tuple(key.split(":", 1))
        definition = ledgers.definition(cell, ledger)
        return None if definition is None else (definition | ledgers.totals(cell, ledger)).get(name)

    def commit(self, commit):
        self.memory.apply(commit)

    def step(self, inputs):
        changes = self.engine.step(inputs, self.now)
        if changes:
            outbox = OutboxBatch.of_events(self.batch + 1, changes.events, None)
            assert not outbox.lines or OutboxBatch.of_lines(outbox.number, outbox.lines) == outbox
            self.commit(commit_of(self.cell, changes, self.batch + 1, b"", {}))
            self.batch += 1
        return [json.loads(outbound.encode(event)) for event in changes.events]


class RedisRig(Rig):
    """Commits through the Lua scripts to a real Redis, whose totals `check` also audits."""

    def __init__(self, url, options=None):
        self.redis = Redis.from_url(url, decode_responses=True)
        self._runner = asyncio.Runner()
        self.store = Store(url, secrets.token_hex(4))
        self.run(self.store.acquire(TOKEN, "rig/", "a"))
        super().__init__(options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.redis.delete(*self.redis.keys(self.store.prefix + "*"))
        self.redis.close()
        self.run(self.store.close())
        self._runner.close()

    def run(self, call):
        return self._runner.run(call)

    def key(self, name):
        return self.store.prefix + name

    def snapshot(self):
        return self.run(self.store.snapshot())

    def stored_cell(self):
        found = json.loads(self.redis.eval(READ_KEYS, 0, self.store.prefix))
        keys = {
            name: {field.encode(): value.encode() for field, value in fields.items()}
            for name, fields in found.items()
        }
        days = day_keys(found["meta"].get("history"))
        cell, differences = audit(of_keys(keys, ["outcomes", *HISTORY, *days]))
        assert differences == []
        return cell

    def field(self, key, name):
        return self.redis.hget(self.key(key), name)

    def commit(self, commit):
        self.run(self.store.commit(TOKEN, commit))
