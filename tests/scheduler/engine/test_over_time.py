"""Events of every type with limits, graces and times, in any order and in batches.

Nothing may be overdue or booked twice, the store must hold the cell, and all that can run does in
the end. tests/reference judges the decisions themselves.
"""

from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.events.durations import timestamp
from scheduler.events.outbound import Placed
from scheduler.model.instances import BOOKED
from scheduler.model.options import EngineOptions
from tests.support.cell import allocate, node
from tests.support.chance import NODES, Chance, ServiceChance
from tests.support.rig import START, RedisRig, Rig
from tests.support.timekeeper import SLACK, Timekeeper, seconds

MAX_GRACE = 10


class History:
    def __init__(self, rig, seed):
        self.rig, self.random, self.judge = rig, Random(seed), Timekeeper()
        self.rare = self.random.choice([0, 0.3, 1])
        rig.options = EngineOptions(hold_for=10**6, max_grace=MAX_GRACE, **self.options())
        rig.reload()
        self.log = []
        self.send(*map(self.chance().node, NODES[:3]), *(self.chance().rule() for _ in range(3)))

    def options(self):
        pick = self.random.choice
        return {
            "hold_after": pick([0, 5]),
            "queue_order": pick(["arrival", "shortest"]),
            "work_per_step": pick([1000, 1000, 40]),
        }

    def chance(self):
        return Chance(self.random, self.rare, self.rig.now)

    def play(self, steps):
        for _ in range(steps):
            chance, roll = self.chance(), self.random.random()
            if roll < 0.3:
                self.wait(chance.pick([1, 4, 12]))
            elif roll < 0.33:
                self.rig.reload()
                self.send()
            elif roll < 0.55:
                self.send(chance.allocate(chance.pick("abcdefghijkl")))
            elif roll < 0.6:
                self.send(*(chance.event(self.judge.live) for _ in range(3)))
            else:
                self.send(chance.event(self.judge.live))

    def wait(self, length):
        end = self.rig.now + length
        while self.rig.now < end:
            self.rig.now = min(max(self.rig.engine.next_due, self.rig.now + 0.001), end)
            self.send()

    def send(self, *events):
        rig, judge = self.rig, self.judge
        published = rig.send(*events)
        self.log.append((rig.now, events, published))
        rejected = {each["offset"] for each in published if each["type"] == "rejected"}
        for offset, event in enumerate(events):
            if offset not in rejected and event["type"] != "remove_service":
                judge.sent(event)
        judge.down = {name for name, each in rig.cell.nodes.items() if each.down}
        for event in published:
            judge.read(event)
            if start := event.get("expected_start"):
                assert seconds(start) > seconds(event["time"]) - SLACK, event
        # No event says which instance has lost its window.
        for name, index in list(judge.booked):
            request = rig.cell.requests.get(name)
            if request is None or index not in request.instances.in_state(BOOKED):
                del judge.booked[name, index]
        rig.check()
        judge.check_nothing_is_overdue(rig.now)
        judge.check_no_window_is_booked_twice()

    def wind_down(self):
        """All work ends, after which whatever still waits could never run."""
        self.send({"type": "remove_service", "name": "s"})
        for _ in range(60):
            self.send(*({"type": "exited", "allocation": name} for name in self.judge.live))
            self.wait(12)
            waiting = [each for each in self.rig.cell.requests.values() if each.last_pending]
            hopeful = [each.id for each in waiting if each.last_pending.possible]
            if not (hopeful or self.judge.live or self.judge.booked):
                return
        assert [
            each.last_pending
            for each in waiting
            if each.last_pending.possible and not self.may_wait_for_ever(each)
        ] == []

    def may_wait_for_ever(self, request):
        """By docs/placement.md a gang with max_skew may, since it is arranged greedily."""
        return request.is_gang and request.requirements.spread


