"""Random histories, in which the engine must do what the reference scheduler does.

    python -m tests.reference.histories FIRST COUNT

Each has its own mix of features, its own work budget, and its own odds that a new leader takes over
after a step. Those from the seed `WITH_TEAMS` on also have users, policy, suspended requests
and rollouts. Those from `WITH_TRAINING` on have commands and `prefer_same` as well.
"""

import sys
from collections import Counter
from random import Random

from scheduler.model.options import EngineOptions
from tests.reference import handover, probe, scheduler, timers
from tests.reference.determinism import WITH_TEAMS, ReloadingRig
from tests.reference.maintenance import Maintenance
from tests.reference.model import Cell
from tests.reference.training import Training

TENANTS, NODES, GPUS = ("a", "b", "c"), ("n0", "n1", "n2", "n3"), ("g0", "g1", "g2", "g3")
ZONES = [[{"label": "zone", "op": "==", "value": each}] for each in "xy"]
USERS = "u1", "u2"
FEATURES = (
    *("guarantees", "non-preemptible", "devices", "drains"),
    *("bookings", "services", "retries", "updates"),
)


class History:
    def __init__(self, seed):
        random = self.random = Random(seed)
        self.pick, self.log, self.bodies = random.choice, [], {}
        hold_after, max_holds = self.pick([0, 5, 10**6]), self.pick([1, 16, 16])
        options = EngineOptions(
            hold_after=hold_after,
            max_holds=max_holds,
            half_life=0,
            work_per_step=self.pick([1, 20, 1000]),
            publishes_pending=self.chance(0.1),  # Explanations cost more than decisions.
        )
        self.rig = ReloadingRig(options, random, self.pick([0, 0, 0, 0.05, 0.05, 0.3]))
        self.reference = Cell(hold_after, max_holds)
        self.maintenance = Maintenance(seed, is_on=seed >= WITH_TEAMS)
        self.training = Training(seed)
        self.features = {each for each in FEATURES if self.chance(0.5)}
        if seed % 360 >= 240:
            self.features.add("alternatives")
        if seed % 720 >= 360:
            self.features |= {"tree", *self.pick([[], ["guarantees"], ["guarantees", "scopes"]])}
        # On a tree, a booking is charged for stranding unless it is sure to be covered, and the
        # reference does not know that rule. So there GPUs are devices, and only cpu is guaranteed.
        self.may_strand = not {"tree", "bookings", "guarantees"} <= self.features
        if not self.may_strand:
            self.features.add("devices")
        # The reference does not know how a booking or an update awaits a handover.
        if seed % 5 == 4:
            self.features = self.features - {"bookings", "updates"} | {"handover"}
        if seed >= WITH_TEAMS:
            self.features |= {"users", *[e for e in ("policy", "suspend") if self.chance(0.5)]}
            if "services" in self.features and self.chance(0.7):
                self.features.add("rollouts")
        self.rare, self.timed = self.pick([0.1, 0.3]), self.pick([0, 0.5, 1])

    def chance(self, odds, feature=None):
        return (feature is None or feature in self.features) and self.random.random() < odds

    def some(self, odds, feature=None, **choices):
        return {k: self.pick(v) for k, v in choices.items() if self.chance(odds, feature)}

    def later(self, *seconds):
        return [self.rig.now + each for each in seconds]

    def node(self, name):
        resources = {"cpu": self.pick([4, 6, 8])} | self.some(0.7, gpu=[1, 2, 4])
        if "gpu" in resources and self.chance(0.8 if self.may_strand else 1, "devices"):
            items = list(GPUS[: resources["gpu"]])
            resources["gpu"] = {"kind": "dynamic", "shareable": True, "items": items}
        labels = {"zone": self.pick("xy")}
        event = {"type": "node", "id": name, "resources": resources, "labels": labels}
        return event | self.some(0.8, "handover", reports=[True]) | self.training.node_terms()

    def quota(self, tenant):
        event = {"type": "quota", "tenant": tenant, "limits": self.some(0.25, cpu=[8, 12], gpu=[3])}
        if "guarantees" in self.features:
            amounts = {"cpu": [2, 4, 8]} | ({"gpu": [1, 2]} if self.may_strand else {})
            event |= {"guaranteed": self.some(0.6, **amounts)}
            event |= self.some(0.3, weight=[0.5, 2])
            if self.chance(0.6, "scopes"):
                scope = self.some(1, resource=[*amounts], where=ZONES, amount=[1, 2, 3])
                event["scoped_guarantees"] = [scope]
        if self.chance(0.6, "tree"):  # Some of these would make a cycle.
            event["parent"] = self.pick([each for each in (*TENANTS, "c", "d") if each != tenant])
        return event | self.policy()

    def policy(self):
        found = self.some(0.4, "users", user_limits=[{"cpu": 4}, {"cpu": 6}, {"gpu": 2}])
        found |= self.some(0.3, "users", weight=[1, 2])
        defaults = self.some(0.25, "policy", run_for=[8, 20], grace=[3], retries=[1])
        found |= self.some(0.15, "policy", max_run_for=[20, 30], max_priority=[1, 2])
        return found | ({"defaults": defaults} if defaults else {})

    def default_quota(self):
        event = {"type": "quota", "tenant": "*", "limits": self.some(0.5, cpu=[4, 8])}
        return event | self.some(0.15, admit=[False]) | self.policy()

    def resources(self):
        gpus = [0.25, 0.5, 0.5, 1, 1, 2] if "devices" in self.features else [1, 1, 2]
        return {"cpu": self.pick([1, 2, 3, 4])} | self.some(0.4, gpu=gpus)

    def terms(self):
        """What requests and services have in common."""
        terms = {"tenant": self.pick(TENANTS), "resources": self.resources()}
        terms |= self.some(0.5, priority=[1, 2]) | self.some(self.timed / 2, grace=[3, 8])
        terms |= self.some(self.rare, pools=[{"seat": 1}], constraints=ZONES)
        # The reference takes a waiting instance's scope from its constraint.
        if "scopes" in self.features:
            terms["constraints"] = self.pick(ZONES)
        terms |= self.some(self.rare, strategy=["spread"], preempt=[False])
        return terms | self.some(self.rare, "non-preemptible", preemptible=[False])

    def allocate(self):
        event = {"type": "allocate", "id": f"r{len(self.log)}"} | self.terms()
        event |= self.some(0.85, "users", user=USERS) | self.some(0.25, "policy", tenant="de")
        event |= self.some(0.4, count=[2, 3]) | self.some(self.rare, gang=[True])
        event |= self.some(self.timed, run_for=[8, 20, 45])
        event |= self.some(0.3, "retries", retries=[0, 1, 2])
        if self.chance(0.25, "bookings"):
            event.pop("preemptible", None)
            event |= self.some(1, start_at=self.later(2, 6, 15)) | self.some(0.8, run_for=[8, 20])
        if "run_for" in event and "start_at" not in event and self.chance(0.3, "users"):
            event["on_time_limit"] = "requeue"
        if self.bodies and self.chance(self.rare / 2):
            event["after"] = [{"request": self.pick(list(self.bodies))}]
        if self.chance(0.5, "alternatives"):
            listed = [self.alternative(event) for _ in range(self.pick([1, 2, 2, 3]))]
            event |= {"resources": {"cpu": 1}, "alternatives": listed}
        event |= self.maintenance.terms(event) | self.training.terms(event)
        self.bodies[event["id"]] = event
        return event

    def alternative(self, event):
        found = {"resources": self.resources()} | self.some(0.3, after_waiting=[3, 9])
        found |= self.some(self.rare, pools=[{"seat": 1}], constraints=ZONES)
        return found | ({} if "start_at" in event else self.some(self.timed / 2, run_for=[8, 30]))

    def update(self, name):
        changes = [{"resources": self.resources()}, {"priority": self.pick([0, 1, 2])}]
        changes += [{"count": self.pick([1, 2, 3])}, {"run_for": self.pick([20, 45])}]
        if listed := self.bodies[name].get("alternatives"):
            changes[:1] = [
                {"alternatives": listed[::-1]},
                {"resources": {"cpu": self.pick([1, 2])}},
            ]
            changes += [{"alternatives": [self.alternative({}), *listed[:2]]}]
        self.bodies[name] = self.bodies[name] | self.pick(changes)
        self.bodies[name] |= self.maintenance.terms(self.bodies[name])
        return self.bodies[name]

    def suspension(self, name):
        """An event that suspends or resumes a request.

        It may name another user, and be rejected.
        """
        self.bodies[name] |= {"suspended": not self.reference.requests[name].suspended}
        return self.bodies[name] | self.some(0.1, user=USERS)

    def closure(self, name):
        event = {"type": self.pick(["cordon", "uncordon", "uncordon"]), "id": name}
        if self.chance(0.6, "drains"):
            event["type"] = self.pick(["drain", "drain", "drain", "cordon"])
            event |= self.some(0.4, start_at=self.later(2, 6, 15))
            event |= self.some(0.4, until=self.later(18, 30))
        if event["type"] == "drain":
            event |= self.some(0.4, deadline=[2, 10]) | self.some(0.15, let_finish=[True])
        if self.reference.nodes[name]["devices"] and self.chance(0.4):
            event |= {"resource": "gpu", "item": self.pick(GPUS[:2])}
        return event

    def service(self):
        event = {"type": "service", "name": "s", "image": "s:1", "allocation": self.terms()}
        event |= self.some(1, min_instances=[0, 0, 1, 2], max_instances=[2, 4], idle_ttl=[3, 10])
        if "policy" in self.features:  # No max_priority then rejects it.
            event["allocation"]["priority"] = 0
        event |= self.some(0.5, "rollouts", await_start=[True], max_unavailable=[2])
        event |= self.some(0.9, "rollouts", replace_on_change=[True])
        return event | self.some(0.7, callers_per_instance=[1, 2])

    def rollout(self):
        """An instance of the service starts or fails, or the image changes."""
        service = self.reference.requests["service:s"]
        runs = self.reference.runs_of(service)
        if (starting := [each for each in runs if not each.started]) and self.chance(0.7):
            return {"type": "started", "allocation": f"a-{self.pick(starting).number}"}
        if runs and self.chance(0.2):
            return {"type": "exited", "allocation": f"a-{self.pick(runs).number}", "ok": False}
        images = [each for each in ("s:1", "s:2", "s:3") if each != service.service["image"]]
        return service.service | {"image": self.pick(images)}

    def event(self):
        cell, name = self.reference, self.pick(NODES)
        opened = [each.id for each in cell.requests.values() if not each.service]
        changeable = [n for n in opened if n in self.bodies and "start_at" not in self.bodies[n]]
        stopping = list(filter(handover.is_stopping, cell.running))
        if stopping and self.chance(0.4):
            return {"type": "exited", "allocation": f"a-{self.pick(stopping).number}"}
        if cell.running and self.chance(0.2):
            report = {"type": "exited", "allocation": f"a-{self.pick(cell.running).number}"}
            return report | self.some(0.6, "retries", ok=[False])
        if opened and self.chance(0.12):
            return {"type": "release", "id": self.pick(opened)}
        if self.chance(0.14) or self.chance(0.08, "drains"):
            if name not in cell.nodes:
                return self.node(name)
            return {"type": "remove_node", "id": name} if self.chance(0.2) else self.closure(name)
        if changeable and self.chance(0.25, "updates"):
            return self.update(self.pick(changeable))
        if changeable and self.chance(0.2, "suspend"):
            return self.suspension(self.pick(changeable))
        if self.chance(0.06, "policy"):
            return self.default_quota()
        if self.chance(0.2, "services"):
            return {"type": "resolve", "id": f"q{len(self.log)}", "service": "s"}
        return self.quota(self.pick(TENANTS)) if self.chance(0.05) else self.allocate()

    def play(self, length=40):
        self.send({"type": "pool", "name": "seat", "resource": 2})
        for each in [*map(self.node, NODES[:3]), *map(self.quota, TENANTS)]:
            self.send(each)
        if "services" in self.features:
            self.send(self.service())
        for _ in range(length):
            if self.chance(0.2):
                self.wait(self.pick([1, 4, 12]))
            else:
                event = self.rollout() if self.chance(0.25, "rollouts") else self.event()
                self.send(self.maintenance.instead_of(event, self.reference))

    def wait(self, seconds):
        """Lets time pass, and compares the engine with the reference at each timer of either."""
        rig, end = self.rig, self.rig.now + seconds
        while rig.now < end:
            due = min(rig.engine.next_due, timers.next_due(self.reference), end)
            rig.now = max(due // 1, rig.now + 1)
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
        except AssertionError as error:
            print(f"seed {each}: {str(error)[:200]}", flush=True)
            failed.append(each)
    print(f"{count:,} histories, {dict(seen)}, {len(failed)} differed {failed or ''}")
    sys.exit(bool(failed))
