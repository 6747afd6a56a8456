"""Notices and time limits, with a supervisor that has real processes and no Kafka."""

import asyncio
import json
import signal
import time
from datetime import datetime

import psutil
import pytest

import allot
from allot.agent.command_driver import CommandDriver
from allot.agent.config import Source
from allot.agent.start_log import StartLog
from allot.agent.supervisor import Supervisor
from allot.files.text import BadFile
from scheduler.events.durations import timestamp

HOUR = 3600
# Notes its start and each signal. It exits once the file `exit` has a code.
SCRIPT = """
for name in TERM USR1 USR2; do trap "echo $name >> notes" $name; done
echo $$ > pid
echo "$ALLOT_ENDS_AT" > ends_at
echo started >> notes
until [ -s exit ]; do sleep 0.02; done
exit $(cat exit)
"""


def after(seconds):
    return timestamp(time.time() + seconds)


def placed(**times):
    return allot.Placed("r", 0, "a-1", "default", "n", None, {}, {}, {}, **times)


def evicting(seconds):
    return allot.Evicting("r", 0, "a-1", "n", "preempted", after(seconds))


def released(seconds=0):
    return allot.Released("r", 0, "a-1", "n", "preempted", time=after(seconds))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def kill_shim(work):
    """Kills both processes of the shim, before either can act on the other's death."""
    shims = work.parents()[:2]
    assert all("shim.py" in " ".join(each.cmdline()) for each in shims)
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for each in shims:
            action(each)
    await until(lambda: not any(map(runs, shims)))


