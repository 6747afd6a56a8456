"""Small random cells that tenants fight over, judged by the reference rule of eviction.

    python -m tests.reference.random_cells FIRST_SEED [COUNT]

Every cell must come to rest after every input. Where no work has a grace, each eviction must also
be legal and needed, each placement must raise `progress`, and nothing that fits may wait.
Half of the cells have a tree of tenants, and a third have guarantees that are scoped to a zone.
Quotas and zones change as they run.
"""

import sys
from collections import Counter
from itertools import combinations, combinations_with_replacement, groupby
from random import Random

from scheduler.model.options import EngineOptions
from tests.reference import eviction
from tests.reference.eviction import CELL, Instance
from tests.reference.non_preemptible import ancestors, may_place
from tests.reference.tenants import with_scopes
from tests.support.checker import Violation, require
from tests.support.rig import Rig, inputs_of

TENANTS = ("a", "b", "c", "d", "e")  # A parent comes after its children.
ZONES = ("x", "y")
PRIORITIES = (0, 1, 2, 50)
LEVELS = [(preemptible, -priority) for preemptible in (False, True) for priority in PRIORITIES]
GRACE = 5
MOST_STEPS = 300  # After one input. A loop reaches this at once.
MOST_EVENTS = 1000  # The same, for steps with a large budget.
MOST_ROUNDS = 60  # The most rounds of notice after one input.
MOST_VICTIMS = 7  # Every subset of up to this many candidates is tried.


