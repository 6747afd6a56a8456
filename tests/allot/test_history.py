"""History, usage, snapshots, waiting and updating, on a cell in Redis with no Kafka."""

import asyncio
import csv
import io
import json
import time
from collections import Counter
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from random import Random

import pytest

from allot import InvalidEvent, NoAnswer
from allot.cli import app, times, updating
from allot.cli.common import reporting_errors
from allot.client.outcome import await_close
from allot.client.queries import Reader
from allot.common.errors import NotFound
from allot.common.settings import Settings
from scheduler.events import outbound
from scheduler.events.durations import timestamp
from scheduler.events.inbound import Update
from scheduler.model.options import EngineOptions
from tests.support.cell import allocate, node

HOUR, DAY = 3600, 86_400


class Past:
    """A rig whose clock begins three days ago, with the commands and the reader on its cell."""

    def __init__(self, rig, url, capture):
        self.rig, self.capture = rig, capture
        rig.now = self.start = float(int(time.time()) - 3 * DAY)
        rig.reload()
        # Kafka's address is Redis's, since nothing here may reach it.
        self.settings = Settings(url.rpartition("/")[2], url, rig.store.prefix[7:-2])
        self.send(node("lab", cpu=1000, memory="64GiB", phone=["px1", "px2"]))

    def send(self, *events, after=0):
        self.rig.now += after
        return self.rig.send(*events)

    def keep(self, seconds):
        self.rig.options = EngineOptions(keep_history=seconds)
        self.rig.reload()

    def exit(self, name, index=0, after=0, **report):
        allocation = self.rig.cell.requests[name].allocations[index].id
        return self.send({"type": "exited", "allocation": allocation} | report, after=after)

    def ask(self, method, *arguments, **options):
        async def call():
            async with Reader(self.settings) as reader:
                return await getattr(reader, method)(*arguments, **options)

        return self.rig.run(call())

    def allot(self, *arguments, code=0):
        at = self.settings
        with pytest.raises(SystemExit) as ended, reporting_errors():
            app([*arguments, "--kafka", at.kafka, "--redis", at.redis, "--cell", at.cell])
        said = self.capture.readouterr()
        assert ended.value.code == code, said
        return said


@pytest.fixture
def past(rig, redis_server, capfd):
    return Past(rig, redis_server.url, capfd)


def release(name):
    return {"type": "release", "id": name}


def test_who_had_this_phone_at_that_time(past):
    past.send(allocate("px1", phone=["px2"]), allocate("ann", phone=["px1"]) | {"tenant": "qa"})
    past.send(release("ann"), release("px1"), allocate("bob", phone=["px1"]), after=HOUR)

    def holders(**filters):
        return [(e.request, e.reason) for e in past.ask("history", **filters).allocations]

    assert holders(item="px1", at=timestamp(past.start + 60)) == [("ann", "released")]
    assert holders(item="px1", at=timedelta(hours=1)) == [("bob", None)]
    assert holders(item="px1", until=timestamp(past.start - 1)) == holders(node="px1") == []
    assert holders(item="px1") == [("bob", None), ("ann", "released")]
    assert holders(tenant="qa") == holders(id="ann") == [("ann", "released")]
    assert "still holds it" in past.allot("history", "--item", "px1", "--at", "2h").out
    with pytest.raises(InvalidEvent, match=r"since: .* has no zone"):
        holders(since=datetime(2027, 1, 5))


def test_a_search_reads_slices_and_stops_at_its_limit(past):
    past.send(allocate("old", cpu=1))
    past.exit("old", code=0)
    past.send(allocate("many", cpu=1) | {"count": 700}, after=HOUR)
    past.send(release("many"), after=HOUR)

    found = past.ask("history", limit=701)

    assert (len({e.allocation for e in found.allocations}), found.more) == (701, False)
    assert [each.request for each in found.requests] == ["many", "old"]
    assert past.ask("history", limit=700).more
    assert [e.code for e in past.ask("why", "old").allocations] == [0]
    assert "only the latest 50" in past.allot("history").err


def test_why_says_how_a_sweep_and_its_dependent_ended(past):
    sweep = {"count": 3, "max_running": 2, "retries": 0, "on_failure": "continue"}
    past.send(allocate("sweep", cpu=1), release("sweep"))
    past.send(allocate("sweep", cpu=1) | sweep, after=1)
    past.send(allocate("report") | {"after": [{"request": "sweep"}]})
    past.exit("sweep", 0, code=3, message="\x1b[2Jsee the log")
    assert "1 failed, of 3\n  at most 2 run at once" in past.allot("why", "sweep").out
    assert "after success of sweep: not met yet" in past.allot("why", "report").out
    assert "2/3 (1 failed)" in past.allot("requests").out
    past.exit("sweep", 1)
    past.exit("sweep", 2)

    said = past.allot("why", "sweep").out

    assert "as failed (2 finished, 1 failed, of 3)" in said
    assert "failed, code 3 (" in said
    assert "\x1b" not in said
    assert [each.index for each in past.ask("why", "sweep").allocations] == [0, 2, 1]
    assert "success of sweep, which last closed as failed" in past.allot("why", "report").out
    assert "(2 finished, 1 failed)" in past.allot("wait", "sweep", code=6).out
    past.allot("wait", "report", code=5)
    assert "none in history" in past.allot("wait", "swep", code=1).err


