"""Leaders that follow each other on the simulation's servers, past an event that stops them."""

import asyncio
import json

import pytest

from allot.common.tasks import cancel
from scheduler.actions import allocate as allocate_action
from scheduler.cycle import pending_events
from tests.simulation.clock import VirtualLoop
from tests.simulation.poison import KINDS, planted
from tests.simulation.process import Process
from tests.simulation.run import Run
from tests.support.cell import allocate, node


class Leaders:
    def __init__(self, runner):
        self.run, self._runner = Run(0), runner
        self.run.harshness, self.run.checker.read = 0, lambda _: None
        self.deaths = self.hangs = self._started = 0

    @property
    def answers(self):
        events = map(json.loads, self.run.kafka.placements)
        return {each["request"]: each.get("cause", each["type"]) for each in events}

    def lead(self, *events):
        """Starts schedulers until one lives, and then kills that. It is sent the events."""
        self._runner.run(self._lead(events))

    async def _lead(self, events):
        for _ in range(10):
            self._started += 1
            process = Process(self.run, f"s{self._started}")
            await asyncio.sleep(6)
            for event in events:
                self.run.kafka.produce(event)
            events = ()
            await asyncio.sleep(20)
            await cancel(process.task)
            self.hangs += process.watchdog.hangs
            if not process.is_dead:
                return
            self.deaths += 1
        raise AssertionError("no scheduler lives")


@pytest.fixture
def leaders():
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        made = Leaders(runner)
        with planted(made.run):
            made.lead(node(cpu=4))
            yield made


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_set_aside_for_good_and_its_neighbours_are_served(leaders, kind):
    leaders.lead(allocate("a"), allocate(kind), allocate("b"))
    leaders.lead()
    leaders.lead(allocate("c"))

    verdict = "parked" if "turn" in kind else "rejected"
    assert leaders.answers == {"a": "placed", kind: verdict, "b": "placed", "c": "placed"}
    cost = {"hang": (1, 0), "swell": (0, 3), "crash": (0, 4)}[kind.partition("-")[0]]
    assert (leaders.hangs, leaders.deaths) == cost


def test_an_explanation_that_crashes_is_blamed_on_its_request(leaders, monkeypatch):
    explain = pending_events.explain

    def crashing(tx, pipeline, waiter, *others):
        if waiter.id == "big" and not waiter.parked:
            leaders.run.stepping.crash()
        return explain(tx, pipeline, waiter, *others)

    monkeypatch.setattr(pending_events, "explain", crashing)

    leaders.lead(allocate("big", cpu=8), allocate("a"))

    assert leaders.answers == {"big": "parked", "a": "placed"}


def failing_turns(monkeypatch, faults):
    serve = allocate_action.serve

    def failing(ctx, request, most):
        if faults:
            faults.pop()()
        return serve(ctx, request, most)

    monkeypatch.setattr(allocate_action, "serve", failing)


def test_two_kills_in_one_slow_turn_set_nothing_aside(leaders, monkeypatch):
    failing_turns(monkeypatch, [lambda: leaders.run.stepping.swell()] * 2)

    leaders.lead(allocate("a"))

    assert (leaders.deaths, leaders.answers) == (2, {"a": "placed"})


def test_a_parked_request_gets_another_try_when_it_is_sent_again(leaders, monkeypatch):
    failing_turns(monkeypatch, [lambda: leaders.run.stepping.hang()])
    leaders.lead(allocate("a"))
    assert leaders.answers == {"a": "parked"}

    leaders.lead(allocate("a"))
    leaders.lead()

    assert leaders.answers == {"a": "placed"}
    assert "convicts" not in leaders.run.redis.hashes["meta"]["case_file"]
