"""What each role may send and see."""

import json
import re
from itertools import product

from allot.web.routes import ROUTES
from scheduler.events.inbound import TYPES
from tests.support import openapi
from tests.support.cell import ROOT, allocate, node
from tests.support.gateway import start_gateway

TOKEN_OF = {"admin": "admin", "tenant": "ml", "node": "node", "reader": "reader"}
PUBLIC = ("/", "/openapi.yaml", "/healthz", "/readyz")


def documented():
    """The table in the docs, as {(event type or route, role): "yes", "own" or "no"}."""
    text = (ROOT / "docs/http.md").read_text()
    head, _, *rows = re.search(r"(?s)### Roles\n\n(.*?)\n\n", text)[1].splitlines()
    roles, table = re.findall(r"`(\w+)`", head), {}
    for row in rows:
        names, *verdicts = map(str.strip, row.strip("|").split("|"))
        for name in re.findall(r"`([^`]+)`", names):
            table |= {(name, role): each for role, each in zip(roles, verdicts, strict=True)}
    assert (set(roles), set(table.values())) == (set(TOKEN_OF), {"yes", "own", "no"})
    return table


def on(name):
    return {"constraints": [{"label": "name", "op": "==", "value": name}]}


def work_of(gateway, tenant, at, name):
    """Makes some work of this tenant and node, and returns an event of each type about it."""
    phones = {"kind": "dynamic", "items": [name], "cleanup": True}
    fingerprint = node(at, phone=phones) | {"labels": {"name": at}}
    held = allocate(name) | on(at) | {"tenant": tenant, "holder": "client"}
    used = allocate(f"{name}-used", phone=1) | on(at) | {"tenant": tenant}
    service = {"type": "service", "name": tenant, "allocation": {"tenant": tenant}}
    gateway.ask("admin", service, {"type": "uncordon", "id": at}, fingerprint)
    running, released = gateway.ask("admin", held, used)
    gateway.ask("admin", {"type": "release", "id": used["id"]})
    fields = {
        "allocate": held,
        "update": {"id": name, "set": {"priority": -1}},
        "renew": {"id": name},
        "resolve": {"id": f"{name}-call", "service": tenant},
        "started": {"allocation": running["allocation"]},
        "exited": {"allocation": running["allocation"], "ok": False},
        "cleaned": {"allocation": released["allocation"]},
        "release": {"id": name},
        "node": fingerprint,
        "links": {"from": {"node": at}, "to": [{"site": "far", "rtt_ms": 1}]},
        **{k: {"id": at} for k in ("heartbeat", "sync", "cordon", "drain", "uncordon")},
        "remove_node": {"id": at},
        "quota": {"tenant": tenant},
        "pool": {"name": "seats", "resource": 1},
        "service": service,
        "remove_quota": {"tenant": tenant},
        "remove_pool": {"name": "seats"},
        "remove_service": {"name": tenant},
    }
    return [each | {"type": kind} for kind, each in fields.items()]


def test_each_role_may_send_and_read_what_the_docs_say(cell):
    gateway, table = start_gateway(cell), documented()

    for (role, who), is_own in product(TOKEN_OF.items(), (True, False)):
        events = work_of(gateway, *(("ml", "n1") if is_own else ("web", "n2")), f"{role}{is_own}")
        assert {each["type"] for each in events} == set(TYPES)
        for event in events:
            verdict = table[event["type"], role]
            status, body = gateway.post(who, event, wait="60s")
            rejected = [each for each in body.get("answers", ()) if each["type"] == "rejected"]
            if verdict == "yes" or (verdict == "own" and is_own):
                assert (status, rejected, body["unanswered"]) == (200, [], []), (role, event)
            else:
                assert status == 403 or (verdict == "own" and rejected), (role, event, body)
            assert gateway.post(None, event)[0] == 401

    for path in {*openapi.document()["paths"], *PUBLIC}:
        row = f"GET {path}" if (f"GET {path}", "admin") in table else "GET /api/*"
        for role, who in TOKEN_OF.items():
            with gateway.open(who, "GET", path) as response:
                is_refused = table[row, role] == "no"
                assert response.status in ((403,) if is_refused else (200, 400)), (role, path)
        with gateway.open(None, "GET", path) as response:
            assert response.status == (200 if path in PUBLIC else 401), path

    assert table["GET /api/events", "node"] == "own"
    assert gateway.get("node", "/api/events", node="n2")[0] == 403
    gateway.ask("admin", node("n1"), allocate("end") | {"tenant": "ml"})
    with gateway.stream("node", after="1-0", request=["adminFalse", "end"]) as stream:
        gateway.ask("admin", {"type": "remove_node", "id": "n2"})
        assert [each["node"] for each in stream.until("placed", "end")] == ["n1"]


