"""The filters that the reference scheduler does not know, with an oracle's verdict after each step.

Those are labels, taints, kinds of items, spread, `same` and the network. Each placement must pass
them, nothing may wait that passes them somewhere, and each `pending` must count them right. The
order of the queue, holds, victims and retries are left to tests/reference, so these cells give no
holds, and none of their work fails.
"""

from collections import Counter
from functools import partial
from itertools import chain
from random import Random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from scheduler.explain.reasons import explain
from scheduler.model.instances import MIGRATING, OUTDATED
from scheduler.model.options import EngineOptions
from scheduler.model.transaction import Transaction
from scheduler.policy.pipeline import Pipeline
from tests.support.chance import NODES, REQUESTS, Chance, ServiceChance
from tests.support.oracle import Oracle, items_of, shares_held, size_of, total_of
from tests.support.rig import RedisRig
from tests.support.service_oracle import ServiceOracle

seeds = st.integers(0, 2**32)
NEVER = 10**6  # Seconds.


def is_relative(body):
    """Whether an instance's place turns on where others are."""
    is_skewed = any("max_skew" in level for level in body.get("spread", []))
    return is_skewed or any("request" in need["to"] for need in body.get("network", []))


class CellMachine(RuleBasedStateMachine):
    chance = Chance

    def __init__(self, url):
        super().__init__()
        self.rig, self.oracle = RedisRig(url), Oracle()
        self.seq, self.ended, self.rare = 0, set(), 1
        self.services = ServiceOracle(self)

    def teardown(self):
        self.rig.__exit__()

    @property
    def live(self):
        return list(self.oracle.live.values())

    @initialize(
        seed=seeds, rare=st.sampled_from([0.3, 1, 2.5]), work=st.sampled_from([1000, 40, 3])
    )
    def furnish(self, seed, rare, work):
        """With little `work` for a step, the cycle pauses between most turns."""
        self.start(Random(seed), work)
        chance, self.rare = self.chance(Random(seed)), rare
        self.send(*map(chance.node, NODES[:3]), chance.rule(), chance.rule(), chance.links())

    def start(self, random, work):
        self.rig.options = EngineOptions(
            hold_after=NEVER, work_per_step=work, instances_per_step=work
        )
        self.rig.reload()

    @rule(seed=seeds)
    def send_one_by_one(self, seed):
        chance = self.chance(Random(seed), self.rare)
        for _ in range(4):
            self.send(chance.event(self.oracle.live))

    @rule(seed=seeds)
    def change_a_field(self, seed):
        chance = self.chance(Random(seed), self.rare)
        if self.rig.cell.requests.keys() & self.oracle.bodies:
            name = chance.pick(sorted(self.rig.cell.requests.keys() & self.oracle.bodies))
            field = chance.pick(list((other := chance.allocate(name)).items()))
            self.send(self.oracle.bodies[other["id"]] | dict([field]))

    @rule(seed=seeds)
    def contend(self, seed):
        """Several requests wait while the nodes are cordoned, and then one node opens."""
        chance = self.chance(Random(seed), self.rare / 3)
        self.send(*({"type": "release", "id": name} for name in REQUESTS[2:]))
        self.send(*({"type": "cordon", "id": name} for name in NODES))
        self.send(*map(chance.allocate, chance.random.sample(REQUESTS[2:], 4)))
        for name in chance.random.sample(NODES, 4):
            self.send({"type": "uncordon", "id": name})

    @rule(seconds=st.sampled_from([2, 4, 12, 32]))
    def let_time_pass(self, seconds):
        for _ in range(2):
            self.rig.now += seconds / 2
            self.send()

    @rule(seed=seeds)
    def lose_a_node(self, seed):
        """It falls silent with work that must be kept."""
        chance = self.chance(Random(seed), self.rare / 3)
        self.send(chance.node() | {"ttl": 5})
        self.send(chance.allocate() | {"lost_after": "never"})
        self.let_time_pass(12)

    @rule()
    def restart(self):
        self.rig.reload()
        self.send()

    def send(self, *events):
        """Events go one by one, since a batch does not show the cell that each placement met."""
        for event in events or [None]:
            for each in self.as_judged(event):
                self.step(each)

    def as_judged(self, event):
        """The events to send for one. No work fails, and none is arranged greedily.

        docs/placement.md says which gangs are, and those may wait although they could be placed.
        """
        if event is None or event["type"] not in ("allocate", "exited"):
            return [event]
        if event["type"] == "exited":
            return [event | {"ok": True}]
        if self.is_arranged_greedily(event):
            event = event | {"gang": False}
        # The oracle does not know which instances an update has reached, and so where `same` is.
        bodies = event, self.oracle.bodies.get(event["id"], {})
        is_tied = any(each.get("same") for each in bodies)
        return [{"type": "release", "id": event["id"]}, event] if is_tied else [event]

    def is_arranged_greedily(self, body):
        return is_relative(body)

    def step(self, event):
        oracle, before = self.oracle, self.totals()
        published = self.rig.send(*[event] if event else [])
        if event and not any(each["type"] == "rejected" for each in published):
            oracle.sent(event)
        oracle.down = {name for name, node in self.rig.cell.nodes.items() if node.down}
        self.check_pinned(published)
        oracle.callers = self.services.unchanged_callers(published)
        self.follow_all(published)
        oracle.callers = self.services.callers()
        self.rig.check()
        assert oracle.live.keys() == self.rig.cell.allocations.keys()
        for key, (total, limit) in self.totals().items():
            self.check_total(key, total, limit, before)
        for request in self.rig.cell.requests.values():
            self.check_request(request)
        self.services.check(event, published)

    def follow_all(self, published):
        for event in published:
            self.follow(event)

    def check_total(self, key, total, limit, before):
        assert total <= limit or total <= before.get(key, (0, 0))[0], key

    def check_pinned(self, published):
        """Work that must never be lost is not ended on a down node for the scheduler's own ends."""
        for event in published:
            if event.get("reason") in (
                "preempted",
                "reclaimed",
                "replaced",
                "gang_broken",
                "rebalanced",
            ):
                placed = self.oracle.live.get(event["allocation"])
                assert not (placed and self.oracle.is_pinned(placed)), event

    def follow(self, event):
        self.seq += 1
        assert event["seq"] == self.seq
        live = self.oracle.live
        if event["type"] == "released":
            self.ended.add(live.pop(event["allocation"])["allocation"])
        elif event["type"] == "resolved":
            assert event["allocation"] in live
        elif event["type"] == "placed":
            assert event["allocation"] not in self.ended
            if event["allocation"] not in live:
                self.check_new(event)
            live[event["allocation"]] = event
            instances = Counter((a["request"], a["index"]) for a in live.values())
            assert max(instances.values()) == 1

    def check_new(self, placed):
        body = self.oracle.body_of(placed["request"])
        assert self.oracle.failures(body, placed["node"], self.live) == set()
        for asks, grants in (("resources", "grants"), ("pools", "pools")):
            granted = {name: size_of(grant) for name, grant in placed[grants].items()}
            assert granted == {name: total_of(ask) for name, ask in body.get(asks, {}).items()}

    def totals(self):
        """Every sum with its limit."""
        oracle, found = self.oracle, {}
        for allocation in self.live:
            offers = oracle.nodes.get(allocation["node"], {}).get("resources", {})
            stocks = [(allocation["node"], name, offers.get(name)) for name in allocation["grants"]]
            stocks += [
                (None, n, oracle.pools.get(n, {}).get("resource")) for n in allocation["pools"]
            ]
            for node, name, offer in stocks:
                grants, offer = oracle.grants(self.live, name, node), offer or {"kind": "gone"}
                capacity = 10**9 if offer["kind"] == "ratio" else offer.get("capacity", 0)
                found[node, name] = sum(size_of(g) for g in grants if "items" not in g), capacity
                for item, share in shares_held(grants).items():
                    assert share <= 1
                    found[node, name, item] = share, int(item in items_of(offer))
        for tenant in {allocation["tenant"] for allocation in self.live}:
            for name, used in oracle.usage(tenant, self.live).items():
                found["tenant", tenant, name] = used, oracle.limits(tenant).get(name, 10**9)
        return found

    def check_request(self, request):
        if request.service:
            return
        body, spec = self.oracle.bodies[request.id], request.body.spec
        assert (request.since is not None) == bool(request.unplaced)
        pinned = {a["index"] for a in self.own(request) if self.oracle.is_pinned(a)}
        if spec.gang:
            if (request.pending or request.unsettled) and not pinned:
                others = [a for a in self.live if a["request"] != request.id]
                size = len(request.allocations) + len(request.pending)
                assert not self.oracle.fits(body, others, size)
            return
        for index in chain(*map(request.instances.in_state, (OUTDATED, MIGRATING))):
            others = [a for a in self.live if (a["request"], a["index"]) != (request.id, index)]
            assert index in pinned or not self.oracle.fits(body, others)
        if request.pending:
            assert not self.oracle.fits(body, self.live)
            self.check_no_victims_would_do(body)
            self.check_reason(request, body)

    def own(self, request):
        return [a for a in self.live if a["request"] == request.id]

    def check_no_victims_would_do(self, body):
        def is_safe(allocation):
            other = self.oracle.body_of(allocation["request"])
            is_lower = other.get("priority", 0) < body.get("priority", 0)
            gang = [a for a in self.live if other.get("gang") and a["request"] == other["id"]]
            is_pinned = any(map(self.oracle.is_pinned, [allocation, *gang]))
            return is_pinned or not (is_lower and other.get("preemptible", True))

        if body.get("preempt", True):
            assert not self.oracle.fits(body, list(filter(is_safe, self.live)))

    def explain(self, request):
        return explain(Transaction(self.rig.cell), Pipeline(self.rig.cell), request)

    def waits_for_its_quota(self, body):
        return not self.oracle.within_quota(body, self.live)

    def targets_of(self, body):
        """What it has to be near stays where it is in an empty cell, but holds nothing."""
        names = [need["to"].get("request") for need in body.get("network", [])]
        nothing = {"grants": {}, "pools": {}, "reserved": [], "tenant": None}
        return [each | nothing for each in self.live if each["request"] in names]

    def check_reason(self, request, body):
        oracle, reason = self.oracle, self.explain(request)
        rows = Counter(tuple(sorted(oracle.failures(body, n, self.live))) for n in oracle.nodes)
        assert {tuple(row.filters): row.nodes for row in reason.blocked} == rows
        minimal = {row for row in rows if row and not any(set(other) < set(row) for other in rows)}
        assert {tuple(fix.relax) for fix in reason.fixes} == minimal
        assert [len(fix.relax) for fix in reason.fixes] == sorted(map(len, minimal))
        cause = "no_fit" if oracle.nodes else "no_nodes"
        cause = cause if oracle.within_pools(body, self.live) else "pool"
        assert reason.cause == ("quota" if self.waits_for_its_quota(body) else cause)
        callers, oracle.callers = oracle.callers, {}
        assert reason.possible == oracle.fits(body, self.targets_of(body))
        oracle.callers = callers
        for fix in reason.fixes:
            if all(n.startswith("resource:") for n in fix.relax):
                changed = body | {"resources": suggested(body["resources"], fix.suggest)}
                # A smaller ask may be past a limit on that node, unless it is sure to `fit`.
                judge = oracle.failures if fix.fit else partial(Oracle.failures, oracle)
                assert any(not judge(changed, node, self.live) for node in oracle.nodes)


def suggested(asks, suggest):
    changed = dict(asks)
    for name, value in ((key.removeprefix("resource:"), v) for key, v in suggest.items()):
        has_where = isinstance(asks[name], dict) and "where" in asks[name]
        changed[name] = asks[name] | {"count": value} if has_where else value
    return changed


@pytest.mark.parametrize("steps", [12, 60])
def test_the_engine_agrees_with_the_oracle(redis_server, steps):
    budget = settings(stateful_step_count=steps, max_examples=settings().max_examples * 6 // steps)
    run_state_machine_as_test(lambda: CellMachine(redis_server.url), settings=budget)


class ServiceMachine(CellMachine):
    chance = ServiceChance


def test_services_agree_with_the_oracle(redis_server):
    budget = settings(stateful_step_count=30, max_examples=settings().max_examples // 6)
    run_state_machine_as_test(lambda: ServiceMachine(redis_server.url), settings=budget)
