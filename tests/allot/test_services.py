"""Services and links on the command line and in the views, on a cell read back from its store."""

import pytest

from allot.cli import listings, network_report
from allot.cli.request_flags import perf_of
from allot.simulation.plan import plan
from allot.views import listings as lists
from allot.web import api
from tests.allot.test_devices import squeezed
from tests.allot.test_forecasts import explained, rig_with, stored
from tests.support.cell import allocate, node

EAST = node("e1", cpu=2) | {"site": "east"}
SERVICE = {"type": "service", "name": "s", "image": "s:1", "replace_on_change": True}
SERVICE |= {"allocation": {"resources": {"cpu": 1}, "tenant": "ml"}}
ASKING = {"type": "resolve", "id": "q", "service": "s", "from": {"site": "west"}}
RESERVING = ASKING | {"perf": {"reserve_mbps": 200}, "avoid": ["gone-1"]}


def link(**metrics):
    return {"type": "links", "from": {"site": "west"}, "to": [{"site": "east"} | metrics]}


def link_lines(rig):
    cell = stored(rig)
    cell.now = rig.now
    return squeezed(network_report.links(lists.links(cell, None, None, False)))[1:]


def test_a_replacement_is_planned_and_then_shown_instance_by_instance():
    rig = rig_with(EAST, SERVICE, ASKING)
    (old,) = rig.cell.allocations
    rig.send({"type": "started", "allocation": old})

    planned = listings.plan(plan(stored(rig), [SERVICE | {"image": "s:2"}], rig.now))
    rig.send(SERVICE | {"image": "s:2"})

    (new,) = rig.cell.allocations.keys() - {old}
    assert planned[:2] == [
        f"placed   service:s/1 on e1  cpu=1  s:2  replaces {old}",
        "s: 1 of 2 instances would be outdated, and replaced in turn",
    ]
    assert squeezed(network_report.services(lists.services(stored(rig))))[-3:] == [
        f"{old} e1 1 outdated s:1",
        f"{new} e1 0 starting, replaces {old} s:2",
        f"The replacement goes on once {new} reports started",
    ]


@pytest.mark.parametrize(
    ("reports", "why"),
    [
        (["exited"], "exited before it had started. It goes on once another has started"),
        (["started", "exited"], "exited. The old instances keep serving until the service is"),
        (["started", "avoided"], "was avoided by a caller. The old instances keep serving"),
    ],
)
def test_a_paused_rollout_says_why(reports, why):
    service = SERVICE | {"min_instances": 2}
    rig = rig_with(node("n1", cpu=4), service)
    rig.send(*({"type": "started", "allocation": name} for name in list(rig.cell.allocations)))
    new = rig.send(service | {"image": "s:2"})[0]["allocation"]
    events = {kind: {"type": kind, "allocation": new} for kind in ("started", "exited")}
    events["exited"]["ok"], events["avoided"] = False, ASKING | {"avoid": [new]}

    for each in reports:
        rig.send(events[each])

    told = f"The rollout is paused, because the new instance {new} on n1 {why}"
    assert told in "\n".join(network_report.services(lists.services(stored(rig))))
    assert told in " ".join(explained(rig, "service:s")[1].split())
    rig.send(service)
    assert lists.services(stored(rig))[0].paused is None


def test_a_drain_that_max_unavailable_holds_up_says_so():
    rig = rig_with(EAST, SERVICE | {"min_instances": 2})

    rig.send({"type": "drain", "id": "e1"})

    (view,) = lists.services(stored(rig))
    assert "A drain has 1 instance out, of max_unavailable 1" in network_report.service(view)[-1]


def test_a_service_says_why_it_lacks_its_minimum():
    rig = rig_with(EAST, SERVICE | {"min_instances": 3})

    (view,) = lists.services(cell := stored(rig))

    assert "lacks 1 of min_instances 3" in network_report.service(view)[-1]
    assert "lacks 1 of min_instances 3" in explained(rig, "service:s")[1]
    assert "service:s partly placed 2/3 ml" in squeezed(listings.requests(lists.queue(cell)))[1]


def test_a_resolve_shows_its_tenant_and_what_it_reserves_and_avoids():
    unknown = ASKING | {"id": "other", "service": "unknown"}
    rig = rig_with(EAST, link(bandwidth_mbps=500), SERVICE, RESERVING, unknown)

    rows = squeezed(listings.requests(lists.requests(stored(rig), "ml")))
    told = squeezed(explained(rig, "q")[1].splitlines())

    assert rows[2:] == ["q resolved 1/1 ml 0 e1 (s; reserves 200 Mbps to node:e1; avoids gone-1)"]
    assert {"tenant ml", "reserves 200 Mbps to node:e1", "avoids gone-1"} <= set(told)
    assert explained(rig, "other")[0].tenant is None


def test_a_link_is_shown_as_it_is_reserved_shrinks_and_expires():
    backup = allocate("a", cpu=1) | {"network": [{"to": {"site": "west"}, "reserve_mbps": 50}]}
    rig = rig_with(EAST, link(bandwidth_mbps=500) | {"ttl": 60}, SERVICE, RESERVING, backup)
    rig.now += 5

    within = "500 Mbps 0 Mbps 500 Mbps - - derived from the site's best path to another"
    assert link_lines(rig) == [
        f"site:east site:east {within}",
        "site:west site:east 500 Mbps 250 Mbps 250 Mbps 5s 1m",
        f"site:west site:west {within}",
    ]
    assert "reserves 50 Mbps to site:west" in explained(rig, "a")[1]
    rig.send(link(bandwidth_mbps=100) | {"ttl": 1})
    assert link_lines(rig)[1].endswith("100 Mbps 250 Mbps -150 Mbps 0s 1s overdrawn")
    rig.wait(20)
    assert link_lines(rig)[0] == "node:e1 site:west - 50 Mbps - - - no longer measured"


def test_an_endless_need_is_refused_and_not_dropped(capsys):
    with pytest.raises(SystemExit, match="2"):
        perf_of(None, None, None, float("inf"))

    assert "--reserve-mbps is inf; give a number" in capsys.readouterr().err


def test_links_are_paged_and_filtered():
    cell = stored(rig_with(EAST, link(rtt_ms=9, bandwidth_mbps=500), SERVICE, RESERVING))

    first = api.links(cell, {"limit": "4"})
    rest = api.links(cell, {"after": first.next})

    assert (first.total, len(first.items), len(rest.items), rest.next) == (
        6,
        4,
        2,
        None,
    )
    assert api.links(cell, {"node": "e1"}).total == api.links(cell, {"site": "west"}).total == 4
    assert [each.left_mbps for each in api.links(cell, {"reserved": "1"}).items] == [300]
