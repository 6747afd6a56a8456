"""`allot run` when it is killed, frozen, cut off or evicted, and the commands around it."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from random import Random

import psutil
import pytest

from allot.local.process import free_port
from allot.local.servers import KafkaServer
from tests.support.borrowing import ended, is_alive, start_run, without_redis
from tests.support.cell import LiveCell, allocate, eventually, node

# It ignores SIGTERM, and has a child that left its session.
STUBBORN = "trap '' TERM; setsid sleep 600 & echo $!; wait"


@pytest.fixture
def lab(served):
    served.apply(node(phone=["p1"]))
    return served


def holding(cell, script, *flags):
    run = start_run(cell.settings, script, "--id", "a", *flags)
    return run, run.stdout.readline().strip()


def await_nothing_held(cell):
    eventually(lambda: not cell.redis.exists(cell.prefix + "requests", cell.prefix + "allocations"))


def test_twenty_contend_for_two_phones_and_some_are_killed(served, tmp_path):
    served.apply(node(phone=["p1", "p2"]))
    # The kernel holds the lock for as long as any process of the command lives.
    script = f"""cd {tmp_path}; exec 9>$ALLOT_RESOURCE_PHONE; flock -n 9 || touch shared
        touch began-$ALLOT_REQUEST; case $ALLOT_REQUEST in doomed*) sleep 600;; *) sleep 0.2;; esac
    """
    random = Random(0)
    names = [f"{'doomed' if n < 6 else 'queued' if n < 9 else 'plain'}-{n}" for n in range(20)]
    random.shuffle(names)
    runs = {n: start_run(served.settings, script, "--id", n, "--ttl", "4s") for n in names}
    to_kill = {name for name in names if not name.startswith("plain")}

    def kill_those_due():
        served.poll()
        seen = {event["request"] for event in served.events}
        for name in sorted(to_kill & seen):
            if name.startswith("queued") or (tmp_path / f"began-{name}").exists():
                random.choice([os.kill, os.killpg])(runs[name].pid, signal.SIGKILL)
                to_kill.remove(name)
        return not to_kill

    try:
        eventually(kill_those_due, 180)
        results = {name: ended(run) for name, run in runs.items()}
    finally:
        for run in runs.values():
            run.kill()
    assert [r for name, r in results.items() if name.startswith("plain") and r[0]] == []
    assert not (tmp_path / "shared").exists()
    await_nothing_held(served)


@pytest.mark.parametrize("victim", ["run", "group", "guard", "frozen"])
def test_the_command_does_not_outlive_the_grant(lab, victim):
    run, pid = holding(lab, STUBBORN, "--ttl", "2s")
    if victim == "guard":
        psutil.Process(run.pid).children()[0].kill()
    else:
        kill = os.killpg if victim == "group" else os.kill
        kill(run.pid, signal.SIGSTOP if victim == "frozen" else signal.SIGKILL)

    lab.expect("released", "a")

    assert not is_alive(pid)
    run.send_signal(signal.SIGCONT)
    assert ended(run)[0] == {"guard": 125, "frozen": 124}.get(victim, -9)
    await_nothing_held(lab)


def test_a_grant_that_expired_while_it_was_frozen_in_the_queue_is_not_used(lab):
    lab.apply(allocate("holder", phone=1))
    run = start_run(lab.settings, "echo ran", "--id", "a", "--ttl", "2s")
    lab.expect("pending", "a")
    run.send_signal(signal.SIGSTOP)
    lab.send({"type": "release", "id": "holder"})
    lab.expect("released", "a", reason="expired")

    run.send_signal(signal.SIGCONT)

    assert ended(run)[:2] == (125, "")


def test_an_interruption_in_the_queue_gives_back(lab):
    run = start_run(lab.settings, "echo ran", "--id", "a", "--after", "prep:any")
    lab.expect("pending", "a", cause="dependency")

    run.terminate()

    assert ended(run)[:2] == (143, "")
    lab.expect("closed", "a", reason="released")


@pytest.mark.parametrize("grace", ["0", "1s"])
def test_a_preempted_command_stops_though_its_instance_is_placed_again(lab, grace):
    run, pid = holding(lab, STUBBORN, "--grace", grace)
    lab.send(allocate("urgent", phone=["p1"]) | {"priority": 9})
    lab.expect("placed", "urgent")
    assert not is_alive(pid)
    lab.send({"type": "release", "id": "urgent"})

    code, output, errors = ended(run)

    assert (code, output, is_alive(pid)) == (124, "", False)
    assert "preempted" in errors
    await_nothing_held(lab)


@pytest.mark.parametrize(("action", "grace"), [("exit 0", "1s"), ("", "1s"), ("", "0")])
def test_a_command_that_meets_its_time_limit_has_not_finished(lab, action, grace):
    script = f"trap '{action}' TERM; echo; sleep 600 & wait"
    run, _ = holding(lab, script, "--run-for", "3s", "--grace", grace)

    assert ended(run)[0] == 124
    lab.expect("released", "a", reason="time_limit")
    await_nothing_held(lab)


def test_while_kafka_is_away_the_command_stops_within_the_ttl(launch, servers, cell_name, tmp_path):
    port = free_port()
    kafka = launch(KafkaServer(tmp_path / "kafka", port))
    settings = replace(servers.settings(cell_name), kafka=f"127.0.0.1:{port}")
    with LiveCell(settings, tmp_path) as cell:
        cell.serve()
        cell.apply(node(phone=["p1"]))
        run, pid = holding(cell, STUBBORN, "--ttl", "4s")
        kafka.send(signal.SIGSTOP)
        try:
            began = time.monotonic()
            eventually(lambda: not is_alive(pid))
            assert time.monotonic() - began < 4
            code, _, errors = ended(run)
        finally:
            kafka.send(signal.SIGCONT)
        assert (code, "no renewal" in errors) == (124, True)
        await_nothing_held(cell)


def test_the_commands_around_it(lab):
    def allot(*arguments, env=None):
        command = [sys.executable, "-m", *arguments]
        env = env or without_redis(lab.settings)
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)

    with_redis = without_redis(lab.settings) | {"ALLOT_REDIS": lab.settings.redis}
    lab.run("submit", "a", "-r", "phone=1", "--ttl", "1h", "--max-running", "1", "--no-preempt")
    said = allot("allot", "submit", "a", "--priority", "1", env=with_redis).stderr
    assert all(
        each in said
        for each in ("resources.phone", "ttl", "max_running", "preempt", "allot update")
    )
    assert "another token" in lab.run("submit", "a", "--create-only", code=4)
    assert allot("allot", "renew", "a").returncode == 0
    assert allot("allot", "release", "a").stderr == ""
    assert allot("allot", "renew", "a").returncode == 5
    again = allot("allot", "release", "a")
    assert (again.returncode, "was not open" in again.stderr) == (0, True)
    assert "allot run" in lab.run("submit", "-r", "x=1", "--until-placed", "--timeout", "2", code=3)
