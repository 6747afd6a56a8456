"""Users, suspension, bulk actions and a folder of configuration, on real servers."""

import asyncio
import json

import pytest

import allot
from tests.support.borrowing import ended, start_run
from tests.support.cell import allocate, eventually, node


def body(cell, id):
    return json.loads(cell.field("requests", id))["body"]


def finished(process):
    eventually(lambda: process.exit_code is not None)
    assert process.exit_code == 0, process.output
    return process.output


def test_a_request_gets_its_user_and_its_tenants_defaults(served):
    served.variables = {"LOGNAME": "student1", "ALLOT_USER": ""}
    served.apply(node(cpu=4))
    terms = "--default run-for=1h --default grace=2m --default retries=0 --max-run-for 2h"
    told = finished(
        served.start("quota", "default", "cpu=2", "--user-limit", "cpu=3", *terms.split())
    )
    served.run("submit", "a", "--grace", "0")
    opened = body(served, "a")

    again = finished(served.start("submit", "a"))
    refused = served.run("submit", "a", "--user", "ci", code=4)
    cleared = served.json("update", "a", "--clear", "grace")

    assert "the user limit of 3 cpu cannot be reached" in told
    assert opened == {"grace": "0", "run_for": "1h", "retries": 0, "user": "student1"}
    assert "drops" not in again
    assert 'belongs to "student1"; use another id, or add --force' in refused
    assert cleared["changes"] == [{"field": "grace", "before": "0", "after": "2m"}]


def test_two_thousand_requests_are_changed_at_once(served):
    sweep = [allocate(f"sweep-{i}", cpu=1) | {"user": "ci"} for i in range(2000)]
    served.apply(node(cpu=100), *sweep, allocate("sweep-x", cpu=1) | {"user": "student1"})
    eventually(lambda: served.redis.hlen(served.prefix + "allocations") == 100)

    refused = served.run("release", "--user", "ci", code=2)
    suspended = served.run("suspend", "--user", "ci", "--state", "pending", "--yes")
    left = served.json("requests", "--state", "placed", "--state", "pending")
    released = served.run("release", "--user", "ci", "--pattern", "sweep-*", "--yes")

    assert "This would release 2,000 requests with 100 placed instances" in refused
    assert (suspended.splitlines()[-1], len(left)) == ("Suspended 1,900 requests.", 101)
    assert released.endswith("Released 2,000 requests with 100 placed instances.\n")
    served.expect("placed", "sweep-x")
    assert served.redis.hkeys(served.prefix + "requests") == ["sweep-x"]


def test_a_bulk_update_says_which_requests_were_rejected(served):
    capped = {"type": "quota", "tenant": "ml", "max_priority": 1}
    served.apply(capped, capped | {"tenant": "default", "max_priority": 9})
    served.apply(allocate("a"), allocate("b") | {"tenant": "ml"})

    said = served.run("update", "a", "b", "--priority", "5", code=4)

    assert "rejected b: priority" in said
    assert "Updated 1 request. The scheduler rejected 1." in said
    assert (body(served, "a")["priority"], body(served, "b").get("priority")) == (5, None)


def test_waiting_commands_go_on_at_a_resume_and_a_running_one_is_stopped(served):
    served.apply(node(phone=["p1"]))
    submit = served.start("submit", "a", "--suspended", "--until-placed")
    run = start_run(served.settings, "echo; sleep 600", "--id", "b", "--suspended")
    submit.wait_for(lambda: "stays queued" in submit.output)
    eventually(lambda: served.field("waiting", "b"))

    served.run("resume", "--state", "suspended", "--yes")
    run.stdout.readline()
    served.run("suspend", "b")

    assert "placed   a/0" in finished(submit)
    code, _, errors = ended(run)
    assert (code, "lost its grant: suspended" in errors) == (124, True)
    served.expect("closed", "b")


async def test_leases_of_two_users(served):
    phone = {"resources": {"phone": 1}}
    async with served.client(user="ci") as client, served.client(user="student1") as other:
        await client.apply([node(phone=["p1"])])

        async def until_notice():
            async with client.lease("lock", grace="1m", **phone) as lease:
                with pytest.raises(allot.InvalidEvent, match="open with another token"):
                    async with other.lease("lock", **phone):
                        pass
                assert [each.id for each in await other.requests(user="ci")] == ["lock"]
                await other.suspend("lock")
                notice = await lease.wait_for_notice()
                await other.resume("lock")
                return notice

        assert (await asyncio.wait_for(until_notice(), 60)).reason == "suspended"
        async with other.lease("lock", timeout=60, user="student2", **phone):
            assert [each.id for each in await client.requests(user="student2")] == ["lock"]


def test_a_folder_is_applied_pruned_and_applied_again(served, tmp_path):
    def quota(tenant, **fields):
        return {"type": "quota", "tenant": tenant} | fields

    def state():
        keys = ("tenant:a", "tenant:b", "tenant:*", "pool:seat", "services", "allocations")
        return [served.redis.hgetall(served.prefix + key) for key in keys]

    served.apply(node(cpu=2), quota("a", parent="b"), quota("b"), quota("old"))
    served.run("quota", "*", "--no-admit")
    assert json.loads(served.field("tenant:*", "quota"))["admit"] is False
    (folder := tmp_path / "config").mkdir()
    service = {"type": "service", "name": "web", "min_instances": 1, "allocation": {"tenant": "b"}}
    events = [service, quota("b", parent="a"), quota("a", guaranteed={"cpu": 3})]
    events += [quota("*", admit=False), {"type": "pool", "name": "seat", "resource": 1}]
    (folder / "all.json").write_text(json.dumps(events))

    first = finished(served.start("apply", "--prune", str(folder), "--user", "ci"))
    served.expect("placed", "service:web")
    applied = state()
    second = served.json("apply", "--prune", folder, "--user", "student1")

    assert "removing what the files do not have: quota old" in first
    assert "add up to 3, and the cell has 2" in first
    assert all(applied)
    assert served.field("tenant:old", "quota") is None
    assert (second["counts"], state()) == ({"quota": 3, "service": 1, "pool": 1}, applied)
    assert served.json("apply", "--diff", "--prune", folder)["changes"] == []
