"""The main course of `allot run`. tests/slow/test_run_faults.py has the rest."""

import json
import signal
import socket
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from typer.testing import CliRunner

from allot.cli import app
from tests.support.borrowing import ended, is_alive, start_attached, start_run
from tests.support.cell import allocate, eventually, node, whole_lines
from tests.support.transports import over_both


@over_both
def test_it_waits_runs_forwards_and_gives_back(served):
    served.apply(node(phone=["p1"]))
    script = "trap 'exit 7' TERM; echo $ALLOT_RESOURCE_PHONE; sleep 60 & wait"
    start = partial(start_run, served.settings, variables=served.variables_for("run"))
    holder = start(script, "--id", "first", "--run-for", "1h")
    assert holder.stdout.readline() == "p1\n"
    waiter = start('grep -c p1 "$ALLOT_PLACED_FILE"', "--id", "second")
    served.expect("pending", "second")

    holder.send_signal(signal.SIGTERM)

    assert ended(holder)[:2] == (7, "")
    code, output, errors = ended(waiter)
    assert (code, output) == (0, "1\n")
    assert "phone" in errors.splitlines()[0]
    served.expect("released", "first", reason="failed", code=7)
    served.expect("closed", "first", reason="failed")
    served.expect("closed", "second", reason="finished")


def start_agent(cell, **config):
    path = cell.folder / "node.json"
    path.write_text(json.dumps({"state_dir": "state"} | config))
    cell.start("agent", "--config", str(path))
    eventually(lambda: cell.redis.exists(f"{cell.prefix}node:{config['id']}"))


def test_a_command_that_was_told_to_stop_has_not_finished(served):
    served.apply(node(phone=["p1"]))
    run = start_run(served.settings, "trap 'exit 0' TERM; echo; sleep 600 & wait", "--id", "a")
    run.stdout.readline()

    run.terminate()

    assert ended(run)[0] == 0
    assert served.expect("released", "a")["message"] == "stopped by SIGTERM"
    assert served.expect("closed", "a")["reason"] == "failed"


def test_two_commands_on_one_host_get_different_gpus_of_that_host(served):
    gpu, script = ("-r", "gpu=1"), "echo $CUDA_VISIBLE_DEVICES; sleep 600"
    served.apply(node("far-1", gpu=["0"]), node("far-2", gpu=["0"]))
    code, output, errors = ended(start_run(served.settings, script, asks=gpu))
    assert (code, output) == (125, "")
    assert "no node has the label hostname=" in errors
    served.expect("closed", reason="released")
    assert ended(start_run(served.settings, "true", "--any-node", asks=gpu))[0] == 0
    start_agent(served, id="not-the-host-name", resources={"gpu": ["0", "1"]})

    runs = [start_run(served.settings, script, asks=gpu) for _ in range(2)]
    try:
        assert {run.stdout.readline() for run in runs} == {"0\n", "1\n"}
    finally:
        for run in runs:
            run.terminate()
    assert all("on not-the-host-name" in ended(run)[2] for run in runs)


def test_a_nodes_driver_does_not_start_beside_the_command(served):
    log = served.folder / "driven"
    driver = {"command": ["sh", "-c", f"echo $ALLOT_REQUEST >> {log}; exec sleep 600"]}
    start_agent(served, id="n1", resources={"phone": ["p1"]}, driver=driver)

    assert ended(start_run(served.settings, "sleep 1; exit 3", "--id", "a"))[0] == 3

    served.expect("released", "a", reason="failed", code=3)
    served.apply(allocate("b", phone=1))
    try:
        assert eventually(lambda: whole_lines(log)) == ["b"]
        code, output, errors = ended(start_attached(served.settings, "echo ran", "b"))
        assert (code, output, "--holder client" in errors) == (125, "", True)
    finally:
        served.apply({"type": "release", "id": "b"})
        eventually(lambda: not served.redis.exists(served.prefix + "allocations"))


