"""What each view of the live page shows, in Chromium."""

import re
import time

import pytest
from playwright.sync_api import expect

from scheduler.events.durations import timestamp
from tests.support.advice import Follower
from tests.support.cell import ROOT, allocate, node
from tests.support.page import MARKUP, fits_a_phone, follow, keep, shows, visit


def test_every_view_keeps_markup_as_text_and_fits_a_phone(cell, page):
    scheduler = cell.serve("--http", "0")
    labels = {"labels": {MARKUP: MARKUP}, "taints": [MARKUP], "site": MARKUP}
    whose = {"tenant": MARKUP, "tolerations": [MARKUP]}
    scope = {"resource": MARKUP, "where": [{"label": MARKUP, "op": "exists"}], "limit": 9}
    odd = {"tenant": MARKUP, "guaranteed": {"__proto__": 1}, "scoped_limits": [scope]}
    cell.apply(
        node(MARKUP, **{MARKUP: [MARKUP, "spare"]}) | labels,
        {"type": "cordon", "id": MARKUP, "resource": MARKUP, "item": "spare", "reason": MARKUP},
        {"type": "links", "from": {"site": MARKUP}, "to": [{"site": "b", "rtt_ms": 1}]},
        {"type": "pool", "name": "__proto__", "resource": [MARKUP]},
        {"type": "service", "name": MARKUP, "image": MARKUP},
        {"type": "quota"} | odd,
    )
    cell.apply(allocate(MARKUP, **{MARKUP: 1}) | whose | {"count": 2}, allocate("gone") | whose)
    gone = cell.expect("placed", "gone")["allocation"]
    cell.apply({"type": "exited", "allocation": gone, "code": 0, "message": MARKUP})
    lists = ("", "running", "timeline", "nodes", "items", "tenants", "services", "links", "history")
    views = [(name, {}) for name in lists]
    views += [(name, {"id": MARKUP}) for name in ("request", "node", "tenant", "service")]
    views += [("pool", {"id": "__proto__"}), ("request", {"id": "gone"}), ("search", {"q": "IMG"})]

    for view, params in views:
        visit(page, scheduler, view, **params)
        expect(page).to_have_title(f"{params.get('id', view or 'overview')} · Allot")
        expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")
        shows(page, "main", MARKUP)
        expect(page.locator("#not-found")).to_have_count(0)
        assert page.locator("img").count() == 0
        assert page.evaluate("window.hacked") is None
        assert not re.search(r"undefined|NaN|null|no_fit|\[object", page.inner_text("main")), view
        assert fits_a_phone(page, f"phone-{view}"), view


def test_holds_bookings_and_drains(cell, page):
    scheduler = cell.serve("--http", "0", "--hold-after", "0")

    def hours(count):
        return timestamp(int(time.time()) + count * 3600)

    drain = {"type": "drain", "id": "n1", "reason": "firmware"}
    cell.apply(node(cpu=1), drain | {"start_at": hours(4), "until": hours(5)})
    for name in ("first", "next"):
        cell.apply(allocate(name, cpu=1) | {"run_for": "1h"})
    cell.apply(allocate("demo", cpu=1) | {"start_at": hours(3), "run_for": "30m"})
    visit(page, scheduler, "timeline")

    expect(page.locator("#timeline .tag")).to_have_text(["hold", "booking", "drain", "running"])
    running, hold, drained = (
        page.locator(f".extent.{kind}").bounding_box() for kind in ("running", "hold", "drain")
    )
    assert abs(running["x"] + running["width"] - hold["x"]) < 3
    assert abs(drained["x"] - running["x"] - 4 * running["width"]) < 12
    keep(page, "timeline")
    follow(page, "#timeline", "next")
    shows(page, "#why", "Starts by", "It waits for first of tenant default (until")
    shows(page, "#request", "Room held onn1")
    shows(page, "#kept", "hold", "cpu=1")
    keep(page, "held")
    follow(page, "#kept", "n1")
    shows(page, "#node", "(firmware)")
    follow(page, "#kept", "demo")
    shows(page, "#request", "Booked from", "30m")


