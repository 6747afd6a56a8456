"""Random events over a few names, so that they keep running into each other."""

from scheduler.events.durations import timestamp

NODES = ["n0", "n1", "n2", "n3"]
REQUESTS = ["a", "b", "c", "d", "e", "f"]
RESOLVES = ["q0", "q1", "q2"]
SITES = ["east", "west"]
TENANTS = ["default", "ml"]
A100 = [{"label": "model", "op": "==", "value": "A100"}]
GPUS = ["g0", {"id": "g1", "labels": {"model": "A100"}}, "g2"]

OFFERS = {
    "cpu": [
        {"kind": kind, "capacity": n} for kind in ("capped-ratio", "countable") for n in (2, 4, 6)
    ],
    "io": [{"kind": "ratio"}, {"kind": "countable", "capacity": 3}],
    "gpu": [
        {"kind": "dynamic", "shareable": True, "items": GPUS},
        {"kind": "dynamic", "shareable": True, "items": GPUS[1:]},
        {"kind": "dynamic", "items": GPUS[:2]},
        {"kind": "countable", "capacity": 2},
    ],
    "port": [
        {"kind": "dynamic", "ranges": [[100, 102]], "static_ranges": [[80, 81]]},
        {"kind": "static", "items": ["80", "100"]},
    ],
}
ASKS = {
    "cpu": [0.5, 1, 1, 2, 3],
    "io": [1, 2],
    "gpu": [0.25, 0.6, 1, 2, ["g1"], {"count": 1, "where": A100}, {"count": 0.5, "where": A100}],
    "port": [1, ["80"], {"count": 1, "items": ["100"]}],
}
POOLS = {
    "seat": [{"kind": "countable", "capacity": n} for n in (1, 3)],
    "vlan": [{"kind": "dynamic", "shareable": True, "ranges": [[1, n]]} for n in (1, 3)],
}
CONSTRAINTS = [
    {"label": "zone", "op": "==", "value": "a"},
    {"label": "zone", "op": "!=", "value": "a"},
    {"label": "zone", "op": "exists"},
    {"label": "size", "op": "missing"},
    {"label": "size", "op": ">", "value": 9},
    {"label": "node.id", "op": "not-in", "value": ["n0"]},
    {"label": "node.site", "op": "in", "value": ["east"]},
]


