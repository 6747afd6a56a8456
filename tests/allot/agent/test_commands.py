"""Requests' own commands, with real processes and no Kafka. As root, they run as `nobody`."""

import asyncio
import json
import os
import pwd
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
from msgspec.structs import replace

from allot.agent import command_user
from allot.agent.command_driver import CommandDriver
from allot.agent.config import Source
from allot.agent.fingerprint import Fingerprinter
from allot.agent.launcher import StartFailed
from allot.files.text import BadFile
from scheduler.events.outbound import Grant, Placed
from tests.allot.agent.test_deadlines import kill_shim, runs, until
from tests.support.machine import RUNS_COMMANDS

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")


def saved(folder, section):
    (folder / "node.json").write_text(json.dumps({"driver": section}))
    return folder / "node.json"


def driver_in(folder, **section):
    source = Source(saved(folder, RUNS_COMMANDS | section))
    return CommandDriver(folder, lambda: source)


def placed(*command):
    return Placed("r", 0, "a-1", "default", "n", None, {}, {}, {}, command=command)


def start_folder_of(user):
    return os.path.realpath(user.pw_dir) if os.path.isdir(user.pw_dir) else "/"


def log_in(folder):
    return (folder / "logs/a-1.log").read_text()


async def output_of(folder, *command, **section):
    work = await driver_in(folder, **section).start(placed(*command))
    is_ok = await work.wait()
    await work.stop()
    assert is_ok, log_in(folder)
    return log_in(folder)


async def test_no_shell_reads_the_words_and_the_driver_is_left_out(tmp_path):
    words = ["$HOME", "a b; echo c", "*", ""]
    driver = {"command": ["echo", "driver"], "teardown": ["echo", "teardown"]}

    output = await output_of(tmp_path, "printf", "[%s]", *words, **driver)

    assert output == "[$HOME][a b; echo c][*][]"


async def test_a_command_cannot_gain_rights_and_has_no_input(tmp_path):
    output = await output_of(tmp_path, "sh", "-c", "cat; grep NoNewPrivs /proc/self/status")

    assert output.split() == ["NoNewPrivs:", "1"]


@as_root
async def test_the_user_gets_nothing_of_roots(tmp_path, monkeypatch):
    nobody = pwd.getpwnam("nobody")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("KAFKA_PASSWORD", "secret")
    tmp_path.chmod(0o755)
    groups = os.getgroups()
    os.setgroups([0, 1])
    try:
        script = 'id -u; id -G; pwd; echo "$HOME $USER ${TMPDIR-none} ${KAFKA_PASSWORD-none}"'
        output = await output_of(tmp_path, "sh", "-c", f"{script}; echo again >> /dev/stderr")
    finally:
        os.setgroups(groups)

    assert output.splitlines() == [
        str(nobody.pw_uid),
        str(nobody.pw_gid),
        start_folder_of(nobody),
        f"{nobody.pw_dir} nobody none none",
        "again",
    ]
    assert tmp_path.stat().st_mode & 0o077 == 0


async def test_the_placed_file_follows_updates_after_a_restart_and_is_then_removed(tmp_path):
    script = 'until grep -q lab "$ALLOT_PLACED_FILE"; do sleep 0.02; done; echo $ALLOT_PLACED_FILE'
    await driver_in(tmp_path).start(placed("sh", "-c", script))

    ((found, work),) = await driver_in(tmp_path).recover()
    work.update(replace(found, site="lab", command=()))

    assert await asyncio.wait_for(work.wait(), 60)
    await work.stop()
    assert not Path(log_in(tmp_path).strip()).parent.exists()


async def test_a_command_is_stopped_even_if_its_shim_was_killed(tmp_path):
    work = await driver_in(tmp_path).start(placed("sleep", "600"))
    process = psutil.Process(work.number("group"))

    await kill_shim(process)
    await work.stop()

    await until(lambda: not runs(process))


async def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(StartFailed, match=r"no-such-program cannot be run: .*Errno"):
        await driver_in(tmp_path).start(placed("no-such-program"))


async def test_an_agent_that_has_not_opted_in_runs_nothing_for_a_command(tmp_path):
    driver = driver_in(tmp_path, run_commands=False, user=None, command=["true"])

    with pytest.raises(StartFailed, match="run_commands"):
        await driver.start(placed("true"))


@pytest.mark.parametrize(("lines", "expected"), [(2, "29\n30"), (0, None)])
async def test_the_operator_sets_how_many_lines_are_reported(tmp_path, lines, expected):
    work = await driver_in(tmp_path, output_lines=lines).start(placed("seq", "30"))
    await work.wait()

    assert work.output() == expected
    await work.stop()


@pytest.mark.parametrize(
    ("uid", "section", "problem"),
    [
        (0, {"run_commands": True}, "is required with run_commands"),
        (0, {"run_commands": True, "user": "root"}, "has root's user id"),
        (0, {"run_commands": True, "user": "no such user"}, "is not a user"),
        (0, {"command": ["true"], "user": "nobody"}, "is only for the commands"),
        (12345, {"run_commands": True, "user": "nobody"}, "only an agent that runs as root"),
    ],
)
def test_a_bad_user_is_refused(tmp_path, monkeypatch, uid, section, problem):
    monkeypatch.setattr(os, "getuid", lambda: uid)
    monkeypatch.setattr(os, "geteuid", lambda: uid)

    with pytest.raises(BadFile, match=f"driver.user: .*{problem}"):
        Source(saved(tmp_path, section))


@pytest.mark.parametrize(
    ("section", "commands"),
    [
        ({"command": ["true"]}, None),
        (RUNS_COMMANDS, "required"),
        (RUNS_COMMANDS | {"command": ["true"]}, "allowed"),
    ],
)
def test_the_fingerprint_says_what_the_node_can_start(tmp_path, section, commands):
    event = Fingerprinter(saved(tmp_path, section)).event

    assert (event["reports"], event.get("commands")) == (True, commands)


def test_an_embedded_driver_cannot_run_commands(tmp_path):
    with pytest.raises(BadFile, match=r"driver\.run_commands: has no effect"):
        Fingerprinter(saved(tmp_path, RUNS_COMMANDS), has_own_driver=True)


@as_root
async def test_a_command_that_was_granted_cores_changes_user_too(tmp_path):
    nobody, core = pwd.getpwnam("nobody"), str(max(os.sched_getaffinity(0)))
    script = "id -ru; id -G; grep -E 'NoNewPrivs|Cpus_allowed_list' /proc/self/status | cut -f2"
    grants = {"cores": Grant("dynamic", items=(core,))}

    work = await driver_in(tmp_path).start(replace(placed("sh", "-c", script), grants=grants))
    await work.wait()
    await work.stop()

    assert log_in(tmp_path).split() == [str(nobody.pw_uid), str(nobody.pw_gid), "1", core]


@as_root
@pytest.mark.parametrize("mode", [0o700, 0o755])
async def test_a_command_starts_at_home_only_if_its_user_may_enter(tmp_path, monkeypatch, mode):
    with TemporaryDirectory(dir="/tmp") as home:
        os.chmod(home, mode)
        user = command_user.find("nobody")._replace(home=home)
        monkeypatch.setattr(command_user, "find", lambda _: user)

        assert await output_of(tmp_path, "pwd") == ("/\n" if mode == 0o700 else f"{home}\n")
