"""Two real schedulers, and an event that hangs or kills whichever leads."""

import signal
import sys

from allot.local import stack
from tests.support.cell import ROOT, allocate, eventually, node


def start(cell, until, longest_step=3):
    process = stack.allot_process(cell.settings, cell.folder / f"{len(cell.processes)}", "serve")
    process.command = [sys.executable, "-m", "tests.system.planted_scheduler", "serve"]
    process.env |= {"LONGEST_STEP": str(longest_step), "GO_ON": str(cell.folder / "go-on")}
    process.env["PYTHONPATH"] = str(ROOT)
    cell.processes.append(process)
    process.start()
    process.wait_for(lambda: until in process.output)
    return process


def start_both(cell, **options):
    both = start(cell, '"leading"', **options), start(cell, "standing by", **options)
    cell.apply(node())
    return both


def answers(cell, count):
    cell.poll()
    found = {each["request"]: each.get("cause", each["type"]) for each in cell.events}
    return found if len(found) >= count else None


def test_a_step_that_hangs_is_interrupted_or_left_to_the_standby(cell):
    leader, standby = start_both(cell)

    cell.send(allocate("a"), allocate("hang-record"), allocate("b"))
    assert "hung or stopped" in cell.expect("rejected", "hang-record")["error"]
    assert '"leading"' not in standby.output
    cell.send(allocate("deaf-turn"), allocate("c"))

    served = dict.fromkeys("abc", "placed")
    set_aside = {"hang-record": "rejected", "deaf-turn": "parked"}
    assert eventually(lambda: answers(cell, 5)) == served | set_aside
    assert "setting aside" in standby.output
    leader.kill()


def test_a_request_that_kills_each_leader_at_once_is_parked(cell):
    both = start_both(cell)
    cell.send(allocate("a"), allocate("crash-turn"), allocate("b"))

    def supervise():
        for process in both:
            if process.exit_code is not None:
                cell.redis.delete(cell.prefix + "lease")  # Only to save the wait.
                process.start()
        return answers(cell, 3)

    assert eventually(supervise) == {"a": "placed", "crash-turn": "parked", "b": "placed"}


def test_a_leader_that_is_frozen_or_killed_in_a_slow_step_sets_nothing_aside(cell):
    leader, standby = start_both(cell, longest_step=60)
    cell.send(allocate("slow-turn"))
    eventually(lambda: cell.field("meta", "suspect") == "request:slow-turn")

    leader.send(signal.SIGSTOP)
    standby.wait_for(lambda: '"leading"' in standby.output)
    eventually(lambda: cell.field("meta", "suspect") == "request:slow-turn")
    standby.kill()
    (cell.folder / "go-on").touch()
    leader.send(signal.SIGCONT)

    assert eventually(lambda: answers(cell, 1)) == {"slow-turn": "placed"}