class Chance:
    """Makes random events. `rare` scales how often the less usual fields appear."""

    def __init__(self, random, rare=1.0, now=None):
        self.random, self.rare, self.pick = random, rare, random.choice
        self.now = now  # If it is given, events also have time limits, graces and start times.

    def times(self, *ahead):
        return [timestamp(self.now + seconds) for seconds in ahead]

    def some(self, odds, **choices):
        return {k: self.pick(v) for k, v in choices.items() if self.random.random() < odds}

    def place(self):
        return self.pick([{"node": self.pick(NODES)}, {"site": self.pick(SITES)}])

    def perf(self):
        hard = self.pick([{"max_rtt_ms": 5}, {"max_rtt_ms": 20}, {"min_bandwidth_mbps": 50}])
        hard = {"reserve_mbps": self.pick([30, 60])} if self.random.random() < 0.25 else hard
        return hard | self.some(0.3, prefer_rtt_ms=[2])

    def node(self, name=None):
        return (
            {
                "type": "node",
                "id": name or self.pick(NODES),
                "labels": self.some(0.8, zone=["a", "b"], size=["8", "10"]),
                "taints": ["slow"] * (self.random.random() < 0.1),
                "resources": self.some(0.85, **OFFERS),
            }
            | self.some(0.8, site=SITES)
            | self.some(0.15, ttl=[20])
        )

    def placement(self):
        target = self.pick([self.place(), {"request": self.pick(REQUESTS)}])
        spread = [[{"label": "zone"}], [{"label": "zone", "max_skew": 1}, {"label": "node.id"}]]
        body = {"resources": self.some(0.8, cpu=ASKS["cpu"]) | self.some(0.25, **ASKS)}
        body |= self.some(0.5, priority=[0, 1, 2]) | self.some(0.3, strategy=["spread", "tight"])
        return body | self.some(
            0.1 * self.rare,
            pools=[
                {"seat": 1},
                {"seat": 2},
                {"vlan": 1},
                {"vlan": 0.5, "seat": 1},
                {"vlan": ["1"]},
            ],
            constraints=[[each] for each in CONSTRAINTS],
            tolerations=[["slow"]],
            prefer=[[CONSTRAINTS[0] | {"weight": 10}]],
            spread=spread,
            max_per_node=[1, 2],
            group=["web", "a"],
            same=[["zone"]],
            network=[[{"to": target} | self.perf()]],
            preempt=[False],
            preemptible=[False],
            lost_after=[10, "never"],
            meta=[{"v": "1"}],
        )

    def allocate(self, name=None):
        name = name or self.pick(REQUESTS)
        body = {"type": "allocate", "id": name, "tenant": TENANTS[ord(name[-1]) % 2]}
        body |= self.placement() | self.some(0.5, count=[2, 3, 4]) | self.some(0.2, gang=[True])
        if self.now:
            body |= self.some(0.7, run_for=[8, 20, 45, 90]) | self.some(0.35, grace=[3, 7, 30])
            body |= self.some(0.25, start_at=self.times(5, 15, 30, 60))
            body |= self.some(0.3, preemptible=[False])
        return body | self.some(0.06 * self.rare, ttl=[25], wait=[0, 15], retries=[0, 1])

    def rule(self):
        name, tenant = self.pick(list(POOLS)), self.pick(TENANTS)
        limits = self.some(0.5, cpu=[2, 5], gpu=[1], seat=[1])
        service = {"type": "service", "name": "s", "allocation": self.placement(), "idle_ttl": 10}
        service["allocation"] |= self.some(0.4, grace=[5]) if self.now else {}
        service |= self.some(0.5, perf=[self.perf()], max_instances=[1, 2], await_start=[True])
        service |= self.some(0.3, min_instances=[1], callers_per_instance=[1, 2])
        service |= self.some(0.4, replace_on_change=[True], image=["v1", "v2"])
        return self.pick(
            [
                *[{"type": "pool", "name": name, "resource": self.pick(POOLS[name])}] * 3,
                *[service] * 3,
                {"type": "quota", "tenant": tenant, "limits": limits}
                | self.some(0.3, max_instances=[3]),
                {"type": "remove_quota", "tenant": tenant},
                {"type": "remove_pool", "name": name},
                {"type": "remove_service", "name": "s"},
            ]
        )

    def links(self):
        to = self.place() | {"rtt_ms": self.pick([1, 10, 30])}
        return {
            "type": "links",
            "from": self.place(),
            "to": [to | self.some(0.6, bandwidth_mbps=[10, 100])],
        }

    def about_a_node(self):
        kind = self.pick(
            ["heartbeat", "cordon", "drain", "uncordon", "uncordon", "remove_node", "sync"]
        )
        deadline = self.some(0.5, deadline=[15]) if kind == "drain" else {}
        event = {"type": kind, "id": self.pick(NODES)} | deadline
        if self.now and kind in ("cordon", "drain"):
            event |= self.some(0.6, start_at=self.times(10, 35), until=self.times(40, 70))
            event |= self.some(0.3 * (kind == "drain"), let_finish=[True])
        return event

    def resolve(self):
        asking = {
            "type": "resolve",
            "id": self.pick(RESOLVES),
            "service": "s",
            "from": self.place(),
        }
        avoid = [f"a-{self.random.randint(1, 30)}" for _ in range(8)]
        return asking | self.some(0.2, perf=[self.perf()], ttl=[25], avoid=[avoid])

    def closing(self):
        return {
            "type": self.pick(["release", "release", "renew"]),
            "id": self.pick(REQUESTS + RESOLVES),
        }

    def report(self, allocations):
        about = {"allocation": self.pick([*allocations, "gone"])}
        return about | self.pick(
            [{"type": "started"}, *({"type": "exited", "ok": ok} for ok in (True, False))]
        )

    def event(self, allocations):
        makers = [self.node, self.rule, self.links, self.about_a_node, self.resolve, self.closing]
        return self.pick([*makers, *[self.allocate] * 4, lambda: self.report(allocations)])()


class FairChance(Chance):
    """Three tenants, whose quotas have guarantees, weights and scoped limits."""

    tenants = (*TENANTS, "web")

    def quota(self, tenant=None):
        scopes = [
            {"resource": "gpu", "where": A100, "limit": self.pick([0.5, 1])},
            {"resource": "gpu", "where": [CONSTRAINTS[0]], "limit": 2},
            {"resource": "cpu", "where": [CONSTRAINTS[0]], "limit": 3},
            {
                "resource": "vlan",
                "where": [{"label": "item.id", "op": ">", "value": 1}],
                "limit": 1,
            },
        ]
        guaranteed = self.some(0.75, cpu=[1, 2, 4, 5]) | self.some(0.35, gpu=[1, 2], seat=[1, 2])
        return (
            {"type": "quota", "tenant": tenant or self.pick(self.tenants), "guaranteed": guaranteed}
            | self.some(0.3, weight=[0.5, 3])
            | self.some(0.15, limits=[{"cpu": 6}], max_priority=[1])
            | self.some(0.3, scoped_limits=[[each] for each in scopes] + [scopes[:3]])
        )

    def rule(self):
        return self.quota() if self.random.random() < 0.3 else super().rule()

    def allocate(self, name=None):
        body = super().allocate(name)
        return body | {"tenant": self.tenants[ord(body["id"][-1]) % 3]}


