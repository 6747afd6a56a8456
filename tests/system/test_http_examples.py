"""examples/http, against a real scheduler and its gateway."""

import json
import os
import shutil
import signal
from contextlib import closing
from datetime import datetime

import psutil
import pytest

from allot.local.process import Process
from tests.support.cell import ROOT, allocate, eventually, node, whole_lines
from tests.support.gateway import start_gateway
from tests.support.proxy import Proxy

EXAMPLES = ROOT / "examples/http"
# Records its start, and ends with the code in ALLOCATION.exit. SIGTERM is only recorded, so that a
# test decides when the work has stopped.
WORK = """
cd "$0"
name=${ALLOT_DEVICE:-$(printf %s "$ALLOT_PLACED" | jq -r .allocation)}
trap 'echo >> "$name.term"' TERM
echo "$$ $ALLOT_FENCE ${ALLOT_TOKEN:-no-token}" >> "$name.start"
until [ -s "$name.exit" ]; do sleep 0.05; done
exit "$(cat "$name.exit")"
"""


class Work:
    """One run of WORK, by its allocation or its device."""

    def __init__(self, folder, name):
        self._path = folder / name
        pid, fence, self.token = eventually(lambda: self.starts)[0].split()
        self.process, self.fence = psutil.Process(int(pid)), int(fence)

    @property
    def starts(self):
        return whole_lines(self._path.with_suffix(".start"))

    def is_told_to_stop(self):
        return self._path.with_suffix(".term").exists()

    def is_gone(self):
        try:
            return self.process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def exit(self, code):
        self._path.with_suffix(".exit").write_text(str(code))


@pytest.fixture
def gateway(cell):
    return start_gateway(cell)


@pytest.fixture
def proxy(gateway):
    with closing(Proxy(gateway.port)) as made:
        yield made


@pytest.fixture
def launch(cell, gateway, proxy):
    def start(who, *command, **variables):
        variables |= {"ALLOT_URL": f"http://127.0.0.1:{proxy.port}"}
        variables |= {"ALLOT_TOKEN": gateway.secrets.get(who, who)}
        log = cell.folder / f"example-{len(cell.processes)}.log"
        words = [*map(str, command), "sh", "-c", WORK, str(cell.folder)]
        cell.processes.append(process := Process(who, words, log, os.environ | variables))
        process.start()
        return process

    return start


@pytest.fixture
def start_node(launch):
    def start(who="node"):
        return launch(who, "node", EXAMPLES / "node.mjs", "n1", json.dumps({"phone": ["px1"]}))

    return start


@pytest.fixture
def borrow(cell, launch):
    cell.apply(node(phone=["px1"]))
    return lambda who="ml", **variables: launch(who, EXAMPLES / "borrow.sh", "phone", **variables)


def exit_code_of(process):
    eventually(lambda: process.exit_code is not None)
    return process.exit_code


def has_started(cell, request):
    """The request's present `placed`, once the scheduler has had its `started`."""

    def repeat():
        cell.send({"type": "sync", "id": "n1"})
        placed = cell.expect("assigned")["allocations"]
        return next((a for a in placed if a["request"] == request and a.get("started")), None)

    return eventually(repeat)


def test_the_node_runs_work_reports_on_it_and_confirms_a_handover(cell, start_node):
    cell.apply(allocate("job", phone=1) | {"retries": 1})  # Before the node is there.
    start_node()
    placed = has_started(cell, "job")
    first = Work(cell.folder, placed["allocation"])
    assert (first.fence, first.token) == (placed["fence"], "no-token")

    cell.send(allocate("job", phone=1) | {"retries": 1})  # Its repeated `placed` starts nothing.
    cell.expect("placed", "job", started=True)
    first.exit(3)
    cell.expect("released", "job", reason="failed", code=3)
    second = Work(cell.folder, cell.expect("placed", "job")["allocation"])
    assert len(first.starts) == 1

    cell.send(allocate("urgent", phone=1) | {"priority": 9})
    cell.expect("released", "job", reason="preempted", handover="node")
    eventually(second.is_told_to_stop)
    cell.send(allocate("urgent", phone=1) | {"priority": 9})
    cell.expect("pending", "urgent", cause="handover")
    second.exit(0)
    urgent = cell.expect("placed", "urgent")
    assert second.is_gone()

    Work(cell.folder, urgent["allocation"]).exit(0)
    cell.expect("closed", "urgent", reason="finished")


def test_the_node_catches_up_after_a_cut_and_leaves_nothing_after_a_crash(cell, start_node, proxy):
    process = start_node()
    cell.send(allocate("old", phone=1))
    old = Work(cell.folder, has_started(cell, "old")["allocation"])

    proxy.cut()
    cell.apply({"type": "release", "id": "old"}, allocate("new", phone=1) | {"retries": 0})
    proxy.is_cut = False
    eventually(old.is_told_to_stop)
    old.exit(0)
    new = Work(cell.folder, has_started(cell, "new")["allocation"])

    process.kill()
    eventually(new.is_gone)
    start_node()
    cell.expect("closed", "new", reason="failed")
    assert len(new.starts) == 1


