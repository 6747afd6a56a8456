"""Devices on the command line and in the views, on a cell that is read back from its store."""

import shlex

import msgspec
import pytest

from allot import ItemLost
from allot.cli import asks, cordon_targets, formatting, listings, quota_report, times
from allot.files.events import read_events
from allot.simulation import runs
from allot.simulation.plan import plan
from allot.views import state
from allot.views.tenants import Tenants
from allot.views.types.overview import ClosedItems
from allot.web import api, metrics
from producers.encoding import encode
from scheduler.model.options import EngineOptions
from tests.allot.test_forecasts import at, explained, rig_with, stored
from tests.support.cell import allocate, node

A100 = [{"label": "model", "op": "==", "value": "A100"}]
GPUS = {"kind": "dynamic", "shareable": True, "items": [{"id": "g0", "capacity": "40GiB"}]}
PHONES = [{"id": f"px{slot}", "labels": {"slot": slot}} for slot in (1, 2, 3)]
LAB = node("lab", phone={"kind": "dynamic", "cleanup": True, "items": PHONES})
VLAN = {"type": "pool", "name": "vlan", "resource": {"kind": "dynamic", "ranges": [[100, 101]]}}


def of_phone(kind, item, **terms):
    return {"type": kind, "id": "lab", "resource": "phone", "item": item} | terms


def squeezed(lines):
    return [" ".join(line.split()) for line in lines]


def node_lines(cell, name):
    return squeezed(listings.node(state.node_in_full(cell, cell.nodes[name])))


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("2", 2),
        ("4 GiB", "4 GiB"),
        ("[a plus b,c where d]", ["a plus b", "c where d"]),
        ('["a] plus [b"]', ["a] plus [b"]),
        ("[{0a-1b}]", ["{0a-1b}"]),
        ('[{"count": 1}, {"count": 2}]', [{"count": 1}, {"count": 2}]),
        ("all", {"count": "all"}),
        ("all where model==A100", {"count": "all", "where": A100}),
        ("10GiB of one where model=A100", {"amount": "10GiB", "where": A100}),
        ("1 where model==A100 plus 2", [{"count": 1, "where": A100}, {"count": 2}]),
        ("[g0] plus [g1]", [{"items": ["g0"]}, {"items": ["g1"]}]),
    ],
)
def test_the_notation_of_a_claim(text, asked):
    assert asks.read("--resource", [f"gpu={text}"]) == {"gpu": asked}


@pytest.mark.parametrize(
    "given", [["gpu=1", "gpu=2"], ["gpu=1 where"], ["gpu=1 plus"], ["gpu=[{count: 1}]"]], ids=str
)
def test_a_bad_claim_is_told_how_to_write_one(given, capsys):
    with pytest.raises(SystemExit, match="2"):
        asks.read("--resource", given)

    assert "where model==A100" in capsys.readouterr().err


def test_a_file_may_have_every_new_field_and_each_event_has_a_key(tmp_path):
    (path := tmp_path / "lab.yaml").write_text("""
- {type: cordon, pool: vlan, item: 007, id: null}
- {type: drain, id: lab, resource: phone, item: 1.10}
- {type: cleaned, allocation: a-1, ok: false, reason: no}
- type: allocate
  id: a
  resources: {gpu: [{count: all}, g0], vram: {amount: 1.5Gi}}
  match: [{resources: [gpu], label: 1, required: false}]
  replace_on_item_loss: true
""")

    events = read_events([path])

    assert [each.get("item") for each in events[:2]] == ["007", "1.10"]
    assert [encode(each).key for each in events] == [b"vlan", b"lab", b"a-1", b"a"]


def test_items_that_are_out_of_use_are_not_free_and_say_why():
    rig = rig_with(
        LAB,
        allocate("done", phone=["px2"]),
        allocate("stays", phone=["px3"]),
        {"type": "release", "id": "done"},
        of_phone("cordon", "px1", reason="battery"),
        of_phone("drain", "px3", let_finish=True),
        of_phone("cordon", "px9"),
    )
    cell = stored(rig)

    lines = node_lines(cell, "lab")

    assert "phone dynamic 0/3 (2 out of use) px3: stays/0" in lines
    assert lines[-4:] == [
        "phone px1 slot=1 cordoned (battery)",
        "phone px2 slot=2 awaits cleanup after done/0 (a-1)",
        f"phone px3 slot=3 held, draining from {times.show(at(0))} (lets work finish)",
        "phone px9 cordoned, not offered",
    ]
    assert "px1 cordoned (battery)" in listings.nodes(api.nodes(cell, {}).items)[1]
    assert "phone px3: draining" in explained(rig, "stays")[1]
    assert api.summary(cell, {}).resources["phone"].out_of_use == 2
    counts = {"cordoned": 1, "cleaning": 1, "draining": 1}
    assert api.heatmap(cell, {}).closed_items == [ClosedItems(id="lab", counts=counts)]
    scraped = metrics.of_cell("c", cell).decode()
    assert 'allot_resource_out_of_use{cell="c",resource="phone"} 2' in scraped
    assert 'allot_closed_items{cell="c",status="cordoned"} 1' in scraped