def test_a_plan_judges_dependencies_from_history(past, tmp_path):
    past.send(allocate("prep"))
    past.exit("prep")
    past.rig.wait(HOUR, tick=600)
    (file := tmp_path / "a.json").write_text(
        json.dumps(allocate("a") | {"after": [{"request": "prep"}]})
    )

    assert "placed   a/0" in past.allot("plan", str(file)).out


def test_history_that_is_dropped_or_off_is_said_to_be(past):
    past.keep(HOUR)
    past.send(allocate("a", cpu=1))
    past.exit("a", after=60)
    past.send(after=2 * HOUR)
    assert "has been dropped" in past.allot("history").err
    assert "dropped" not in past.allot("history", "--since", "10m").err
    assert "keeps 1h at most" in past.allot("why", "a", code=1).err

    past.keep(0)
    past.send(allocate("b", cpu=1))
    past.exit("b")

    for command in ("history", "usage"):
        assert "history is off" in past.allot(command).err
    assert "History is off" in past.allot("why", "b").out
    past.allot("wait", "b")


def churn(past, steps):
    """Yields what each step publishes: work that starts, grows, waits, is booked and ends."""
    random = Random(1)
    for step in range(steps):
        name = f"r{random.randrange(8)}"
        event = allocate(name, cpu=random.choice([0.5, 100, 400])) | {"tenant": f"t{name[1]}"}
        if name == "r0":
            event |= {"start_at": timestamp(past.start + 9 * DAY), "run_for": 60}
        yield past.send(release(name) if random.random() < 0.3 else event, after=1500.125)
        if step % 20 == 19:
            past.rig.reload()


