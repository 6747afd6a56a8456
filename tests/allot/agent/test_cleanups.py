"""Cleanups as real processes, with no Kafka."""

import asyncio
import json

import psutil
import pytest

import allot
from allot.agent.cleanups import Cleanups
from allot.agent.fingerprint import Fingerprinter
from allot.agent.start_log import StartLog
from allot.agent.supervisor import Supervisor
from producers.encoding import encode
from scheduler.events.outbound import Grant
from tests.allot.agent.test_deadlines import Plain, kill_shim, until

# Notes its start, and lasts until the file `<allocation>.exit` has a code.
SCRIPT = """
echo $$ > $ALLOT_ALLOCATION.pid
echo $ALLOT_ALLOCATION >> notes
until [ -s $ALLOT_ALLOCATION.exit ]; do sleep 0.02; done
exit $(cat $ALLOT_ALLOCATION.exit)
"""


def placed(name, board="b0", labels=None):
    grants = {"board": Grant("dynamic", items=(board,), labels=labels)}
    grants["usb"] = Grant("dynamic", items=("u0",))
    return allot.Placed(name, 0, name, "default", "n", None, {}, grants, {})


class Node:
    def __init__(self, folder):
        self.folder, self.sent, self.cleanups = folder, [], None

    async def start(self, script=SCRIPT, board_timeout=60, **section):
        """Starts an agent's cleanups, in place of any earlier ones."""
        if self.cleanups:
            await self.cleanups.close()
        board = {"items": ["b0", "b1"], "cleanup": True, "cleanup_timeout": board_timeout}
        section = {"cleanup": ["sh", "-c", script], "grace": 0} | section
        path = self.folder / "node.json"
        path.write_text(json.dumps({"resources": {"board": board}, "driver": section}))
        self.cleanups = Cleanups(self.folder, Fingerprinter(path), self.send)
        await self.cleanups.recover()
        return self.cleanups

    def send(self, event):
        assert encode(event).key == event["allocation"].encode()
        self.sent.append(event)

    @property
    def notes(self):
        path = self.folder / "notes"
        return path.read_text().split() if path.exists() else []

    def exit(self, name, code=0):
        (self.folder / f"{name}.exit").write_text(str(code))

    def process(self, name):
        return psutil.Process(int((self.folder / f"{name}.pid").read_text()))

    async def reason(self):
        await until(lambda: self.sent)
        assert self.sent[0]["ok"] is False
        return self.sent[0]["reason"]


@pytest.fixture
async def node(tmp_path):
    made = Node(tmp_path)
    yield made
    for name in "ab":
        made.exit(name)
    if made.cleanups:
        await made.cleanups.close()


async def test_a_cleanup_runs_once_however_often_it_is_asked_for(node):
    cleanups = await node.start()
    cleanups.request(placed("a"), [])
    cleanups.request(placed("a"), [])
    await until(lambda: node.notes)

    (await node.start()).request(placed("a"), [])
    node.exit("a")
    await until(lambda: node.sent)
    (await node.start()).request(placed("a"), [])

    assert node.sent == 2 * [{"type": "cleaned", "allocation": "a", "ok": True}]
    assert node.notes == ["a"]


async def test_a_cleanup_that_ended_while_no_agent_ran_is_reported(node):
    (await node.start()).request(placed("a"), [])
    await until(lambda: node.notes)
    await node.cleanups.close()
    node.exit("a", 3)
    await until((node.folder / "cleanups/a/gone").exists)

    await node.start()

    assert await node.reason() == "exit code 3"


async def test_a_cleanup_that_died_with_the_machine_runs_again(node):
    (await node.start()).request(placed("a"), [])
    await until(lambda: node.notes)
    await node.cleanups.close()
    await kill_shim(node.process("a"))

    (await node.start()).request(placed("a"), [])

    await until(lambda: node.notes == ["a", "a"])


async def test_the_time_limit_holds_with_no_agent(node):
    (await node.start("trap '' TERM; sleep 60", cleanup_timeout=3)).request(placed("a"), [])
    await until((node.folder / "cleanups/a/alive").exists)
    await node.cleanups.close()
    await until((node.folder / "cleanups/a/gone").exists)

    await node.start()

    assert await node.reason() == "it ran past its cleanup_timeout"


async def test_the_resources_timeout_is_the_default(node):
    (await node.start(board_timeout=0.1)).request(placed("a"), [])

    assert (await node.reason()).startswith("it ran past its cleanup_timeout")


async def test_any_output_makes_a_reason_that_the_scheduler_takes(node):
    script = f"printf 'first\\n\\033[1m\\377{'é' * 300}\\n\\n'; exit 1"
    (await node.start(script)).request(placed("a"), [])

    assert (await node.reason()).startswith("exit code 1: \\x1b[1m\ufffdéé")


async def test_a_program_that_has_gone_is_a_failure(node):
    (program := node.folder / "reset").touch(0o755)
    cleanups = await node.start(cleanup=["./reset"])
    program.unlink()

    cleanups.request(placed("a"), [])

    assert (await node.reason()).startswith("./reset cannot be run")


@pytest.mark.parametrize(("most", "board"), [(1, "b1"), (2, "b0")], ids=["no room", "one item"])
async def test_a_cleanup_waits_its_turn(node, most, board):
    cleanups = await node.start(max_cleanups=most)
    cleanups.request(placed("a"), [])
    cleanups.request(placed("b", board), [])
    await until(lambda: node.notes)
    assert not (node.folder / "cleanups/b").exists()

    node.exit("a")

    await until(lambda: node.notes == ["a", "b"])


async def test_a_cleanup_fails_unstarted_if_its_holder_never_stops(node):
    holder = asyncio.create_task(asyncio.Event().wait())

    (await node.start(board_timeout=0.05)).request(placed("a"), [holder])

    assert "its holder or an earlier cleanup had not stopped" in await node.reason()
    assert (node.notes, holder.cancel()) == ([], True)


@pytest.mark.parametrize("is_stopped", [False, True])
async def test_new_work_waits_only_for_the_cleanup_of_its_own_item(node, is_stopped):
    cleanups = await node.start()
    supervisor = Supervisor(
        work := Plain(), StartLog(node.folder), lambda _: None, cleanups.blocking
    )
    cleanups.request(placed("a"), [])

    supervisor.place(placed("waits"))
    supervisor.place(placed("starts", "b1"))
    await until(lambda: node.notes)
    assert work.calls == [("start", None)]
    if not is_stopped:
        node.exit("a")
        await until(lambda: work.calls[1:])
    await supervisor.close(stop_work=True)

    assert work.calls.count(("start", None)) == (1 if is_stopped else 2)


async def test_new_labels_do_not_restart_work(tmp_path):
    supervisor = Supervisor(work := Plain(), StartLog(tmp_path), lambda _: None)
    supervisor.place(placed("a"))
    await until(lambda: work.calls)

    supervisor.assign([placed("a", labels={"b0": {"slot": "1"}})])

    assert not supervisor._wanted["a"].is_stopping
    await supervisor.close(stop_work=True)
    assert work.calls == [("start", None), "stop"]
