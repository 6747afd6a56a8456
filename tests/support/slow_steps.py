"""A seeded search for work out of proportion, in lines of Python run, on random mixes of features.

python -m tests.support.slow_steps FIRST_SEED [COUNT [SCALE]] names the seeds that find some.
"""

import sys
from contextlib import contextmanager
from random import Random

from benchmarks.stalls import Stepped
from scheduler.events.outbound import Pending
from scheduler.model.options import EngineOptions
from tests.support.chance import (
    CONSTRAINTS,
    NODES,
    POOLS,
    REQUESTS,
    SITES,
    TENANTS,
    Chance,
    DeviceChance,
)

NOW = 1e9
WORK_PER_STEP = 100
# The bounds do not grow with the scale. A gang's step may take more for each event that it makes.
LINES_PER_STEP = 400_000
LINES_PER_EVENT = 150_000
LINES_PER_ANSWER = 6000
TRIES = 3  # Of each kind of event. The cheapest counts, since a first one may fill a cache.


class Lines:
    """A meter that counts the lines run while it is `counting`."""

    def __init__(self):
        self.count = 0

    def __call__(self):
        return self.count

    @contextmanager
    def counting(self):
        before = sys.gettrace()
        sys.settrace(self._trace)
        try:
            yield
        finally:
            sys.settrace(before)

    def _trace(self, *_):
        self.count += 1
        return self._trace