def test_a_frozen_run_that_is_preempted_keeps_its_grant_until_its_command_is_dead(served):
    served.apply(node(phone=["p1"]))
    run = start_run(served.settings, "setsid sleep 600 & echo $!; wait", "--id", "a", "--ttl", "7s")
    pid = run.stdout.readline()
    run.send_signal(signal.SIGSTOP)
    try:
        served.send(allocate("urgent", phone=1) | {"priority": 9})
        served.expect("released", "a", reason="preempted", handover="client")
        served.expect("placed", "urgent")
        assert not is_alive(pid)
    finally:
        run.send_signal(signal.SIGCONT)
    assert ended(run)[0] == 124


def test_one_command_attaches_to_a_booking_and_waits_for_its_start(served):
    served.apply(node(phone=["p1"]) | {"reports": True})
    window = {"start_at": "2099-01-01T00:00:00Z", "run_for": "1h"}
    served.apply(allocate("demo", phone=1) | window | {"holder": "client", "token": "owner"})
    done = served.folder / "done"
    script = f"echo $ALLOT_RESOURCE_PHONE; until [ -e {done} ]; do sleep 0.05; done; exit 3"
    quitter, *rivals = runs = [start_attached(served.settings, script, "demo") for _ in range(3)]
    assert all("booked" in run.stderr.readline() for run in runs)
    quitter.terminate()
    assert ended(quitter)[:2] == (143, "")

    soon = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()
    served.send({"type": "update", "id": "demo", "set": {"start_at": soon}})
    eventually(lambda: any(run.poll() for run in rivals))
    done.touch()

    winner, loser = sorted(map(ended, rivals))
    assert winner[:2] == (3, "p1\n")
    assert (*loser[:2], "already has a command" in loser[2]) == (125, "", True)
    served.expect("closed", "demo", reason="failed")
    assert not served.redis.exists(served.prefix + "allocations")


def test_an_attach_says_that_it_waits(served):
    served.apply(allocate("a", phone=1) | {"holder": "client"})

    run = start_attached(served.settings, "true", "a")

    assert "allot why says what it waits for" in run.stderr.readline()
    served.apply(node(phone=["p1"]))
    assert ended(run)[0] == 0


def test_an_attached_command_is_stopped_before_its_grant_is_handed_on(served):
    here = {"labels": {"hostname": socket.gethostname()}}
    served.apply(node("far", gpu=["0"]), node(phone=["p1"], cores=["0"]) | here)
    lock = {"holder": "client", "token": "owner", "create_only": True}
    served.apply(allocate("a", phone=1, cores=1) | lock, allocate("remote", gpu=1))
    for name, said in {"remote": "--any-node", "nothing": "not an open request"}.items():
        code, _, errors = ended(start_attached(served.settings, "true", name))
        assert (code, said in errors) == (125, True)
    assert ended(start_attached(served.settings, "true", "remote", "--any-node"))[0] == 0
    run = start_attached(served.settings, "setsid sleep 600 & echo $!; wait", "a", "--ttl", "1h")
    pid = run.stdout.readline()

    served.send(allocate("urgent", phone=1) | {"priority": 9})

    served.expect("released", "a", reason="preempted", handover="client")
    served.expect("placed", "urgent")
    assert not is_alive(pid)
    assert ended(run)[0] == 124
    assert not served.field("requests", "a")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("run", "Missing argument"),
        ("run --cuont 1 -- true", "No such option"),
        ("run --priority high -- true", "--priority"),
        ("run -r phone -- true", "NAME=VALUE"),
        ("run --attach a -r gpu=1 -- true", "takes no resources"),
        ("run --after prep:sucess -- true", ":success"),
    ],
)
def test_bad_usage_is_its_own_failure(arguments, said):
    done = CliRunner().invoke(app, arguments.split())

    assert (done.exit_code, done.stdout) == (125, "")
    assert said in done.stderr
