"""What events on tenants' topics may touch."""

import json

import pytest

from scheduler.specs.commands import decode_from
from tests.support.cell import allocate, node
from tests.support.rig import Origin, Rig

SERVICE = {"type": "service", "name": "s", "allocation": {"tenant": "ml"}}
RESOLVE = {"type": "resolve", "id": "x", "service": "s"}
RELEASE = {"type": "release", "id": "x"}


@pytest.fixture
def rig():
    made = Rig()
    made.send(node(cpu=4), SERVICE)
    yield made
    made.check()


def send_as(rig, tenant, *events):
    origin = Origin(f"allot.c.requests.{tenant}", 0, 0)
    return rig.step([(decode_from(json.dumps(e).encode(), tenant), origin) for e in events])


def test_equal_bodies_each_get_their_topics_tenant_and_keep_it(rig):
    published = rig.send(allocate("a", cpu=1))
    published += send_as(rig, "ml", allocate("b", cpu=1))
    published += send_as(rig, "web", allocate("c", cpu=1), allocate("d") | {"tenant": "web"})
    published += rig.send(allocate("e", cpu=1))
    rig.reload()

    tenants = ["default", "ml", "web", "web", "default"]
    assert [each["tenant"] for each in published] == tenants
    assert [rig.cell.requests[name].requirements.tenant for name in "abcde"] == tenants


@pytest.mark.parametrize("named", ["ml", "default", 7])
def test_naming_another_tenant_is_rejected(rig, named):
    (answer,) = send_as(rig, "web", allocate("a") | {"tenant": named, "token": "t"})

    assert (answer["type"], answer["request"], answer["token"]) == ("rejected", "a", "t")
    assert answer["error"].startswith(f'tenant: is "{named}", but this is the topic of "web"; ')


def running(rig):
    send_as(rig, "ml", allocate("x") | {"token": "own"})


def shared(rig):
    rig.send(allocate("x") | {"tenant": "ml", "token": "own"})


def finished(rig):
    (placed,) = send_as(rig, "ml", allocate("x"))
    rig.send({"type": "exited", "allocation": placed["allocation"]})


def resolved(rig):
    send_as(rig, "ml", RESOLVE | {"token": "own"})


@pytest.mark.parametrize("story", [running, shared, finished, resolved])
@pytest.mark.parametrize(
    "event", [allocate("x"), RELEASE, {"type": "renew", "id": "x"}, RESOLVE | {"service": "other"}]
)
def test_an_id_is_its_owners_alone_after_a_reload_too(rig, story, event):
    story(rig)
    rig.reload()
    rig.send()
    before = [dict(rig.memory.hashes[key]) for key in ("requests", "resolves", "ended")]

    (answer,) = send_as(rig, "web", event)

    assert answer["error"].startswith('id: "x" does not belong to "web"')
    assert [rig.memory.hashes[key] for key in ("requests", "resolves", "ended")] == before
    assert send_as(rig, "ml", RELEASE)[-1]["type"] == "closed"
    assert send_as(rig, "web", allocate("x"))[0]["tenant"] == "web"


def test_another_tenants_renew_keeps_nothing_alive(rig):
    send_as(rig, "ml", allocate("x") | {"ttl": 10})
    rig.wait(8)
    send_as(rig, "web", {"type": "renew", "id": "x"})

    assert rig.wait(3)[-1]["reason"] == "expired"


def updated(rig):
    running(rig)
    send_as(rig, "ml", allocate("x") | {"token": "later"})


@pytest.mark.parametrize("story", [running, updated, resolved])
@pytest.mark.parametrize("event", [RELEASE, allocate("x") | {"cuont": 2}])
def test_a_rejection_has_its_senders_token_and_never_the_owners(rig, story, event):
    story(rig)

    answers = send_as(rig, "web", event | {"token": "own"}, event | {"token": "other"})

    assert [each.get("token") for each in answers] == [None, "other"]
    assert send_as(rig, "ml", event | {"token": "own"})[-1]["token"] == "own"


def test_a_resolve_from_the_shared_topic_is_no_tenants(rig):
    rig.send(RESOLVE)

    assert [send_as(rig, t, RELEASE)[0]["type"] for t in ("ml", "default")] == ["rejected"] * 2


def test_the_shared_topic_may_touch_all_and_changes_no_owner(rig):
    resolved(rig)

    assert rig.send(RESOLVE)[-1]["type"] == "resolved"
    assert rig.cell.resolves["x"].tenant == "ml"
    assert rig.send(RELEASE)[-1]["type"] == "closed"


def test_another_tenants_service_is_neither_started_nor_reused(rig):
    answers = send_as(rig, "web", RESOLVE | {"id": "a"})
    resolved(rig)
    answers += send_as(rig, "web", RESOLVE | {"id": "b"})

    assert [each["error"][:37] for each in answers] == ['service: "s" does not belong to "web"'] * 2
    assert list(rig.cell.resolves) == ["x"]


def test_a_resolve_that_came_before_another_tenants_service_is_closed(rig):
    for tenant in ("web", "ml"):
        send_as(rig, tenant, RESOLVE | {"id": tenant, "service": "later"})

    published = rig.send(SERVICE | {"name": "later"})

    answers = {e["request"]: e.get("reason", e["type"]) for e in published if e["type"] != "placed"}
    assert answers == {"web": "failed", "ml": "resolved"}


def test_a_service_that_changes_hands_loses_its_callers(rig):
    resolved(rig)

    published = rig.send(
        {"type": "remove_service", "name": "s"}, SERVICE | {"allocation": {"tenant": "web"}}
    )

    assert [each["type"] for each in published] == ["released", "closed"]
    assert not rig.cell.allocations


def test_events_of_other_topics_are_rejected(rig):
    answers = send_as(rig, "web", {"type": "remove_quota", "tenant": "web"}, node("n2"))

    assert [each["error"][:5] for each in answers] == ["type:"] * 2
