"""Commands, clients and an agent that have only a gateway's URL and a token.

The tests that are imported here run over Kafka and Redis in their own files.
"""

import asyncio
import json
import subprocess
import sys

import psutil
import pytest
import trustme

import allot
from allot.common.gateway import sender
from allot.local import stack
from tests.integration.test_client import (  # noqa: F401
    test_a_holder_whose_lock_expired_cannot_end_the_next_holders,
    test_a_second_submit_is_a_new_run_but_a_late_copy_is_not,
    test_an_answer_finds_a_caller_who_wrote_numbers_loosely,
    test_answers,
    test_follow_drops_repeats_and_what_it_does_not_know,
    test_lookup_allocates_nothing_and_resolve_does,
    test_only_the_owners_release_confirms,
    test_updates_keep_each_others_changes,
)
from tests.support.borrowing import ended, is_alive, start_run
from tests.support.cell import allocate, node
from tests.support.gateway import secret_of
from tests.support.machine import Machine
from tests.system.test_commands import (  # noqa: F401
    test_a_session_at_the_terminal,
    test_apply_reports_what_only_the_cell_can_reject,
    test_drain_waits_with_progress_and_watch_shows_it,
    test_plan_shows_victims_and_changes_nothing,
    test_quotas_pools_and_services,
)


@pytest.fixture
def transport():
    return "http"


async def test_a_gateway_that_restarts_loses_no_lease_and_an_agent_goes_on(served):
    machine = Machine(served)
    agent = machine.start(driver=machine.config["driver"] | {"inherit": ["*"]})
    served.apply(node("lab", phone=["p1"]), {"type": "service", "name": "s"})
    served.send(allocate("old", memory="1MiB"))
    old = machine.started("old")

    def restart():
        served.gateway.scheduler.kill()
        agent.wait_for(lambda: not any(map(is_alive, web_processes)))
        served.send(allocate("new", memory="1MiB"))
        served.serve()
        machine.started("new")

    web_processes = [each.pid for each in psutil.Process(served.gateway.scheduler.pid).children()]
    async with (
        served.client("ml") as client,
        served.client() as admin,
        admin.follow() as events,
        admin.resolver("s", node="lab") as resolver,
        client.lease("held", resources={"phone": 1}, ttl=40) as lease,
    ):
        instance = await resolver.wait(60)
        await asyncio.to_thread(restart)
        left = lease.seconds_left
        while lease.seconds_left <= left:  # Until a renewal is confirmed.
            left = lease.seconds_left
            await lease.wait_for_change()
        assert await resolver.wait() == instance
        numbers = [(await anext(events)).seq]
        while (event := await anext(events)).request != "new":
            numbers.append(event.seq)

    assert lease.is_given_back
    assert served.expect("closed", "held")["reason"] == "finished"
    assert numbers == list(range(numbers[0], event.seq))
    assert not events.has_missed
    assert machine.story.count("old started") == 1
    assert is_alive(old["pid"])
    assert secret_of("agent") not in json.dumps(machine.notes) + agent.output


def test_a_tenants_commands(served):
    served.apply(node(cpu=3, phone=["p1"]), {"type": "quota", "tenant": "ml", "limits": {"cpu": 1}})
    served.apply(allocate("theirs", cpu=1) | {"tenant": "web", "meta": {"a": "private"}})
    served.who = "ci"

    assert "quota" in served.run("plan", "-", "--json", stdin=json.dumps(allocate("big", cpu=2)))
    assert (
        served.run("run", "-r", "phone=1", "--", "sh", "-c", "echo $ALLOT_RESOURCE_PHONE") == "p1\n"
    )
    served.run("submit", "own", "-r", "phone=1", "--holder", "client")
    variables = served.variables_for("run")
    attached = start_run(served.settings, "true", asks=("--attach", "own"), variables=variables)
    assert ended(attached)[0] == 0
    served.run("wait", "own")
    served.run("submit", "mine", "-r", "cpu=1")
    served.run("update", "mine", "--priority", "-1")
    served.run("renew", "mine")
    assert "private" not in served.run("why", "theirs", "--json")
    assert {each["tenant"] for each in served.json("history")["requests"]} == {"ml"}
    assert "ml" in served.run("usage") + served.run("audit")
    assert "a tenant cannot send" in served.run("cordon", "n1", code=1)
    assert "serves the cell" in served.run("nodes", "--cell", "another", code=2)

    served.run("release", "--pattern", "*", "--yes")

    assert [each["id"] for each in served.json("requests")] == ["theirs"]