def runs(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Node:
    def __init__(self, folder):
        self.folder, self.sent, self.supervisor = folder, [], None
        self.on_exited = lambda: None
        (folder / "work.sh").write_text(SCRIPT)

    def send(self, event):
        self.sent.append(event)
        if event["type"] == "exited":
            self.on_exited()

    async def start(self, driver=None, **section):
        """Starts an agent's supervisor, in place of any earlier one."""
        if self.supervisor:
            await self.supervisor.close(stop_work=False)
        section = {"command": ["sh", "work.sh"], "grace": HOUR} | section
        (self.folder / "node.json").write_text(json.dumps({"driver": section}))
        source = Source(self.folder / "node.json")
        driver = driver or CommandDriver(self.folder, lambda: source)
        self.supervisor = Supervisor(driver, StartLog(self.folder), self.send)
        await self.supervisor.recover()
        return self.supervisor

    async def run(self, allocation, **section):
        (await self.start(**section)).place(allocation)
        await until(lambda: self.notes and self.sent)
        self.process = psutil.Process(int((self.folder / "pid").read_text()))
        return self.supervisor

    @property
    def notes(self):
        path = self.folder / "notes"
        return path.read_text().split() if path.exists() else []

    @property
    def stored(self):
        return json.loads((self.folder / "work/a-1/placed.json").read_text())

    @property
    def exits(self):
        return [each["ok"] for each in self.sent if each["type"] == "exited"]

    def exit(self, code):
        (self.folder / "exit").write_text(str(code))

    async def story(self):
        """The notes, once the work has handled every signal that was sent before this call."""
        self.process.send_signal(signal.SIGUSR2)
        await until(lambda: "USR2" in self.notes)
        return [each for each in self.notes if each != "USR2"]

    async def gone(self):
        await until(lambda: not self.process.is_running())


@pytest.fixture
async def node(tmp_path):
    made = Node(tmp_path)
    yield made
    made.exit(0)
    if made.supervisor:
        await made.supervisor.close(stop_work=True)


@pytest.mark.parametrize(("name", "heard", "code"), [("SIGTERM", "TERM", 0), ("usr1", "USR1", 3)])
async def test_evicted_work_is_signalled_once_and_its_exit_is_reported(node, name, heard, code):
    supervisor, event = await node.run(placed(), notice_signal=name), evicting(HOUR)

    supervisor.evict(event)
    await until(lambda: heard in node.notes)
    supervisor.evict(evicting(2 * HOUR))
    supervisor.place(placed(ends_at=after(3 * HOUR)))
    await until(lambda: "ends_at" in node.stored)

    assert await node.story() == ["started", heard]
    assert node.stored["deadline"] == event.deadline
    node.exit(code)
    await until(lambda: node.exits)
    assert (node.exits, node.sent[-1]["code"]) == ([False], code)


async def test_work_that_stays_is_killed_at_the_deadline(node):
    supervisor, event = await node.run(placed()), evicting(0.2)

    supervisor.evict(event)
    await until(lambda: node.exits)

    assert after(0) >= event.deadline
    assert (node.exits, node.process.is_running()) == ([False], False)


async def test_a_child_keeps_its_notice_when_its_wrapper_dies(node):
    supervisor = await node.run(placed(), command=["sh", "-c", "sh work.sh; true"], grace=0)
    wrapper = node.process.parent()

    supervisor.evict(evicting(HOUR))
    await until(lambda: not wrapper.is_running())

    assert await node.story() == ["started", "TERM"]
    assert node.exits == []
    supervisor.release(released())
    await node.gone()


@pytest.mark.parametrize(
    ("deadline", "released_at"), [(0.2, 0), (HOUR, HOUR)], ids=["before it", "by a clock ahead"]
)
async def test_a_release_gives_no_time_past_the_deadline(node, deadline, released_at):
    supervisor = await node.run(placed())

    supervisor.evict(evicting(deadline))
    supervisor.release(released(released_at))
    await supervisor.close(stop_work=True)

    assert not node.process.is_running()


async def test_a_restarted_agent_does_not_repeat_the_notice(node):
    supervisor, event = await node.run(placed()), evicting(HOUR)
    supervisor.evict(event)
    await until(lambda: "TERM" in node.notes)

    (await node.start()).assign([placed(deadline=event.deadline)])
    await until(lambda: len(node.sent) == 2)

    assert await node.story() == ["started", "TERM"]


async def test_a_restarted_agent_learns_of_a_notice_from_its_sync(node):
    await node.run(placed())

    (await node.start()).assign([placed(deadline=after(HOUR))])
    await until(lambda: "TERM" in node.notes)

    assert "deadline" in node.stored


async def test_a_restarted_agent_enforces_a_moved_limit_with_no_sync(node):
    supervisor, ends_at = await node.run(placed()), after(3)
    supervisor.place(placed(ends_at=ends_at))
    await until(lambda: "ends_at" in node.stored)

    await node.start()
    await node.gone()

    assert after(0) >= ends_at
    assert node.notes == ["started"]


async def test_a_clean_exit_while_no_agent_ran_outlasts_the_limit(node):
    supervisor, ends_at = await node.run(placed()), after(HOUR)
    await supervisor.close(stop_work=False)
    node.exit(0)
    await until((node.folder / "work/a-1/exit").exists)
    stored = node.stored | {"ends_at": after(-1)}
    (node.folder / "work/a-1/placed.json").write_text(json.dumps(stored))

    supervisor = await node.start()
    await until(lambda: node.exits)
    supervisor.assign([placed(ends_at=ends_at)])

    assert set(node.exits) == {True}


async def test_a_limit_gives_one_notice_and_another_if_it_is_extended(node):
    first = placed(ends_at=after(2 * HOUR), grace=HOUR)
    supervisor = await node.run(first, restart_on_resize=True)
    assert (node.folder / "ends_at").read_text().strip() == first.ends_at

    supervisor.place(placed(ends_at=after(HOUR + 0.1), grace=HOUR))
    await until(lambda: "TERM" in node.notes)
    supervisor.place(first)
    await until(lambda: node.stored["ends_at"] == first.ends_at)
    supervisor.place(placed(ends_at=after(HOUR), grace=HOUR))
    await until(lambda: node.notes.count("TERM") == 2)
    supervisor.evict(evicting(HOUR))
    await until(lambda: "deadline" in node.stored)

    assert await node.story() == ["started", "TERM", "TERM"]


async def test_a_lifted_limit_is_not_enforced(node):
    supervisor = await node.run(placed(ends_at=after(HOUR)))

    supervisor.place(placed(ends_at=(ends_at := after(2))))
    supervisor.place(placed())
    await until(lambda: "ends_at" not in node.stored and after(0) > ends_at)

    assert await node.story() == ["started"]


@pytest.mark.parametrize("answer", ["evicting", "extended"])
async def test_a_failure_by_the_agents_clock_waits_for_the_scheduler(node, answer):
    supervisor = await node.run(placed())
    supervisor.place(placed(ends_at=after(-1)))
    await until(lambda: supervisor._wanted["a-1"].has_exited)
    assert node.exits == []

    if answer == "evicting":
        supervisor.evict(evicting(HOUR))
    else:
        supervisor.place(placed(ends_at=after(HOUR)))

    assert node.exits == [False]


class Plain:
    """A `Work` with only the four first methods, and no base class."""

    def __init__(self):
        self.calls, self.ended = [], asyncio.Event()

    async def start(self, placed):
        self.calls.append(("start", placed.ends_at))
        return self

    async def recover(self):
        return []

    async def ready(self):
        return

    async def wait(self):
        return await self.ended.wait()

    async def stop(self):
        self.calls.append("stop")
        self.ended.set()

    def update(self, placed):
        self.calls.append("update")
        return False


class Subclassed(Plain, allot.Work):
    pass


class Broken(Plain):
    def give_notice(self, deadline):
        raise RuntimeError


class Listening(Subclassed):
    def give_notice(self, deadline):
        self.calls.append(deadline)
        return True


@pytest.mark.parametrize("kind", [Plain, Subclassed, Broken])
async def test_work_that_cannot_hear_a_notice_is_stopped_at_it(node, kind):
    supervisor = await node.start(work := kind())
    supervisor.place(placed())
    await until(lambda: node.sent)

    supervisor.place(placed(ends_at=after(2 * HOUR)))
    supervisor.evict(evicting(HOUR))
    await until(lambda: node.exits)
    await supervisor.close(stop_work=True)

    assert (work.calls, node.exits) == ([("start", None), "stop"], [False])


@pytest.mark.parametrize("ends_by_itself", [True, False])
async def test_work_that_hears_its_notice_has_until_the_deadline(node, ends_by_itself):
    supervisor, event = await node.start(work := Listening()), evicting(HOUR)
    supervisor.place(placed())
    await until(lambda: node.sent)

    supervisor.evict(event)
    await until(lambda: work.calls[1:])
    assert work.calls[1:] == [datetime.fromisoformat(event.deadline)]
    if ends_by_itself:
        work.ended.set()
    else:
        supervisor.evict(evicting(0))
    await until(lambda: node.exits)

    assert (node.exits, "stop" in work.calls) == ([False], not ends_by_itself)


async def test_work_first_seen_with_a_deadline_is_not_started(node):
    (await node.start(work := Plain())).assign([placed(deadline=after(HOUR))])
    await until(lambda: node.exits)

    assert (work.calls, node.exits) == ([], [False])


async def test_work_past_its_limit_starts_only_if_that_moves(node):
    supervisor, ends_at = await node.start(work := Plain()), after(HOUR)

    supervisor.place(placed(ends_at=after(-1)))
    await asyncio.sleep(0)  # Its task's first turn.
    supervisor.place(placed(ends_at=ends_at))
    await until(lambda: node.sent)

    assert (work.calls, node.exits) == ([("start", ends_at)], [])


@pytest.mark.parametrize("name", ["SIGKILL", "TREM", "", 15])
async def test_a_bad_notice_signal_is_refused(node, name):
    with pytest.raises(BadFile, match=r"node\.json:1: driver\.notice_signal: .*SIGUSR1"):
        await node.start(notice_signal=name)


@pytest.mark.parametrize(("code", "said"), [(3, ""), (137, "killed by SIGKILL; ")])
async def test_a_restarted_agent_reports_the_code_and_the_log(node, code, said):
    await (await node.run(placed())).close(stop_work=False)
    node.process.kill() if said else node.exit(code)
    await node.gone()

    await node.start()

    await until(lambda: node.exits)
    report = node.sent[-1]
    assert (report["ok"], report["code"]) == (False, code)
    assert report["message"] == f"{said}log: {node.folder / 'logs/a-1.log'}"
