"""Lua's own guards, against an engine that has gone wrong."""

from random import Random

import pytest
from msgspec import structs

from scheduler.events.quantities import to_decimal
from scheduler.specs.claims import Grant
from scheduler.store.audit import Difference, audit, mend
from scheduler.store.commits import Commit
from scheduler.store.errors import Fenced, Refused, StoreAway, UnsafeRedis
from tests.support.cell import allocate, node
from tests.support.rig import TOKEN


def amount(name, thousandths):
    return Grant.of_amount(name, "countable", thousandths)


def item(name, which, share=1000):
    return Grant.of_items(name, "dynamic", (which,), share)


@pytest.fixture
def held(rig):
    gpu = {"kind": "dynamic", "shareable": True, "items": ["g0", "g1"]}
    port = {"kind": "dynamic", "ranges": [[10, 12]]}
    offers = {"cpu": {"kind": "capped-ratio", "capacity": 4}, "disk": "8PiB", "fpga": 9}
    rig.send(
        node(gpu=gpu, port=port, serial={"kind": "static", "items": ["s0"]}, **offers),
        {"type": "pool", "name": "seat", "resource": 2},
        {"type": "pool", "name": "vlan", "resource": ["v1"]},
        {"type": "quota", "tenant": "default", "limits": {"fpga": 2}, "max_instances": 3},
        allocate("a", cpu=3, gpu=0.6, port=1, serial=["s0"], disk=2**53 - 1)
        | {"pools": {"seat": 1, "vlan": 1}},
    )
    return rig.cell.requests["a"].allocations[0]


def forged(rig, held, *changes):
    commit = Commit(rig.batch + 1, b"events")
    fields = [{"index": i, "grants": (), "pools": ()} | each for i, each in enumerate(changes, 1)]
    commit.reserve([], [structs.replace(held, **each) for each in fields])
    commit.write("HSET", "offsets", ["topic:0", "9"])
    return commit


def everything(rig):
    snapshot = rig.run(rig.store.snapshot())
    return snapshot.hashes, snapshot.ledgers


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ([{"grants": (amount("cpu", 1001),)}], "node:n1 cpu would be 4.001 of 4"),
        ([{"grants": (amount("cpu", 600),)}] * 2, "cpu would be 4.2 of 4"),
        ([{"grants": (amount("disk", 2000),)}], "would be 9007199254740993 of 9007199254740992"),
        ([{"grants": (amount("other", 1),)}], "other is not offered"),
        ([{"grants": (item("port", "10"),)}], "item 10 would be given twice"),
        ([{"grants": (item("port", "11"),)}] * 2, "item 11 would be given twice"),
        (
            [{"grants": (item("gpu", "g1"),)}, {"grants": (item("gpu", "g1", 1),)}],
            "g1 would be given",
        ),
        (
            [{"grants": (item("gpu", "g1", 1),)}, {"grants": (item("gpu", "g1"),)}],
            "g1 would be given",
        ),
        ([{"grants": (item("gpu", "g2"),)}], "item g2 is not offered"),
        ([{"grants": (item("serial", "s0"),)}], "item s0 would be given twice"),
        ([{"grants": (item("gpu", "g0", 401),)}], "item g0 would be given twice"),
        ([{"grants": (item("port", "13"),)}], "item 13 is not offered"),
        ([{"grants": (item("port", "011"),)}], "item 011 is not offered"),
        ([{"pools": (amount("seat", 2000),)}], "pool:seat seat would be 3 of 2"),
        ([{"pools": (item("vlan", "v1"),)}], "item v1 would be given twice"),
        (
            [{"grants": (amount("fpga", 3000),)}],
            "tenant:default fpga would be 3, over the quota of 2",
        ),
        ([{}] * 3, "instances would be 4, over the quota of 3"),
        ([{"index": 0}], "a/0 would be placed twice"),
        ([{"index": 1}] * 2, "a/1 would be placed twice"),
    ],
)
def test_a_bad_reservation_is_refused_and_changes_nothing(rig, held, changes, problem):
    before = everything(rig)

    with pytest.raises(Refused, match=problem) as refusal:
        rig.run(rig.store.commit(TOKEN, forged(rig, held, *changes)))

    assert refusal.value.requests == {"a"}
    assert everything(rig) == before


