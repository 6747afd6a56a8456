"""What a record with the HTTP gateway's header may touch."""

import json

import pytest

from scheduler.events.inbound import STREAM_OF, TYPES
from scheduler.specs.commands import decode_record
from scheduler.specs.scopes import HEADER, Scope
from tests.support.cell import allocate, node
from tests.support.rig import Origin, Rig

SCIENCE, NLP, WEB = ([Scope(name).header] for name in ("science", "nlp", "web"))
N1, N2 = ([Scope(nodes=(name,)).header] for name in ("n1", "n2"))


@pytest.fixture
def rig():
    made = Rig()
    made.send(
        node(cpu=4) | {"reports": True}, {"type": "quota", "tenant": "nlp", "parent": "science"}
    )
    yield made
    made.check()


def record(headers, event, topic=None):
    stream = STREAM_OF[TYPES[event["type"]]]
    return decode_record(json.dumps(event).encode(), headers, stream, topic), Origin(stream, 0, 0)


def send(rig, headers, event):
    return [(each["type"], each.get("tenant")) for each in rig.step([record(headers, event)])]


@pytest.mark.parametrize(
    "event",
    [
        allocate("x") | {"force": True},
        {"type": "update", "id": "x", "set": {"count": 2}, "force": True},
        {"type": "release", "id": "x", "force": True},
        {"type": "renew", "id": "x"},
        {"type": "resolve", "id": "x", "service": "s"},
    ],
)
def test_an_id_is_guarded_in_the_very_batch_that_opens_it(rig, event):
    published = rig.step([record(NLP, allocate("x", cpu=1)), record(WEB, event)])

    assert sorted((each["type"], each["tenant"]) for each in published) == [
        ("placed", "nlp"),
        ("rejected", "web"),
    ]


def test_a_tenant_acts_for_those_below_it_and_not_for_those_above(rig):
    assert send(rig, SCIENCE, allocate("a") | {"tenant": "nlp"}) == [("placed", "nlp")]
    assert send(rig, SCIENCE, allocate("b")) == [("placed", "science")]
    assert send(rig, NLP, allocate("c") | {"tenant": "science"}) == [("rejected", "nlp")]
    assert send(rig, NLP, allocate("c") | {"tenant": "default"}) == [("rejected", "nlp")]
    assert send(rig, NLP, {"type": "release", "id": "b"}) == [("rejected", "nlp")]
    assert send(rig, SCIENCE, {"type": "release", "id": "a"})[-1] == ("closed", "nlp")
    assert send(rig, WEB, {"type": "release", "id": "none"}) == [("closed", "web")]
    assert send(rig, [], {"type": "release", "id": "none"}) == [("closed", None)]


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize(
    ("holder", "own", "others"), [("client", SCIENCE, [WEB, N2]), ("node", N1, [NLP, N2])]
)
def test_only_a_holder_reports_on_its_work(rig, holder, own, others, is_released):
    (placed,) = rig.send(allocate("x", cpu=1) | {"tenant": "nlp", "holder": holder, "token": "t"})
    if is_released:
        rig.send({"type": "release", "id": "x"})
    exited = {"type": "exited", "allocation": placed["allocation"]}

    for headers in others:
        assert [kind for kind, _ in send(rig, headers, exited)] == ["rejected"]
    assert placed["allocation"] in rig.cell.allocations
    send(rig, own, exited)
    assert placed["allocation"] not in rig.cell.allocations


@pytest.mark.parametrize(
    ("headers", "event", "topic"),
    [
        (WEB, {"type": "quota", "tenant": "web"}, None),
        (WEB, {"type": "remove_node", "id": "n1"}, None),
        (N2, {"type": "remove_node", "id": "n1"}, None),
        (N1, {"type": "cordon", "pool": "p", "item": "a"}, None),
        (N1, {"type": "links", "from": {"site": "n1"}, "to": []}, None),
        (N1, allocate("x"), None),
        (SCIENCE, allocate("x"), "web"),
        (WEB + NLP, allocate("x"), None),
        *[
            ([(HEADER, value)], allocate("x"), None)
            for value in (None, b"{}", b"\xff", b'{"tenant":""}', b'{"tenant":"a","nodes":["n1"]}')
        ],
    ],
)
def test_the_header_never_widens_what_a_record_may_do(rig, headers, event, topic):
    assert [each["type"] for each in rig.step([record(headers, event, topic)])] == ["rejected"]
