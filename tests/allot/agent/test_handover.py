"""Stopping all of the work before a report, and starting none twice. Real processes, no Kafka."""

import asyncio
import os
import shutil
import subprocess
import sys

import psutil
import pytest
from msgspec.structs import replace

from allot.agent import cgroups, state
from scheduler.events.outbound import Grant
from tests.allot.agent.test_deadlines import (
    HOUR,
    Plain,
    after,
    kill_shim,
    node,
    placed,
    released,
    runs,
    until,
)
from tests.support.cell import ROOT

__all__ = ["node"]

# Each leaves `work.sh` in another session or process group. The last also drops every other trace.
TIMEOUT, SETSID = "timeout 600 sh work.sh; true", "setsid sh work.sh & sleep 600"
DAEMON = "(env -i PATH=$PATH setsid sh work.sh &); sleep 600"


async def run(node, script, allocation=None, **section):
    """Returns the supervisor, and whether the worker ran as each `exited` was sent."""
    section = {"command": ["sh", "-c", script], "grace": 0.05} | section
    supervisor, alive = await node.run(allocation or placed(), **section), []
    node.on_exited = lambda: alive.append(runs(node.process))
    return supervisor, alive


def command_of(node):
    return psutil.Process(int((node.folder / "work/a-1/group").read_text()))


@pytest.mark.parametrize("script", [TIMEOUT, SETSID, DAEMON])
async def test_a_release_is_confirmed_once_every_process_is_gone(node, script):
    supervisor, alive = await run(node, script)

    supervisor.release(released())
    supervisor.confirm("a-1")

    await until(lambda: alive)
    assert alive == [False]


async def test_a_finish_is_reported_once_every_process_is_gone(node):
    _, alive = await run(node, "setsid sh work.sh & until [ -e done ]; do sleep 0.02; done")

    (node.folder / "done").touch()

    await until(lambda: alive)
    assert (alive, node.exits) == ([False], [True])


async def test_what_never_started_is_confirmed_at_once(node):
    (await node.start()).assign([], ["a-7"])

    assert node.sent == [{"type": "exited", "allocation": "a-7", "ok": False}]


async def test_a_killed_inner_shim_leaves_nothing_even_with_no_agent(node):
    supervisor, _ = await run(node, DAEMON)
    await supervisor.close(stop_work=False)

    command_of(node).parent().kill()

    await node.gone()


async def test_work_goes_on_when_the_outer_shim_is_killed(node):
    await run(node, "exec sh work.sh")

    node.process.parents()[1].kill()
    node.exit(0)

    await until(lambda: node.exits)
    assert node.exits == [True]


@pytest.mark.parametrize("has_cgroup", [False, True])
async def test_the_agent_stops_work_whose_whole_shim_was_killed(node, monkeypatch, has_cgroup):
    if has_cgroup:  # Plain files stand in for it, so the test enters the worker as Linux would.
        (own := node.folder / "cgroup").mkdir()
        monkeypatch.setattr(cgroups, "delegated", lambda: own)
    _, alive = await run(node, DAEMON if has_cgroup else SETSID, teardown=["touch", "torn"])
    if has_cgroup:
        (members,) = own.glob("*/cgroup.procs")
        assert members.read_text() == str(command_of(node).pid)
        members.write_text(str(node.process.pid))

    await kill_shim(command_of(node))

    await until(lambda: alive)
    assert (alive, node.exits, (node.folder / "torn").exists()) == ([False], [False], True)


async def test_nothing_is_confirmed_until_the_teardown_succeeds(node):
    teardown = ["sh", "-c", "echo teardown >> notes; [ $(grep -c teardown notes) = 2 ]"]
    supervisor, alive = await run(node, SETSID, teardown=teardown)

    supervisor.release(released())
    supervisor.confirm("a-1")

    await until(lambda: alive)
    assert node.notes.count("teardown") == 2


async def test_notice_and_limit_hold_with_no_agent(node):
    supervisor, _ = await run(node, SETSID)
    supervisor.place(placed(ends_at=(ends_at := after(5)), grace=4))
    await until(lambda: "ends_at" in node.stored)

    await supervisor.close(stop_work=False)
    await node.gone()

    assert (node.notes, after(0) >= ends_at) == (["started", "TERM"], True)