def test_what_fits_exactly_is_committed_once_however_often_it_is_sent(rig, held):
    commit = forged(
        rig, held, {"grants": (amount("cpu", 1000), amount("disk", 1000), item("gpu", "g0", 400))}
    )

    records = set()
    for _ in range(2):
        rig.redis.script_flush()
        records.add(rig.run(rig.store.commit(TOKEN, commit)))

    assert len(records) == 1
    assert rig.redis.hmget(rig.key("node:n1"), "free:cpu", "free:disk") == ["0", "0"]


def test_totals_are_exact_at_every_size(rig):
    chance = Random(0)
    edges = [10**power + step for power in (3, 12, 14, 15) for step in (-1001, -1, 0, 1)]
    for number in range(120):
        whole = 1000 if number % 2 else 1  # Odd numbers are of bytes, which come whole.
        name, most = ("disk", 2**53) if number % 2 else ("cpu", 9 * 10**15)
        sizes = [*(each for each in edges if each > 2**21), chance.randrange(2**21, most // 2)]
        first, second = (chance.choice(sizes) * whole for _ in range(2))
        rig.send(node(**{name: to_decimal(first + second)}))

        for request, size in (("a", first), ("b", second)):
            (placed,) = rig.send(allocate(request, **{name: to_decimal(size)}))
            assert placed["type"] == "placed"
            rig.check()

        assert rig.redis.hget(rig.key("node:n1"), f"free:{name}") == "0"
        rig.send(node(**{name: to_decimal(second)}), {"type": "release", "id": "b"})
        assert rig.redis.hget(rig.key("node:n1"), f"free:{name}") == to_decimal(second - first)
        rig.send({"type": "release", "id": "a"})


def test_a_stale_owner_and_a_wrong_batch_change_nothing(rig, held):
    skipping = forged(rig, held, {})
    skipping.batch += 1
    rig.redis.set(rig.key("lease"), TOKEN)
    assert not rig.run(rig.store.acquire("other/1", "other/", "b"))
    rig.redis.delete(rig.key("lease"))
    assert rig.run(rig.store.acquire("other/1", "other/", "b"))
    before = everything(rig)

    for call in (
        rig.store.commit(TOKEN, forged(rig, held, {})),
        rig.store.commit("other/1", skipping),
        rig.store.trim(TOKEN, 9, 9),
        rig.store.renew(TOKEN),
    ):
        with pytest.raises(Fenced):
            rig.run(call)

    assert everything(rig) == before


def test_full_memory_refuses_a_commit_whole_and_keeps_the_lease(rig, held):
    before = everything(rig)
    rig.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(StoreAway, match="out of memory"):
            rig.run(rig.store.commit(TOKEN, forged(rig, held, {})))
        assert rig.run(rig.store.renew(TOKEN)) == rig.batch
        assert everything(rig) == before
    finally:
        rig.redis.config_set("maxmemory", 0)


def test_a_policy_that_evicts_state_is_refused_and_other_risks_are_warned_of(rig):
    try:
        rig.redis.config_set("maxmemory-policy", "allkeys-lru")
        with pytest.raises(UnsafeRedis, match="noeviction"):
            rig.run(rig.store.check_settings())
        rig.redis.config_set("maxmemory-policy", "volatile-lru")
        eviction, persistence = rig.run(rig.store.check_settings())
    finally:
        rig.redis.config_set("maxmemory-policy", "noeviction")

    assert "noeviction" in eviction
    assert "appendonly" in persistence


@pytest.mark.parametrize("key", ["allocations", "node:n1", "pool:seat", "requests"])
def test_a_commit_does_not_make_a_lost_key_again(rig, held, key):
    rig.redis.delete(rig.key(key))

    with pytest.raises(Fenced, match="lost keys"):
        rig.send({"type": "release", "id": "a"})

    assert not rig.redis.exists(rig.key(key))


def test_a_link_is_guarded_by_its_own_total_which_check_recomputes(rig):
    to = [{"site": "a/b", "bandwidth_mbps": 1000}]
    network = {"network": [{"to": {"site": "a/b"}, "reserve_mbps": 400}]}
    rig.send(node(), {"type": "links", "from": {"node": "n1"}, "to": to}, allocate("a") | network)
    rig.redis.hset(rig.key(key := "link:node/n1/site/a%2Fb"), "used:mbps", "700")

    with pytest.raises(Refused, match="mbps would be 1100 of 1000"):
        rig.send(allocate("b") | network)

    assert audit(rig.snapshot())[1] == [Difference(key, "used:mbps", "differs", "700", "400")]
    assert rig.run(mend(rig.store)) == []
