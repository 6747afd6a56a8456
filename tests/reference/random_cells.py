"""Small random cells that tenants fight over, judged by the reference rule of eviction.

    python -m tests.reference.random_cells FIRST_SEED [COUNT]

Every cell must come to rest after every input. Where no work has a grace, each eviction must also
be legal and needed, each placement must raise `progress`, and nothing that fits may wait.
"""

import sys
from collections import Counter
from itertools import combinations, combinations_with_replacement, groupby
from random import Random

from scheduler.model.options import EngineOptions
from tests.reference import eviction
from tests.reference.eviction import CELL, Instance
from tests.reference.non_preemptible import may_place
from tests.support.checker import Violation, require
from tests.support.rig import Rig, inputs_of

TENANTS = ("a", "b", "c")
PRIORITIES = (0, 1, 2, 50)
LEVELS = [(preemptible, -priority) for preemptible in (False, True) for priority in PRIORITIES]
GRACE = 5
MOST_STEPS = 300  # After one input. A loop reaches this at once.
MOST_ROUNDS = 60  # Of notice.
MOST_VICTIMS = 7  # Of which every subset is tried.


class RandomCell:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.has_grace = seed % 3 == 0
        work = random.choice([1, 20, EngineOptions().work_per_step])
        self.rig = Rig(EngineOptions(hold_after=10**6, work_per_step=work))
        self.nodes = {
            f"n{number}": {"cpu": random.choice([4, 8]), "gpu": random.choice([1, 2, 4])}
            for number in range(random.randint(1, 3))
        }
        self.seats = random.choice([1, 2, 4])
        self.guarantees = {tenant: found for tenant in TENANTS if (found := self._guarantee())}
        self.bodies, self.evictions = {}, 0
        self.running = {}  # By allocation, its instance and its node, the oldest first.

    def play(self):
        self._send(
            *({"type": "node", "id": name, "resources": each} for name, each in self.nodes.items()),
            {"type": "pool", "name": "seat", "resource": self.seats},
            *({"type": "quota", "tenant": t, "guaranteed": g} for t, g in self.guarantees.items()),
        )
        for number in range(self.random.randint(4, 12)):
            if self.bodies and self.random.random() < 0.15:
                self.bodies.pop(name := self.random.choice(sorted(self.bodies)))
                self._send({"type": "release", "id": name})
            else:
                body = self.bodies[f"r{number}"] = self._request(f"r{number}")
                self._send(body)
            if self.random.random() < 0.1:
                self.rig.reload()
                require(not self._send(), "a new leader has placed or evicted something")
        return self

    def _guarantee(self):
        totals = sum(map(Counter, self.nodes.values()), Counter(seat=self.seats))
        names = self.random.choice([[], ["gpu"], ["gpu"], ["cpu"], ["cpu", "gpu"], ["seat", "gpu"]])
        return {name: self.random.randint(1, max(totals[name] * 2 // 3, 1)) for name in names}

    def _request(self, name):
        pick = self.random.choice
        resources = {"cpu": pick([0, 1, 2, 4, 8]), "gpu": pick([0, 0, 1, 1, 2, 4])}
        return {
            "type": "allocate",
            "id": name,
            "tenant": pick(TENANTS),
            "priority": pick(PRIORITIES),
            "resources": {name: amount for name, amount in resources.items() if amount}
            or {"cpu": 1},
            "pools": pick([{}, {}, {}, {"seat": 1}]),
            "count": pick([1, 1, 1, 2, 3]),
            "gang": pick([False, False, True]),
            "preemptible": self.random.random() > 0.08,
            "preempt": self.random.random() > 0.08,
            "grace": pick([0, GRACE]) if self.has_grace else 0,
        }

    def _send(self, *events):
        """Returns the placements and ends that follow, once the cell is at rest."""
        published = self._settle(inputs_of(events))
        for _ in range(MOST_ROUNDS):
            if not self.rig.cell.timelines.noticed:
                break
            self.rig.now += GRACE
            published += self._settle([])
        require(not self.rig.cell.timelines.noticed, "notices never stop")
        published = [each for each in published if each["type"] in ("placed", "released")]
        self.evictions += sum("by" in each for each in published if each["type"] == "released")
        if not self.has_grace:
            self._follow(published)
            self._check_the_waiting()
        return published

    def _settle(self, inputs):
        published = self.rig.step(inputs)
        for _ in range(MOST_STEPS):
            if not self.rig.engine.has_work:
                return published
            published += self.rig.step([])
        raise Violation("the cell never comes to rest")

    @property
    def instances(self):
        return list(dict.fromkeys(instance for instance, _ in self.running.values()))

    def _instance(self, name):
        body = self.bodies[name]
        members = body["count"] if body["gang"] else 1
        holds = Counter({k: n * members for k, n in (body["resources"] | body["pools"]).items()})
        about = name, body["tenant"], body["priority"], holds
        return Instance(*about, body["preemptible"], body["preempt"])

    def _follow(self, published):
        ended = []
        for (kind, name), group in groupby(published, lambda each: (each["type"], each["request"])):
            events = list(group)
            if kind == "released":
                ended += [each for each in events if each.get("by")]
                for each in events:
                    if not each.get("by"):
                        del self.running[each["allocation"]]
                continue
            size = self.bodies[name]["count"] if self.bodies[name]["gang"] else 1
            for start in range(0, len(events), size):
                self._place(events[start : start + size], ended)
                ended = []
        require(not ended, "an eviction has placed nothing", ended)

    def _place(self, placed, ended):
        guarantees, before = self.guarantees, self.instances
        evictor = self._instance(placed[0]["request"])
        victims = list(dict.fromkeys(self.running[each["allocation"]][0] for each in ended))
        require(eviction.may_evict(guarantees, before, evictor, victims), "not allowed", ended)
        for each in ended:
            victim = self.running[each["allocation"]][0]
            expected = eviction.reason(guarantees, before, evictor, victims, victim)
            require((each["by"], each["reason"]) == (evictor.request, expected), "wrong", each)
        for spared in victims:
            others = [each for each in victims if each is not spared]
            require(not self._would_do(evictor, others), f"{spared.request} could be spared", ended)
        for each in ended:
            del self.running[each["allocation"]]
        require(set(victims).isdisjoint(self.instances), "a part of a gang was evicted", ended)
        self.running |= {each["allocation"]: (evictor, each["node"]) for each in placed}
        numbers = [eviction.progress(guarantees, each, LEVELS) for each in (before, self.instances)]
        require(numbers[0] < numbers[1], "the number has not risen", placed[0])
        is_contested = any(evictor.holds[name] for each in guarantees.values() for name in each)
        is_borrowed = is_contested and eviction.covers(guarantees, self.instances)[evictor] is CELL
        for each in placed:
            require(each.get("borrowed", False) == is_borrowed, "borrowed is wrong", each)

    def _check_the_waiting(self):
        placed = Counter(instance.request for instance, _ in self.running.values())
        for name, body in self.bodies.items():
            # A gang that is not preemptible is arranged greedily within what it may strand.
            if placed[name] == body["count"] or (body["gang"] and not body["preemptible"]):
                continue
            evictor = self._instance(name)
            cover = eviction.covers(self.guarantees, self.instances)
            likely = [each for each in self.instances if cover[each] in (CELL, evictor.tenant)]
            likely = [each for each in likely if each.preemptible][:MOST_VICTIMS]
            for size in range(len(likely) + 1):
                for victims in combinations(likely, size):
                    names = [each.request for each in victims]
                    require(not self._would_do(evictor, victims), f"{name} could evict {names}")

    def _would_do(self, evictor, victims):
        """Whether it may evict these, and then fits."""
        free = {name: Counter(each) for name, each in self.nodes.items()}
        seats = self.seats - evictor.holds["seat"]
        for instance, node in self.running.values():
            if instance not in victims:
                free[node].subtract(self.bodies[instance.request]["resources"])
                seats -= self.bodies[instance.request]["pools"].get("seat", 0)
        body = self.bodies[evictor.request]
        asked = body["resources"].items()
        slots = sum(min(each[name] // amount for name, amount in asked) for each in free.values())
        if seats < 0 or slots < (body["count"] if body["gang"] else 1):
            return False
        if not (evictor.preemptible or any(self._verdicts(body, free))):
            return False
        return eviction.may_evict(self.guarantees, self.instances, evictor, victims)

    def _verdicts(self, body, free):
        """For each arrangement with room, whether work that is not preemptible may take it."""
        nodes_of = {}
        for instance, node in self.running.values():
            nodes_of.setdefault(instance, []).append(node)
        running = [self._placed(self.bodies[k.request], nodes) for k, nodes in nodes_of.items()]
        for nodes in combinations_with_replacement(free, body["count"] if body["gang"] else 1):
            asked = body["resources"].items()
            if all(n * nodes.count(node) <= free[node][k] for node in nodes for k, n in asked):
                new = self._placed(body, nodes)
                yield may_place(self.nodes, self.guarantees, running, new, {"seat": self.seats})

    def _placed(self, body, nodes):
        pools = {name: amount * len(nodes) for name, amount in body["pools"].items()}
        return body | {"members": [(node, body["resources"]) for node in nodes], "pools": pools}


def main(first, seeds=1):
    failed = evictions = 0
    for seed in range(first, first + seeds):
        try:
            evictions += RandomCell(seed).play().evictions
        except AssertionError as error:
            print(f"seed {seed}: {str(error)[:200]}", flush=True)
            failed += 1
    print(f"{seeds:,} cells, {evictions:,} evictions, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
