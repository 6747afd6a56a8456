"""A read in slices is of one commit, whatever is committed between them."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from hypothesis import settings
from redis import Redis

from scheduler.store import journal, scan, slices
from scheduler.store.audit import audit, mend
from scheduler.store.commits import Commit
from scheduler.store.errors import StoreAway
from scheduler.store.keys import HASHES, LEDGER_INDEXES
from scheduler.store.line import Line
from scheduler.store.store import Store
from tests.support.cell import ROOT, allocate, node
from tests.support.chance import Chance
from tests.support.rig import TOKEN, RedisRig

MIB = 2**20


class Reader:
    """Reads the rig's cell, and has `between` run before each of its round trips."""

    def __init__(self, rig, url, monkeypatch):
        self.rig, self.url, self.between = rig, url, lambda commands: None
        self.trips = []  # The commands and replies of each.
        ask = Line.ask

        async def interrupted(line, commands):
            with ThreadPoolExecutor(1) as thread:  # The rig runs an event loop of its own.
                thread.submit(self.between, commands).result()
            self.trips.append((commands, replies := await ask(line, commands)))
            return replies

        monkeypatch.setattr(Line, "ask", interrupted)

    def run(self, use):
        async def main():
            store = Store(self.url, re.search("{(.*)}", self.rig.store.prefix)[1])
            try:
                return await use(store)
            finally:
                await store.close()

        self.trips.clear()
        return asyncio.run(main())

    def read(self):
        return self.run(lambda store: store.snapshot(outbox=False, also=["outcomes"]))

    @property
    def commands(self):
        return {command[0] for commands, _ in self.trips for command in commands}

    @property
    def attempts(self):
        return sum(len(commands) == 1 and "format" in commands[0] for commands, _ in self.trips)


class RecordingRig(RedisRig):
    """Keeps what Redis held after each commit, as plain commands read it."""

    def __init__(self, url):
        super().__init__(url)
        self.raw, self.history = Redis.from_url(url), {}

    def commit(self, commit):
        super().commit(commit)
        self.history[commit.batch] = self.contents()

    def contents(self):
        ledgers = {
            (kind, name): self.raw.hgetall(self.key(f"{kind}:{name}"))
            for kind, index in LEDGER_INDEXES.items()
            for name in self.redis.smembers(self.key(index))
        }
        return {key: self.raw.hgetall(self.key(key)) for key in HASHES}, ledgers

    def assert_is_of_one_commit(self, found):
        assert (found.hashes, found.ledgers) == self.history[found.counter("batch")]
        assert audit(found)[1] == []


@pytest.fixture
def rig(redis_server):
    with RecordingRig(redis_server.url) as made, made.raw:
        yield made


@pytest.fixture
def reader(rig, redis_server, monkeypatch):
    return Reader(rig, redis_server.url, monkeypatch)


@pytest.fixture
def thin_slices(rig, monkeypatch):
    """Redis returns a compact key whole, so none may be compact."""
    for module in (scan, journal):
        monkeypatch.setattr(module, "SLICE_BYTES", 600)
    monkeypatch.setattr(slices, "_DOCUMENTS", 1)
    monkeypatch.setattr(slices, "_LEDGER_FIELDS", 4)
    before = rig.redis.config_get("*-max-listpack-entries")
    for name in before:
        rig.redis.config_set(name, 0)
    yield
    for name, value in before.items():
        rig.redis.config_set(name, value)


def as_documented_reader(reader):
    (rule,) = re.findall(r"(?m)^ACL SETUSER reader .*", (ROOT / "docs/deployment.md").read_text())
    rule = rule.replace("allot:{default}:", reader.rig.store.prefix)
    reader.rig.redis.execute_command(*rule.split())
    reader.url = reader.url.replace("://", "://reader:PASSWORD@")


def is_slice(commands):
    return "format" in commands[-1] and len(commands) > 1


def commit_bytes(rig, size):
    """A commit that leaves the cell no larger than one field of this size."""
    commit = Commit(rig.batch + 1)
    commit.write("HSET", "marks", ["filler", (f"{rig.batch} é" * size)[:size]])
    RedisRig.commit(rig, commit)
    rig.batch += 1


