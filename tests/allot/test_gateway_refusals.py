"""What a gateway refuses before it needs Kafka. The server runs in this process."""

import asyncio
import io
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import TestClient, TestServer
from structlog.testing import capture_logs

from allot.common.errors import BadSetting
from allot.common.settings import Settings
from allot.web import limits, replica, streams
from allot.web.process import HttpOptions, ServerConfig
from allot.web.server import Site
from allot.web.tokens import Tokens, parse_tokens
from consumers.broker import BrokerAway
from tests.support.gateway import TOKENS, secret_of, write_tokens


def bearer(who):
    return {"Authorization": f"Bearer {secret_of(who)}"}


@asynccontextmanager
async def gateway(folder):
    """Its replica never loads, and its feed has the events after 1-5. Nothing reaches a server."""
    write_tokens(path := folder / "tokens.toml", TOKENS)
    settings = Settings("127.0.0.1:1", "redis://127.0.0.1:1", "c")
    config = ServerConfig(settings, HttpOptions("0"), "127.0.0.1", 0)
    feed = SimpleNamespace(
        settings=settings, floor=(1, 5), last=(1, 9), until_reading=lambda: asyncio.sleep(0)
    )
    site = Site(config, None, replica.Replica(None), feed, Tokens(None, str(path)))
    async with TestClient(TestServer(site.application()), headers=bearer("admin")) as client:
        yield client


async def refusal(response):
    return response.status, (await response.json())["error"]


async def unfinished(start, may_end):
    yield start
    await may_end.wait()


async def test_a_body_that_does_not_arrive_gets_408(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SLOWEST_PEER", 0.01)
    async with gateway(tmp_path) as client:
        response = await client.post("/api/events", data=unfinished(b"[", asyncio.Event()))

        cure = "send fewer events at once"
        assert await refusal(response) == (408, f"body: it has not arrived in 0.01 s; {cure}")


async def test_bodies_under_way_have_a_limit_for_each_token(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_BYTES_UNDER_WAY", 4 * 20_000)
    body, may_end = b" " * 10_000, asyncio.Event()  # Once it is whole, it gets 400 as empty.
    async with gateway(tmp_path) as client:
        calls = [
            asyncio.ensure_future(client.post("/api/events", data=unfinished(body, may_end)))
            for _ in range(2)
        ]
        (refused,), (held,) = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)

        status, error = await refusal(refused.result())
        assert (status, refused.result().headers["Retry-After"]) == (429, "1")
        assert error.startswith("one token may have 20,000 bytes")
        assert (await client.post("/api/events", data=body, headers=bearer("ml"))).status == 400
        may_end.set()
        assert (await held).status == 400
        assert (await client.post("/api/events", data=body)).status == 400


async def test_only_so_many_streams_read_old_events_at_once(tmp_path, monkeypatch):
    is_reading, may_fail = asyncio.Event(), asyncio.Event()

    @asynccontextmanager
    async def slow_topic(_):
        is_reading.set()
        await may_fail.wait()
        raise BrokerAway("Kafka is away")
        yield

    monkeypatch.setattr(streams, "open_topic", slow_topic)
    monkeypatch.setattr(streams, "_MOST_READING_BACK", 1)
    monkeypatch.setattr(streams, "_LONGEST_TURN_WAIT", 0.05)
    async with gateway(tmp_path) as client:
        first = asyncio.ensure_future(client.get("/api/events?after=1-1"))
        await is_reading.wait()

        status, error = await refusal(await client.get("/api/events?after=1-1"))
        assert (status, "already reading old events" in error) == (429, True)
        may_fail.set()
        assert await refusal(await first) == (503, "Kafka is away")
        assert (await client.get("/api/events?after=1-1")).status == 503  # The turn is free again.


async def test_a_tenants_stream_needs_the_tree_of_tenants(tmp_path, monkeypatch):
    """Without it, the events of the tenants below would come with no `token`."""
    monkeypatch.setattr(replica, "_LONGEST_FIRST_WAIT", 0.01)
    monkeypatch.setattr(replica, "_LONGEST_WAIT", 0.01)
    async with gateway(tmp_path) as client:
        status, error = await refusal(await client.get("/api/events", headers=bearer("ml")))

    assert (status, "no copy of the cell yet" in error) == (503, True)


@pytest.mark.parametrize(
    ("method", "path", "size", "status", "cure"),
    [
        ("POST", "/api/event", 2, 405, "events go to POST /api/events"),
        ("GET", "/api/event", 0, 404, 'did you mean "events"?'),
        ("GET", "/api/nodes/n1", 0, 404, "/openapi.yaml lists the routes"),
        ("POST", "/api/stored-cell", 2**20 + 1, 413, "ask for fewer names at once"),
    ],
)
async def test_every_refusal_is_json_with_a_cure(tmp_path, method, path, size, status, cure):
    async with gateway(tmp_path) as client:
        answer = await refusal(await client.request(method, path, data=io.BytesIO(b" " * size)))

    assert (answer[0], answer[1].rpartition("; ")[2]) == (status, cure)


async def test_a_fault_of_the_server_is_logged(tmp_path):
    async with gateway(tmp_path) as client:
        with capture_logs() as logged:
            assert (await client.get("/healthz")).status == 500  # It has no scheduler to ask.

    assert [(each["event"], each["path"]) for each in logged] == [
        ("an HTTP call failed", "/healthz")
    ]


@pytest.mark.parametrize("fields", ['{} = "admin"', 'secret = "admin"\nrole = "{}"'])
def test_a_secret_in_the_wrong_place_is_not_repeated(fields):
    content = "[[token]]\n" + fields.format(secret_of("admin"))

    with pytest.raises(BadSetting, match="looks like a secret") as raised:
        parse_tokens(content.encode(), "tokens.toml")

    assert secret_of("admin") not in str(raised.value)
