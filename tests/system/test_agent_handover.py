"""No two holders, no second run and no false success, with real agents and real processes."""

import asyncio
import json
import os
import signal
import threading

import psutil
import pytest

import allot
from allot.agent import gpus
from tests.support.borrowing import is_alive
from tests.support.cell import allocate, eventually, whole_lines
from tests.support.machine import SHORT_TTL, Machine

SEAT = {"type": "pool", "name": "seat", "resource": 1}


@pytest.fixture
def machine(served):
    return Machine(served)


def other_machine(served, name):
    """Its driver writes to the same notes."""
    other = Machine(served)
    other.path = served.folder / "other.json"
    other.config |= {"id": name, "state_dir": "other-state"}
    return other


def until_started(served, instance):
    eventually(lambda: json.loads(served.field("allocations", instance) or "{}").get("started"))


def count(served, kind, request):
    served.poll()
    return sum((each["type"], each.get("request")) == (kind, request) for each in served.events)


# The worker is deaf to SIGTERM, in a session of its own, and holds a lock on its GPU.
LOCKS = """
work="trap '' TERM; echo $ALLOT_REQUEST >> locked; sleep 600"
timeout 600 setsid -w flock -n "gpu-$CUDA_VISIBLE_DEVICES" sh -c "$work" &
wait
"""


def test_a_worker_in_a_new_session_is_gone_before_the_next_holder(served, machine):
    machine.start(resources={"gpu": [0]}, driver={"command": ["sh", "-c", LOCKS], "grace": 0.3})
    served.send(allocate("a", gpu=1), allocate("b", gpu=1) | {"retries": 0})
    eventually(lambda: whole_lines(served.folder / "locked"))

    served.send({"type": "release", "id": "a"})

    eventually(lambda: count(served, "closed", "b") or whole_lines(served.folder / "locked")[1:])
    assert whole_lines(served.folder / "locked") == ["a", "b"]


def test_a_seat_waits_for_a_slow_victim_on_another_node(served, machine):
    machine.start(resources={"here": 1})
    other_machine(served, "other").start(resources={"there": 1})
    seat = {"pools": {"seat": 1}}
    served.apply(SEAT)
    served.send(allocate("low", here=1) | seat | {"meta": {"linger": "1"}})
    machine.started("low")

    served.send(allocate("high", there=1) | seat | {"priority": 1})

    machine.started("high")
    assert machine.story == ["low started", "low stopped", "high started"]


