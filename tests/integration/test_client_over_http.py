"""What is special about a client that has only a gateway. tests/system has more."""

import pytest

import allot
from allot.common.gateway import reads
from allot.common.gateway.address import Address
from allot.common.gateway.connection import Connection
from scheduler.store.keys import HISTORY
from tests.support.cell import node
from tests.support.gateway import secret_of

PLACES = ("meta", "token", "command", "message", "output", "update", "service", "resolve")


@pytest.fixture
def transport():
    return "http"


async def plant(admin, client, tenant):
    """Leaves a marker in every kind of entry that has a tenant's private fields."""
    mark = {place: f"planted-{tenant}-{place}" for place in PLACES}
    private = {"meta": {mark["meta"]: mark["meta"]}, "token": mark["token"]}
    runs = private | {"command": ["echo", mark["command"]]}
    failure = {"code": 1, "message": mark["message"], "output": mark["output"]}
    allocation = {"tenant": tenant, "meta": {"a": mark["service"]}}
    await admin.apply([{"type": "service", "name": tenant, "allocation": allocation}])
    await client.send(
        {"type": "resolve", "id": f"{tenant}-q", "service": tenant, "token": mark["resolve"]}
        | {"from": {"node": "n1"}}
    )
    await client.submit(f"{tenant}-waits", resources={"cpu": 99}, **runs)
    await client.update(f"{tenant}-waits", set={"meta": {"b": mark["update"]}})
    await client.submit(f"{tenant}-runs", **runs)
    for name, retries in (("retries", 5), ("failed", 0)):
        answer = await client.submit(f"{tenant}-{name}", retries=retries, **runs)
        await admin.exited(answer.placed[0].allocation, **failure)
    await client.wait(f"{tenant}-failed")
    await client.suspend(f"{tenant}-retries")  # So that the cell stays as it is.
    await client.submit(f"{tenant}-stops", holder="client", resources={"cpu": 1}, **private)
    await client.submit(f"{tenant}-dirty", resources={"board": 1}, **runs)
    await admin.release_many([f"{tenant}-stops", f"{tenant}-dirty"])


async def everything_stored(cell, who):
    """Asks for every key that Redis has, and for all the fields of each."""
    connection = Connection(Address(cell.gateway.url, secret_of(who), None))
    keys = [each.removeprefix(cell.prefix) for each in cell.redis.keys(f"{cell.prefix}*")]
    questions = [reads.ReadKeys([key for key in keys if key not in HISTORY], state=True)]
    for key in (*HISTORY, "requests", "allocations", "ended", "meta"):
        questions.append(reads.ReadFields(key, cell.redis.hkeys(cell.prefix + key)))
    try:
        return repr([await connection.read(each, reads.Keys) for each in questions])
    finally:
        await connection.close()


async def test_a_tenant_reads_the_whole_cell_but_for_what_is_private_to_others(served):
    boards = {"kind": "dynamic", "items": ["b1", "b2"], "cleanup": True}
    async with (
        served.client() as admin,
        served.client("ml") as ml,
        served.client("web") as web,
        served.client("node") as agent,
    ):
        await admin.apply([node(cpu=4, board=boards) | {"commands": "allowed"}])
        await plant(admin, ml, "ml")
        await plant(admin, web, "web")

        to_admin, to_ml = [await everything_stored(served, who) for who in ("admin", "ml")]
        assert [each for each in PLACES if f"planted-web-{each}" not in to_admin] == []
        assert [each for each in PLACES if f"planted-ml-{each}" not in to_ml] == []
        assert "planted-web" not in to_ml

        assert await ml.nodes() == await admin.nodes()
        assert [e.id for e in await ml.requests()] == [e.id for e in await admin.requests()]
        assert len((await ml.history()).allocations) == len((await admin.history()).allocations)
        assert (await ml.wait("web-failed")).reason == "failed"
        with pytest.raises(allot.Unavailable, match="403: a node's token"):
            await agent.nodes()

        await admin.apply([{"type": "quota", "tenant": "web", "parent": "ml"}])
        assert "planted-web-output" in await everything_stored(served, "ml")