def test_a_sweep_and_how_it_ended(cell, page):
    scheduler = cell.serve("--http", "0")
    sweep = {"count": 3, "max_running": 1, "retries": 0, "on_failure": "continue"}
    cell.apply(node(cpu=4), allocate("sweep", cpu=1) | sweep)
    cell.apply(allocate("report") | {"after": [{"request": "sweep"}]})
    first = cell.expect("placed", "sweep")["allocation"]
    cell.apply({"type": "exited", "allocation": first, "code": 3, "message": "oops"})
    visit(page, scheduler)

    shows(page, "#waiting", "1 failed, at most 1 at once")
    follow(page, "#waiting", "report")
    shows(page, "#request", "sweep (on success)")
    cell.send({"type": "release", "id": "sweep"})
    shows(page, "#request", "of sweep, which last closed as released")
    follow(page, "#request", "sweep")
    shows(page, "#instances", "failed, code 3 (oops)")
    follow(page, "header", "History")
    shows(page, "#closed", "report", "a dependency failed")
    keep(page, "history")


def test_devices_and_pools(cell, page):
    scheduler = cell.serve("--http", "0")
    gpus = {"kind": "dynamic", "shareable": True, "items": [{"id": "g0", "capacity": "40GiB"}]}
    cell.run("apply", *[ROOT / f"examples/ci-farm/{name}.yaml" for name in ("farm", "jobs")])
    cell.apply(
        node("box", gpu=gpus, scratch="14Ti", phone=["px"]),
        {"type": "cordon", "id": "box", "resource": "phone", "item": "px", "reason": "battery"},
        {"type": "pool", "name": "seat", "resource": [f"s{i}" for i in range(100)]},
        {"type": "drain", "pool": "seat", "item": "s1", "start_at": "2999-01-05T09:00:00Z"},
    )
    cell.apply(allocate("fits", gpu={"amount": "30GiB"}, scratch="2Ti") | {"priority": 7})
    cell.apply(allocate("editor") | {"pools": {"seat": {"items": ["s99"]}}})
    visit(page, scheduler)

    shows(page, "#usage", "2TiB of 14TiB", "1 of 4, 2 out of use")
    follow(page, "#waiting", "ui-tests")
    shows(page, "#request", "phone, serial must have one slot")
    follow(page, "header", "Cordoned items")
    shows(page, "#items", "cordoned (battery)", "drain from 2999")
    follow(page, "#items", "box")
    shows(page, "#items", "gpu g0 40GiB", "fits/0 0.75 (30GiB)")
    follow(page, "#items", "fits/0")
    shows(page, "#request", "placed", "Tenantdefault", "Priority7")
    shows(page, "#instances", "gpu=g0:0.75(30GiB)")
    follow(page, "header", "Pools")
    follow(page, "#pools", "seat")
    shows(page, "#items", "editor/0", "1 to 25 of 100")
    keep(page, "pool")
    follow(page, "#instances", cell.expect("placed", "editor")["node"])
    shows(page, "#node", "Its timeline")
    shows(page, "#instances", "editor/0", "seat=s99")