def test_the_pytest_plugin(served):
    served.apply(node(phone=["p1"]))
    (test := served.folder / "test_it.py").write_text(
        "def test_it(allot_borrow):\n"
        "    assert allot_borrow(resources={'phone': 1}).grants['phone'].items == ('p1',)\n"
    )
    served.who = "ci"

    done = subprocess.run(
        [sys.executable, "-m", "pytest", test.name],
        cwd=served.folder,
        env=stack.environment(served.settings) | served.variables_for("pytest"),
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout
    assert served.expect("closed")["reason"] == "finished"


def test_neither_the_kafka_client_nor_the_redis_client_is_imported(served):
    served.variables = {"PYTHONPROFILEIMPORTTIME": "1"}
    (events := served.folder / "a.json").write_text('{"type": "quota", "tenant": "ml"}')
    processes = [Machine(served).start()]
    for words in (
        ["apply", str(events), "--prune"],
        ["run", "--id", "a", "--", "true"],
        ["why", "a"],
        ["why", "unknown"],
        ["drain", "m", "--wait"],
    ):
        processes.append(command := served.start(*words))
        command.wait_for(lambda command=command: command.exit_code is not None)

    for each in processes:
        imported = {line.rpartition("|")[2].strip() for line in each.output.splitlines()}
        assert imported & {"aiohttp", "aiokafka", "redis"} == {"aiohttp"}
    assert [each.exit_code for each in processes] == [None, 0, 0, 0, 1, 0]


def test_tls_is_trusted_by_the_usual_variable(cell):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := cell.folder / "ca.pem")
    chain = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    chain.write_to_path(cell.folder / "chain.pem")
    cell.serve("--http-cert", str(cell.folder / "chain.pem"))

    assert "SSL_CERT_FILE" in cell.run("submit", "a", code=1)
    cell.variables = {"SSL_CERT_FILE": str(trusted)}
    assert "a" in cell.run("submit", "a", code=3)


async def test_following_from_the_start_begins_with_the_oldest_event_that_is_kept(
    served, apache_kafka
):
    served.apply(node())
    served.apply(*map(allocate, "abc"))
    served.expect("placed", "c")
    served.delete_records(served.topics.placements, 1)

    async with served.client() as client:
        with pytest.warns(allot.EventsMissed, match="past retention"):
            async with client.follow(from_start=True) as events:
                first = await anext(events)

    assert first.seq == 2


async def test_sends_are_split_and_shared_and_each_gets_its_own_result(served, monkeypatch):
    monkeypatch.setattr(sender, "MOST_EVENTS", 7)
    async with served.client() as admin, served.client("ml") as ml:
        requests = [{"type": "allocate", "id": f"r{i}"} for i in range(20)]
        await admin.send(*requests, node())
        applied = await admin.apply([*requests, requests[17] | {"tenant": "other"}])
        assert [each.request for each in applied.rejected] == ["r17"]
        assert len(await admin.allocations()) == 20

        before, refused, after = await asyncio.gather(
            ml.send({"type": "allocate", "id": "own"}),
            ml.cordon("n1"),
            ml.submit("own", count=2),
            return_exceptions=True,
        )

    assert (before, after.placed[1].tenant) == (None, "ml")
    assert isinstance(refused, allot.Unavailable)
    assert "a tenant cannot send" in str(refused)
