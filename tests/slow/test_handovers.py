"""A thousand real handovers under faults, judged by file locks."""

import json
import signal
from collections import Counter, defaultdict
from itertools import cycle

from tests.support.cell import eventually
from tests.support.lockers import Lockers

HANDOVERS = 1000
BETWEEN_FAULTS = 80
NODES = ("m1", "m2")


def start_agent(cell, name, script):
    path = cell.folder / f"{name}.json"
    config = {"id": name, "state_dir": f"state-{name}", "ttl": 3}
    config["resources"] = {"board": [f"{name}-b{number}" for number in range(4)]}
    config["driver"] = {"command": ["sh", str(script)], "grace": 2}
    path.write_text(json.dumps(config))
    agent = cell.start("agent", "--config", str(path))
    agent.wait_for(lambda: "synced" in agent.output)
    return agent


class Faults:
    def __init__(self, cell, script):
        self.cell = cell
        self.schedulers = [cell.serve(), cell.serve(until="standing by")]
        self.agents = cycle([(name, start_agent(cell, name, script)) for name in NODES])
        self.all = [self.kill_an_agent, self.freeze_an_agent, self.kill_the_leader]
        self.all += [self.kill_an_agent_for_long, self.stop_an_agent, self.stop_the_leader]

    def kill_an_agent(self):
        _, agent = next(self.agents)
        agent.kill()
        agent.start()

    def stop_an_agent(self):
        _, agent = next(self.agents)
        agent.stop()
        agent.start()

    def kill_an_agent_for_long(self):
        name, agent = next(self.agents)
        agent.kill()
        self._await_status(name, "down")
        agent.start()

    def freeze_an_agent(self):
        name, agent = next(self.agents)
        agent.send(signal.SIGSTOP)
        self._await_status(name, "down")
        agent.send(signal.SIGCONT)

    def kill_the_leader(self):
        (leader := self._leader()).kill()
        leader.start()

    def stop_the_leader(self):
        (leader := self._leader()).stop()
        leader.start()

    def _leader(self):
        owner = self.cell.field("meta", "owner")
        return next(each for each in self.schedulers if f"/{each.pid}/" in owner)

    def _await_status(self, name, status):
        eventually(lambda: self.cell.field(f"node:{name}", "status") == status)


def by_device(notes):
    fences = defaultdict(list)
    for _, device, fence, _ in notes:
        fences[device].append(int(fence))
    return fences


def handovers(notes):
    """How often a board has passed from one holder to another."""
    return sum(len(fences) - 1 for device, fences in by_device(notes).items() if "-b" in device)


def test_no_lock_is_ever_found_taken(cell, capsys):
    lockers, dealt = Lockers(cell, contenders=14), Counter()
    faults = Faults(cell, lockers.script)
    cell.apply({"type": "pool", "name": "seat", "resource": ["s1", "s2", "s3"]})

    with lockers:
        for fault in cycle(faults.all):
            goal = min(handovers(lockers.notes) + BETWEEN_FAULTS, HANDOVERS)
            eventually(lambda goal=goal: handovers(lockers.notes) >= goal, 120)
            if goal == HANDOVERS:
                break
            fault()
            dealt[fault.__name__] += 1

    assert [note for note in lockers.notes if note[0] == "taken"] == []
    # Equal fences would be one allocation that was started twice.
    assert all(fences == sorted(set(fences)) for fences in by_device(lockers.notes).values())
    held = [cell.prefix + key for key in ("requests", "allocations")]
    eventually(lambda: not cell.redis.exists(*held))
    cell.run("check")
    assert [each.exit_code for each in cell.processes] == [None] * 4
    cell.send({"type": "release", "id": "last"})
    cell.expect("closed", "last")
    ends = Counter(each["reason"] for each in cell.events if each["type"] == "released")
    assert ends.keys() >= {"released", "finished", "preempted", "time_limit"}
    with capsys.disabled():
        print(f"\n{handovers(lockers.notes):,} handovers, {dealt.total()} faults: {dict(dealt)}")
        print(dict(lockers.done), dict(ends))
