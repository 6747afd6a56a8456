"""What `placed` says of commands and gangs, after a reload and at size."""

import json

from allot.cli import why_report
from allot.views.why import why
from scheduler.events.limits import EVENT_BYTES
from tests.support.cell import allocate, node
from tests.support.rig import Rig

SYNC = {"type": "sync", "id": "n1"}


def test_an_outdated_allocation_keeps_its_command_after_a_reload():
    rig = Rig()
    rig.send(node(cpu=1) | {"commands": "allowed"}, allocate("a", cpu=1) | {"command": ["one"]})
    rig.send(allocate("a", cpu=2) | {"command": ["two"]})

    rig.reload()

    assigned = next(each for each in rig.send(SYNC) if each["type"] == "assigned")
    assert [each["command"] for each in assigned["allocations"]] == [["one"]]
    released, placed = rig.send(node(cpu=2) | {"commands": "allowed"})
    assert (released["reason"], placed["command"]) == ("replaced", ["two"])


def test_the_key_tells_only_whether_there_is_a_command():
    rig = Rig()
    rig.send(*[allocate(name) | {"command": [name]} for name in "ab"], allocate("c"))

    a, b, c = (rig.cell.requests[name].requirements.key for name in "abc")

    assert a == b != c


def test_a_failure_leaves_a_bounded_tail_and_counts_as_an_attempt_after_a_reload():
    rig = Rig()
    (first,) = rig.send(node(), allocate("a"))
    output = "early\n" + "x" * 5000 + "\n10%\r99%\n\x1b[2Jlast\n"
    rig.send({"type": "exited", "allocation": first["allocation"], "code": 3, "output": output})
    rig.check()

    rig.reload()

    assert [each["attempt"] for each in rig.wait(2) if each["type"] == "placed"] == [2]
    view = why(rig.cell, rig.cell.requests["a"], rig.now)
    assert len(view.last_failure.output) == 1024
    assert view.last_failure.output.endswith("x\n99%\n\x1b[2Jlast")
    assert "  | 99%" in why_report.why(view)
    rig.check()


def test_the_largest_gang_with_peers_fits_in_events_and_pages():
    rig = Rig()
    rig.send(node() | {"address": "a" * 255})

    placed = rig.send(allocate("g") | {"count": 256, "gang": True})
    pages = rig.send(SYNC)

    assert [len(each["gang"]["peers"]) for each in placed] == [256] * 256
    assert sum(len(each["allocations"]) for each in pages) == 256
    assert max(len(json.dumps(each)) for each in pages) < EVENT_BYTES


def test_a_larger_gang_has_no_peers():
    placed = Rig().send(node(), allocate("g") | {"count": 257, "gang": True})

    assert {"peers" in each["gang"] for each in placed} == {False}


def test_a_member_that_has_finished_keeps_its_place_among_the_peers():
    rig = Rig()
    first, _ = rig.send(node(), allocate("g") | {"count": 2, "gang": True})
    rig.send({"type": "exited", "allocation": first["allocation"], "code": 0})

    (left,) = rig.send(SYNC)[0]["allocations"]

    assert left["gang"]["peers"] == [None, {"node": "n1", "address": None}]
