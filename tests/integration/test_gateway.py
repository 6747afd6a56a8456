"""Writes and streams over HTTP."""

from tests.support.cell import allocate, node
from tests.support.gateway import start_gateway


def test_events_go_in_and_their_answers_come_out(cell):
    gateway = start_gateway(cell)

    with gateway.stream("reader") as stream, gateway.stream("node") as of_node:
        assert stream.position == "1-0"
        assert gateway.ask("node", node(cpu=1)) == []
        status, body = gateway.post("ci", allocate("a", cpu=1), allocate("b", cpu=1))
        requests = cell.topics.inputs["requests"]
        receipts = [{"topic": requests, "partition": 0, "offset": n} for n in (0, 1)]
        assert (status, body) == (202, {"accepted": 2, "receipts": receipts})
        events = stream.until("pending", "b")
        assert events == [cell.expect("placed", "a"), cell.expect("pending", "b")]
        assert [each["tenant"] for each in events] == ["ml", "ml"]
        assert of_node.until("placed", "a") == events[:1]

    release = {"type": "release", "id": "a"}
    assert [each["type"] for each in gateway.ask("web", release)] == ["rejected"]
    assert [each["type"] for each in gateway.ask("ml", release)] == ["closed"]
    assert gateway.get("web", "/api/why", id="b")[1]["user"] == "ci"
