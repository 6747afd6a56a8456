import shlex

import pytest

import allot
from allot.cli import app
from tests.support.cell import eventually, node

PHONES = [{"id": f"px{slot}", "labels": {"slot": slot}} for slot in (1, 2)]
LAB = node("lab", phone={"kind": "dynamic", "cleanup": True, "items": PHONES}, serial=PHONES[::-1])


@pytest.fixture
def run(served, capsys):
    """Runs a command in this process, which is quicker than `served.run`."""
    settings = served.settings
    where = ["--kafka", settings.kafka, "--redis", settings.redis, "--cell", settings.cell]

    def command(line, code=0):
        with pytest.raises(SystemExit) as ended:
            app([*shlex.split(line), *where])
        printed = "".join(capsys.readouterr())
        assert ended.value.code == code, printed
        return printed

    return command


def test_a_day_in_a_device_lab(served, run):
    served.apply(LAB)

    assert run("cordon lab/phone/px1", 2).endswith("allot cordon lab --resource phone --item px1\n")
    assert "add --resource" in run("cordon lab --item px1", 2)
    assert 'offers no phone "px9"' in run("drain lab -r phone --item px9 --wait", 1)
    assert not served.redis.exists(served.prefix + "admissions", served.prefix + "item_cordons")
    run("cordon lab --resource phone --item px1 --reason battery")
    assert "phone=px2 serial=px2" in run(
        "submit a -r phone=1 -r serial=1 --match phone,serial:slot --replace-on-item-loss"
    )

    drain = served.start("drain", "lab", "-r", "phone", "--item", "px2", "--wait")
    drain.wait_for(lambda: "waiting for room for a" in drain.output)
    served.send({"type": "uncordon", "id": "lab", "resource": "phone", "item": "px1"})
    eventually(lambda: drain.exit_code is not None)
    assert drain.exit_code == 0
    assert drain.output.endswith("phone=px1 serial=px1\nphone px2 on lab has no holder\n")

    allocation = served.expect("released", "a", cleanup=True)["allocation"]
    assert f"{allocation} (phone px2 on lab, after a)" in run("cleaned px2", 1)
    run(f"cleaned {allocation}")
    eventually(lambda: served.field("cleanups", allocation) is None)


async def test_the_client_looks_after_items(served):
    wanted = {"resources": {"phone": 1, "serial": 1}, "pools": {"vlan": 1}}
    match = [{"resources": ["phone", "serial"], "label": "slot"}]
    async with served.client() as client, client.follow() as events:
        await client.cordon(pool="vlan", item=100)
        await client.drain("lab", resource="phone", item="px1")
        served.apply(LAB, {"type": "pool", "name": "vlan", "resource": [100, 101]})
        (placed,) = (await client.submit("a", match=match, **wanted)).placed
        await client.send(node("lab", phone=LAB["resources"]["phone"]))
        lost = await anext(each async for each in events if isinstance(each, allot.ItemLost))
        await client.release("a")
        uncleaned = await client.uncleaned("lab")
        await client.cleaned(placed.allocation, ok=False, reason="no power")
        await client.uncordon(pool="vlan", item=100)

    assert (placed.grants["phone"].items, placed.pools["vlan"].items) == (("px2",), ("101",))
    assert (lost.resource, lost.item) == ("serial", "px2")
    assert [each.allocation for each in uncleaned] == [placed.allocation]
    eventually(lambda: "no power" in str(served.redis.hvals(served.prefix + "item_cordons")))
    eventually(lambda: served.field("pool:vlan", "closed:vlan") is None)