@settings(max_examples=settings().max_examples // 4)
@given(st.integers(0, 2**32))
def test_limits_notices_bookings_and_promises_are_kept(seed):
    history = History(Rig(), seed)
    history.play(60)
    history.wind_down()


class ServiceHistory(History):
    def chance(self):
        return ServiceChance(self.random, self.rare, self.rig.now)


@settings(max_examples=settings().max_examples // 8)
@given(st.integers(0, 2**32))
def test_services_and_bandwidth_keep_them_too(seed):
    history = ServiceHistory(Rig(), seed)
    history.play(60)
    history.wind_down()


@pytest.mark.parametrize("seed", range(3))
def test_redis_allows_all_of_it(redis_server, seed):
    with RedisRig(redis_server.url) as rig:
        History(rig, seed).play(80)


LARGE = {
    "a node": {"resources": {"cpu": 4}},
    "items": {"resources": {"gpu": 3}},
    "a gang": {"resources": {"cpu": 3}, "count": 2, "gang": True},
    "a pool": {"pools": {"seat": 5}},
    "the quota": {"resources": {"io": 5}},
}


@pytest.mark.parametrize("order", ["arrival", "shortest"])
@pytest.mark.parametrize("limit", [{}, {"run_for": 9}])
@pytest.mark.parametrize("large", LARGE.values(), ids=LARGE)
def test_an_endless_stream_of_small_work_starves_nobody(large, limit, order):
    rig, chance = Rig(EngineOptions(hold_after=5, queue_order=order)), Random(0)
    offers = {"cpu": 4, "gpu": ["g0", "g1", "g2", "g3"], "io": 100}
    rig.send(
        node("n0", **offers), node("n1", **offers), {"type": "pool", "name": "seat", "resource": 5}
    )
    rig.send({"type": "quota", "tenant": "default", "limits": {"io": 5}})
    small = {
        part: dict.fromkeys(large[part], 1) for part in ("resources", "pools") if part in large
    }
    ends, placed = {}, Counter()
    for second in range(40):
        due = [
            {"type": "exited", "allocation": name} for name, end in ends.items() if end == second
        ]
        new = [allocate(f"s{second}-{i}") | small | limit for i in range(4)]
        rig.now += 1
        for each in rig.send(*due, *new, *[allocate("large") | large] * (second == 5)):
            if each["type"] == "placed":
                ends[each["allocation"]] = second + chance.randint(2, 5)
                placed[each["request"]] += 1
        if placed["large"]:
            break

    assert placed["large"] == large.get("count", 1)
    assert second > 5


def test_bookings_start_together_although_timers_lag():
    rig, window = Rig(), {"start_at": timestamp(START + 60), "run_for": 10}
    rig.send(node(cpu=20), *[allocate(f"b{i}", cpu=1) | window for i in range(20)])

    published = rig.engine.step((), START + 60.5, heard_until=START + 60.2).events

    assert Counter(map(type, published)) == {Placed: 20}


def test_no_more_hold_than_max_holds():
    rig, names = Rig(EngineOptions(hold_after=0, max_holds=2)), ["x", "y", "z"]
    rig.send(node(**dict.fromkeys(names, 1)), allocate("all", **dict.fromkeys(names, 1)))

    rig.send(*[allocate(name, **{name: 1}) for name in names])
    first = [each.id for each in rig.cell.timelines.held]
    rig.send({"type": "release", "id": "x"})

    assert (first, [each.id for each in rig.cell.timelines.held]) == (["x", "y"], ["y", "z"])


def test_shortest_goes_by_limit_times_size_and_no_limit_is_last():
    rig = Rig(EngineOptions(queue_order="shortest"))
    asked = {"none": (1, None), "wide": (4, 100), "long": (1, 300), "small": (2, 100)}
    rig.send(
        *[allocate(name, cpu=cpu) | {"run_for": limit} for name, (cpu, limit) in asked.items()]
    )

    published = rig.send(node(cpu=8))

    assert [each["request"] for each in published] == ["small", "long", "wide", "none"]


def test_more_instances_than_may_await_room_at_once_move_in_waves(monkeypatch):
    monkeypatch.setattr("scheduler.actions.move.MOST_AWAITED", 2)
    rig = Rig()
    rig.send(node("old", cpu=5), allocate("web", cpu=1) | {"count": 5, "grace": 10})

    first = rig.send(node("new", cpu=5), {"type": "drain", "id": "old"})
    rig.wait(31)

    assert [each["type"] for each in first] == ["evicting"] * 2
    assert [each.node.id for each in rig.cell.requests["web"].placed()] == ["new"] * 5


def test_a_booking_does_not_wait_for_work_whose_limit_is_past_but_not_yet_heard():
    rig, window = Rig(), {"start_at": timestamp(START + 60), "run_for": 10}
    rig.send(node(cpu=1), allocate("booked", cpu=1) | window)
    rig.send(allocate("late", cpu=1) | {"run_for": 60.4})

    published = rig.engine.step((), START + 60.5, heard_until=START + 60.2).events

    assert [each.request for each in published if isinstance(each, Placed)] == ["booked"]