def test_a_short_job_gets_all_its_time_behind_work_that_is_slow_to_stop(served, machine):
    machine.start(resources={"slot": 1})
    served.send(allocate("low", slot=1) | {"meta": {"linger": "8"}})
    machine.started("low")
    (served.folder / "high.exit").touch()

    served.send(allocate("high", slot=1) | {"priority": 1, "run_for": 7})

    assert served.expect("closed", "high")["reason"] == "finished"
    assert machine.story[:3] == ["low started", "low stopped", "high started"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_job_of_a_silent_agent_gets_no_second_copy(served, machine, number):
    agent = machine.start(ttl=SHORT_TTL)
    served.apply(SEAT)
    served.send(allocate("a") | {"pools": {"seat": 1}, "retries": 0})
    until_started(served, "a/0")
    other_machine(served, "other").start()

    agent.send(number)
    eventually(lambda: served.field("node:m", "status") == "down")
    served.send(allocate("later"))
    machine.started("later")
    (served.folder / "a.exit").touch()
    agent.send(signal.SIGCONT) if number == signal.SIGSTOP else machine.start()

    assert served.expect("closed", "a")["reason"] == "finished"
    assert sorted(machine.story) == ["a started", "later started"]


def test_a_thawed_agent_does_not_start_what_has_moved_meanwhile(served, machine):
    agent = machine.start(ttl=SHORT_TTL)
    agent.wait_for(lambda: "this node's events only" in agent.output)
    agent.send(signal.SIGSTOP)
    served.send(allocate("a"))
    served.expect("placed", "a", node="m")
    served.expect("released", "a", reason="node_lost")
    served.apply({"type": "release", "id": "a"})

    agent.send(signal.SIGCONT)
    served.send(allocate("b"))

    machine.started("b")
    assert len(list((served.folder / "state/logs").iterdir())) == 1


def test_a_time_limit_holds_while_the_agent_is_dead(served, machine):
    agent = machine.start(resources={"slot": 1}, driver=machine.config["driver"] | {"grace": 2})
    served.send(allocate("a", slot=1) | {"run_for": 7, "meta": {"linger": "600"}})
    pid = machine.started("a")["pid"]

    agent.kill()

    eventually(lambda: not is_alive(pid))
    served.send(allocate("b", slot=1))
    served.expect("pending", "b", cause="handover")
    machine.start()
    machine.started("b")


def test_a_checkpoint_at_the_notice_of_a_time_limit_is_no_finish(served, machine):
    machine.start()

    served.send(allocate("a") | {"run_for": 37, "grace": 30})
    served.send(allocate("sum") | {"after": [{"request": "a"}]})

    assert served.expect("released", "a", reason="time_limit")["code"] == 0
    assert served.expect("closed", "sum")["reason"] == "dependency_failed"
    assert machine.story == ["a started", "a stopped"]


def test_a_gang_member_does_not_run_again_when_its_agent_is_restarted(served, machine):
    agent = machine.start(resources={"slot": 1})
    other_machine(served, "other").start(resources={"slot": 1})
    served.send(allocate("gang", slot=1) | {"count": 2, "gang": True})
    eventually(lambda: len(machine.story) == 2)

    agent.stop()
    machine.start()
    (served.folder / "gang.exit").touch()

    assert served.expect("closed", "gang")["reason"] == "finished"
    assert (machine.story, count(served, "placed", "gang")) == (2 * ["gang started"], 2)


def test_only_one_of_two_machines_with_one_name_runs_work(served, machine):
    first, twin = machine.start(ttl=SHORT_TTL), other_machine(served, "m")
    twin.save(ttl=SHORT_TTL)
    second = served.start("agent", "--config", str(twin.path))
    second.wait_for(lambda: "another machine has this node's id" in second.output)

    served.send(allocate("a", memory="1MiB") | {"meta": {"linger": "0.5"}})
    machine.started("a")
    served.send(allocate("b", memory="1MiB"), {"type": "release", "id": "a"})
    (served.folder / "b.exit").touch()
    served.expect("closed", "b", reason="finished")
    eventually(lambda: "a stopped" in machine.story)
    assert not any((served.folder / "other-state/logs").iterdir())

    first.stop()
    second.wait_for(lambda: "synced" in second.output)
    served.send(allocate("c"))
    assert "other-state" in machine.started("c")["env"]["ALLOT_PLACED_FILE"]


def test_a_node_event_with_only_labels_takes_no_resources_away(served, machine):
    agent = machine.start(resources={"slot": 1}, ttl=SHORT_TTL)
    only_labels = {"type": "node", "id": "m", "labels": {"rack": "a"}}
    served.send(only_labels)
    served.expect("rejected", node="m")

    agent.send(signal.SIGSTOP)
    eventually(lambda: served.field("node:m", "status") == "down")
    served.apply(only_labels, allocate("a", slot=1))
    agent.send(signal.SIGCONT)

    assert machine.started("a")["env"]["ALLOT_RESOURCE_SLOT"] == "1"


def test_an_agent_leaves_a_clients_allocation_to_the_client(served, machine):
    machine.start()

    served.send(allocate("lease") | {"holder": "client", "token": "mine"}, allocate("job"))

    machine.started("job")
    served.expect("placed", "lease", node="m")
    assert len(list((served.folder / "state/started").iterdir())) == 1


def test_a_cleanup_waits_until_the_client_has_stopped(served, machine):
    cleanup = {"cleanup": ["touch", "cleaned"]}
    board = {"items": ["b0"], "cleanup": True}
    machine.start(resources={"board": board}, driver=machine.config["driver"] | cleanup)
    served.send(allocate("lease", board=1) | {"holder": "client", "token": "mine"})
    served.expect("placed", "lease")
    served.send(allocate("high", board=1) | {"priority": 1})
    served.expect("released", "lease", handover="client")
    served.send({"type": "sync", "id": "m"})
    served.expect("assigned")
    served.send(allocate("later"))
    machine.started("later")
    assert not any((served.folder / "state/cleanup-logs").iterdir())

    served.send({"type": "release", "id": "lease", "token": "mine"})

    machine.started("high")
    assert (served.folder / "cleaned").exists()


def test_work_gets_no_credentials_no_gpu_and_only_the_disk_that_is_free(served, machine):
    served.variables = {"AWS_SECRET_ACCESS_KEY": "s3cret", "CUDA_VISIBLE_DEVICES": "0"}
    script = """
        pid=$$
        until [ $pid = $AGENTS_PARENT ]; do
            cat /proc/$pid/environ >> seen; echo "parent" >> seen
            pid=$(awk '/^PPid/ {print $2}' /proc/$pid/status)
        done
    """
    env = {"AGENTS_PARENT": str(os.getpid())}
    machine.start(
        disk_path=str(served.folder), driver={"command": ["sh", "-c", script], "env": env}
    )

    served.send(allocate("a") | {"retries": 0})

    served.expect("closed", "a", reason="finished")
    seen = (served.folder / "seen").read_text()
    assert (seen.count("parent\n"), "s3cret" in seen) == (4, False)
    assert "CUDA_VISIBLE_DEVICES=\0" in seen
    offered = json.loads(served.field("node:m", "fingerprint"))["resources"]["disk"]["capacity"]
    assert offered == pytest.approx(psutil.disk_usage(str(served.folder)).free, rel=0.05)


def test_an_agent_with_a_driver_refuses_gpus_as_an_amount(served, machine):
    machine.save(resources={"gpu": 2})

    agent = served.start("agent", "--config", str(machine.path))

    assert eventually(lambda: agent.exit_code)
    assert "resources.gpu: is an amount" in agent.output


async def test_slow_nvml_delays_no_heartbeat_and_no_report(served, machine, monkeypatch):
    first = await asyncio.to_thread(machine.start, ttl=SHORT_TTL)
    served.send(allocate("a") | {"retries": 0, "lost_after": 0})
    machine.started("a")
    answers = threading.Event()
    monkeypatch.setattr(gpus, "detect", lambda *_: answers.wait() and [])
    monkeypatch.setattr("allot.agent.own_secrets.hide", lambda: None)  # This process is pytest.
    first.kill()

    where = {"kafka": served.settings.kafka, "cell": served.settings.cell}
    agent = asyncio.create_task(allot.run_agent(machine.path, **where))
    try:
        served.send({"type": "node", "id": "clock", "ttl": SHORT_TTL + 1})
        await asyncio.to_thread(eventually, lambda: served.field("node:clock", "status") == "down")
        (served.folder / "a.exit").touch()

        assert (await asyncio.to_thread(served.expect, "closed", "a"))["reason"] == "finished"
    finally:
        agent.cancel()
        await asyncio.wait([agent])
        answers.set()


def test_an_edit_that_takes_the_driver_away_stops_no_work(served, machine):
    agent = machine.start(resources={"slot": 1})
    served.send(allocate("a", slot=1))
    pid = machine.started("a")["pid"]

    machine.save(driver=None)

    agent.wait_for(lambda: "drain, and restart the agent" in agent.output)
    assert is_alive(pid)
