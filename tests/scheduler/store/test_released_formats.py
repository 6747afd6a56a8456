"""What each format stored must open whole. The dump of a released format is never edited."""

import json

import pytest

from producers.relay import OutboxBatch
from scheduler.specs.quotas import Limit, Part
from scheduler.store import keys
from scheduler.store.errors import Unreadable
from tests.support.cell import allocate
from tests.support.dumps import dump_of, load_dump, migrate_cell
from tests.support.rig import START

REQUESTS = {"train", "share", "pinned", "large", "flaky", "service:thumbs"}
ADDED_IN_2 = {"timed", "limited", "borrower", "sized", "array", "upload", "service:cdn"}


@pytest.mark.parametrize(
    ("version", "running", "waiting"),
    [
        (1, set(), set()),
        (2, ADDED_IN_2, {"window", "evictor", "next"}),
        (3, ADDED_IN_2 | {"lock"}, {"window", "evictor", "next"}),
    ],
)
def test_a_dump_opens_whole_and_goes_on(rig, version, running, waiting):
    dump = load_dump(rig, version)

    cell = rig.cell
    assert cell.seq == int(dump["allot:{dump}:meta"]["seq"])
    assert {each["type"] for each in rig.send()} <= {"pending"}
    rig.check()
    assert {name: node.status for name, node in cell.nodes.items()} == {
        "n1": "ready",
        "n2": "draining",
        "n3": "down",
    } | (dict.fromkeys(("lab", "shared", "rack", "edge"), "ready") if running else {}) | (
        {"bench": "ready"} if version == 3 else {}
    )
    assert cell.requests.keys() == REQUESTS | running | waiting
    assert (cell.resolves.keys(), cell.closed.keys(), cell.cordons.keys()) == (
        {"q", "lost"} | ({"viewer"} if running else set()),
        {"done"} | ({"leased", "driven"} if version == 3 else set()),
        {"n2", "later"},
    )
    sizes = {1: (6, 2), 2: (15, 3), 3: (18, 3)}[version]
    assert (len(cell.allocations), len(cell.links.measurements)) == sizes
    assert cell.stopping.keys() == ({"leased", "driven"} if version == 3 else set())
    assert cell.requests["large"] in cell.timelines.held
    assert cell.requests["flaky"].failures.by_instance == {0: 1}
    assert cell.tenants["ml"].limits[0] == Limit("ml", Part("gpu"), 4000)
    snapshot = rig.snapshot()
    assert snapshot.positions == {"allot.dump.requests:0": (12, "11:1767607200000")}
    assert [json.loads(lines)["type"] for _, lines in snapshot.outbox] == ["closed"]
    seq, published = cell.seq, rig.send({"type": "release", "id": "train"})
    assert [each["type"] for each in published[:3]] == ["released", "released", "closed"]
    assert published[0]["seq"] == seq + 1
    rig.check()


def test_an_allocation_keeps_its_times_and_one_of_format_1_has_none(rig):
    load_dump(rig, 2)
    rig.send(
        allocate("timed")
        | {"priority": 1000, "constraints": [{"label": "node.id", "op": "exists"}]}
    )

    timed, older = (rig.cell.requests[name].allocations[0] for name in ("timed", "share"))
    assert (timed.revision, timed.placed_at, timed.started_at) == (1, START + 3600, START + 3605)
    assert (older.placed_at, older.started, older.started_at) == (None, True, None)
    rig.check()


def test_what_format_2_has_promised_happens_on_time(rig):
    load_dump(rig, 2)
    rig.send()

    published = [each for each in rig.wait(7300) if each.get("node") == "lab"]

    assert [(each["type"], each["request"], each["time"][11:19]) for each in published[:2]] == [
        ("released", "limited", "11:05:05"),
        ("placed", "evictor", "11:05:05"),
    ]
    assert ("window", "12:00:05") in [(each["request"], each["time"][11:19]) for each in published]
    assert rig.field("node:lab", "status") == "draining"


def test_format_2_keeps_what_is_borrowed_and_what_was_used(rig):
    load_dump(rig, 2)

    assert [each.is_borrowed for each in rig.cell.requests["borrower"].placed()] == [False, True]
    assert rig.cell.usage.by_owner["web"].average_at(rig.now + 3605, 3600)["seat"] == 1000
    assert rig.field("tenant:web", "scoped_used:0") == "2"


def test_format_2_keeps_items_closed_and_a_share_its_size(rig):
    load_dump(rig, 2)

    (pending,) = [e for e in rig.send(allocate("a", card=1)) if e["request"] == "a"]

    assert "d0 is cordoned: fan, d2 is being cleaned" in pending["message"]
    grant = rig.cell.requests["sized"].allocations[0].grants[0].published
    assert (grant.amount, grant.share, grant.labels) == (4 * 2**30, 0.25, {"d1": {"slot": "1"}})


def test_format_2_keeps_its_history_and_dependencies(rig):
    load_dump(rig, 2)

    rig.send(allocate("a") | {"after": [{"request": "used", "on": "any"}]})

    assert (rig.cell.requests["a"].unmet, rig.cell.requests["array"].done) == ((), 1)
    assert [each.request for each in rig.cell.requests["next"].unmet] == ["array"]
    assert json.loads(rig.field("past_allocations", "2"))["code"] == 3


def test_format_2_keeps_reserved_bandwidth_and_goes_on_with_a_replacement(rig):
    load_dump(rig, 2)
    old, new = rig.cell.requests["service:cdn"].placed()

    published = rig.send({"type": "started", "allocation": new.id})

    told = [(e["type"], e["allocation"]) for e in published if "allocation" in e]
    assert told == [("resolved", new.id), ("released", old.id)]
    assert rig.field("link:site/home/node/edge", "used:mbps") == "500"
    assert rig.cell.resolves["viewer"].query.avoid == ("x-1",)


@pytest.mark.parametrize("version", [1, 2])
def test_the_migration_keeps_every_entry_and_stops_an_older_standby(rig, monkeypatch, version):
    before = load_dump(rig, version)
    assert dump_of(rig) == before

    migrate_cell(rig)

    after, meta = dump_of(rig), "allot:{dump}:meta"
    assert after | {meta: None} == before | {meta: None}
    assert before[meta].keys() - after[meta].keys() <= {"hold"}
    assert json.loads(after[meta]["sizes"])["allocations"] == len(rig.cell.allocations)
    rig.send({"type": "release", "id": "train"})
    rig.check()
    monkeypatch.setattr(keys, "FORMAT", version)
    with pytest.raises(Unreadable, match="stored in format 3"):
        rig.run(rig.store.acquire("older/1", "older/", "c"))


def test_an_outbox_of_format_2_is_published_without_its_notes_of_input():
    event = b'{"type":"closed","request":"a"}'

    batch = OutboxBatch.of_lines(1, b'#[["allot.c.requests:0",7]]\n' + event)

    assert batch.records == [(b"a", event, [("type", b"closed")])]