class ServiceChance(Chance):
    """Many callers of a service that keeps changing, on links that have too little bandwidth."""

    def perf(self):
        return (
            super().perf() if self.random.random() < 0.3 else {"reserve_mbps": self.pick([30, 60])}
        )

    def placement(self):
        target = self.pick([self.place(), self.place(), {"request": self.pick(REQUESTS)}])
        network = self.some(0.4, network=[[{"to": target} | self.perf()]])
        return {"resources": {"cpu": self.pick([1, 2])}} | network | self.some(0.4, priority=[1, 2])

    def rule(self):
        service = {"type": "service", "name": "s", "idle_ttl": 10, "image": self.pick(["1", "2"])}
        service["allocation"] = self.pick([{"resources": {"cpu": 1}}] * 3 + [self.placement()])
        service["allocation"] |= self.some(0.3, grace=[5]) if self.now else {}
        service |= self.some(0.6, perf=[self.perf()], replace_on_change=[True])
        service |= self.some(0.5, min_instances=[1, 2], callers_per_instance=[1, 2])
        service |= self.some(0.3, max_instances=[2, 3], await_start=[True])
        # Derived, and not drawn, so that fixed seeds keep their sequences.
        return service | (
            {"max_unavailable": 2}
            if service.get("min_instances") == 2 and service["image"] == "2"
            else {}
        )

    def links(self):
        to = [self.place() | {"rtt_ms": self.pick([1, 10, 30])} for _ in range(2)]
        to = [each | {"bandwidth_mbps": self.pick([40, 100, 100, 150])} for each in to]
        return {"type": "links", "from": self.place(), "to": to}

    def event(self, allocations):
        asking = self.resolve() | {"id": f"q{self.random.randrange(8)}"}
        asking |= self.some(0.3, avoid=[[self.pick([*allocations, "gone"])]])
        started = {"type": "started", "allocation": self.pick([*allocations, "gone"])}
        leaving = {"type": "release", "id": asking["id"]}
        return self.pick([asking, asking, started, leaving, *map(super().event, [allocations] * 4)])


class DeviceChance(Chance):
    """Labelled items, claims that must fit together, and items that are out of use."""

    def items(self, prefix, most, **choices):
        return [
            {"id": f"{prefix}{i}", "labels": self.some(0.9, **choices)}
            for i in range(self.random.randint(1, most))
        ]

    def devices(self, items):
        cleanup = {"cleanup": True, "cleanup_timeout": 50 if self.now else 10**6}
        return {"kind": "dynamic", "items": items} | self.pick([{}, {}, cleanup])

    def node(self, name=None):
        gpus = self.items("g", 4, model=["A100", "T4"], island=["0", "1"], slot=["1", "2"])
        gpus = [each | self.some(0.8, capacity=[16, 30, 48]) for each in gpus]
        resources = {
            "cpu": {"kind": "countable", "capacity": self.pick([2, 6])},
            "gpu": self.devices(gpus) | self.some(0.7, shareable=[True]),
            "phone": self.devices(self.items("p", 3, slot=["1", "2"], island=["0", "1"])),
        }
        labels = {"zone": self.pick(["a", "b"])}
        return {"type": "node", "id": name or self.pick(NODES[:3]), "labels": labels} | {
            "taints": [],
            "resources": resources,
        }

    def placement(self):
        any_one, fast = {"count": 1}, {"count": 1, "where": A100}
        gpus = [1, 1, 2, 0.5, ["g1"], fast, {"count": "all"}, fast | {"count": "all"}]
        gpus += [{"amount": 10}, {"amount": 16}, [any_one, fast], [{"count": 0.5}] * 2]
        gpus += [[any_one, {"items": ["g0"]}], [fast | {"count": "all"}, any_one]]
        resources = self.some(0.8, gpu=gpus) | self.some(0.5, cpu=[1, 2], phone=[1, 1, 2, ["p0"]])
        pools = self.some(0.25, vlan=[1, 1, {"count": "all"}, [any_one, {"items": ["v0"]}]])
        names = sorted({*resources, *pools} - {"cpu"})
        matches = [
            {"resources": self.random.sample(names, self.random.randint(1, len(names)))}
            | {"label": label, "required": self.random.random() < 0.85}
            for label in ("slot", "island")
            if names and self.random.random() < 0.4
        ]
        body = {"resources": resources, "pools": pools, "match": matches}
        body |= self.some(0.4, priority=[1, 2]) | self.some(0.2, strategy=["spread", "tight"])
        return body | self.some(0.1, preemptible=[False], replace_on_item_loss=[True])

    def rule(self):
        vlans = self.devices(self.items("v", 3, slot=["1", "2"], island=["0", "1"]))
        scopes = [[{"resource": "gpu", "where": A100, "limit": n}] for n in (0.5, 1, 2)]
        quota = {"type": "quota", "tenant": self.pick(TENANTS)}
        quota |= self.some(0.5, limits=[{"gpu": 1.5}, {"gpu": 3}], scoped_limits=scopes)
        quota |= self.some(0.3 * bool(self.now), guaranteed=[{"gpu": 1}, {"phone": 1}])
        return self.pick([{"type": "pool", "name": "vlan", "resource": vlans}, quota])

    def about_a_node(self):
        event = super().about_a_node()
        if event["type"] not in ("cordon", "drain", "uncordon") or self.random.random() < 0.2:
            return event
        name, item = self.pick([("gpu", "g0"), ("gpu", "g1"), ("phone", "p0"), ("vlan", "v0")])
        if name == "vlan":
            return {k: v for k, v in event.items() if k != "id"} | {"pool": name, "item": item}
        return event | {"resource": name, "item": item}

    links = resolve = about_a_node


