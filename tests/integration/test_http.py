import json
import re
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.support import openapi
from tests.support.cell import ROOT, allocate, eventually, node
from tests.support.replica import when_fresh


def call(scheduler, path, method="GET", **headers):
    """One call's status, body and headers."""
    url = re.search(r"http://127\.0\.0\.1:\d+/", scheduler.output)[0]
    try:
        response = build_opener(ProxyHandler({})).open(
            Request(url + path, None, headers, method=method)
        )
    except HTTPError as error:
        response = error
    with response:
        text = response.read().decode()
        return response.status, json.loads(text) if text.startswith("{") else text, response.headers


def get(scheduler, path, method="GET", **headers):
    return when_fresh(lambda: call(scheduler, path, method, **headers))


def samples(scheduler):
    families = text_string_to_metric_families(get(scheduler, "metrics")[1])
    return {
        (each.name, *(v for k, v in sorted(each.labels.items()) if k != "cell")): each.value
        for family in families
        for each in family.samples
    }


def test_a_leader_and_a_standby(cell):
    leader, standby = cell.serve("--http", "0"), cell.serve("--http", "0", until="standing by")
    cell.apply(*(node(f"n{i}", cpu=1) for i in range(5)))
    cell.apply(allocate("a", cpu=1), allocate("b/..", cpu=2))
    cell.expect("pending", "b/..")

    for scheduler, role in ((leader, "leader"), (standby, "standby")):
        assert get(scheduler, "healthz")[0] == 200
        assert get(scheduler, "readyz") == (
            200,
            {"cell": cell.settings.cell, "role": role, "ready": True, "cannot": []},
        )
        first = get(scheduler, "api/nodes?limit=3")[1]
        rest = get(scheduler, f"api/nodes?limit=3&after={first['next']}")[1]
        assert [each["id"] for each in first["items"] + rest["items"]] == [
            f"n{i}" for i in range(5)
        ]
        assert (first["total"], rest["next"]) == (5, None)
        assert get(scheduler, "api/why?id=b%2F..")[1]["waiting"]["possible"] is False
        assert get(scheduler, "api/waiting")[1]["items"][0]["pending"]["cause"] == "no_fit"
        assert get(scheduler, "api/heatmap?resource=cpu")[1]["use"] == [100, 0, 0, 0, 0]
    eventually(lambda: samples(leader)["allot_decision_latency_seconds_count",] == 2)
    eventually(lambda: samples(leader)["allot_outbox_events",] == 0)
    found = samples(leader)
    assert found["allot_decisions_total", "placed"] == found["allot_resource_used", "cpu"] == 1
    assert found["allot_waiting_requests", "no_fit", "false"] == found["allot_leader",] == 1
    assert samples(standby)["allot_leader",] == 0
    assert ("allot_allocations",) not in samples(standby)
    used = set(re.findall(r"allot_[a-z_]+", (ROOT / "compose/alerts.yaml").read_text()))
    assert used <= {name for name, *_ in found}


def test_what_ended_and_use_over_time(cell):
    scheduler = cell.serve("--http", "0")
    cell.apply(
        node(gpu=["a", "b", "c"]), {"type": "quota", "tenant": "ml", "guaranteed": {"gpu": 1}}
    )
    cell.apply(*[allocate(name, gpu=1) | {"tenant": "ml"} for name in "xyz"], allocate("other"))
    eventually(lambda: get(scheduler, "api/summary")[1]["allocations"] == 4)
    for name in ("x", "other", "y"):
        cell.send({"type": "release", "id": name})
        cell.expect("closed", name)

    for route in ("closed", "ended"):
        first = get(scheduler, f"api/{route}?tenant=ml&limit=1")[1]
        rest = get(scheduler, f"api/{route}?tenant=ml&after={first['next']}")[1]
        assert [each["request"] for each in first["items"] + rest["items"]] == ["y", "x"]
        assert rest["next"] is None
    gpu = get(scheduler, "api/trend?tenant=ml")[1]["resources"]["gpu"]
    assert gpu == {"used": [0] * 59 + [3], "borrowed": [0] * 59 + [2], "guaranteed": 1}
    stored = ("closed", "ended", "trend?tenant=ml", "history", "usage", "snapshot", "why?id=x")
    for path in ("healthz", "readyz", "api/trend", *[f"api/{each}" for each in stored]):
        status, answer = get(scheduler, path)
        assert status == (400 if path == "api/trend" else 200)
        assert openapi.mismatches(f"/{path.partition('?')[0]}", answer, status) == []
    assert get(scheduler, "openapi.yaml") == (200, openapi.document())
    assert openapi.document()["openapi"].startswith("3.1")


def test_mistakes_and_strangers(cell):
    scheduler = cell.serve("--http", "127.0.0.1:0")

    assert get(scheduler, "api/nodes?limt=1") == (
        400,
        {"error": '"limt" is not a parameter of nodes; did you mean "limit"?'},
    )
    assert get(scheduler, "api/nodes?limit=0")[0] == 400
    assert get(scheduler, "api/node?id=none")[0] == 404
    assert get(scheduler, "api/nodes", method="POST")[0] == 405
    assert get(scheduler, "api/nodes", Host="rebound.example")[0] == 403
    assert get(scheduler, "api/events", Host="rebound.example")[0] == 403
    assert get(scheduler, "api/events", method="POST")[0] == 401


def test_a_token_guards_the_state_and_is_not_logged(cell):
    scheduler = cell.serve("--http", "0", "--http-token", "sesame")

    for path in ("api/summary", "metrics"):
        assert get(scheduler, path)[0] == get(scheduler, path, Authorization="Bearer no")[0] == 401
        assert get(scheduler, path, Authorization="Bearer sesame")[0] == 200
    assert get(scheduler, "healthz")[0] == get(scheduler, "")[0] == 200
    assert "sesame" not in scheduler.output


def test_it_is_alive_but_not_ready_without_redis(cell):
    scheduler = cell.serve(
        "--http", "0", "--redis", f"unix://{cell.folder}/none", until="cannot reach"
    )

    assert get(scheduler, "healthz")[0] == 200
    assert get(scheduler, "readyz")[0] == call(scheduler, "api/nodes")[0] == 503
