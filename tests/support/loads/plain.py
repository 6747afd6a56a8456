"""A contended workload for fault runs, on a cell whose limits never change."""

from itertools import count

from tests.support.checker import Checker


class Load:
    """Subclasses add features, and can be combined. `clock` is the scheduler's."""

    def __init__(self, random, clock, nodes=6, ttl=20):
        self.random, self.clock, self.ttl = random, clock, ttl
        self.nodes = [f"n{i}" for i in range(nodes)]
        self.open, self._numbers = {}, count()
        self.checker = Checker(self.limits())

    def setting(self):
        resources = {
            "cpu": 8,
            "gpu": {"kind": "dynamic", "shareable": True, "items": ["g0", "g1"]},
            "port": {"kind": "dynamic", "ranges": [[100, 102]], "static_ranges": [[80, 80]]},
        }
        return [
            {"type": "pool", "name": "seat", "resource": 3},
            {"type": "quota", "tenant": "ml", "limits": {"cpu": 10}},
            *(
                {"type": "node", "id": n, "ttl": self.ttl, "resources": resources}
                for n in self.nodes
            ),
        ]

    def limits(self):
        limits = {("pool", "seat"): 3, ("tenant ml", "cpu"): 10}
        for node in self.nodes:
            limits[node, "cpu"] = 8
            limits |= {(node, "gpu", item): 1 for item in ("g0", "g1")}
            limits |= {(node, "port", item): 1 for item in ("80", "100", "101", "102")}
        return limits

    def heartbeats(self):
        return [{"type": "heartbeat", "id": node} for node in self.nodes]

    def event(self):
        pick, roll = self.random.choice, self.random.random()
        if roll < 0.05:
            return {"type": pick(["drain", "cordon", *["uncordon"] * 6]), "id": pick(self.nodes)}
        if self.open and roll < 0.2:
            return self._allocate(pick(list(self.open)))
        if self.open and (roll < 0.5 or len(self.open) > 6 * len(self.nodes)):
            return self._release(pick(list(self.open)))
        return self._allocate(f"r{next(self._numbers)}")

    def ending(self):
        """The last events.

        All that stays open then fits, so the cell must come to run exactly that.
        """
        kept = list(self.open)[:2]
        modest = {"resources": {"cpu": 1, "port": ["80"]}, "count": 2}
        return [
            *({"type": "uncordon", "id": node} for node in self.nodes),
            *(self._allocate(name, modest) for name in kept),
            *(self._release(name) for name in list(self.open) if name not in kept),
        ]

    def unsettled(self):
        """What is still to happen after the ending, beyond what the checker expects."""
        return []

    def check(self):
        """Judges the whole run by the rules that this workload adds."""

    def _allocate(self, name, body=None):
        pick = self.random.choice
        extra = pick([{}, {"gpu": 1}, {"gpu": 0.4}, {"port": 1}, {"port": ["80"]}])
        body = body or {
            "resources": {"cpu": pick([0.1, 1, 3])} | extra,
            "pools": pick([{}, {}, {}, {"seat": 1}]),
            "count": pick([1, 1, 3]),
            "gang": pick([False, False, True]),
            "priority": pick([0, 0, 1, 2]),
        }
        self.open[name] = tenant = self.open.get(name) or pick(["default", "default", "ml"])
        return {"type": "allocate", "id": name, "tenant": tenant, "token": self._token()} | body

    def _release(self, name):
        del self.open[name]
        return {"type": "release", "id": name, "token": self._token()}

    def _token(self):
        return f"t{next(self._numbers)}"