class WithAlternatives:
    """A mixin for a `Chance`, which gives most of its requests alternatives."""

    def allocate(self, name=None):
        body = super().allocate(name)
        if self.random.random() < 0.3:
            return body
        listed = [self.alternative(body) for _ in range(self.random.randint(1, 3))]
        cpu = self.some(0.3, cpu=[1])
        return body | {"resources": cpu, "pools": {}, "match": [], "alternatives": listed}

    def alternative(self, body):
        own = ("resources", "pools", "match", "constraints")
        found = {name: value for name, value in self.placement().items() if name in own}
        found |= self.some(0.3, after_waiting=[3, 9])
        is_timed = self.now and "start_at" not in body
        return found | (self.some(0.3, run_for=[6, 30]) if is_timed else {})


def with_alternatives(kind):
    return type(f"{kind.__name__}WithAlternatives", (WithAlternatives, kind), {})


class JobChance(Chance):
    """Arrays, dependencies and exit codes."""

    def allocate(self, name=None):
        body = super().allocate(name) | self.some(0.4, retries=[0, 1])
        if not body.get("gang"):
            body |= self.some(0.4, on_failure=["continue"], max_running=[1, 2])
        after = {"request": self.pick(REQUESTS), "on": self.pick(["success", "failure", "any"])}
        return body | self.some(0.3, after=[[after]])

    def event(self, allocations):
        if not allocations or self.random.random() < 0.6:
            return super().event(allocations)
        return {
            "type": "exited",
            "allocation": self.pick([*allocations]),
            "code": self.pick([0, 3]),
        }


def with_handovers(kind):
    """A subclass of this `Chance` in which most nodes report, and some clients are holders."""

    class WithHandovers(kind):
        def node(self, *arguments):
            return super().node(*arguments) | self.some(0.8, reports=[True])

        def allocate(self, *arguments):
            event = super().allocate(*arguments)
            return event | ({"holder": "client", "token": "own"} if event["id"] in "bfj" else {})

    return WithHandovers


def with_maintenance(kind):
    """A subclass of this `Chance` with `on_drain`, `max_unavailable` and more drains."""

    class WithMaintenance(kind):
        def allocate(self, *arguments):
            event = super().allocate(*arguments) | self.some(0.4, on_drain=["move", "finish"])
            return event | self.some(0.6 * (not event.get("gang")), max_unavailable=[1, 1, 2])

        def event(self, allocations):
            if allocations and self.random.random() < 0.15:
                return {"type": "started", "allocation": self.pick([*allocations])}
            if self.random.random() < 0.1:
                return {"type": self.pick(["drain", "uncordon"]), "id": self.pick(NODES)}
            return super().event(allocations)

    return WithMaintenance


def with_teams(kind):
    """A subclass of this `Chance` with users, a department, policy and suspended requests."""

    class WithTeams(kind):
        def allocate(self, *arguments):
            event = super().allocate(*arguments) | self.some(0.8, user=["u1", "u2"], force=[True])
            return event | self.some(0.1, suspended=[True, False])

        def rule(self):
            if self.random.random() < 0.5:
                return super().rule()
            quota = {"type": "quota", "tenant": self.pick([*TENANTS, "lab", "*"]), "update": True}
            quota |= self.some(0.5, user_limits=[{"cpu": 3}, {"gpu": 1}], weight=[1, 2])
            quota |= self.some(0.3, defaults=[{"grace": 3}, {"run_for": 20}], max_run_for=[45])
            return quota | (self.some(0.5, parent=["lab"]) if quota["tenant"] in TENANTS else {})

        def closing(self):
            change = {"type": "update", "set": {"suspended": self.pick([True, False])}}
            return self.pick([super().closing(), change | {"id": self.pick(REQUESTS)}])

    return WithTeams