class Mix(Chance):
    """A few random kinds of node and request, each in great numbers and many sizes."""

    def __init__(self, seed, scale):
        super().__init__(Random(seed), rare=2, now=NOW if seed % 2 else None)
        self.size, self.serial, self.is_fair = round(200 * scale), 0, seed % 5 == 4
        self.machines = [self.node() for _ in range(3)]
        self.kinds = [self.allocate() for _ in range(4)]
        if seed % 5 == 3:
            devices = DeviceChance(self.random, now=self.now)
            self.machines = [devices.node() for _ in range(3)]
            self.kinds = [devices.allocate() for _ in range(4)]
        self.pinning = self.pick([0, 0, 0.5])
        for each in (*self.machines, *self.kinds):
            for timer in ("ttl", "wait", "retries"):
                each.pop(timer, None)
            if "run_for" in each:  # Nothing should end by itself while an event is measured.
                each["run_for"] *= 100

    def times(self, *ahead):
        return super().times(*[100 * each for each in ahead])

    def any_node(self):
        return f"n{self.random.randrange(len(NODES), self.size)}"

    def machine(self, name):
        return self.pick(self.machines) | {"id": name, "site": self.pick(SITES)}

    def job(self, name=None):
        self.serial += 1
        kind = self.pick(self.kinds)
        size = kind["resources"].get("cpu", 0.5) + self.random.randrange(200) / 1000
        job = kind | {
            "id": name or f"j{self.serial}",
            "resources": kind["resources"] | {"cpu": size},
        }
        if self.random.random() < self.pinning:
            job["constraints"] = [{"label": "node.id", "op": "==", "value": self.any_node()}]
        return job

    def large(self, name):
        count = self.pick([self.size // 4, self.size * 4])
        return self.job(name) | {
            "count": count,
            "gang": count < self.size and self.pick([True, False]),
        }

    def link(self, name):
        to = [
            {"site": site, "rtt_ms": self.pick([1, 10, 30]), "bandwidth_mbps": 100}
            for site in SITES
        ]
        return {"type": "links", "from": {"node": name}, "to": to}

    def quota(self):
        limits = self.some(0.6, cpu=[self.size // 2, self.size], gpu=[self.size // 4])
        quota = {"type": "quota", "tenant": self.pick(TENANTS), "limits": limits}
        if self.is_fair:
            scope = {"resource": "cpu", "where": CONSTRAINTS[:1], "limit": self.size // 4}
            quota["guaranteed"] = {"cpu": self.size // 2} | self.some(0.5, gpu=[self.size // 8])
            quota |= self.some(0.4, weight=[3], scoped_limits=[[scope]])
        return quota

    def caller(self):
        self.serial += 1
        asking = {"type": "resolve", "id": f"q{self.serial}", "service": "s"}
        return asking | {"from": {"node": self.any_node()}}

    def setup(self):
        size, names = self.size, [f"n{i}" for i in range(self.size)]
        service = {"type": "service", "name": "s", "allocation": {"resources": {"cpu": 0.5}}}
        service |= {
            "perf": {"max_rtt_ms": self.pick([0, 5])},
            "max_instances": self.pick([5, size]),
        }
        vlans = POOLS["vlan"][0] | {"ranges": [[1, size]]}
        yield [
            service,
            *[self.quota() for _ in range(self.pick([0, 1, 2]) + self.is_fair)],
            {"type": "pool", "name": "seat", "resource": size},
            {"type": "pool", "name": "vlan", "resource": vlans},
        ]
        yield [*map(self.machine, names), *map(self.link, names[:: self.pick([1, size])])]
        yield [self.large(name) for name in REQUESTS[: self.pick([0, 2])]]
        yield [self.job() for _ in range(size * 5)]
        yield [self.caller() for _ in range(self.pick([0, size]))]
        yield [self.large(name) for name in REQUESTS[: self.pick([0, 4])]]
        yield [{"type": "drain", "id": name} for name in names[: self.pick([0, size // 5])]]

    def small_events(self, cell):
        """Functions by name, each of which makes one event about one job, node, path or rule."""

        def single():
            names = [n for n, each in cell.requests.items() if n[0] == "j" and each.allocations]
            return self.pick(names or ["j0"])

        def exited(ok):
            running = [name for name, each in cell.allocations.items() if not each.request.is_gang]
            return {"type": "exited", "allocation": self.pick(running or ["gone"]), "ok": ok}

        return {
            "release": lambda: {"type": "release", "id": single()},
            "exit": lambda: exited(True),
            "failure": lambda: exited(False),
            "allocate": self.job,
            "update": lambda: self.job(single()),
            "resolve": self.caller,
            "join": lambda: self.machine(f"m{self.random.random()}"),
            "cordon": lambda: {"type": self.pick(["cordon", "drain"]), "id": self.any_node()},
            "links": lambda: self.link(self.any_node()),
            "another's quota": lambda: self.quota() | {"tenant": "other"},
            "another pool": lambda: {"type": "pool", "name": "other", "resource": self.serial},
        }


def search(seed, scale=1):
    """Plays one seed, and returns a line of text for each step or event that cost too much."""
    mix, lines, found = Mix(seed, scale), Lines(), []
    stepped = Stepped(lines, EngineOptions(work_per_step=WORK_PER_STEP), NOW)

    def send(name, events):
        """Returns the lines run, less what the answers may take."""
        with lines.counting():
            costs = stepped.send(events)
        answers = LINES_PER_ANSWER * sum(type(each) is not Pending for each in stepped.events)
        if max(costs) > LINES_PER_STEP + answers:
            found.append(f"{name}: a step of {max(costs):,} lines")
        return sum(costs) - answers

    for batch in mix.setup():
        stepped.send(batch)
    for _ in range(2):
        for name, make in mix.small_events(stepped.engine.cell).items():
            stepped.now += 2  # So holds begin in the second round.
            least = min(send(name, [make()]) for _ in range(TRIES))
            # With guarantees, a change of capacity or terms has much of the queue tried again.
            if least > LINES_PER_EVENT and not mix.is_fair:
                found.append(f"{name}: {least:,} lines more than its answers need")
        stepped.now += 10
    send("a large request", [mix.large("large")])
    return found


def main(first, seeds=1, scale=1):
    failed = 0
    for seed in range(first, first + seeds):
        if found := search(seed, scale):
            print(f"seed {seed}: {'; '.join(found)}", flush=True)
        failed += bool(found)
    print(f"{seeds:,} seeds, {failed} found slow work")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
