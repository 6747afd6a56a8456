"""Shares by size fill an item or a quota to the byte, in the engine and in Redis."""

import json
from itertools import pairwise
from random import Random

import pytest
from msgspec import structs

from allot.web import api
from scheduler.events import outbound
from scheduler.model.options import EngineOptions
from scheduler.specs.claims import Grant
from scheduler.store.audit import audit, mend
from scheduler.store.commits import Commit
from scheduler.store.errors import Refused
from tests.support.cell import allocate, node
from tests.support.chance import NODES, FairChance
from tests.support.rig import TOKEN

GIB = 2**30
LIMITS = {
    "item": {},
    "quota": {"limits": {"gpu": 1}},
    "scoped limit": {
        "scoped_limits": [
            {"resource": "gpu", "where": [{"label": "item.id", "op": "exists"}], "limit": 1}
        ]
    },
    "guarantee": {"guaranteed": {"gpu": 1}},
}


def cards(capacity, count=1):
    items = [{"id": f"g{number}", "capacity": capacity} for number in range(count)]
    return {"kind": "dynamic", "shareable": True, "items": items}


def quota(tenant="default", **fields):
    return {"type": "quota", "tenant": tenant} | fields


def placed(published):
    return [each["request"] for each in published if each["type"] == "placed"]


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("seed", range(6))
def test_any_sizes_fill_it_and_one_byte_more_waits(rig, limit, seed):
    random = Random(seed)
    capacity = random.choice([24 * GIB, 80 * 10**9 + 7, 2**53 - 1])
    fraction = random.choice([0, 0.25, 0.333])
    left = capacity * round(1000 * (1 - fraction)) // 1000
    cuts = sorted({0, 1, left - 1, left, *random.sample(range(left), random.randint(1, 12))})
    sizes = [high - low for low, high in pairwise(cuts)]
    # With a second item, only the limit can be in the way.
    rig.send(node(gpu=cards(capacity, 1 if limit == "item" else 2)), quota(**LIMITS[limit]))
    terms = {"strategy": random.choice(["pack", "spread", "tight"])}
    if limit == "guarantee":
        terms["preemptible"] = False
        rig.send(quota("other", guaranteed={"gpu": 1}))

    def ask(name, size):
        return placed(rig.send(allocate(name, gpu={"amount": size}) | terms))

    if fraction:
        assert placed(rig.send(allocate("fraction", gpu=fraction) | terms)) == ["fraction"]
    for number, size in enumerate(sizes[:-1]):
        assert ask(f"r{number}", size) == [f"r{number}"]
    rig.reload()
    assert ask("last", sizes[-1] + 1) == []
    assert ask("last", sizes[-1]) == ["last"]
    assert ask("byte", 1) == []
    rig.check()
    assert placed(rig.send({"type": "release", "id": "r0"})) == ["byte"]
    rig.check()
    rig.send(*[{"type": "release", "id": name} for name in list(rig.cell.requests)])
    assert rig.field("tenant:default", "used:gpu") is None
    rig.check()


@pytest.fixture
def thirds(rig):
    """Two thirds of g0 are held, under a quota of 1."""
    rig.send(node(gpu=cards(24 * GIB, 2)), quota(limits={"gpu": 1}, guaranteed={"gpu": 1}))
    rig.send(allocate("a", gpu={"amount": 8 * GIB}) | {"count": 2})
    return rig.cell.requests["a"].allocations[0]


def forged(rig, held, item, size):
    grant = Grant.of_items("gpu", "dynamic", (item,)).of_size(size * 1000, 24 * GIB * 1000)
    commit = Commit(rig.batch + 1, b"events")
    commit.reserve([], [structs.replace(held, index=2, grants=(grant,))])
    return commit


@pytest.mark.parametrize(
    ("item", "problem"), [("g0", "item g0 would be given twice"), ("g1", "over the quota of 1")]
)
def test_lua_refuses_one_byte_more(rig, thirds, item, problem):
    with pytest.raises(Refused, match=problem):
        rig.run(rig.store.commit(TOKEN, forged(rig, thirds, item, 8 * GIB + 1)))

    rig.run(rig.store.commit(TOKEN, forged(rig, thirds, item, 8 * GIB)))