class RandomCell:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.has_grace = seed % 3 == 0
        work = random.choice([1, 20, EngineOptions().work_per_step])
        explains = seed % 10 == 0  # Explanations cost more than decisions.
        self.rig = Rig(
            EngineOptions(hold_after=10**6, work_per_step=work, publishes_pending=explains)
        )
        self.nodes = {
            f"n{number}": {"cpu": random.choice([4, 8]), "gpu": random.choice([1, 2, 4])}
            for number in range(random.randint(1, 3))
        }
        self.seats = random.choice([1, 2, 4])
        self.zones = {name: ZONES[number % 2] for number, name in enumerate(self.nodes)}
        self.tenants = random.choice([TENANTS[:3], TENANTS])  # Only the five form a tree.
        self.has_scopes = len(self.nodes) > 1 and random.random() < 1 / 2
        self.guarantees, self.parents = {}, {}
        for tenant in self.tenants:
            self._choose_quota(tenant)
        self.bodies, self.evictions = {}, 0
        self.running = {}  # By allocation, its instance and its node, the oldest first.

    def play(self):
        self._send(
            *map(self._node, self.nodes),
            {"type": "pool", "name": "seat", "resource": self.seats},
            *map(self._quota, self.random.sample(self.tenants, len(self.tenants))),
        )
        for number in range(self.random.randint(4, 12)):
            if self.bodies and self.random.random() < 0.15:
                self.bodies.pop(name := self.random.choice(sorted(self.bodies)))
                self._send({"type": "release", "id": name})
            else:
                body = self.bodies[f"r{number}"] = self._request(f"r{number}")
                self._send(body)
            if self.random.random() < 0.1:
                self._send(self._change())
            if self.random.random() < 0.1:
                self.rig.reload()
                require(not self._send(), "a new leader has placed or evicted something")
        return self

    def _change(self):
        """Moves a node to the other zone, or gives a tenant another guarantee or parent."""
        if self.has_scopes and self.random.random() < 0.4:
            name = self.random.choice(sorted(self.nodes))
            self.zones[name] = "x" if self.zones[name] == "y" else "y"
            event = self._node(name)
        else:
            tenant = self.random.choice(self.tenants)
            self._choose_quota(tenant)
            event = self._quota(tenant)
        for instance, nodes in self._nodes_of_instances().items():
            vars(instance).update(vars(self._instance(instance.request, nodes)))
        return event

    def _choose_quota(self, tenant):
        self.guarantees[tenant] = self._guarantee()
        self.parents.pop(tenant, None)
        later = self.tenants[max(TENANTS.index(tenant) + 1, 2) :]
        if self.tenants == TENANTS and later and self.random.random() < 0.7:
            self.parents[tenant] = self.random.choice(later)

    def _guarantee(self):
        totals = sum(self.offers.values(), Counter(seat=self.seats))
        choices = [[], ["gpu"], ["gpu"], ["cpu"], ["cpu", "gpu"], ["seat", "gpu"]]
        if self.has_scopes:
            choices[2:] = [["gpu@x"], ["gpu@y"], ["gpu@x", "gpu@y"], ["gpu", "gpu@y"], ["cpu@x"]]
        names = self.random.choice(choices)
        return {name: self.random.randint(1, max(totals[name] * 2 // 3, 1)) for name in names}

    def _node(self, name):
        labels = {"zone": self.zones[name]}
        return {"type": "node", "id": name, "resources": self.nodes[name], "labels": labels}

    def _quota(self, tenant):
        event = {"type": "quota", "tenant": tenant, "parent": self.parents.get(tenant)}
        event |= {"guaranteed": {}, "scoped_guarantees": []}
        for name, amount in self.guarantees[tenant].items():
            resource, _, zone = name.partition("@")
            if zone:
                where = [{"label": "zone", "op": "==", "value": zone}]
                event["scoped_guarantees"] += [
                    {"resource": resource, "where": where, "amount": amount}
                ]
            else:
                event["guaranteed"][name] = amount
        return event

    def _request(self, name):
        pick = self.random.choice
        resources = {"cpu": pick([0, 1, 2, 4, 8]), "gpu": pick([0, 0, 1, 1, 2, 4])}
        return {
            "type": "allocate",
            "id": name,
            "tenant": pick([*self.tenants, *TENANTS[:2]]),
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
            if len(published) > MOST_EVENTS:
                break
            published += self.rig.step([])
        raise Violation("the cell never comes to rest")

    @property
    def instances(self):
        return list(dict.fromkeys(instance for instance, _ in self.running.values()))

    @property
    def offers(self):
        return {name: with_scopes(self.nodes[name], self.zones[name]) for name in self.nodes}

    def _nodes_of_instances(self):
        found = {}
        for instance, node in self.running.values():
            found.setdefault(instance, []).append(node)
        return found

    def _instance(self, name, nodes):
        body = self.bodies[name]
        holds = sum([Counter(held) for _, held in self._members(body, nodes)], Counter())
        holds += {pool: amount * len(nodes) for pool, amount in body["pools"].items()}
        about = name, body["tenant"], body["priority"], holds, body["preemptible"], body["preempt"]
        return Instance(*about, ancestors(self.parents, body["tenant"]))

    def _members(self, body, nodes):
        return [(node, with_scopes(body["resources"], self.zones[node])) for node in nodes]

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
        evictor = self._instance(placed[0]["request"], [each["node"] for each in placed])
        zones = {self.zones[each["node"]] for each in placed}
        victims = list(dict.fromkeys(self.running[each["allocation"]][0] for each in ended))
        require(eviction.may_evict(guarantees, before, evictor, victims), "not allowed", ended)
        for each in ended:
            victim = self.running[each["allocation"]][0]
            expected = eviction.reason(guarantees, before, evictor, victims, victim)
            require((each["by"], each["reason"]) == (evictor.request, expected), "wrong", each)
        for spared in victims:
            others = [each for each in victims if each is not spared]
            is_needed = not self._would_do(evictor.request, others, zones)
            require(is_needed, f"{spared.request} could be spared", ended)
        nodes, body = [each["node"] for each in placed], self.bodies[evictor.request]
        require(body["preemptible"] or self._may_stay(body, nodes), "it takes too much", placed[0])
        for each in ended:
            del self.running[each["allocation"]]
        require(set(victims).isdisjoint(self.instances), "a part of a gang was evicted", ended)
        self.running |= {each["allocation"]: (evictor, each["node"]) for each in placed}
        was, now = (
            eviction.progress(guarantees, each, TENANTS, LEVELS)
            for each in (before, self.instances)
        )
        require(was < now, "the number has not risen", placed[0])
        guaranteed = [name.partition("@")[0] for each in guarantees.values() for name in each]
        is_contested = any(evictor.holds[name] for name in guaranteed)
        is_borrowed = is_contested and eviction.covers(guarantees, self.instances)[evictor] is CELL
        for each in placed:
            require(each.get("borrowed", False) == is_borrowed, "borrowed is wrong", each)

    def _check_the_waiting(self):
        placed = Counter(instance.request for instance, _ in self.running.values())
        for name, body in self.bodies.items():
            # A gang that is not preemptible is arranged greedily within what it may strand.
            if placed[name] == body["count"] or (body["gang"] and not body["preemptible"]):
                continue
            cover = eviction.covers(self.guarantees, self.instances)
            exposed = (body["tenant"], *ancestors(self.parents, body["tenant"]), CELL)
            likely = [each for each in self.instances if cover[each] in exposed]
            likely = [each for each in likely if each.preemptible][:MOST_VICTIMS]
            for size in range(len(likely) + 1):
                for victims in combinations(likely, size):
                    names = [each.request for each in victims]
                    require(not self._would_do(name, victims, ZONES), f"{name} could evict {names}")

    def _would_do(self, name, victims, zones):
        """Whether a request may evict these, and then fits.

        Where guarantees are scoped, only the `zones` count, and a gang evicts within one of them.
        """
        body, free = self.bodies[name], {node: Counter(each) for node, each in self.nodes.items()}
        size = body["count"] if body["gang"] else 1
        seats = self.seats - body["pools"].get("seat", 0) * size
        for instance, node in self.running.values():
            if instance not in victims:
                free[node].subtract(self.bodies[instance.request]["resources"])
                seats -= self.bodies[instance.request]["pools"].get("seat", 0)
        for nodes in combinations_with_replacement(free, size) if seats >= 0 else ():
            asked, used = body["resources"].items(), {self.zones[node] for node in nodes}
            if any(n * nodes.count(node) > free[node][k] for node in nodes for k, n in asked):
                continue
            if self.has_scopes and not (used <= {*zones} and (len(used) == 1 or not victims)):
                continue
            evictor = self._instance(name, nodes)
            is_allowed = body["preemptible"] or self._may_stay(body, nodes)
            if is_allowed and eviction.may_evict(self.guarantees, self.instances, evictor, victims):
                return True
        return False

    def _may_stay(self, body, nodes):
        """Whether the stranding limit lets non-preemptible work take these nodes."""
        nodes_of = self._nodes_of_instances()
        running = [self._placed(self.bodies[k.request], own) for k, own in nodes_of.items()]
        facts = self.offers, self.guarantees, running, self._placed(body, nodes)
        return may_place(*facts, {"seat": self.seats}, parents=self.parents)

    def _placed(self, body, nodes):
        pools = {name: amount * len(nodes) for name, amount in body["pools"].items()}
        return body | {"members": self._members(body, nodes), "pools": pools}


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
