"""Devices under events of every type, judged by a search over all choices of items."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis.stateful import run_state_machine_as_test

from scheduler.resources.matching import MOST_TRIES
from scheduler.store.errors import Refused
from tests.scheduler.engine.test_against_the_oracle import CellMachine, seeds
from tests.scheduler.engine.test_over_time import History
from tests.support.cell import allocate, node
from tests.support.chance import DeviceChance
from tests.support.device_oracle import DeviceOracle, is_given_as
from tests.support.rig import RedisRig, Rig, inputs_of


def is_a_choice(oracle, body, placed, live):
    return any(
        all(
            is_given_as(placed[of][n], g) for of in ("grants", "pools") for n, g in each[of].items()
        )
        for each in oracle.choices(body, placed["node"], live)
    )


@settings(max_examples=settings().max_examples * 2)
@given(seeds)
def test_a_request_is_placed_if_any_choice_of_items_would_do(seed):
    chance, rig, oracle = DeviceChance(Random(seed)), Rig(), DeviceOracle()
    for event in (chance.node("n0"), *(chance.rule() for _ in range(3))):
        rig.send(event)
        oracle.sent(event)
    live = []
    for name in "abcd":
        body = chance.allocate(name) | {"count": 1, "gang": False, "preempt": False, "wait": 0}

        placed = [each for each in rig.send(body) if each["type"] == "placed"]

        assert bool(placed) == oracle.fits(body, live)
        assert all(is_a_choice(oracle, body, each, live) for each in placed)
        live += placed


class DeviceMachine(CellMachine):
    chance = DeviceChance

    def start(self, random, work):
        self.oracle, self.random, self.lost = DeviceOracle(), random, set()
        super().start(random, work)

    def is_arranged_greedily(self, body):
        """Members are placed one by one, which is exact only if no choice can harm the next."""
        asks = [*body["resources"].values(), *body["pools"].values()]
        is_simple = not any(isinstance(each, dict | list) for each in asks)
        return not is_simple or bool(body["match"])

    def step(self, event):
        before = self.offered()
        super().step(event)
        gone = {(name, key) for name, key in before - self.offered() if name in self.oracle.live}
        assert {each for each in gone if each[1] in self.held(each[0])} <= self.lost
        for name in sorted(self.rig.cell.items.cleanups):
            if self.random.random() < 0.5:
                ok = self.random.random() < 0.9
                super().step({"type": "cleaned", "allocation": name, "ok": ok})

    def held(self, allocation):
        return self.oracle.items_in(self.oracle.live[allocation])

    def offered(self):
        """Each item that is held and offered, with its holder."""
        return {
            (name, key)
            for name in self.oracle.live
            for key in self.held(name)
            if self.oracle.is_offered(key)
        }

    def follow(self, event):
        if event["type"] == "item_lost":
            key = None if "pool" in event else event["node"], event["resource"], event["item"]
            assert key in self.held(event["allocation"])
            self.lost.add((event["allocation"], key))
        elif event["type"] == "released":
            is_dirty = self.oracle.released(self.oracle.live[event["allocation"]])
            assert is_dirty == event.get("cleanup", False) or event["reason"] == "node_lost"
        super().follow(event)

    def check_new(self, placed):
        body = self.oracle.bodies[placed["request"]]
        is_moved = "replaces" in placed  # It may keep a lost item of a pool.
        assert is_moved or is_a_choice(self.oracle, body, placed, self.live)
        closed = self.oracle.cordoned.union(*self.oracle.dirty.values())
        assert not closed & self.oracle.items_in(placed)

    def check_request(self, request):
        """Room that awaits a cleanup is kept for one request, and this oracle knows of none."""
        if not self.rig.cell.timelines.held:
            super().check_request(request)

    def check_reason(self, request, body):
        reason, oracle = self.explain(request), self.oracle
        assert reason.cause != "no_fit" or all(row.filters for row in reason.blocked)
        dirty, oracle.dirty = oracle.dirty, {}
        assert reason.possible == oracle.fits(body, [])
        oracle.dirty = dirty


def test_devices_agree_with_the_oracle(redis_server):
    budget = settings(stateful_step_count=20, max_examples=settings().max_examples // 8)
    run_state_machine_as_test(lambda: DeviceMachine(redis_server.url), settings=budget)


class DeviceHistory(History):
    def chance(self):
        return DeviceChance(self.random, self.rare, self.rig.now)

    def send(self, *events):
        super().send(*events)
        for name in sorted(self.rig.cell.items.cleanups):
            if self.random.random() < 0.8:
                super().send({"type": "cleaned", "allocation": name})

    def may_wait_for_ever(self, request):
        """A gang's room is only bounded, beside limits or where its members' choices interact."""
        wanted = request.requirements
        is_plain = not (wanted.matches or self.rig.cell.scoped or wanted.varies)
        return request.is_gang and not (is_plain and all(c.is_simple for c in wanted.all_claims))


@settings(max_examples=settings().max_examples // 8)
@given(seeds)
def test_bookings_holds_and_notices_of_devices_are_kept(seed):
    history = DeviceHistory(Rig(), seed)
    history.play(60)
    history.wind_down()


@pytest.mark.parametrize("seed", range(2))
def test_redis_allows_all_of_it(redis_server, seed):
    with RedisRig(redis_server.url) as rig:
        DeviceHistory(rig, seed).play(80)


@pytest.mark.parametrize("why", ["cordoned", "cleaning"])
def test_lua_refuses_an_item_that_is_closed(rig, why):
    rig.send(node(board={"kind": "dynamic", "cleanup": True, "items": ["b0"]}))
    cordon = {"type": "cordon", "id": "n1", "resource": "board", "item": "b0"}
    used = [allocate("a", board=1), {"type": "release", "id": "a"}]
    for event in [cordon] if why == "cordoned" else used:
        rig.send(event)
    rig.cell.nodes["n1"].resources["board"].close(0)  # As a fault in the engine might.

    with pytest.raises(Refused, match=f"item b0 is {why}"):
        rig.send(allocate("b", board=1))


def test_a_hard_match_is_given_up_at_its_limit_and_says_so():
    """Each two of the labels can be matched in many ways, but never all three."""

    def items(one, other, parity):
        pairs = [(a, b) for a in range(60) for b in range(60) if (a + b) % 2 == parity]
        return [{"id": f"i{a}-{b}", "labels": {one: a, other: b}} for a, b in pairs]

    rig = Rig()
    rig.send(node(p=items("x", "y", 0), q=items("y", "z", 0), r=items("z", "x", 1)))
    ties = {"x": ["p", "r"], "y": ["p", "q"], "z": ["q", "r"]}
    matches = [{"resources": names, "label": label} for label, names in ties.items()]

    (pending,) = rig.send(allocate("a", p=1, q=1, r=1) | {"match": matches})

    assert f"no way to meet all matches was found in {MOST_TRIES:,} tries" in pending["message"]


def test_many_claims_on_one_resource_are_met_although_each_could_take_the_next_ones_item():
    rig, ids = Rig(), [f"g{i}" for i in range(64)]
    rig.send(node(gpu=ids))
    claims = [
        {"where": [{"label": "item.id", "op": "in", "value": ids[: 64 - i]}]} for i in range(64)
    ]

    (placed,) = rig.send(allocate("a", gpu=claims))

    assert placed["grants"]["gpu"]["items"] == ids[::-1]


def test_matches_among_thousands_of_values_are_spread_over_steps():
    rig, phones = Rig(), [{"id": f"p{i}", "labels": {"slot": i}} for i in range(2000)]
    rig.send(node(phone=phones))
    match = {"count": 100, "match": [{"resources": ["phone"], "label": "slot"}]}

    published = rig.step(inputs_of([allocate("a", phone=1) | match]))

    assert 0 < len(published) < 20