def test_the_check_finds_and_mends_a_total_that_is_out_by_a_byte(rig, thirds):
    right = rig.field("tenant:default", "used:gpu")
    assert right == "0." + "6" * 27
    rig.redis.hset(rig.key("tenant:default"), "used:gpu", "0.6666666667")

    (difference,) = audit(rig.snapshot())[1]

    assert (difference.field, difference.expected) == ("used:gpu", right)
    assert rig.run(mend(rig.store)) == []
    assert rig.field("tenant:default", "used:gpu") == right


def test_a_share_that_an_earlier_release_rounded_up_keeps_its_grant(rig, thirds):
    for field, value in rig.redis.hgetall(rig.key("allocations")).items():
        stored = json.loads(value)
        del stored["grants"]["gpu"]["capacity"]
        stored["grants"]["gpu"]["share"] = 0.334
        rig.redis.hset(rig.key("allocations"), field, json.dumps(stored))
    rig.redis.hset(rig.key("node:n1"), "holder:gpu:g0", "a/0=0.334\na/1=0.334")
    rig.redis.hset(rig.key("node:n1"), "free:gpu", "1.332")
    rig.redis.hset(rig.key("tenant:default"), "used:gpu", "0.668")
    rig.reload()

    published = rig.send(allocate("a", gpu={"amount": 8 * GIB}) | {"count": 2, "run_for": "1h"})

    assert [each["grants"]["gpu"]["share"] for each in published] == [0.334, 0.334]
    rig.send({"type": "release", "id": "a"})
    assert audit(rig.snapshot())[1] == []
    assert rig.field("node:n1", "holder:gpu:g0") is None


def test_tight_places_a_fraction_beside_a_share_by_size(rig, thirds):
    published = rig.send(allocate("b", gpu=0.25) | {"strategy": "tight"})

    assert placed(published) == ["b"]


class SizedChance(FairChance):
    """Most claims for GPUs are by size, and are no whole number of thousandths."""

    def node(self, name=None):
        event = super().node(name)
        event["resources"]["gpu"] = cards(self.pick([24, 30]), self.pick([1, 2]))
        return event

    def allocate(self, name=None):
        body = super().allocate(name)
        if self.random.random() < 0.7:
            ask = self.pick(
                [{"amount": 8}, {"amount": 10}, {"amount": 0.007}, {"amount": 16}, 0.25]
            )
            body["resources"] = body.get("resources", {}) | {"gpu": ask}
        return body


def play_with_sizes(rig, seed):
    """Holds, bookings, limits and reclaims all meet such shares, and the totals stay right."""
    random = Random(seed)
    rig.options = EngineOptions(hold_after=5, queue_order=random.choice(["arrival", "shortest"]))
    rig.reload()
    first = SizedChance(random)
    rig.send(*map(first.node, NODES[:3]), *map(first.quota, first.tenants))
    for _ in range(60):
        rig.wait(random.choice([0, 0, 4, 12]), 2)
        chance = SizedChance(random, random.choice([0, 0.3, 1]), rig.now)
        rig.send(chance.pick([chance.allocate(), chance.event(rig.cell.allocations)]))
    rig.check()


@pytest.mark.parametrize("seed", range(4))
def test_sizes_go_through_every_kind_of_event(rig, seed):
    play_with_sizes(rig, seed)


def test_every_view_rounds_the_sums(rig, thirds):
    rig.send(allocate("b", gpu={"amount": 9 * GIB}), allocate("c", gpu=1) | {"tenant": "web"})
    queries = {"node": {"id": "n1"}, "why": {"id": "b"}, "tenant": {"name": "default"}}
    queries |= {"instances": {"request": "a"}, "items": {"node": "n1"}}
    queries |= {"reservations": {"node": "n1"}}

    for route in sorted(api.CELL_ROUTES.keys() - {"pool", "service"}):
        view = api.CELL_ROUTES[route]

        assert b"6666666666666666" not in outbound.encode(view(rig.cell, queries.get(route, {})))
