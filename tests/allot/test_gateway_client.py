"""The settings of a gateway, and the client's side of it against a small stand-in server."""

import asyncio
from contextlib import asynccontextmanager

import msgspec
import pytest
from aiohttp import web
from typer.testing import CliRunner

import allot
from allot.agent import environment
from allot.agent.send_buffer import SendBuffer
from allot.cli import app, connections
from allot.common.errors import BadSetting, Forbidden
from allot.common.gateway.address import Address
from allot.common.gateway.subscription import subscribe_on_gateway
from allot.common.retrier import Retrier
from allot.common.settings import Settings
from allot.web import stored_cell_hiding as hiding
from allot.web.hiding import PRIVATE
from scheduler.events import inbound, outbound
from scheduler.model.entities import Handover
from scheduler.model.history import AuditEntry, FieldChange
from scheduler.model.item_status import Cleanup
from scheduler.store import documents, history
from scheduler.store.keys import AUDIT_LOG

URL, SECRET = "http://127.0.0.1:1", "the-secret"  # Nothing is sent to this address.


def test_arguments_choose_the_transport_and_otherwise_the_url_does(monkeypatch):
    monkeypatch.setenv("ALLOT_KAFKA", "kafka:9092")
    monkeypatch.setenv("ALLOT_TOKEN", f"{SECRET}\n")
    assert Settings.of(None, None, None).gateway is None
    monkeypatch.setenv("ALLOT_URL", URL)

    assert Settings.of(None, None, "c").gateway == Address(URL, SECRET, "c")
    assert Settings.of("other:9092", None, None).gateway is None
    assert SECRET not in repr(Settings.of(None, None, None))


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"url": URL, "kafka": "k:1"}, "not both"),
        ({"url": URL, "redis": "redis://r"}, "not both"),
        ({"url": URL, "tenant_topic": "ml"}, "use that tenant's token"),
        ({"token": SECRET}, "give its url"),
        ({"url": "127.0.0.1:1"}, "https://HOST:PORT"),
        ({"url": "http://127.0.0.1:99999"}, "https://HOST:PORT"),
        ({"url": f"http://me:{SECRET}@127.0.0.1:1"}, "put the token in ALLOT_TOKEN"),
        ({"url": f"{URL}/?token={SECRET}"}, "put the token in ALLOT_TOKEN"),
        ({"url": URL, "token": f"{SECRET}\nx"}, "one line"),
    ],
)
def test_a_bad_setting_names_its_cure_and_no_secret(given, said):
    with pytest.raises(BadSetting, match=said) as raised:
        allot.Client(**given)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["check", "--url", URL], "needs Kafka and Redis themselves"),
        (["recover", "--url", URL], "needs Kafka and Redis themselves"),
        (["--url", URL, "serve"], "needs Kafka and Redis themselves"),
        (["--url", URL, "nodes", "--redis", "redis://r"], "not both"),
        (["--kafka", "k:1", "nodes", "--url", URL], "not both"),
    ],
)
def test_commands_that_refuse_a_url(arguments, said, monkeypatch):
    monkeypatch.setattr(connections, "leading_flags", {})
    monkeypatch.setattr("allot.common.logs.configure", lambda: None)
    for name in ("ALLOT_URL", "ALLOT_KAFKA"):
        monkeypatch.setenv(name, "")  # So that it is put back afterwards.

    error = CliRunner().invoke(app, arguments).exception

    assert isinstance(error, BadSetting)
    assert said in str(error)


def test_no_pattern_passes_the_agents_token_to_work(monkeypatch):
    monkeypatch.setenv("ALLOT_TOKEN", SECRET)
    monkeypatch.setenv("ALLOT_URL", URL)

    assert environment.inherited(["*"]).keys() & {"ALLOT_URL", "ALLOT_TOKEN"} == {"ALLOT_URL"}


async def test_a_refused_report_does_not_hold_up_the_agents_heartbeats():
    taken = []

    class Refusing:
        async def send(self, events):
            if any(each.key == b"a-1" for each in events):
                raise Forbidden("no")
            taken.extend(each.key for each in events)

    buffer = SendBuffer(Refusing(), Retrier())
    buffer.send({"type": "started", "allocation": "a-1"})
    buffer.send({"type": "heartbeat", "id": "n1"})

    await buffer.flush()
    await buffer.flush()

    assert taken == [b"n1"]


@pytest.mark.parametrize(
    "kinds", ["sync node sync", "node sync node", "sync heartbeat node", "sync exited sync"]
)
async def test_a_sync_never_overtakes_what_the_agent_has_reported(kinds):
    taken = []

    class Taking:
        async def send(self, events):
            taken.extend(b'"sync"' in each.value for each in events)

    buffer = SendBuffer(Taking(), Retrier())
    for kind in kinds.split():
        buffer.send({"type": kind, "allocation" if kind == "exited" else "id": "n1"})

    await buffer.flush()

    assert taken == [False] * (len(set(kinds.split())) - 1) + [True]