def test_the_node_passes_on_notice_and_leaves_a_clients_work_alone(cell, start_node):
    start_node()
    cell.send(allocate("job", phone=1) | {"grace": "5m"})
    work = Work(cell.folder, has_started(cell, "job")["allocation"])

    cell.send(allocate("lease", phone=1) | {"priority": 9, "holder": "client", "token": "t"})
    eventually(work.is_told_to_stop)
    work.exit(0)
    lease = cell.expect("placed", "lease")
    cell.send({"type": "release", "id": "lease", "token": "t"})

    Work(cell.folder, has_started(cell, "job")["allocation"])
    assert not (cell.folder / f"{lease['allocation']}.start").exists()


def test_the_nodes_heartbeat_has_it_announced_again_after_its_removal(cell, start_node):
    process = start_node()
    process.wait_for(lambda: "synced" in process.output)

    cell.apply({"type": "remove_node", "id": "n1"})

    cell.expect("assigned", known=False)
    cell.expect("assigned", known=True)


def test_the_node_gives_up_on_a_bad_token_or_another_machines_id(cell, start_node):
    cell.apply(node() | {"machine": "another"})

    unknown, second = start_node("not-a-token"), start_node()

    assert (exit_code_of(unknown), exit_code_of(second)) == (1, 1)
    assert unknown.output.startswith("401")
    assert "the machine another has the node id n1" in second.output


def test_a_borrowed_device_is_kept_past_its_ttl_and_returned(cell, gateway, borrow):
    (spies := cell.folder / "spies").mkdir()
    for name in ("curl", "jq", "printf"):  # Each records its arguments, if it is run as a program.
        spy = f'#!/bin/sh\necho "$0 $*" >> {spies}/arguments\nexec {shutil.which(name)} "$@"\n'
        (spies / name).write_text(spy)
        (spies / name).chmod(0o755)
    script = borrow(BORROW_TTL="12", PATH=f"{spies}:{os.environ['PATH']}")
    placed = cell.expect("placed", tenant="ml", holder="client")
    work, began = Work(cell.folder, "px1"), datetime.fromisoformat(placed["time"])
    assert (work.fence, work.token) == (placed["fence"], "no-token")

    def has_outlasted_the_ttl():
        cell.poll()
        return (datetime.fromisoformat(cell.events[-1]["time"]) - began).total_seconds() > 13

    eventually(has_outlasted_the_ttl)
    assert {each["type"] for each in cell.events} == {"placed"}

    work.exit(7)
    assert exit_code_of(script) == 7
    assert "handover" not in cell.expect("released", reason="released")
    assert script.output == ""
    arguments = (spies / "arguments").read_text()
    assert "/api/events" in arguments
    assert gateway.secrets["ml"] not in arguments
    assert placed["token"] not in arguments


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_an_interrupted_borrower_returns_the_device_once_its_command_ends(cell, borrow, number):
    script = borrow()
    work = Work(cell.folder, "px1")
    cell.send(allocate("next", phone=1))
    cell.expect("pending", "next")

    if number == signal.SIGINT:
        os.killpg(script.pid, number)  # As Ctrl-C does.
    else:
        script.send(number)

    eventually(work.is_told_to_stop)
    cell.send(allocate("next", phone=1))
    cell.expect("pending", "next", cause="no_fit")
    work.exit(0)
    assert exit_code_of(script) == 128 + number
    cell.expect("released", reason="released")
    cell.expect("placed", "next")


def test_a_borrower_waits_its_turn_and_one_that_gives_up_leaves_the_queue(cell, borrow):
    cell.apply(allocate("first", phone=1))
    impatient = borrow()
    request = cell.expect("pending")["request"]
    patient = borrow(BORROW_TTL="24")
    patient.wait_for(lambda: "waits" in patient.output)

    impatient.send(signal.SIGTERM)
    cell.expect("closed", request, reason="released")
    cell.send({"type": "release", "id": "first"})

    Work(cell.folder, "px1").exit(0)
    assert (exit_code_of(impatient), exit_code_of(patient)) == (143, 0)


def test_a_borrower_kills_its_command_when_the_device_is_taken_away(cell, borrow):
    script = borrow(BORROW_TTL="12")
    request, work = cell.expect("placed")["request"], Work(cell.folder, "px1")

    cell.send({"type": "release", "id": request}, allocate("next", phone=1))

    cell.expect("placed", "next")
    assert work.is_told_to_stop()
    assert work.is_gone()
    assert exit_code_of(script) == 124


def test_a_borrower_that_is_cut_off_stops_its_command_before_the_ttl(cell, borrow, proxy):
    script = borrow(BORROW_TTL="12")
    work = Work(cell.folder, "px1")

    proxy.cut()

    cell.expect("closed", reason="expired")
    assert work.is_gone()
    assert exit_code_of(script) == 124


def test_a_borrower_with_the_wrong_token_says_so_and_runs_nothing(cell, borrow):
    script = borrow("reader")

    assert exit_code_of(script) == 125
    assert "403" in script.output
    assert not (cell.folder / "px1.start").exists()
