"""Random histories with every feature, on nodes that report. No grant has two users at once."""

from collections import Counter
from random import Random

import pytest
from hypothesis import settings

from scheduler.model.options import EngineOptions
from tests.reference.determinism import KINDS
from tests.support import chance
from tests.support.cell import allocate, node
from tests.support.rig import RedisRig, Rig


class Users:
    """What is in use by the events alone: from `placed` until `released` and its confirmation."""

    def __init__(self):
        self.placed, self.stopping, self.handovers = {}, set(), 0

    def follow(self, rig, sent, published):
        # A confirmation may also come from a token, a ttl, or a node that is removed.
        for name in [each for each in self.stopping if each not in rig.cell.allocations]:
            self.forget(name)
        for each in published:
            if each["type"] == "placed":
                self.placed[each["allocation"]] = each
            elif each["type"] == "released" and each["allocation"] in rig.cell.allocations:
                assert each["handover"]
                self.stopping.add(each["allocation"])
                self.handovers += 1
            elif each["type"] == "released":
                is_removed = each["node"] not in rig.cell.nodes
                is_a_clients = each.get("handover") == "client"
                assert is_removed or is_a_clients or "handover" not in each, (sent, each)
                self.forget(each["allocation"])
        assert self.placed.keys() == rig.cell.allocations.keys()
        self.check_items()

    def forget(self, name):
        del self.placed[name]
        self.stopping.discard(name)

    def check_items(self):
        shares = Counter()
        for each in self.placed.values():
            for name, grant in each["grants"].items():
                for item in grant.get("items", ()):
                    shares[each["node"], name, item] += grant.get("share", 1)
        assert max(shares.values(), default=0) <= 1 + 1e-9


def play(rig, seed):
    kind = chance.with_handovers(KINDS[seed % len(KINDS)])
    random, users = Random(seed), Users()
    maker = kind(random, random.choice([0.3, 1]), rig.now)

    def send(*events):
        users.follow(rig, events, rig.send(*events))
        rig.check()

    send(*map(maker.node, chance.NODES[:3]), maker.rule(), maker.rule(), maker.rule())
    for _ in range(60):
        rig.now = maker.now = rig.now + random.choice([0, 0, 0, 1, 4, 12] * 6 + [700])
        send()
        send(maker.event(sorted(rig.cell.allocations)))
        if random.random() < 0.05:
            rig.reload()
    for name in sorted(rig.cell.services):
        send({"type": "remove_service", "name": name})
    for name in sorted([*rig.cell.requests, *rig.cell.resolves]):
        send({"type": "release", "id": name})
    send(*({"type": "exited", "allocation": name} for name in sorted(rig.cell.allocations)))
    assert (rig.cell.allocations, rig.cell.stopping, rig.cell.timelines.by_owner) == ({}, {}, {})
    return users.handovers


@pytest.mark.parametrize("first", range(0, 15 * (settings().max_examples // 24), 15))
def test_no_item_is_given_while_an_earlier_holder_may_use_it(first):
    options = EngineOptions(hold_after=5)

    assert sum(play(Rig(options), seed) for seed in range(first, first + 15)) > 30


@pytest.mark.parametrize("seed", range(5))
def test_redis_allows_every_handover(redis_server, seed):
    with RedisRig(redis_server.url, EngineOptions(hold_after=5)) as rig:
        play(rig, seed)


def test_a_fence_grows_even_when_a_new_epoch_has_lost_count():
    first, second = Rig(), Rig()
    second.cell.epoch = 2

    before = first.send(node(cpu=3), allocate("old") | {"count": 3})
    after = second.send(node(cpu=3), allocate("new"))
    second.reload()

    assert [each["fence"] for each in before] == [1, 2, 3]
    assert after[0]["fence"] > 3
    assert second.send(allocate("new"))[0]["fence"] == after[0]["fence"]


def fail(rig, after):
    """Has the one instance fail so many seconds after its placement."""
    while not rig.cell.allocations:
        rig.wait(1)
    rig.wait(after, tick=after)
    (name,) = rig.cell.allocations
    return rig.send({"type": "exited", "allocation": name, "ok": False})


@pytest.mark.parametrize(
    ("retries", "runs", "is_closed"),
    [
        (None, [5] * 5, False),
        (None, [5] * 6, True),
        (None, [500] * 6, True),
        (None, [5] * 5 + [700] + [5] * 5, False),
        ("unlimited", [5] * 8, False),
        (1, [700, 700], True),
    ],
)
def test_with_no_retries_six_quick_failures_in_a_row_are_final(retries, runs, is_closed):
    rig = Rig()
    rig.send(node(), allocate("job") | {"retries": retries})

    for each in runs:
        published = fail(rig, each)

    assert (published[-1]["type"] == "closed") == is_closed