def test_usage_is_the_sum_over_the_published_events(past):
    held, hours = {}, Counter()
    events = [each for step in churn(past, 80) for each in step]
    found = past.ask("usage", since=timedelta(days=30))
    end = [{"type": "end", "time": found.until.isoformat()}]

    for event in events + end:
        at = datetime.fromisoformat(event["time"]).timestamp()
        if event["type"] not in ("placed", "released", "end"):
            continue
        for name in [event["allocation"]] if "allocation" in event else list(held):
            tenant, amount, since = held.pop(name, ("", 0, at))
            hours[tenant] += amount * (at - since) / HOUR
        if event["type"] == "placed":
            held[event["allocation"]] = event["tenant"], event["grants"]["cpu"]["amount"], at

    assert {e.tenant: e.hours for e in found.items} == pytest.approx(dict(+hours), abs=1e-3)
    assert 0 < sum(e.running_hours for e in found.items) < sum(hours.values())
    split = timestamp((past.start // DAY + 1) * DAY)
    parts = past.ask("usage", until=split).items + past.ask("usage", since=split).items
    assert sum(each.hours for each in parts) == pytest.approx(sum(hours.values()))


def test_usage_of_a_share_by_size_is_a_plain_number(past):
    card = {"kind": "dynamic", "shareable": True, "items": [{"id": "g0", "capacity": "24GiB"}]}
    past.send(node("box", gpu=card), allocate("a", gpu={"amount": "8GiB"}))

    (used,) = json.loads(past.allot("usage", "--json").out)["items"]

    assert used["running_hours"] == pytest.approx(3 * 24 / 3, abs=0.1)


def test_usage_in_csv_has_no_formula(past):
    past.send(allocate("a", memory="2GiB") | {"tenant": '=1,"x";@y'})
    past.send(release("a"), after=HOUR)

    _, row = csv.reader(io.StringIO(past.allot("usage", "--csv").out))

    assert row[:5] == ["'=1,\"x\";'@y", "memory", str(2 * 2**30), "0", "bytes"]
    assert "2.00 GiB-hours" in past.allot("usage", "--since", "30d").out


def replayed(events):
    """What a consumer knows: the allocations, the bookings, and the requests that wait."""
    placed, booked, waiting = {}, {}, set()
    for each in events:
        kind, name = each["type"], each["request"]
        if kind == "placed":
            placed[each["allocation"]] = name, each["node"], each["grants"]
            waiting.discard(name)
        elif kind == "released":
            del placed[each["allocation"]]
        elif kind == "booked":
            booked[name] = each["node"], each["grants"], each["start_at"]
            waiting.discard(name)
        elif kind in ("pending", "closed"):
            (waiting.add if kind == "pending" else waiting.discard)(name)
            booked.pop(name, None)
    return placed, booked, waiting


def test_a_snapshot_equals_a_replay_up_to_its_number(past):
    events, kinds = [], set()
    for published in churn(past, 40):
        events += published
        found = past.ask("snapshot")
        kinds |= {type(each).__name__ for each in found.events}

        assert (found.epoch, found.seq) == (events[-1]["epoch"], events[-1]["seq"])
        assert replayed(json.loads(outbound.encode(found.events))) == replayed(events)
    assert kinds == {"Placed", "Booked", "Pending"}


class Topic:
    """Stands in for the router. `meanwhile` runs between the first look and listening."""

    def __init__(self, meanwhile=lambda: None, *events):
        self.meanwhile, self.events = meanwhile, events

    @asynccontextmanager
    async def listening(self, _):
        await asyncio.to_thread(self.meanwhile)
        queue = asyncio.Queue()
        for each in self.events:
            queue.put_nowait(each)
        yield queue


def with_store(past, use):
    """Runs on a loop of its own, so that a thread can drive the rig meanwhile."""

    async def call():
        async with Reader(past.settings) as reader:
            return await use(reader.store)

    return asyncio.run(call())


def test_a_wait_misses_no_close_and_takes_no_earlier_one(past):
    def wait(topic, name="a", timeout=60, unseen=False):
        return with_store(past, lambda store: await_close(store, topic, name, timeout, unseen))

    old = outbound.decode(json.dumps(past.send(allocate("a"), release("a"))[-1]).encode())
    past.send(allocate("a"))
    new = outbound.Closed("a", "expired", epoch=old.epoch, seq=old.seq + 100)

    assert wait(Topic(lambda: None, old, new)) == new
    with pytest.raises(NoAnswer, match="is still open"):
        wait(Topic(), timeout=0.01)
    assert wait(Topic(lambda: past.exit("a"))).reason == "finished"
    with pytest.raises(NotFound):
        wait(Topic(), "b")
    late = Topic(lambda: past.send(allocate("b"), release("b")))
    assert wait(late, "b", unseen=True).reason == "released"


def update(past, fields, clear=(), meanwhile=()):
    class Sender:
        async def update(self, id, **given):
            sent = {"type": "update", "id": id} | given
            for each in await asyncio.to_thread(past.send, *meanwhile, sent):
                if each["type"] == "rejected":
                    raise InvalidEvent("", each["error"])

    past.rig.redis.set(past.rig.key("lease"), "held")
    event = Update("a", fields, list(clear))
    return with_store(past, lambda store: updating.update_with(Sender(), store, event))


def test_an_update_keeps_the_rest_and_the_token(past):
    rest = {"run_for": "1h", "meta": {"k": "1", "j": "2"}, "token": "mine", "tenant": "ml"}
    (placed,) = past.send(allocate("a", cpu=0.1, memory="1GiB") | rest)

    done = update(past, {"priority": 5, "resources": {"memory": "2GiB"}}, ["run_for"])

    request = past.rig.cell.requests["a"]
    assert json.loads(bytes(request.body.written)) == {
        "resources": {"cpu": 0.1, "memory": "2GiB"},
        "tenant": "ml",
        "priority": 5,
    }
    assert (request.token, request.meta) == ("mine", rest["meta"])
    assert request.allocations[0].id == placed["allocation"]
    assert "  resources.memory: 1GiB -> 2GiB" in updating.lines(done)
    assert update(past, {"meta": {"i": "3"}}, ["meta.j"]).body["meta"] == {"k": "1", "i": "3"}


def test_a_rejected_update_of_an_open_request_is_not_taken_for_a_close(past):
    class Rejecting:
        async def update(self, id, **given):
            raise InvalidEvent("id", "is refused, in whatever words")

    past.send(allocate("a"))
    past.rig.redis.set(past.rig.key("lease"), "held")
    event = Update("a", {"count": 2})

    with pytest.raises(InvalidEvent, match="in whatever words"):
        with_store(past, lambda store: updating.update_with(Rejecting(), store, event))


def test_an_update_never_reopens_or_overwrites(past):
    past.send(allocate("a") | {"token": "mine"})
    with pytest.raises(SystemExit, match="5"):
        update(past, {"count": 2}, meanwhile=[release("a")])
    assert not past.rig.cell.requests

    past.send(allocate("a", cpu=2) | {"token": "again"})
    update(past, {"count": 3}, meanwhile=[allocate("a", cpu=1) | {"token": "theirs"}])

    request = past.rig.cell.requests["a"]
    assert json.loads(bytes(request.body.written)) == {"resources": {"cpu": 1}, "count": 3}
    assert request.token == "theirs"
    past.send(release("a"))
    assert "has closed as released" in past.allot("update", "a", "-n", "2", code=5).err
    assert "did you mean" in past.allot("update", "a", "--set", "cuont=2", code=2).err


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2h", "2027-01-05 10:00"),
        ("11:00", "2027-01-05 11:00"),
        ("15:00", "2027-01-04 15:00"),
        ("yesterday 09:00", "2027-01-04 09:00"),
        ("today", "2027-01-05 00:00"),
        ("2027-01-02", "2027-01-02 00:00"),
        ("30", None),
        ("25:00", None),
        ("2027-13-01", None),
    ],
)
def test_a_time_in_the_past(text, meant):
    now = datetime(2027, 1, 5, 12).timestamp()
    if meant:
        assert times.read_past(text, "--at", now) == datetime.fromisoformat(meant).timestamp()
    else:
        with pytest.raises(InvalidEvent, match=r"--at: .* write it like"):
            times.read_past(text, "--at", now)
