"""Searching history with and without the replica's index, and `why` from a part of the cell."""

from random import Random

import msgspec
import pytest

from allot import InvalidEvent
from allot.views import history_index
from allot.views.history import history
from allot.views.history_index import IndexedMirror
from allot.views.history_search import Search
from allot.views.reading import read_cell, read_excerpt
from allot.views.recent import recent
from allot.views.why import why
from tests.allot.test_history import Past, release
from tests.scheduler.store.test_mirror import MirroredRig
from tests.support.cell import allocate, node
from tests.support.rig import START

NAMES = ("Train-BERT", "train/7", "train", "éval", "sweep")


@pytest.fixture
def past(rig, redis_server, capfd):
    return Past(rig, redis_server.url, capfd)


class CountingMirror(IndexedMirror):
    def __init__(self, mirror):
        super().__init__(mirror)
        self.read, self.fields = 0, self._counted

    async def _counted(self, key, names):
        self.read += len(names)
        return await self.mirror.fields(key, names)


def indexed_history(monkeypatch):
    monkeypatch.setattr(history_index, "BLOCK", 16)
    rig, random = MirroredRig(odds=0), Random(1)
    rig.send(node("a", cpu=5), node("b", cpu=5))
    for number in range(120):
        name = "needle" if number == 3 else random.choice(NAMES)
        asks = {"count": random.choice((1, 8)), "tenant": random.choice(("ml", "ci"))}
        rig.send(allocate(name, cpu=1) | asks | {"ttl": 5})
        rig.wait(random.choice((1, 10)))
        rig.send(release(name))
    store = CountingMirror(rig.mirror)
    while store.index_more():
        pass
    return store


async def test_the_index_finds_what_a_scan_finds(monkeypatch):
    store, random, sizes = indexed_history(monkeypatch), Random(2), set()
    cell = store.mirror.cell()
    choices = {
        "id": (*NAMES, "sweep/7", "sweep/70"),
        "name": ("TRAIN", " bert ", "ÉV", "p/7", "7", "none"),
        "tenant": ("ml", "nobody"),
        "node": ("a", "b"),
        "reason": ("released", "expired", "failed"),
        "since": (START + 100, START + 300),
        "until": (START + 300, START + 500),
    }
    for _ in range(300):
        wanted = {name: random.choice(choices[name]) for name in random.sample([*choices], 2)}
        found = await history(store, cell, Search(**wanted, limit=1000))
        assert found == await history(store.mirror, cell, Search(**wanted, limit=1000))
        sizes.add(len(found.allocations))
    assert len(sizes) > 20


async def test_a_rare_name_is_found_without_reading_every_record(monkeypatch):
    store = indexed_history(monkeypatch)

    page = await recent(store, False, Search(name="NEED"), 10**9)

    assert {each.request for each in page.items} == {"needle"}
    assert store.read < 30 < len(store.mirror.keys["past_allocations"]) / 10


async def test_pages_lead_through_all_that_match(monkeypatch):
    store, search = indexed_history(monkeypatch), Search(tenant="ml", limit=7)
    found, after = [], 10**9
    while after:
        page = await recent(store, True, search, int(after))
        found, after = found + page.items, page.next

    assert found == (await recent(store, True, Search(tenant="ml", limit=1000), 10**9)).items
    assert len(found) > 14


def test_a_closed_job_is_found_by_part_of_its_name(past):
    past.send(allocate("Train-BERT-7", cpu=1), allocate("bert-runs", cpu=1), allocate("x", cpu=1))
    past.send(release("Train-BERT-7"), release("x"))

    found = past.ask("history", name="bert ")

    assert [each.request for each in found.requests] == ["Train-BERT-7"]
    assert [each.request for each in found.allocations] == ["bert-runs", "Train-BERT-7"]
    assert "Train-BERT-7" in past.allot("history", "--name", "BERT", "--reason", "released").out
    assert "--name searches" in past.allot("history", "bert").err
    with pytest.raises(InvalidEvent, match=r'reason: .* did you mean "failed"'):
        past.ask("history", reason="fail")


def test_an_array_tells_failed_tasks_from_those_that_passed_on_a_retry(past):
    past.send(allocate("sweep", cpu=1) | {"count": 30, "retries": 1, "on_failure": "continue"})
    failing, flaky = [3, 7, 21], [0, 8]
    past.send(node("other", cpu=1000))
    for index in failing + flaky:
        past.exit("sweep", index, code=1)
    past.rig.wait(5)
    for index in range(29):
        past.exit("sweep", index, code=int(index in failing))

    while_open = past.ask("why", "sweep").tasks
    past.exit("sweep", 29, code=0)
    closed = past.ask("why", "sweep")

    assert (while_open.failed, while_open.passed_on_retry) == (failing, flaky)
    assert closed.tasks == while_open
    assert [(e.index, e.retried) for e in closed.allocations[:3]] == [
        (i, False) for i in (21, 7, 3)
    ]
    assert all(each.retried for each in closed.allocations[3:8])
    assert "3 failed: 3, 7, 21\n  2 passed on a retry: 0, 8" in past.allot("why", "sweep").out
    assert [each.index for each in past.ask("history", "sweep/7").allocations] == [7, 7]


def test_an_excerpt_explains_a_running_request_as_the_whole_cell_does(past):
    past.send(
        {"type": "pool", "name": "seats", "resource": 5},
        {"type": "quota", "tenant": "owner", "guaranteed": {"cpu": 10}},
        node("agent", gpu=["g0", "g1"]) | {"reports": True},
        allocate("phone", phone=["px1"], memory="1GiB") | {"pools": {"seats": 1}, "run_for": "9d"},
        allocate("borrows", cpu=1) | {"count": 3},
        allocate("covered", cpu=1) | {"tenant": "owner"},
        allocate("shrinks", gpu=1) | {"count": 2},
        allocate("waits", cpu=5000),
    )
    past.send({"type": "cordon", "id": "lab", "resource": "phone", "item": "px1"})
    past.send(allocate("shrinks", gpu=1))
    store, run = past.rig.store, past.rig.run
    whole = run(read_cell(store)).cell

    for name in ("phone", "borrows", "shrinks"):
        part = run(read_excerpt(store, name))
        assert set(part.requests) == {name}
        views = [why(each, each.requests[name], whole.now) for each in (part, whole)]
        assert msgspec.to_builtins(views[0]) == msgspec.to_builtins(views[1])
    assert views[0].stopping_total == 1
    for name in ("covered", "waits", "unknown"):
        assert run(read_excerpt(store, name)) is None
