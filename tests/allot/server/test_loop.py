"""The real service loop on the simulation's servers, with one fault at a time."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from allot.server import steps
from consumers import inbox
from producers import relay
from scheduler.actions import allocate as allocate_action
from scheduler.specs import commands
from tests.simulation.clock import now
from tests.support.cell import allocate, node


def breaking(function, is_poison):
    def broken(*arguments):
        if is_poison(*arguments):
            raise ZeroDivisionError
        return function(*arguments)

    return broken


async def three_requests(run, _):
    for event in (node(), allocate("a"), allocate("poison"), allocate("b")):
        run.kafka.produce(event)
    await asyncio.sleep(30)


def test_an_event_that_breaks_the_decoder_is_rejected(play, monkeypatch):
    monkeypatch.setattr(commands, "decode", breaking(commands.decode, lambda v, _: b"poison" in v))

    answers = {event["request"]: event["type"] for event in play(three_requests)}

    assert answers == {"a": "placed", "poison": "rejected", "b": "placed"}


def test_a_request_that_breaks_the_engine_is_parked(play, monkeypatch):
    monkeypatch.setattr(
        allocate_action, "serve", breaking(allocate_action.serve, lambda _, r, __: r.id == "poison")
    )

    answers = {each["request"]: each.get("cause", each["type"]) for each in play(three_requests)}

    assert answers == {"a": "placed", "poison": "parked", "b": "placed"}


@pytest.mark.parametrize("away", ["kafka", "redis", "scheduler"])
def test_five_minutes_away_moves_nothing(play, away):
    names = [f"n{i}" for i in range(100)]

    async def story(run, process):
        for event in (
            *(node(name, cpu=1) | {"ttl": 30} for name in names),
            allocate("a", cpu=1) | {"count": 100},
        ):
            run.kafka.produce(event)
        await asyncio.sleep(20)
        if away == "scheduler":
            process.stalled_until = now() + 300
        else:
            getattr(run, away).away_until = now() + 300
        for _ in range(40):
            for name in names if now() > run.kafka.away_until else ():
                run.kafka.produce({"type": "heartbeat", "id": name})
            await asyncio.sleep(10)

    assert [event["type"] for event in play(story)] == ["placed"] * 100


def test_an_event_whose_answers_redis_could_not_take_is_rejected(play, monkeypatch):
    monkeypatch.setattr(steps, "_MOST_BYTES", 20_000)

    async def story(run, _):
        for event in (node(), allocate("huge") | {"gang": True, "count": 500}, allocate("b")):
            run.kafka.produce(event)
        await asyncio.sleep(30)

    assert {each["request"]: each["type"] for each in play(story)} == {
        "huge": "rejected",
        "b": "placed",
    }


def test_a_ttl_does_not_pass_while_its_answer_waits_for_redis(play):
    async def story(run, _):
        run.kafka.produce(node())
        await asyncio.sleep(5)
        run.redis.away_until = now() + 60
        run.kafka.produce(allocate("a") | {"ttl": 30})
        await asyncio.sleep(85)

    assert [event["type"] for event in play(story)] == ["placed"]


def test_a_broker_that_takes_nothing_bounds_memory(play, monkeypatch):
    monkeypatch.setattr(inbox, "_MOST_RECORDS", 600)
    monkeypatch.setattr(relay, "_MOST_BYTES", 20_000)

    async def story(run, process):
        await asyncio.sleep(5)
        deps, unblocked = process.scheduler._deps, asyncio.Event()
        publish = deps.event_log.publish

        async def slowly(records):
            await unblocked.wait()
            return await publish(records)

        deps.event_log.publish = slowly
        for i in range(10_000):
            run.kafka.produce({"type": "release", "id": f"r{i}"})
        await asyncio.sleep(60)
        assert sum(at.offset for at in process.scheduler.status.inbox.fetched.values()) < 5000
        unblocked.set()
        await asyncio.sleep(1200)

    assert len(play(story)) == 10_000


def spying(function, name, calls):
    """Notes each call whose result is not None. That of a coroutine function never is."""

    def spy(*arguments):
        if (result := function(*arguments)) is not None:
            calls.append(name)
        return result

    return spy


def test_each_commit_starts_before_the_next_step_and_ends_after_it(play, monkeypatch):
    monkeypatch.setattr("scheduler.engine.engine._EVENTS_PER_STEP", 1)
    calls = []

    async def story(run, process):
        await asyncio.sleep(5)
        store = process.scheduler._deps.store
        commit = store.commit

        async def slowly(*arguments):
            await asyncio.sleep(0.1)
            record = await commit(*arguments)
            calls.append("reply")
            return record

        store.commit = spying(slowly, "commit", calls)
        monkeypatch.setattr(steps.Stepper, "step", spying(steps.Stepper.step, "step", calls))
        for i in range(10):
            run.kafka.produce({"type": "release", "id": f"r{i}"})
        await asyncio.sleep(10)

    play(story)

    assert calls == ["step", "commit", *["step", "reply", "commit"] * 9, "reply"]


def test_a_lone_request_is_committed_ahead_of_the_next_fetch(play):
    calls = []

    async def story(run, process):
        deps = process.scheduler._deps

        @asynccontextmanager
        async def reader(positions):
            async with process.reader(positions) as opened:
                opened.fetch = spying(opened.fetch, "fetch", calls)
                yield opened

        deps.event_log.reader = reader
        deps.store.commit = spying(deps.store.commit, "commit", calls)
        await asyncio.sleep(5.5)
        run.kafka.produce(node())
        calls.clear()
        await asyncio.sleep(0.3)

    play(story)

    assert calls[:2] == ["commit", "fetch"]