@asynccontextmanager
async def serving(handler):
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(application, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def message(epoch, seq):
    event = outbound.Closed("a", "released", epoch=epoch, seq=seq)
    return b"id: %d-%d\ndata: %b\n\n" % (epoch, seq, outbound.encode(event))


async def test_a_stream_resumes_behind_its_last_whole_message_and_counts_its_gaps():
    asked, replies = [], asyncio.Queue()

    async def stream(request):
        asked.append(request.query.get("after"))
        if isinstance(reply := await replies.get(), int):
            return web.json_response({"error": "no"}, status=reply)
        return web.Response(body=reply, content_type="text/event-stream")

    async def after(*sent):
        for each in sent:
            replies.put_nowait(each)
        while not (events := await subscription.poll(60)):
            pass
        return [each.seq for each in events], subscription.breaks

    replies.put_nowait(b"id: 1-4\n\n")
    async with (
        serving(stream) as url,
        subscribe_on_gateway(Address(url, None, None)) as subscription,
    ):
        assert await after(message(1, 5) + message(1, 8) + message(1, 9)[:-3]) == ([5, 8], 0)
        assert await after(503, message(1, 8) + message(1, 9)) == ([9], 0)
        assert await after(410, b"id: 1-20\n\n" + message(1, 21)) == ([21], 1)
        assert await after(message(2, 1)) == ([1], 2)
        with pytest.raises(allot.Unavailable, match="needs a token"):
            await after(401)

    assert asked == [None, "1-4", "1-8", "1-8", "1-9", None, "1-21", "2-1"]


@pytest.mark.parametrize(
    ("status", "said"),
    [(200, "not Allot's"), (307, "answers 307"), (401, "not know this token"), (502, "502")],
)
async def test_another_server_is_one_clear_error_and_no_redirect_is_followed(status, said):
    paths = []

    async def answer(request):
        paths.append(request.path)
        return web.Response(status=status, text="<html>", headers={"Location": "/elsewhere"})

    async with serving(answer) as url, allot.Client(url=url, token=SECRET) as client:
        for call in (client.nodes, lambda: client.cordon("n"), lambda: client.submit("a")):
            with pytest.raises(allot.Unavailable, match=said) as raised:
                await call()
            assert SECRET not in repr(raised.value)

    assert paths == ["/api/stored-cell", "/api/events", "/api/events"]


@pytest.mark.parametrize(
    ("shown", "kind", "hidden"),
    [
        (hiding.BODY, inbound.Allocate, "id meta token create_only update_only force"),
        (hiding.REQUEST, documents.RequestDocument, "meta token tokens last_failure"),
        (hiding.ALLOCATION, documents.AllocationDocument, "meta"),
        (hiding.STOPPING, documents.StoppingDocument, ""),
        (hiding.HANDOVER, Handover, "tokens"),
        (hiding.PENDING, outbound.Pending, "token"),
        (hiding.RESOLVE, documents.ResolveDocument, "token"),
        (hiding.SERVICE, inbound.Service, ""),
        (hiding.CLOSED, documents.ClosedDocument, "meta token first_token earlier"),
        (hiding.CLEANUP, Cleanup, ""),
        (hiding.PLACED, outbound.Placed, "token command"),
        (hiding.PAST_REQUEST, history.PastRequest, "meta"),
        (hiding.PAST_ALLOCATION, history.PastAllocation, "message log output"),
        (hiding.WORKLOAD, documents.WorkloadDocument, ""),
    ],
)
def test_every_stored_field_is_shown_to_other_tenants_or_hidden_on_purpose(shown, kind, hidden):
    """A new field that stayed hidden by accident would make a tenant's `plan` and `why` wrong."""
    assert set(kind.__struct_fields__) - shown.as_stored - set(shown.changed) == set(hidden.split())
    assert not shown.as_stored & PRIVATE


def test_what_is_unknown_or_damaged_is_hidden_from_a_tenant():
    view = hiding.TenantsView({}, lambda tenant: tenant == "ml")
    request = b'{"arrival":1,"body":{"tenant":"web","new":"x"},"new":"x"}'

    assert view.of("new_key", {b"a": b"{}"}) == view.of("meta", {b"new": b"1"}) == {}
    (only,) = view.of("requests", {b"a": request, b"b": b'{"meta":'}).values()
    assert msgspec.json.decode(only) == {"arrival": 1, "body": {"tenant": "web"}}


def test_the_tenant_that_takes_over_a_service_does_not_see_its_earlier_meta():
    service = b'{"arrival":1,"body":{"tenant":"ml"},"meta":{"k":"new"}}'
    view = hiding.TenantsView({"requests": {b"service:s": service}}, lambda tenant: tenant == "ml")
    instances = {b"service:s/0": b'{"meta":{"k":"old"}}', b"service:s/1": b'{"meta":{"k":"new"}}'}

    assert list(view.of("allocations", instances).values()) == [b"{}", b'{"meta":{"k":"new"}}']


@pytest.mark.parametrize(
    ("tenant", "changed", "unlisted", "shows_meta"),
    [
        ("ml", "image", 0, True),
        ("web", "image", 0, False),
        ("ml", "allocation.tenant", 0, False),  # The service was moved to the reader.
        ("ml", "image", 1, False),  # It may have been.
    ],
)
def test_a_stored_audit_entry_shows_only_the_readers_meta(tenant, changed, unlisted, shows_meta):
    public, private = FieldChange(changed, "a", "b"), FieldChange("allocation.meta.k", "old", None)
    fields = [public, private]
    entry = AuditEntry(1.0, "service", "s", "change", tenant=tenant, fields=fields, more=unlisted)
    view = hiding.TenantsView({}, lambda tenant: tenant == "ml")

    (shown,) = view.of(AUDIT_LOG, {b"1": msgspec.json.encode(entry)}).values()

    expected = [public, private] if shows_meta else [public]
    assert msgspec.json.decode(shown, type=AuditEntry).fields == expected
