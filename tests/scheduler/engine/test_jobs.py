"""Arrays, dependencies and history, among events of every type and through failovers."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings

from scheduler.model import history
from scheduler.model.options import EngineOptions
from tests.scheduler.engine.test_against_the_oracle import seeds
from tests.scheduler.engine.test_over_time import History
from tests.support.cell import allocate, node
from tests.support.chance import JobChance
from tests.support.rig import RedisRig, Rig, inputs_of
from tests.support.usage import published_usage, stored_usage

DAY = 86_400


class JobHistory(History):
    def __init__(self, rig, seed):
        self.published, self.outcomes = [], {}  # The reasons with which each id has closed.
        super().__init__(rig, seed)

    def chance(self):
        return JobChance(self.random, self.rare, self.rig.now)

    def send(self, *events):
        live, was_open = dict(self.judge.live), {*self.rig.cell.requests}
        super().send(*events)
        for event in (published := self.log[-1][2]):
            if event["type"] == "placed" and event["allocation"] not in live:
                live[event["allocation"]] = event
                if len(events) <= 1 and not {"service", "replaces"} & event.keys():
                    self.check_start(self.judge.bodies[event["request"]], live.values())
            elif event["type"] == "released":
                del live[event["allocation"]]
            elif event["type"] == "closed":
                self.outcomes.setdefault(event["request"], set()).add(event["reason"])
        self.published += published
        for name in was_open & self.rig.cell.requests.keys():
            self.check_waiting(self.rig.cell.requests[name], events)

    def check_start(self, body, live):
        running = sum(each["request"] == body["id"] for each in live)
        assert running <= body.get("max_running", running)
        for each in body.get("after", []):
            seen = {
                "success" if r == "finished" else "failure" for r in self.outcomes[each["request"]]
            }
            assert each["on"] in seen | {"any"}

    def check_waiting(self, request, events):
        """Nothing waits for a request that has just closed."""
        closed = {e["request"] for e in self.log[-1][2] if e["type"] == "closed" and not events}
        assert not request.unmeetable
        assert closed.isdisjoint([each.request for each in request.unmet])

    def may_wait_for_ever(self, request):
        return request.unmet or super().may_wait_for_ever(request)

    def end_all(self):
        names = [name for name, each in self.rig.cell.requests.items() if not each.service]
        self.send({"type": "remove_service", "name": "s"})
        self.send(*({"type": "release", "id": name} for name in names))


@settings(max_examples=settings().max_examples // 8)
@given(seeds)
def test_arrays_keep_their_limits_and_dependencies_their_order(seed):
    jobs = JobHistory(Rig(), seed)
    jobs.play(60)
    jobs.wind_down()


@pytest.mark.parametrize("seed", range(2))
def test_history_and_usage_agree_with_what_was_published(redis_server, seed):
    with RedisRig(redis_server.url) as rig:
        rig.now += 14 * 3600 - 40  # So that it runs over midnight.
        jobs = JobHistory(rig, seed)
        jobs.play(80)
        jobs.end_all()
        days = [rig.redis.hgetall(key) for key in rig.redis.keys(rig.key("day:*"))]
        past = [json.loads(each) for each in rig.redis.hvals(rig.key("past_allocations"))]

    assert stored_usage(days) == published_usage(jobs.published)
    assert len(days) == 2
    released = [each for each in jobs.published if each["type"] == "released"]
    assert Counter(map(gist, released)) == Counter(
        gist(e) for e in past if e["reason"] != "resized"
    )


def gist(ended):
    return ended["allocation"], ended["node"], ended["reason"], ended.get("code")


def churn(rig, first, count, pause=1):
    for i in range(first, first + count, 10):
        rig.send(*[allocate(f"j{i + n}", cpu=1) | {"count": 2} for n in range(10)])
        rig.now += pause
        rig.send(*[{"type": "release", "id": f"j{i + n}"} for n in range(10)])
    sizes = [rig.redis.hlen(rig.key(k)) for k in ("past_requests", "outcomes", "past_allocations")]
    return [*sizes, len(rig.redis.keys(rig.key("day:*")))]


def test_history_stops_growing_at_its_counts(rig, monkeypatch):
    monkeypatch.setattr(history, "MOST_REQUESTS", 50)
    monkeypatch.setattr(history, "MOST_ALLOCATIONS", 70)
    rig.send(node(cpu=20))

    early = churn(rig, 0, 100)
    rig.reload()

    assert early == churn(rig, 100, 200) == [50, 50, 70, 1]
    rig.check()


def test_history_and_usage_stop_growing_at_their_ages(rig):
    rig.send(node(cpu=20))

    early = churn(rig, 0, 250, pause=20 * DAY)
    rig.reload()

    assert early == churn(rig, 250, 100, pause=20 * DAY) == [10, 10, 20, 401]
    rig.check()


def test_keeping_no_history_deletes_what_there_is(rig):
    rig.send(node(cpu=20))
    churn(rig, 0, 20, pause=30 * DAY)
    rig.options = EngineOptions(keep_history=0)
    rig.reload()

    assert churn(rig, 20, 20) == [0, 0, 0, 0]
    assert not rig.cell.history.outcomes


def test_a_long_chain_of_dependencies_fails_over_several_steps():
    rig = Rig(EngineOptions(publishes_pending=False))
    rig.send(*[allocate(f"j{i + 1}") | {"after": [{"request": f"j{i}"}]} for i in range(3000)])

    first = rig.step(inputs_of([allocate("j0") | {"wait": 0}]))
    later = rig.wait(2)

    assert Counter(each["reason"] for each in first + later) == {
        "timed_out": 1,
        "dependency_failed": 3000,
    }
    assert len(first) < 1000
    assert not rig.cell.dependents


def test_a_large_request_that_closes_over_a_failover_keeps_its_counts():
    rig = Rig(EngineOptions(instances_per_step=10))
    rig.send(node(), allocate("a") | {"count": 50, "retries": 0})
    rig.send(*[{"type": "exited", "allocation": f"a-{i}"} for i in (1, 2, 3)])

    rig.step(inputs_of([{"type": "exited", "allocation": "a-4", "code": 1}]))
    rig.reload()

    closed = rig.send()[-1]
    assert (closed["reason"], closed["finished"], closed["failed"]) == ("failed", 3, 1)


def test_an_engine_that_publishes_no_pending_rests_after_a_repeat():
    rig = Rig(EngineOptions(publishes_pending=False))
    rig.send(allocate("waits", cpu=1))

    assert rig.send(allocate("waits", cpu=1)) == []
