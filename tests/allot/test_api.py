"""The routes that read the cell, and their description in OpenAPI."""

import json

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from allot.web import api
from allot.web.openapi import document
from allot.web.query import BadQuery
from scheduler.events import outbound
from scheduler.events.durations import timestamp
from tests.support import openapi
from tests.support.cell import allocate, node
from tests.support.rig import Rig

CALLERS = ("q1", "q2")
QUERIES = {
    "node": [{"id": "GPU-1"}, {"id": "n2"}],
    "why": [{"id": name, "node": "n2"} for name in ("train", "next", "big", "q1", "demo", "heir")],
    "tenant": [{"name": "ml"}, {"name": "nobody"}],
    "pool": [{"name": "seat"}],
    "service": [{"name": "web"}],
    "instances": [{"request": "train"}, {"node": "n2"}, {"pool": "seat"}],
    "reservations": [{"request": "demo"}, {"node": "n2"}],
    "items": [{"node": "GPU-1"}, {"pool": "seat"}],
}


@pytest.fixture(scope="module")
def cell():
    rig = Rig()
    later = {"start_at": timestamp(rig.now + 7200)}
    port = {"kind": "dynamic", "ranges": [[20000, 20999]]}
    rig.send(
        node("GPU-1", cpu=4, gpu=["Tesla-a", "Tesla-b", "Tesla-c"], port=port) | {"site": "west"},
        node("n2", cpu=4, disk="1Ti", lamp=["l0"]) | {"site": "west"},
        {"type": "links", "from": {"site": "east"}, "to": [{"site": "west", "bandwidth_mbps": 90}]},
        {"type": "cordon", "id": "GPU-1", "resource": "gpu", "item": "Tesla-c", "reason": "fan"},
        {"type": "drain", "id": "GPU-1", "start_at": timestamp(rig.now + 86_400)},
        {"type": "pool", "name": "seat", "resource": [f"s{i}" for i in range(300)]},
        {"type": "pool", "name": "lens", "resource": 1},
        {"type": "quota", "tenant": "ml", "guaranteed": {"gpu": 1}, "limits": {"gpu": 9}},
        {"type": "service", "name": "web", "image": "web:1", "perf": {"reserve_mbps": 20}},
    )
    rig.send(
        allocate("train", gpu=1, port=1) | {"count": 2, "tenant": "ml", "run_for": "1h"},
        allocate("edit") | {"pools": {"seat": {"items": ["s299"]}}},
        allocate("demo", disk="1Ti") | later | {"run_for": "1h"},
        *[
            {"type": "resolve", "id": q, "service": "web", "from": {"site": "east"}}
            for q in CALLERS
        ],
    )
    rig.send(
        allocate("big", cpu=5),
        allocate("next", gpu=1) | {"tenant": "ml", "run_for": "1h", "priority": -1},
        allocate("report") | {"tenant": "ops", "after": [{"request": "train"}], "priority": -2},
    )
    rig.send(allocate("lent", lamp=1) | {"holder": "client", "pools": {"lens": 1}})
    rig.send({"type": "release", "id": "lent", "token": "other"}, allocate("heir", lamp=1))
    return rig.cell


def ask(cell, route, **query):
    api.check(route, query)
    return json.loads(outbound.encode(api.CELL_ROUTES[route](cell, query)))


def column(page, name):
    return [each.get(name) for each in page["items"]]


def test_the_document_has_exactly_the_routes_and_their_parameters():
    paths = {f"/api/{route}" for route in api.PARAMETERS} | {"/healthz", "/readyz", "/metrics"}

    assert set(openapi.document()["paths"]) == paths | {"/api/events"}
    for route, names in api.PARAMETERS.items():
        assert {each["name"] for each in openapi.parameters(route)} == set(names), route


@pytest.mark.parametrize("route", api.CELL_ROUTES)
def test_the_document_describes_every_field_of_an_answer(cell, route):
    answers = [ask(cell, route, **query) for query in QUERIES.get(route, [{}])]

    assert all(each.get("total", 1) for each in answers), "an empty page proves nothing"
    assert [m for each in answers for m in openapi.mismatches(f"/api/{route}", each)] == []


@pytest.mark.parametrize("route", api.CELL_ROUTES)
def test_the_document_is_right_about_what_is_required_and_allowed(cell, route):
    given = QUERIES.get(route, [{}])[0]
    for each in openapi.parameters(route):
        for value in each["schema"].get("enum", ()):
            assert ask(cell, route, **given, **{each["name"]: str(value)})
        if "enum" in each["schema"]:
            with pytest.raises(BadQuery, match=each["name"]):
                ask(cell, route, **given, **{each["name"]: "nonsense"})
        if each.get("required"):
            with pytest.raises(BadQuery, match=f"{each['name']} is required"):
                ask(cell, route)


def test_an_undescribed_field_is_noticed(cell):
    answer = ask(cell, "nodes") | {"total": "1"}
    answer["items"][0]["colour"] = "red"

    assert len(openapi.mismatches("/api/nodes", answer)) == 2


def test_a_field_that_is_left_out_may_not_be_null_and_others_are_required(cell):
    answer = ask(cell, "pool", name="seat") | {"deficit": None}
    del answer["used"]

    assert len(openapi.mismatches("/api/pool", answer)) == 2


def test_a_yaml_parser_reads_the_document():
    assert YAML(typ="safe").load(document()) == openapi.document()