def test_a_pools_item_shows_in_pools_and_bookings():
    item = {"type": "cordon", "pool": "vlan", "item": 100, "reason": "audit", "until": at(60)}
    cell = stored(rig_with(VLAN, item, LAB, of_phone("drain", "px1", start_at=at(30))))

    pools = squeezed(listings.pools(api.pools(cell, {}).items))
    calendar = squeezed(listings.bookings(api.calendar(cell, {}).items))

    assert pools[1] == "vlan dynamic 1/2 (1 out of use)"
    assert pools[-1].startswith("vlan 100 cordoned from")
    assert calendar[1].endswith("- vlan 100 (audit)")
    assert calendar[2].endswith("lab phone px1")


def test_amounts_keep_their_kind_of_unit():
    rig = rig_with(
        node(scratch="14Ti", iops="20k", inodes=2**21, gpu=GPUS),
        {"type": "quota", "tenant": "default", "limits": {"scratch": 2**45, "tape": "3PB"}},
        allocate("a", scratch=2**41, inodes=2**20, gpu={"amount": "10GiB"}),
        allocate("b", scratch="13Ti", gpu={"amount": "32GiB"}),
    )
    cell = stored(rig)

    lines, why_not = node_lines(cell, "n1"), explained(rig, "b")[1]
    quotas = squeezed(quota_report.quotas([Tenants(cell, rig.now).view("default")]))
    planned = listings.plan(plan(cell, [allocate("c", iops=1500, inodes=2**20)], rig.now))

    assert {
        "gpu dynamic 0.75/1 g0: a/0 (0.25, 10GiB)",
        "iops countable 20k/20k",
        "scratch countable 12TiB/14TiB a/0 (2TiB)",
        "gpu g0 40GiB 0.25 held",
    } <= set(lines)
    assert "gpu=g0:0.25(10GiB) inodes=1048576 scratch=2TiB" in explained(rig, "a")[1]
    assert "ask for gpu 30GiB of one and ask for scratch 12TiB" in why_not
    assert {"default scratch 2TiB 32TiB", "default tape 0 3PB"} <= set(quotas)
    assert planned[0].endswith("inodes=1048576 iops=1.5k")
    assert api.node(cell, {"id": "n1"}).resources["scratch"].capacity == 14 * 2**40


def test_why_shows_a_match_and_a_lost_item():
    match = {"match": [{"resources": ["phone"], "label": "slot"}]}
    rig = rig_with(LAB, allocate("a", phone=1) | match)

    (lost,) = rig.send(node("lab", phone=PHONES[1:]))

    shown = explained(rig, "a")[1]
    line = formatting.event(msgspec.convert(lost, ItemLost))
    assert line == "item_lost a/0 on lab: phone px1 is no longer offered"
    assert "  slot of phone: 1\n  phone px1: not offered" in shown
    assert "phone must have one slot" in shown


def test_why_names_only_the_holders_of_items_that_would_do():
    second = {"where": [{"label": "slot", "op": "==", "value": "2"}]}
    rig = rig_with(LAB, allocate("a", phone=["px1"]), allocate("b", phone=["px2"]))
    rig.send(allocate("c", phone=second))

    assert explained(rig, "c")[1].endswith("held by b (1)")


def test_a_plan_shows_who_cannot_leave_a_draining_item():
    holder = allocate("a", phone=["px1"]) | {"pools": {"vlan": ["100"]}}
    rig = rig_with(LAB, VLAN, holder, allocate("b", phone=["px2"]), of_phone("drain", "px2"))

    for drain, name in (
        (of_phone("drain", "px1"), "phone px1 on lab"),
        ({"type": "drain", "pool": "vlan", "item": 100}, "100 of the pool vlan"),
    ):
        view = plan(stored(rig), [drain], rig.now)

        assert [each.request for each in view.cannot_move] == ["a"]
        assert f"{name}: draining" in listings.plan(view)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("lab/px1", "lab --resource phone --item px1"),
        ("lab/phone/px1", "lab --resource phone --item px1"),
        ("px1", "lab --resource phone --item px1"),
        ("my rack//dev/tty0", "'my rack' --resource serial --item /dev/tty0"),
        ("vlan/101", "--pool vlan --item 101"),
        ("lab/px9", None),
        ("other/px1", None),
    ],
)
def test_an_item_that_is_given_as_a_node_is_recognised(name, flags):
    cell = rig_with(LAB, VLAN, node("my rack", serial=["/dev/tty0"])).cell

    commands = [
        cordon_targets.command_for("cordon", key) for key in cordon_targets.items_named(cell, name)
    ]

    assert [shlex.split(each)[2:] for each in commands] == ([shlex.split(flags)] if flags else [])


def test_a_simulation_counts_claims_whose_size_varies():
    events = [node(gpu=GPUS), allocate("a", gpu={"amount": "30GiB"})]

    assert runs.run(events, EngineOptions()).stranded == {"gpu": 25}
    assert len(runs.at_load(events, "gpu", 1.5, seed=0)) == 1 + 2
