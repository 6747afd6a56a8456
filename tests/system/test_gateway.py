"""A gateway with large streams, many streams, changing tokens, TLS, and no Kafka."""

import hashlib
import json
import resource
import ssl
from contextlib import ExitStack, suppress
from http.client import HTTPSConnection, IncompleteRead

import pytest
import trustme

from allot.common.settings import Settings
from allot.local.servers import KafkaServer
from allot.web import limits
from allot.web.feed import KEPT_BYTES
from tests.support.cell import LiveCell, allocate, eventually, node
from tests.support.gateway import TOKENS, secret_of, start_gateway


def kinds(events):
    return [(each["type"], each.get("request")) for each in events]


def test_a_stream_resumes_on_another_gateway_with_nothing_missed_or_repeated(cell):
    first = start_gateway(cell)
    first.ask("admin", node(cpu=1))  # First, or a `pending` could take the first seq.
    first.ask("admin", allocate("early"))
    with first.stream("reader", request="none") as stream:
        assert stream.position == "1-1"
    first.ask("admin", allocate("many") | {"count": 12_000})  # More than a gateway starts with.
    cell.expect("placed", "many", index=11_999)
    for record in cell.records[100:5000]:  # As after a leader's crash.
        cell.producer.produce(cell.topics.placements, record.value(), partition=0)
    assert cell.producer.flush(60) == 0
    first.ask("admin", allocate("last"))
    cell.expect("placed", "last")
    second = start_gateway(cell, until="standing by")

    with second.stream("reader", {"Last-Event-ID": "1-1"}, after="1-7") as stream:
        assert stream.until("placed", "last") == cell.events[1:]
        second.post("admin", allocate("live"))
        assert kinds(stream.until("placed", "live")) == [("placed", "live")]
    with second.stream("reader", after="1-0", request=["early", "live"]) as stream:
        assert kinds(stream.until("placed", "live")) == [("placed", "early"), ("placed", "live")]

    cell.delete_records(cell.topics.placements, before=50)
    for position in ("1-49", "1-99999", "2-0"):
        assert second.get("reader", "/api/events", after=position)[0] == 410, position
    with second.stream("reader", after="1-50") as stream:
        assert stream.message()["seq"] == 51


def test_a_reader_that_takes_nothing_is_cut_off_and_can_resume(cell):
    gateway = start_gateway(cell)
    gateway.ask("admin", node(cpu=1))
    count = int(1.5 * KEPT_BYTES / 4000)
    large = allocate("large") | {"count": count, "meta": {"k": "x" * 3900}}

    with gateway.stream("reader") as slow, gateway.stream("reader", request="last") as other:
        gateway.ask("admin", large)
        eventually(lambda: gateway.get("admin", "/api/summary")[1]["allocations"] == count)
        gateway.post("admin", allocate("last"))
        other.until("placed", "last")
        seen = []
        with suppress(EOFError, ConnectionError, IncompleteRead):
            while len(seen) < count:
                if event := slow.message():
                    seen.append(event["seq"])
        assert len(seen) < count / 2
    with gateway.stream("reader", after=slow.position) as resumed:
        seen += [each["seq"] for each in resumed.until("placed", "last")]
    assert seen == list(range(1, count + 2))


def test_a_token_has_a_limit_of_open_streams(cell):
    gateway = start_gateway(cell)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    with ExitStack() as streams:
        for _ in range(limits.MOST_LISTENERS // 4):
            assert streams.enter_context(gateway.stream("ml", request="none")).status == 200
        assert gateway.get("ml", "/api/events")[0] == 429
        assert gateway.post("ml", allocate("a"), wait="1s")[0] == 429
        assert kinds(gateway.ask("web", allocate("b"))) == [("pending", "b")]
    assert "Traceback" not in gateway.scheduler.output


def test_tokens_change_without_a_restart_and_are_never_logged(cell):
    gateway = start_gateway(cell, "--http-token", secret_of("flag"))
    digest = hashlib.sha256(secret_of("new").encode()).hexdigest()
    assert gateway.post(None, allocate("a"))[0] == gateway.post("new", allocate("a"))[0] == 401
    assert gateway.post("flag", allocate("a"))[0] == 403

    with gateway.stream("ml") as revoked:
        gateway.change_tokens({"web": TOKENS["web"], "new": {"sha256": digest, "role": "admin"}})
        assert gateway.post("ml", allocate("a"))[0] == 401
        assert kinds(gateway.ask("new", allocate("a"))) == [("pending", "a")]
        assert b"data:" not in revoked.response.read()
    gateway.tokens_file.write_text(f"[[token]]\nsecret = {secret_of('broken')}\n")
    eventually(lambda: "the tokens stay as they were" in gateway.scheduler.output)

    assert [gateway.get(who, "/api/summary")[0] for who in ("web", "flag")] == [200, 200]
    assert "secret-of" not in gateway.scheduler.output


def test_tls_and_a_cell_that_no_upgraded_scheduler_has_led(cell):
    authority, cert, key = trustme.CA(), cell.folder / "cert.pem", cell.folder / "key.pem"
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(cert)
    issued.private_key_pem.write_to_path(key)
    cell.redis.set(f"{cell.prefix}lease", "an older release", px=60_000)
    flags = "--http-cert", str(cert), "--http-key", str(key)
    gateway = start_gateway(cell, *flags, until="standing by")
    authority.configure_trust(trust := ssl.create_default_context())

    def post(who):
        connection = HTTPSConnection("127.0.0.1", gateway.port, context=trust, timeout=60)
        token = {"Authorization": f"Bearer {secret_of(who)}"}
        connection.request("POST", "/api/events", json.dumps(allocate(who)), token)
        with connection.getresponse() as response:
            connection.close()
            return response.status

    assert (post("admin"), post("ml")) == (202, 503)
    cell.redis.delete(f"{cell.prefix}lease")
    eventually(lambda: post("ml") == 202)
    assert cell.expect("pending", "ml")["tenant"] == "ml"
    assert gateway.url.startswith("https://")


@pytest.fixture
def own_kafka(apache_kafka, tmp_path):
    kafka = KafkaServer(tmp_path / "kafka")
    kafka.start()
    try:
        kafka.wait()
        yield kafka
    finally:
        kafka.kill()


def test_a_stream_ends_while_kafka_is_away_and_resumes_with_nothing_missed(
    own_kafka, redis_server, cell_name, tmp_path
):
    with LiveCell(Settings(own_kafka.address, redis_server.url, cell_name), tmp_path) as cell:
        gateway = start_gateway(cell)
        with gateway.stream("ml") as stream:
            gateway.ask("ml", allocate("before"))
            stream.until("pending", "before")
            own_kafka.kill()
            with pytest.raises((EOFError, ConnectionError, IncompleteRead)):
                stream.until("pending", "never")
        status, body = gateway.get("ml", "/api/events", after=stream.position)
        assert (status, "Kafka" in body["error"]) == (503, True)

        own_kafka.start()
        own_kafka.wait()
        eventually(lambda: gateway.post("ml", allocate("after"), wait="60s")[0] == 200)

        with gateway.stream("ml", after=stream.position) as resumed:
            events = resumed.until("pending", "after")
        cell.expect("pending", "after")
        assert events == cell.events[1 : len(events) + 1]
        assert "Traceback" not in gateway.scheduler.output