def test_every_schema_is_valid_and_described():
    for name, schema in openapi.document()["components"]["schemas"].items():
        Draft202012Validator.check_schema(schema)
        assert "description" in schema or hasattr(outbound, name), name


def test_a_filtered_queue_keeps_its_positions(cell):
    whole = ask(cell, "waiting")
    places = dict(zip(column(whole, "id"), column(whole, "position"), strict=True))

    for query, name in (({"tenant": "ml"}, "next"), ({"cause": "dependency"}, "report")):
        [found] = ask(cell, "waiting", **query)["items"]
        assert (found["id"], found["position"]) == (name, places[name])
        assert found["explained_at"] >= found["since"]
    assert column(ask(cell, "waiting", q="IG"), "id") == ["big"]


def test_search_takes_part_of_a_name_in_any_case(cell):
    def found(q):
        return [(each["kind"], each["name"]) for each in ask(cell, "search", q=q)["items"]]

    assert found("gpu") == [("node", "GPU-1")]
    assert found("LA-B") == [("item", "Tesla-b")]
    assert found("OP") == [("tenant", "ops")]  # It only waits.
    assert found("web") == [("service", "web"), ("request", "service:web")]
    assert found("2000") == [("item", "20000"), ("item", "20001")]  # Held, of a range.


def test_search_is_bounded_and_says_so(cell, monkeypatch):
    monkeypatch.setattr("allot.views.search.MOST", 5)

    page = ask(cell, "search", q="s", kind="item")

    assert (page["total"], page["more"]) == (5, True)


def test_what_uses_a_quota(cell):
    [train] = ask(cell, "running", tenant="ml", resource="gpu")["items"]

    assert train["held"]["gpu"]["amount"] == ask(cell, "tenant", name="ml")["used"]["gpu"] == 2
    assert column(ask(cell, "running", resource="seat"), "id") == ["edit"]


def test_a_pool_lists_every_item_and_the_held_first(cell):
    first = ask(cell, "items", pool="seat", limit="200")
    rest = ask(cell, "items", pool="seat", after=first["next"])

    [holder] = first["items"][0]["holders"]
    assert holder == {"request": "edit", "index": 0, "tenant": "default", "share": 1}
    assert len({*column(first, "item"), *column(rest, "item")}) == first["total"] == 300
    assert rest["next"] is None


def test_the_timeline_and_its_filters(cell):
    def spans(**query):
        page = ask(cell, "timeline", **query)
        return list(zip(column(page, "kind"), column(page, "request"), strict=True))

    assert {("booking", "demo"), ("drain", None), ("running", "train")} <= set(spans())
    assert [each for each in spans(tenant="ml") if each[0] != "hold"] == [("running", "train")]
    assert spans(node="n2", kind="drain") == []
    assert spans(node="GPU-1", kind="drain") == [("drain", None)]


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_the_timelines_pages_join_up(cell, limit):
    whole = ask(cell, "timeline")
    starts = range(0, whole["total"] + limit, limit)

    pages = [ask(cell, "timeline", after=str(each), limit=str(limit)) for each in starts]

    assert [each for page in pages for each in page["items"]] == whole["items"]
    running = [each["request"] for each in whole["items"] if each["kind"] == "running"]
    assert running == ["train", "edit", "service:web"]  # By end, and then by id.


def test_a_span_names_its_nodes_and_items_and_only_those_on_the_node_asked_for():
    rig = Rig()
    rig.send(node("a", gpu=["g0"]), node("b", gpu=["g1"]), allocate("train", gpu=1) | {"count": 2})

    [whole], [part] = (ask(rig.cell, "timeline", **query)["items"] for query in ({}, {"node": "b"}))

    assert (whole["instances"], whole["nodes"], column(whole, "item")) == (2, [*"ab"], ["g0", "g1"])
    assert (part["instances"], part["nodes"], column(part, "item")) == (1, ["b"], ["g1"])


def test_a_tenant_is_known_by_a_quota_or_a_request(cell):
    known, waiting, mistyped = (ask(cell, "tenant", name=name) for name in ("ml", "ops", "OPs "))

    assert (known["known"], waiting["known"], mistyped["known"]) == (True, True, False)
    assert mistyped["similar"] == ["ops"]


def test_a_lender_is_told_who_borrows():
    rig = Rig()
    quota = {"type": "quota", "guaranteed": {"gpu": 2}}
    rig.send(node(gpu=4), quota | {"tenant": "lends"}, quota | {"tenant": "takes"})
    rig.send(allocate("own", gpu=2) | {"tenant": "takes"})
    rig.send(allocate("more", gpu=1) | {"tenant": "takes"})

    assert ask(rig.cell, "tenant", name="lends")["borrowers"] == {
        "gpu": {"largest": [{"tenant": "takes", "amount": 1}], "total": 1}
    }
    assert column(ask(rig.cell, "running", borrowed="1"), "id") == ["more"]


def test_the_callers_of_one_instance(cell):
    [instance] = ask(cell, "service", name="web")["items"]

    callers = ask(cell, "requests", allocation=instance["allocation"])

    assert (column(callers, "id"), column(callers, "index")) == (list(CALLERS), [0, 0])
    assert ask(cell, "requests", allocation="none")["items"] == []


def test_a_service_sums_the_paths_of_its_callers(cell):
    [instance] = ask(cell, "service", name="web")["items"]

    assert [each["mbps"] for each in instance["callers_reserved"]] == [40]
    assert column(ask(cell, "requests", service="web"), "id") == list(CALLERS)