def private(name, **more):
    """A request of `nlp`, with a marker in each private field."""
    fields = {"meta": {"MARK-key": "MARK-meta"}, "token": f"MARK-token-{name}"}
    return allocate(name, cpu=1) | fields | {"command": ["MARK-command"], "tenant": "nlp"} | more


def plant(gateway):
    tree = {"type": "quota", "tenant": "nlp", "parent": "ml"}
    service = {"type": "service", "name": "s", "allocation": {"tenant": "nlp"}}
    secretive = service | {"allocation": {"tenant": "nlp", "meta": {"k": "MARK-service"}}}
    pool = {"type": "pool", "name": "token", "resource": 9}  # A name like a private field's.
    gateway.ask("admin", tree, pool, service, secretive, node(cpu=8) | {"commands": "allowed"})
    _, retried, failed, *_ = gateway.ask(
        "ml",
        private("runs", pools={"token": 1}),
        private("retried"),
        private("failed", retries=0),
        private("waits", resources={"cpu": 99}),
        private("booked", start_at="2999-01-01T00:00:00Z", run_for="1h"),
        {"type": "resolve", "id": "call", "service": "s", "token": "MARK-resolve"},
    )
    result = {"type": "exited", "code": 1, "message": "MARK-message", "output": "MARK-output"}
    gateway.ask("node", *[result | {"allocation": a["allocation"]} for a in (retried, failed)])
    gateway.ask("admin", {"type": "sync", "id": "n1"})
    gateway.ask(
        "ml",
        {"type": "update", "id": "waits", "set": {"meta": {"k": "MARK-2"}, "command": ["MARK-3"]}},
        {"type": "update", "id": "runs", "set": {"count": "MARK-error"}},
        {"type": "release", "id": "unknown", "token": "MARK-release"},
    )
    gateway.ask("admin", allocate("end"))


def everything(gateway, who):
    """What the stream and every route say, by address."""
    names = ["runs", "retried", "failed", "waits", "booked", "call", "service:s"]
    queries = {
        "node": [{"id": "n1"}],
        "why": [{"id": name} for name in names] + [{"id": "waits", "node": "n1"}],
        "tenant": [{"name": "nlp"}],
        "trend": [{"tenant": "nlp"}],
        "pool": [{"name": "token"}],
        "service": [{"name": "s"}],
        "instances": [{"node": "n1"}],
        "reservations": [{"node": "n1"}],
        "items": [{"node": "n1"}],
        "history": [{}, {"limit": 5000}],
    }
    found = {"metrics": gateway.get(who, "/metrics")[1]}
    for route in ROUTES:
        for query in queries.get(route, [{}]):
            status, answer = gateway.get(who, f"/api/{route}", **query)
            assert status == 200, answer
            assert openapi.mismatches(f"/api/{route}", answer) == []
            found[f"{route} {query}"] = answer
    with gateway.stream(who, after="1-0") as stream:
        return found | {"stream": stream.until("placed", "end")}


def marks_in(value):
    return set(re.findall(r"MARK-[\w-]+", json.dumps(value)))


def test_a_tenant_sees_others_use_of_the_cell_but_nothing_private(cell):
    gateway = start_gateway(cell)
    plant(gateway)

    of_reader, of_parent, of_other = (everything(gateway, who) for who in ("reader", "ml", "web"))

    planted = "key meta command service resolve message output 2 3 error release token-booked"
    assert marks_in(of_reader) >= {f"MARK-{each}" for each in planted.split()}
    assert marks_in(of_parent) == marks_in(of_reader)
    assert marks_in(of_parent["stream"]) == marks_in(of_reader["stream"])
    assert {address: marks_in(each) for address, each in of_other.items() if marks_in(each)} == {}
    assert [each["seq"] for each in of_other["stream"]] == [e["seq"] for e in of_reader["stream"]]
    placed = next(each for each in of_other["snapshot {}"]["placed"] if each["request"] == "runs")
    assert (placed["tenant"], placed["pools"]["token"]["amount"]) == ("nlp", 1)
    assert marks_in(gateway.get("reader", "/api/snapshot")) >= marks_in(of_reader["snapshot {}"])