async def test_an_exit_after_a_notice_is_no_finish_even_if_the_limit_has_moved(node):
    supervisor = await node.run(placed())
    supervisor.place(placed(ends_at=after(HOUR), grace=HOUR))
    await until(lambda: "TERM" in node.notes)
    supervisor.place(placed())
    await until(lambda: "ends_at" not in node.stored)

    node.exit(0)

    await until(lambda: node.exits)
    assert (node.exits, node.sent[-1]["code"]) == ([False], 0)


@pytest.mark.parametrize("what", ["reboot", "lost folder", "stop-work"])
async def test_a_program_never_starts_twice(node, what):
    supervisor, alive = await run(node, SETSID)
    await supervisor.close(stop_work=what == "stop-work")
    if what == "reboot":
        await kill_shim(command_of(node))
    elif what == "lost folder":
        shutil.rmtree(node.folder / "work")
        shutil.rmtree(node.folder / "started")
    node.sent.clear()

    (await node.start(grace=0.05)).assign([placed()])

    await until(lambda: node.exits)
    assert (set(node.exits), set(alive), node.notes.count("started")) == ({False}, {False}, 1)


async def test_what_the_scheduler_knows_to_have_started_is_not_started(node):
    (await node.start(work := Plain())).assign([placed(started=True)])

    await until(lambda: node.exits)
    assert (work.calls, node.exits) == ([], [False])


@pytest.mark.parametrize(
    ("grant", "restarts"),
    [(Grant("dynamic", items=("u0", "u1")), False), (Grant("dynamic", 2, ("u0",)), True)],
    ids=["items", "an amount"],
)
async def test_grants_that_the_work_cannot_take_end_it_as_a_failure(node, grant, restarts):
    first = replace(placed(), grants={"usb": Grant("dynamic", items=("u0",))})
    supervisor, alive = await run(node, SETSID, first, restart_on_resize=restarts)

    supervisor.place(replace(first, grants={"usb": grant}))

    await until(lambda: alive)
    assert (alive, node.exits, node.notes.count("started")) == ([False], [False], 1)
    assert node.sent[-1]["message"].startswith("stopped because its grants changed")


async def test_new_work_does_not_wait_for_stopping_work_whose_amount_is_still_counted(node):
    class Slow(Plain):
        async def stop(self):
            await self.ended.wait()

    supervisor = await node.start(work := Slow())
    first = replace(placed(), grants={"cpu": Grant("countable", 1)})
    supervisor.place(first)
    await until(lambda: node.sent)

    supervisor.assign([replace(first, allocation="a-2")], ["a-1"])

    await until(lambda: work.calls[1:])
    assert node.exits == []
    work.ended.set()


async def test_work_that_never_gets_ready_is_stopped_before_its_failure_is_reported(node):
    class Unready(Plain):
        async def ready(self):
            await asyncio.sleep(0)
            raise TimeoutError

    node.on_exited = lambda: work.calls.append("exited")
    (await node.start(work := Unready())).place(placed())

    await until(lambda: node.exits)
    assert work.calls[1:] == ["stop", "exited"]


def test_a_machine_is_its_state_folder(tmp_path):
    (first := tmp_path / "first").mkdir()
    machine = state.machine_of(first)
    assert state.machine_of(first) == machine
    assert state.machine_of(shutil.copytree(first, tmp_path / "copy")) != machine

    (first / "machine").unlink()  # As on another host with the same name and paths.

    assert state.machine_of(first) != machine


HIDES = """
import ctypes, os, subprocess
from allot.agent import own_secrets
own_secrets.hide()
print(ctypes.CDLL(None).prctl(3), flush=True)  # PR_GET_DUMPABLE
subprocess.run(["printenv", "TOKEN"])
subprocess.run(["cat", f"/proc/{os.getpid()}/environ", f"/proc/{os.getpid()}/cmdline"], env={})
"""


def test_the_agent_keeps_its_secrets_but_proc_does_not_show_them():
    command = [sys.executable, "-c", HIDES, "redis://user:s3cret@127.0.0.1"]
    env = os.environ | {"TOKEN": "s3cret"}

    shown = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True).stdout

    assert shown.startswith("0\ns3cret\n")
    assert (shown.count("s3cret"), "redis://user:******@" in shown) == (1, True)
