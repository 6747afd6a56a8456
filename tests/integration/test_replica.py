"""The copies of a cell that follow its commit log: the HTTP server's, and a standby's."""

import signal
import time

import psutil

from scheduler.events.durations import parse_time
from tests.integration.test_http import call, get
from tests.support.cell import allocate, eventually, node
from tests.support.replica import LONGEST_WAIT


def http_process(scheduler):
    children = psutil.Process(scheduler.pid).children()
    return next((each for each in children if "allot.web" in each.cmdline()), None)


def test_a_reader_sees_what_it_has_just_written_and_is_told_how_fresh_that_is(cell):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(cpu=100))

    for number in range(20):
        cell.send(allocate(f"job-{number}", cpu=1))
        placed = cell.expect("placed", f"job-{number}")
        assert get(scheduler, f"api/why?id=job-{number}")[1]["status"] == "placed"

    before, found = time.time(), call(scheduler, "api/summary")[2]
    assert (found["Allot-Epoch"], found["Allot-Seq"]) == ("1", str(placed["seq"]))
    has_given_up = time.time() - before >= LONGEST_WAIT
    assert parse_time(found["Allot-As-Of"], "") >= before - 0.002 or has_given_up


def test_questions_are_answered_while_the_scheduler_stands_still(cell):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(cpu=1))
    cell.apply(allocate("runs", cpu=1))
    cell.apply(allocate("waits", cpu=1))
    cell.expect("pending", "waits")
    assert get(scheduler, "api/summary")[0] == 200

    scheduler.send(signal.SIGSTOP)
    try:
        assert get(scheduler, "api/why?id=waits")[1]["waiting"]["cause"] == "no_fit"
        assert get(scheduler, "api/history")[1]["allocations"][0]["request"] == "runs"
    finally:
        scheduler.send(signal.SIGCONT)


def test_the_http_server_is_started_again_and_ends_with_its_scheduler(cell):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(cpu=1))
    first = eventually(lambda: http_process(scheduler))

    first.kill()
    eventually(lambda: "starting it again" in scheduler.output)
    assert get(scheduler, "api/nodes")[1]["total"] == 1

    second = http_process(scheduler)
    scheduler.send(signal.SIGKILL)
    eventually(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)


def test_a_standby_takes_over_without_loading_the_cell(cell):
    leader = cell.serve()
    standby = cell.serve("--http", "0", until="following the commit log")
    cell.apply(node(cpu=2))
    cell.apply(allocate("a", cpu=1), allocate("b", cpu=1), allocate("c", cpu=1))
    cell.expect("pending", "c")

    leader.send(signal.SIGKILL)
    cell.send({"type": "release", "id": "a"})

    cell.expect("placed", "c")
    assert '"warm": true' in standby.output
    assert [each["id"] for each in get(standby, "api/running")[1]["items"]] == ["b", "c"]
    cell.run("check")
