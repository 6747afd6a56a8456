"""Random cells of work that is mostly not preemptible, judged by the reference rule.

Each placement must be allowed, and nothing may wait that is allowed somewhere with room for it.
"""

from collections import Counter
from itertools import combinations_with_replacement, groupby
from random import Random

import pytest

from scheduler.model import covers
from scheduler.model.options import EngineOptions
from scheduler.policy import stranding
from scheduler.search import retry_conditions
from tests.reference.non_preemptible import may_place
from tests.support.checker import Violation, require
from tests.support.rig import Rig

TENANTS = ("a", "b", "c")
CELLS = 100  # In each part.


class StrandingCell:
    def __init__(self, seed):
        self.random, self.rig = Random(seed), Rig(EngineOptions(hold_after=10**6))
        self.nodes, self.devices, self.guarantees, self.bodies = {}, {}, {}, {}
        self.running = {}  # By the first allocation of each instance or gang, the oldest first.
        self.refusals = 0

    def play(self):
        pick = self.random.choice
        self._send(*[self._node(f"n{number}") for number in range(self.random.randint(1, 4))])
        self._send(self._quota("a"), self._quota("b"))
        for number in range(14):
            roll = self.random.random()
            if roll < 0.2 and self.bodies:
                self.bodies.pop(name := pick(sorted(self.bodies)))
                self._send({"type": "release", "id": name})
            elif roll < 0.27:
                self._send(self._node(pick([*self.nodes, "new"])))
            elif roll < 0.34:
                self._send(self._quota(pick(TENANTS)))
            elif roll < 0.4:
                self.rig.reload()
                self._send()
            elif roll < 0.5 and self.running:
                self._toggle(pick(list(self.running.values()))["request"])
            else:
                self._send(self._request(f"r{number}"))
        self.rig.check()
        return self

    def _node(self, name):
        pick = self.random.choice
        offers = {"cpu": pick([6, 8, 12]), "ram": pick([8, 16]), "gpu": pick([0, 2, 4, 4])}
        self.nodes[name] = offers = +Counter(offers)
        self.devices[name] = ["gpu"] if name in ("n1", "n2") and offers["gpu"] else []
        items = {each: [f"g{i}" for i in range(offers[each])] for each in self.devices[name]}
        return {"type": "node", "id": name, "resources": dict(offers) | items}

    def _quota(self, tenant):
        totals = sum(self.nodes.values(), Counter())
        names = self.random.choice([[], ["gpu"], ["gpu"], ["gpu"], ["cpu"], ["cpu", "gpu"]])
        amounts = {name: self.random.randint(1, max(totals[name] // 2, 1)) for name in names}
        self.guarantees[tenant] = amounts
        return {"type": "quota", "tenant": tenant, "guaranteed": amounts}

    def _request(self, name):
        pick = self.random.choice
        asked = Counter(cpu=pick([1, 2, 2, 4, 6]), ram=pick([0, 0, 2, 8]), gpu=pick([0, 0, 1, 2]))
        self.bodies[name] = {
            "type": "allocate",
            "id": name,
            "tenant": pick(TENANTS),
            "priority": pick([0, 0, 1]),
            "resources": dict(+asked),
            "count": pick([1, 1, 2, 3]),
            "gang": pick([False, False, True]),
            "preemptible": self.random.random() < 0.2,
            "preempt": False,
        }
        return self.bodies[name]

    def _toggle(self, name):
        """Makes running work preemptible, or tries the opposite."""
        body = self.bodies[name] | {"preemptible": not self.bodies[name]["preemptible"]}
        own = [each for each in self.running.values() if each["request"] == name]
        before = [each for each in self.running.values() if each["request"] != name]
        firm = [each | {"preemptible": False} for each in own]
        is_allowed = body["preemptible"] or all(
            self._may_place([*before, *firm[:number]], each) for number, each in enumerate(firm)
        )
        published = self.rig.send(body)
        require(is_allowed == all(e["type"] != "rejected" for e in published), "wrong answer", body)
        if is_allowed:
            self.bodies[name] = body
            for each in own:
                each["preemptible"] = body["preemptible"]
        self._follow(published)

    def _send(self, *events):
        self._follow(self.rig.send(*events))

    def _follow(self, published):
        for (kind, name), group in groupby(published, lambda e: (e["type"], e.get("request"))):
            events = list(group)
            for each in events if kind == "released" else ():
                self.running.pop(each["allocation"], None)
            if kind == "placed":
                for placed in [events] if self.bodies[name]["gang"] else [[e] for e in events]:
                    self._place(name, placed)
        self._check_the_waiting()

    def _place(self, name, placed):
        if placed[0]["allocation"] not in self.running:
            new = self._instance(name, [each["node"] for each in placed])
            require(self._may_place(list(self.running.values()), new), "not allowed", placed)
            self.running[placed[0]["allocation"]] = new

    def _instance(self, name, nodes):
        body = self.bodies[name]
        members = [(node, body["resources"]) for node in nodes]
        return body | {"request": name, "members": members}

    def _may_place(self, running, new):
        facts = self.nodes, self.guarantees, running
        return new["preemptible"] or may_place(*facts, new, devices=self.devices)

    def _check_the_waiting(self):
        running = list(self.running.values())
        for name, body in self.bodies.items():
            if sum(len(e["members"]) for e in running if e["request"] == name) == body["count"]:
                continue
            size = body["count"] if body["gang"] else 1
            # A gang that strands several guaranteed resources is arranged greedily.
            if size > 1 and len({r for each in self.guarantees.values() for r in each}) > 1:
                continue
            for nodes in combinations_with_replacement(self.nodes, size):
                if self._has_room(body, nodes):
                    self.refusals += 1
                    is_allowed = self._may_place(running, self._instance(name, nodes))
                    require(not is_allowed, f"{name} could run on {nodes}")

    def _has_room(self, body, nodes):
        """Whether these nodes have room, by the engine's cell.

        Only the cell knows what is held of items that are no longer offered.
        """
        return all(
            (offered := self.rig.cell.nodes[node].resources.get(name))
            and offered.free >= 1000 * amount * members
            for node, members in Counter(nodes).items()
            for name, amount in body["resources"].items()
        )


@pytest.mark.parametrize("part", range(4))
def test_work_that_is_not_preemptible_runs_exactly_where_the_rule_allows(part):
    cells = [StrandingCell(seed).play() for seed in range(part * CELLS, (part + 1) * CELLS)]

    assert sum(each.refusals for each in cells) > 0


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (stranding, "would_strand", lambda *_: {}),
        (stranding, "is_covered", lambda *_, **__: False),
        (stranding, "short_for_running", lambda *_: None),
        (covers, "_borrowed_among", lambda *_: set()),
        (retry_conditions, "_add_stranding", lambda *_, **__: None),
    ],
    ids=[
        "new work is not charged",
        "covered work is charged",
        "an update is not charged",
        "a tenant with a guarantee is never charged",
        "a lower charge wakes nobody",
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)

    with pytest.raises(Violation):  # noqa: PT012
        for seed in range(4 * CELLS):
            StrandingCell(seed).play()
