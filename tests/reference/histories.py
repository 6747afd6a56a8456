"""Random histories, in which the engine must do what the reference scheduler does.

    python -m tests.reference.histories FIRST COUNT

Each has its own work budget, and its own odds that a new leader takes over after a step.
"""

import sys
from collections import Counter
from random import Random

from scheduler.model.options import EngineOptions
from tests.reference import probe, scheduler
from tests.reference.determinism import ReloadingRig
from tests.reference.model import Cell

TENANTS, NODES = ("a", "b", "c"), ("n0", "n1", "n2", "n3")


class History:
    def __init__(self, seed):
        random = self.random = Random(seed)
        self.pick, self.log, self.opened = random.choice, [], []
        hold_after, max_holds = self.pick([0, 5, 10**6]), self.pick([1, 16, 16])
        options = EngineOptions(
            hold_after=hold_after,
            max_holds=max_holds,
            half_life=0,
            work_per_step=self.pick([1, 20, 1000]),
        )
        self.rig = ReloadingRig(options, random, self.pick([0, 0, 0.1, 0.5]))
        self.reference = Cell(hold_after, max_holds)
        self.has_guarantees, self.rare = random.random() < 0.5, self.pick([0.1, 0.3])
        self.timed = self.pick([0, 0.5, 1])

    def some(self, odds, **choices):
        return {k: self.pick(v) for k, v in choices.items() if self.random.random() < odds}

    def node(self, name):
        resources = {"cpu": self.pick([4, 6, 8])} | self.some(0.7, gpu=[1, 2, 4])
        labels = {"zone": self.pick("xy")}
        return {"type": "node", "id": name, "resources": resources, "labels": labels}

    def quota(self, tenant):
        event = {"type": "quota", "tenant": tenant, "limits": self.some(0.25, cpu=[8, 12], gpu=[3])}
        if self.has_guarantees:
            event |= {"guaranteed": self.some(0.6, cpu=[2, 4, 8], gpu=[1, 2])}
            event |= self.some(0.3, weight=[0.5, 2])
        return event

    def allocate(self):
        event = {"type": "allocate", "id": f"r{len(self.opened)}", "tenant": self.pick(TENANTS)}
        event["resources"] = {"cpu": self.pick([1, 2, 3, 4])} | self.some(0.4, gpu=[1, 1, 2])
        event |= self.some(0.5, priority=[1, 2]) | self.some(0.4, count=[2, 3])
        event |= self.some(self.timed, run_for=[8, 20, 45]) | self.some(
            self.timed / 2, grace=[3, 8]
        )
        zones = [[{"label": "zone", "op": "==", "value": each}] for each in "xy"]
        event |= self.some(self.rare, gang=[True], pools=[{"seat": 1}], constraints=zones)
        event |= self.some(self.rare, strategy=["spread"], preempt=[False])
        if not self.has_guarantees:  # tests/reference/non_preemptible.py has that rule.
            event |= self.some(self.rare, preemptible=[False])
        if self.opened and self.random.random() < self.rare / 2:
            event["after"] = [{"request": self.pick(self.opened)}]
        self.opened.append(event["id"])
        return event

    def event(self):
        reference, roll, name = self.reference, self.random.random(), self.pick(NODES)
        if roll < 0.2 and reference.running:
            return {"type": "exited", "allocation": f"a-{self.pick(reference.running).number}"}
        if roll < 0.3 and reference.requests:
            return {"type": "release", "id": self.pick(list(reference.requests))}
        if roll < 0.4 and name in reference.nodes:
            return {
                "type": self.pick(["cordon", "uncordon", "uncordon", "remove_node"]),
                "id": name,
            }
        if roll < 0.4:
            return self.node(name)
        return self.quota(self.pick(TENANTS)) if roll < 0.43 else self.allocate()

    def play(self, length=40):
        self.send({"type": "pool", "name": "seat", "resource": 2})
        for each in [*map(self.node, NODES[:3]), *map(self.quota, TENANTS)]:
            self.send(each)
        for _ in range(length):
            if self.random.random() < 0.2:
                self.wait(self.pick([1, 4, 12]))
            else:
                self.send(self.event())

    def wait(self, seconds):
        rig, end = self.rig, self.rig.now + seconds
        while rig.now < end:
            rig.now = max(min(rig.engine.next_due, end) // 1, rig.now + 1)
            self.send(None)

    def send(self, event):
        self.log.append((self.rig.now, event, probe.send(self.rig, event)))
        scheduler.follow(self.reference, *self.log[-1])


def play(seed):
    """Returns how often the history showed each kind of decision."""
    history = History(seed)
    history.play()
    return history.reference.seen


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    seen, failed = Counter(), []
    for each in range(first, first + count):
        try:
            seen += play(each)
        except AssertionError:
            failed.append(each)
    print(f"{count:,} histories, {dict(seen)}, {len(failed)} differed {failed or ''}")
    sys.exit(bool(failed))
