"""Writes and streams over HTTP. The slower cases are in tests/system/test_gateway.py."""

import json
import signal
import socket

from allot.web import limits
from tests.support import openapi
from tests.support.cell import allocate, node
from tests.support.gateway import secret_of, start_gateway


def kinds(events):
    return [(each["type"], each.get("request")) for each in events]


def test_events_go_in_and_their_answers_come_out(cell):
    gateway = start_gateway(cell)

    with gateway.stream("reader") as stream, gateway.stream("node") as of_node:
        assert stream.position == "1-0"
        assert gateway.ask("node", node(cpu=1)) == []
        status, body = gateway.post(
            "ci", allocate("a", cpu=1), allocate("b", cpu=1) | {"user": "x"}
        )
        requests = cell.topics.inputs["requests"]
        receipts = [{"topic": requests, "partition": 0, "offset": n} for n in (0, 1)]
        assert (status, body) == (202, {"accepted": 2, "receipts": receipts})
        events = stream.until("pending", "b")
        assert events == [cell.expect("placed", "a"), cell.expect("pending", "b")]
        assert [each["tenant"] for each in events] == ["ml", "ml"]
        assert of_node.until("placed", "a") == events[:1]
    assert gateway.get("web", "/api/why", id="b")[1]["user"] == "ci"

    mixed = [
        {"type": "renew", "id": "a"},
        {"type": "renew", "id": "gone"},
        {"type": "service", "name": "s", "allocation": {"tenant": "*"}},
        allocate("c"),
        {"type": "sync", "id": "n1"},
        {"type": "release", "id": "c"},
        {"type": "heartbeat", "id": "n1"},
    ]
    lines = "\n".join(map(json.dumps, mixed))
    status, body = gateway.call("admin", "POST", "/api/events?wait=60s", lines)
    assert (status, body["unanswered"]) == (200, [])
    assert kinds(body["answers"]) == [
        ("closed", "gone"),
        ("rejected", None),
        ("placed", "c"),
        ("assigned", None),
        ("closed", "c"),
    ]
    streams = [each["topic"].rpartition(".")[2] for each in body["receipts"]]
    assert streams == ["requests", "requests", "config", "requests", "nodes", "requests", "nodes"]
    assert body["receipts"][2].items() <= body["answers"][1].items()
    assert openapi.mismatches("/api/events", body, method="post") == []

    one = json.dumps({"type": "renew", "id": "a"}, indent=2)
    assert gateway.call("ml", "POST", "/api/events?key=other", one)[0] == 202
    assert cell.read(requests)[-1].key() == b"other"

    gateway.scheduler.send(signal.SIGSTOP)  # The gateway's process goes on.
    status, body = gateway.post("ml", allocate("d"), {"type": "renew", "id": "a"}, wait="0.1s")
    assert (status, body["answers"], body["unanswered"]) == (200, [], [0, 1])


def test_what_is_beyond_a_limit_or_not_valid_is_refused_whole(cell):
    gateway = start_gateway(cell)

    def error_of(body, query="", headers=None):
        status, answer = gateway.call("admin", "POST", f"/api/events{query}", body, headers)
        return status, answer["error"]

    assert error_of(json.dumps([allocate("a"), allocate("b") | {"cuont": 1}])) == (
        400,
        'cuont: unknown field; did you mean "count"? (in event 2; none was sent)',
    )
    for body in ("", "{", "7", "[[]]", b"\xff", '{"type": "links"}', "[" * 100_000):
        assert error_of(body)[0] == 400, body
    for query in ("?wait=61s", "?wait=soon", "?wiat=1s", "?key="):
        assert error_of(json.dumps(allocate("a")), query)[0] == 400, query
    assert error_of(json.dumps([allocate("a")] * (limits.EVENTS_PER_CALL + 1)))[0] == 413
    assert error_of(None, headers={"Content-Length": str(limits.BODY_BYTES + 1)})[0] == 413
    assert error_of(iter([b" " * limits.BODY_BYTES, b"{}"]))[0] == 413
    assert cell.read(cell.topics.inputs["requests"]) == []
    assert gateway.get("admin", "/api/events", after="42")[0] == 400

    # A token that was read from a file with Windows line ends.
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=60) as connection:
        header = f"Authorization: Bearer {secret_of('admin')}\r"
        connection.sendall(f"GET /api/summary HTTP/1.1\r\n{header}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert "secret-of" not in gateway.scheduler.output
    assert "Traceback" not in gateway.scheduler.output
