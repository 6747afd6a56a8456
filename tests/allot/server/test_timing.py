"""When timers fire and answers come, on the simulation's clock."""

import asyncio
from datetime import datetime

import pytest

from scheduler.engine.engine import Engine
from tests.simulation.clock import block, now
from tests.support.cell import allocate, node
from tests.support.rig import START


def time_of(events, kind, request):
    (event,) = (e for e in events if (e["type"], e.get("request")) == (kind, request))
    return datetime.fromisoformat(event["time"]).timestamp() - START


def lifetime(events):
    return time_of(events, "closed", "a") - time_of(events, "placed", "a")


async def start_a_ttl(run, seconds):
    run.kafka.produce(node())
    await asyncio.sleep(2)
    run.kafka.produce(allocate("a") | {"ttl": seconds})
    await asyncio.sleep(1)


def slow_steps(monkeypatch, seconds_for):
    step = Engine.step

    def slowly(engine, *arguments):
        changes = step(engine, *arguments)
        block(seconds_for(changes))
        return changes

    monkeypatch.setattr(Engine, "step", slowly)


@pytest.mark.parametrize(("seconds", "every"), [(3, 6), (3, 3.5), (0.025, 0.03), (0, 0.01)])
def test_a_busy_scheduler_postpones_no_timer(play, monkeypatch, seconds, every):
    def seconds_for(changes):
        return seconds * any(each.request == "slow" for each in changes.events)

    slow_steps(monkeypatch, seconds_for)

    async def story(run, _):
        await start_a_ttl(run, 10)
        for number in range(int(25 / every)):
            release = {"type": "release", "id": "slow"}
            asyncio.get_running_loop().call_later(number * every, run.kafka.produce, release)
        await asyncio.sleep(30)

    assert 10 <= lifetime(play(story)) < 11 + seconds


@pytest.mark.parametrize("away", ["kafka", "redis", "kafka redis", "process", "kafka process"])
@pytest.mark.parametrize("step_seconds", [0, 0.025])
def test_an_outage_postpones_a_timer_by_its_length(play, monkeypatch, away, step_seconds):
    slow_steps(monkeypatch, lambda _: step_seconds)
    monkeypatch.setattr(Engine, "has_work", bool(step_seconds))

    async def story(run, process):
        await start_a_ttl(run, 40)
        await asyncio.sleep(20)
        if "redis" in away:
            run.redis.away_until = now() + 30
            run.kafka.produce(allocate("b"))
            await asyncio.sleep(0.3)
        if "kafka" in away:
            run.kafka.away_until = now() + 30
            await asyncio.sleep(5)
        if "process" in away:
            process.watchdog.freeze(10 if "kafka" in away else 30)
        await asyncio.sleep(60)

    assert lifetime(play(story)) == pytest.approx(70.75, abs=1.5)


def test_a_node_has_time_to_reconnect_after_kafka_returns(play):
    async def story(run, _):
        run.kafka.produce(node() | {"ttl": 3})
        run.kafka.produce(allocate("a"))
        for second in range(60):
            if second == 5:
                run.kafka.away_until = now() + 30
            if not 5 <= second < 44:
                run.kafka.produce({"type": "heartbeat", "id": "n1"})
            await asyncio.sleep(1)

    assert [event["type"] for event in play(story)] == ["placed"]


def test_a_backlog_of_heavy_node_events_lets_requests_through(play, monkeypatch):
    monkeypatch.setattr("scheduler.engine.engine._EVENTS_PER_STEP", 1)

    async def story(run, _):
        run.kafka.produce(node())
        await asyncio.sleep(2)
        for _ in range(200):
            run.kafka.produce({"type": "sync", "id": "n1"})
        run.kafka.produce(allocate("a"))
        await asyncio.sleep(60)

    assert [event["type"] for event in play(story)].index("placed") < 3


def test_an_answer_is_published_before_background_work_goes_on(play, monkeypatch):
    calls = []

    def seconds_for(changes):
        calls.append("answer" if changes.events else "step")
        return 0.025

    slow_steps(monkeypatch, seconds_for)
    monkeypatch.setattr(Engine, "has_work", True)

    async def story(run, process):
        process.latencies = [0.001]
        run.checker.read = lambda _: calls.append("published")
        run.kafka.produce(node())
        await asyncio.sleep(2)
        run.kafka.produce(allocate("a"))
        await asyncio.sleep(1)

    play(story)

    assert calls[calls.index("answer") + 1] == "published"