@pytest.mark.parametrize("seed", range(settings().max_examples // 12))
@pytest.mark.usefixtures("thin_slices")
def test_a_read_is_of_one_commit_whatever_comes_between_its_slices(rig, reader, seed):
    random = Random(seed)
    chance = Chance(random, rare=2)

    def event():
        if random.random() < 0.2:
            return chance.allocate(name := f"t{random.randrange(8)}") | {"tenant": name}
        if random.random() < 0.1:
            return {"type": "release", "id": f"t{random.randrange(8)}"}
        return chance.event(list(rig.cell.allocations))

    def step(commands=None):
        if commands is None or is_slice(commands) or random.random() < 0.2:
            rig.now += random.choice([0, 0, 1, 8])
            rig.send(*(event() for _ in range(random.randint(1, 3))))

    for _ in range(30):
        step()
    if seed % 2:
        as_documented_reader(reader)
    reader.between = step
    for _ in range(2):
        before, found = rig.batch, reader.read()

        rig.assert_is_of_one_commit(found)
        assert found.counter("batch") > before
        assert found.may_scan == (seed % 2 == 0)
        assert reader.attempts == 1
        assert "MULTI" not in reader.commands


@pytest.mark.parametrize("grows", [True, False])
def test_keys_may_be_rehashed_while_they_are_scanned(rig, reader, grows):
    names = iter(range(10**6))
    rig.send(node(cpu=10**6), *(allocate(f"r{i}", cpu=1) for i in range(50 if grows else 1500)))

    def change(commands):
        if commands[0][0] == "HSCAN" and commands[0][2] != 0 and len(rig.history) < 8:
            more = [allocate(f"n{next(names)}", cpu=1) for _ in range(200)]
            fewer = [{"type": "release", "id": each} for each in list(rig.cell.requests)[20:420]]
            rig.send(*(more if grows else fewer))

    reader.between = change

    rig.assert_is_of_one_commit(reader.read())


def test_no_reply_is_large_though_values_ledgers_and_commits_are(rig, reader):
    meta = {"meta": {"notes": "x" * 4000}}
    ports = {"kind": "dynamic", "ranges": [[1, 40_000]]}
    rig.send(
        node(cpu=10**6, port=ports),
        *(node(f"m{i}", gpu=[f"{i}-{'g' * 200}-{n}" for n in range(500)]) for i in range(40)),
        *(allocate(f"r{i}", cpu=1) | meta for i in range(1500)),
        allocate("ports", port=1000) | {"count": 40},
    )
    rig.redis.hset(rig.key("outbox"), "1", "x" * 8 * MIB)
    large = [allocate("large", cpu=1) | meta | {"count": 2000}]
    reader.between = lambda commands: is_slice(commands) and large and rig.send(large.pop())

    found = reader.read()

    def weight(reply):
        return sum(map(weight, reply)) if isinstance(reply, list) else len(reply or b"") + 64

    assert max(weight(replies) for _, replies in reader.trips) < 3 * MIB
    assert len(found.hashes["allocations"]) == 3540
    assert found.outbox == []
    assert audit(found)[1] == []


def test_a_reader_that_falls_behind_the_journal_begins_again(rig, reader):
    rig.send(node(cpu=4), allocate("a", cpu=1))

    def burst(commands):
        if commands[0][:2] == ("SSCAN", rig.key("pools")) and "a" in rig.cell.requests:
            rig.send({"type": "release", "id": "a"})
            for _ in range(3):
                commit_bytes(rig, 12 * MIB)

    reader.between = burst
    found = reader.read()

    assert reader.attempts == 2
    assert (found.hashes, found.ledgers) == rig.contents()


def test_a_reader_that_never_keeps_up_says_so_and_blocks_nothing(rig, reader):
    def unrecorded(_):
        commit_bytes(rig, 1)
        rig.redis.delete(rig.key("journal"))

    reader.between = unrecorded

    with pytest.raises(StoreAway, match="changes faster than it can be read"):
        reader.read()
    assert "MULTI" not in reader.commands


def test_a_read_begins_again_under_a_new_owner(rig, reader):
    rig.send(node(cpu=4))

    def take_over(commands):
        if commands[0][0] == "SSCAN":
            rig.run(rig.store.acquire("rig/2", "rig/", "a"))

    reader.between = take_over

    assert reader.read().hashes["meta"][b"owner"] == b"rig/2"
    assert reader.attempts == 2


def test_a_broken_connection_ends_the_read(rig, reader):
    reader.between = lambda commands: (
        is_slice(commands) and rig.raw.client_kill_filter(user="reader")
    )
    as_documented_reader(reader)

    with pytest.raises(StoreAway):
        reader.read()


def test_the_journal_is_bounded_and_goes_when_the_cell_is_idle(rig):
    def held():
        fields = rig.raw.hgetall(rig.key("journal"))
        parts = [value for name, value in fields.items() if b":" in name]
        assert sum(map(len, parts)) == int(fields[b"bytes"])
        assert max(map(len, parts)) <= MIB
        return sum(name.isdigit() for name in fields)

    for size, times, kept in ((1, 4100, 4096), (9 * MIB, 4, 3), (33 * MIB, 1, 1), (1, 1, 1)):
        for _ in range(times):
            commit_bytes(rig, size)
        assert held() == kept

    for _ in range(10):
        assert held() == 1
        rig.run(rig.store.renew(TOKEN))
    assert not rig.redis.exists(rig.key("journal"))


@pytest.mark.parametrize("field", ["first", "last", "bytes"])
def test_a_damaged_journal_stops_no_commit(rig, field):
    rig.send(node(cpu=4))
    rig.redis.hset(rig.key("journal"), field, "junk")

    rig.send(allocate("a", cpu=1))

    assert rig.redis.hmget(rig.key("journal"), "first", "last") == ["2", "2"]


def test_a_repair_does_not_list_a_node_that_left_meanwhile(rig, reader, monkeypatch):
    rig.send(node(cpu=4))
    rig.redis.hset(rig.key("node:n1"), "free:cpu", "0")
    correct = Store.correct

    async def late(store, *arguments):
        await asyncio.to_thread(rig.send, {"type": "remove_node", "id": "n1"})
        await correct(store, *arguments)
        assert not rig.redis.exists(rig.key("nodes"))

    monkeypatch.setattr(Store, "correct", late)

    assert reader.run(mend) == []


@pytest.mark.parametrize("wrong", ["3.5", "900"])
def test_a_total_that_keeps_moving_is_repaired(rig, reader, monkeypatch, wrong):
    rig.send(node(cpu=1000), allocate("a", cpu=10))
    rig.redis.hset(rig.key("tenant:default"), mapping={"used:cpu": wrong, "instances": 7})
    take = Store.snapshot

    async def outdated(store, outbox):
        found = await take(store, outbox)
        await asyncio.to_thread(rig.send, allocate(f"r{rig.batch}", cpu=1))
        return found

    with monkeypatch.context() as patch:
        patch.setattr(Store, "snapshot", outdated)
        assert reader.run(mend) == []
    rig.check()