def test_guarantees_and_borrowing(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.run("apply", *[ROOT / f"examples/gpu-teams/{n}.yaml" for n in ("cluster", "research")])
    visit(page, scheduler, "tenants")

    shows(page, "#tenants", "4 guaranteed · 6 borrowed", "6 guaranteed · 4.5 lent", "model == H100")
    keep(page, "tenants")
    follow(page, "#tenants", "research")
    shows(page, "#trend", "peak 10 · 4 guaranteed · up to 6 borrowed")
    keep(page, "tenant")
    cell.run("apply", ROOT / "examples/gpu-teams/product.yaml")
    follow(page, "#tenant", "gpu")
    expect(page.get_by_label("Resource", exact=True)).to_have_value("gpu")
    follow(page, "#running", "sweep")
    shows(page, "#instances", "reclaimed by train", "(borrowed)")
    cell.apply({"type": "quota", "tenant": "late", "guaranteed": {"gpu": 1}})
    follow(page, "header", "Tenants")
    shows(page, "#tenants", "gpu: 13 guaranteed, of 12 in the cell, so it is overcommitted")


def test_a_service_its_callers_and_their_links(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.run("apply", *[ROOT / f"examples/edge-services/{n}" for n in ("cell.yaml", "rtt-ms.csv")])
    cell.apply({"type": "resolve", "id": "q1", "service": "thumbs", "from": {"site": "london"}})
    cell.expect("resolved", "q1")
    visit(page, scheduler, "services")

    follow(page, "#services", "thumbs")
    shows(page, "#instances", "thumbs:1", "200 Mbps from site london")
    keep(page, "service")
    follow(page, "#callers", "q1")
    shows(page, "#request", "resolved", "Callersite london")
    follow(page, "#request", "site london")
    page.get_by_label("Which").select_option("with reservations")
    expect(page.locator("#links tbody tr")).to_have_count(1)
    shows(page, "#links", "200 Mbps")


def test_advice_is_printed_as_it_was_verified(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(allocate("big", cpu=2) | {"count": 3})
    texts = ["ask for cpu 0.9999", f"start at 2999-01-05T09:00:00Z {MARKUP}"]
    advice = [
        {"text": texts[0], "nodes": 1, "instances": 2},
        {"text": texts[1], "nodes": 0, "instances": 3},
    ]
    moves = [{"request": "small", "index": 0, "node": "n1", "to": "n2"}]

    def advised(route):
        answer = route.fetch().json()
        answer["waiting"] |= {"advice": advice, "hints": ["add a node"], "moves": moves}
        route.fulfill(json=answer)

    page.route(re.compile("/api/why"), advised)
    visit(page, scheduler, "request", id="big")

    expect(page.locator(".advice")).to_have_text(texts)
    effects = ["opens 1 node, places 2 of its 3 instances", ""]
    expect(page.locator(".advice + .soft")).to_have_text(effects)
    shows(page, "#why", "May helpadd a node", "small/0 from n1 to n2", "Allot does not make")
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.parametrize(
    ("asked", "more"),
    [
        ({"memory": "16GiB"}, {}),
        ({"fpga": 4}, {"count": 2, "gang": True}),
        ({"cpu": 3}, {"tenant": "ml"}),
    ],
)
def test_advice_on_the_page_places_the_request(cell, page, asked, more):
    scheduler = cell.serve("--http", "0")
    quota = {"type": "quota", "tenant": "ml", "limits": {"cpu": 2}}
    request = allocate("a", **asked) | more
    cell.apply(node(cpu=8, memory="8150MiB", fpga=3), quota, request)
    visit(page, scheduler, "request", id="a")

    text = page.locator(".advice").first.inner_text()
    cell.apply(*Follower({("allocate", "a"): request, ("quota", "ml"): quota}, "a").follow(text))

    assert cell.expect("placed", "a")["node"] == "n1"


def test_a_stopping_allocation_shows_wherever_it_takes_room(cell, page):
    scheduler = cell.serve("--http", "0")
    agent = node(gpu=["g0"]) | {"reports": True, "machine": MARKUP}
    cell.apply(agent, {"type": "pool", "name": "seat", "resource": 1})
    cell.apply(allocate(MARKUP, gpu=1) | {"pools": {"seat": 1}})
    allocation = cell.expect("placed", MARKUP)["allocation"]
    cell.apply({"type": "release", "id": MARKUP}, allocate("next", gpu=1) | {"retries": 0})
    views = [("", {}), ("pool", {"id": "seat"}), ("request", {"id": MARKUP})]

    for view, params in [*views, ("request", {"id": allocation}), ("node", {"id": "n1"})]:
        visit(page, scheduler, view, **params)
        expect(page).to_have_title(f"{params.get('id', 'overview')} · Allot")
        expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")
        shows(page, "#stopping", allocation, MARKUP, "its node")
        assert not re.search(r"undefined|NaN|null|\[object", page.inner_text("main")), view
        assert fits_a_phone(page), view
        keep(page, f"stopping-{view}")

    shows(page, "#instances", "Nothing runs here.")
    shows(page, "#items", "until its node confirms")
    visit(page, scheduler, "request", id="next")
    shows(page, "#request", "last holder is stopping", "Retries0")
    cell.send({"type": "exited", "allocation": allocation})
    shows(page, "#instances", "fence 2")
