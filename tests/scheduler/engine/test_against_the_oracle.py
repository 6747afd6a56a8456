"""Events of every type, in any order, with the oracle's verdict after each step."""

import json
from collections import Counter
from itertools import chain
from random import Random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from scheduler.events.outbound import encode
from scheduler.explain.reasons import explain
from scheduler.model.instances import BACKOFF, MIGRATING, OUTDATED
from scheduler.model.options import EngineOptions
from scheduler.model.timeline import HOLD
from scheduler.model.transaction import Transaction
from scheduler.policy.pipeline import Pipeline
from tests.support.chance import NODES, REQUESTS, Chance, ServiceChance
from tests.support.oracle import Oracle, items_of, least_of, shares_held, size_of, total_of
from tests.support.rig import RedisRig
from tests.support.service_oracle import ServiceOracle

seeds = st.integers(0, 2**32)


class CellMachine(RuleBasedStateMachine):
    chance = Chance

    def __init__(self, url):
        super().__init__()
        self.rig, self.oracle = RedisRig(url, EngineOptions(hold_after=5)), Oracle()
        self.seq, self.ended, self.rare = 0, set(), 1
        self.service_arrival = None
        self.open, self.services = set(), ServiceOracle(self)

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
        self.rig.options = EngineOptions(hold_after=5, work_per_step=work, instances_per_step=work)
        self.rig.reload()

    @rule(seed=seeds)
    def send_one_by_one(self, seed):
        chance = self.chance(Random(seed), self.rare)
        for _ in range(4):
            self.send(chance.event(self.oracle.live))

    @rule(seed=seeds)
    def send_a_batch(self, seed):
        chance = self.chance(Random(seed), self.rare)
        self.send(*(chance.event(self.oracle.live) for _ in range(4)))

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

    @rule(seconds=st.sampled_from([1, 4, 12, 31]))
    def let_time_pass(self, seconds):
        for _ in range(2):
            self.rig.now += seconds / 2
            self.send()

    @rule(seed=seeds)
    def fail_a_node(self, seed):
        """It fails what it runs three times over, or falls silent with work that must be kept."""
        chance = self.chance(Random(seed), self.rare / 3)
        name = chance.pick(NODES)
        if chance.pick([True, False]):
            self.send(chance.node(name) | {"ttl": 5})
            self.send(chance.allocate() | {"lost_after": "never"})
            self.let_time_pass(12)
            return
        for _ in range(3):
            for each in [a for a in self.live if a["node"] == name][:1]:
                self.send({"type": "exited", "allocation": each["allocation"], "ok": False})
                self.let_time_pass(4)

    @rule()
    def restart(self):
        self.rig.reload()
        self.send()

    def send(self, *events):
        oracle, was_down = self.oracle, set(self.oracle.down)
        before, hold_before = self.totals(), self.holds()
        waited = {name for name, each in self.rig.cell.requests.items() if each.pending}
        published = self.rig.send(*events)
        rejected = {each["offset"] for each in published if each["type"] == "rejected"}
        for offset, event in enumerate(events):
            if offset not in rejected:
                oracle.sent(event)
        oracle.down = {name for name, node in self.rig.cell.nodes.items() if node.down}
        oracle.failing = {
            name: {node for node, times in each.failures.by_node.items() if times > 1}
            for name, each in self.rig.cell.requests.items()
            if each.failures
        }
        if len(events) <= 1 and was_down == oracle.down:
            self.check_pinned(published)
        self.note_arrivals(events, rejected, published)
        # A hold that came or went in between may not have bound a given placement.
        is_steady = (
            hold_before == self.holds()
            and not self.may_have_held(published)
            and not any(map(self.is_about_a_holder, events))
        )
        oracle.holds = self.holds() if is_steady else {}
        may_judge = len(events) <= 1 and was_down == oracle.down
        waited = {
            n for n in waited - {e.get("id") for e in events} if self.waits_whole(n, published)
        }
        waited = waited if is_steady else ()
        oracle.callers = self.services.unchanged_callers(published)
        self.follow_all(published, may_judge, waited)
        oracle.holds, oracle.callers = self.holds(), self.services.callers()
        self.rig.check()
        assert oracle.live.keys() == self.rig.cell.allocations.keys()
        for key, (total, limit) in self.totals().items():
            self.check_total(key, total, limit, before)
        for request in self.rig.cell.requests.values():
            self.check_request(request)
        self.check_services(events, published, may_judge)

    def check_services(self, *step):
        self.services.check(*step)

    def follow_all(self, published, may_judge, waited):
        turn = None
        for event in published:
            whose = event.get("by") or event.get("request")
            if may_judge and whose != turn and self.is_first_placement(event):
                self.check_order(event["request"], waited)
            turn = whose if event["type"] in ("placed", "released") else turn
            self.follow(event, may_judge)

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

    def holds(self):
        return {
            waiter.id: [as_placed(each, self.services) for each in kept for _ in range(each.count)]
            for waiter, kept in self.rig.cell.timelines.held.items()
        }

    def may_have_held(self, published):
        """Whether one that is ahead of a holder could have had a hold of its own in between."""
        placed = {each["request"] for each in published if each["type"] == "placed"}
        known = self.oracle.arrivals
        return any(known.get(one, 0) < known[other] for one in placed for other in self.holds())

    def is_about_a_holder(self, event):
        holds = self.holds()
        return holds and (event.get("id") in holds or "service" in event["type"])

    def note_arrivals(self, events, rejected, published):
        """An id keeps its place in the queue until it is closed."""
        oracle, cell = self.oracle, self.rig.cell
        if (owner := cell.requests.get("service:s")) and owner.arrival != self.service_arrival:
            self.service_arrival, oracle.arrivals[owner.id] = owner.arrival, next(oracle.clock)
        for offset, event in enumerate(events):
            if event["type"] == "release":
                oracle.arrivals.pop(event["id"], None)
            elif event["type"] in ("allocate", "resolve") and offset not in rejected:
                if event["id"] not in self.open:
                    oracle.arrivals.pop(event["id"], None)
                oracle.arrived(event["id"])
                self.open.add(event["id"])
        closed = {each["request"] for each in published if each["type"] == "closed"}
        self.open = {*cell.requests, *cell.resolves}
        if len(events) > 1 and closed & self.open:  # The batch hides when it was opened again.
            everyone = sorted(
                self.open & oracle.arrivals.keys(), key=lambda n: cell.waiter(n).arrival
            )
            oracle.arrivals = {name: next(oracle.clock) for name in everyone}

    def waits_whole(self, name, published):
        """Whether a request's next instance waited throughout, or until its first placement."""
        request = self.rig.cell.requests.get(name)
        ended = (
            e for e in published if e["type"] in ("released", "closed") and e["request"] == name
        )
        return request and not (request.revision or request.done or any(ended))

    def is_first_placement(self, event):
        is_new = event["type"] == "placed" and event["allocation"] not in self.oracle.live
        return is_new and not {"replaces", "service"} & event.keys()

    def check_order(self, served, waited):
        """None that is ahead of the request whose turn begins could have been placed instead."""
        oracle = self.oracle
        for name in waited:
            body, request = oracle.bodies[name], self.rig.cell.requests[name]
            running = len(self.own(request))
            is_simple = not (is_skewed(body) or follows(body))
            is_simple = is_simple and not request.failures
            left = len(request.allocations) + len(request.pending) - running
            is_simple = is_simple and not (needs_bandwidth(body) and self.oracle.services)
            if (
                oracle.is_ahead(name, served)
                and left
                and is_simple
                and not (request.is_gang and running)
            ):
                assert not oracle.fits(body, self.live, left if request.is_gang else 1), (
                    name,
                    served,
                )

    def follow(self, event, may_judge):
        self.seq += 1
        assert event["seq"] == self.seq
        live = self.oracle.live
        if event["type"] == "released":
            self.ended.add(live.pop(event["allocation"])["allocation"])
        elif event["type"] == "resolved":
            assert event["allocation"] in live
        elif event["type"] == "placed":
            assert event["allocation"] not in self.ended
            if event["allocation"] not in live and may_judge:
                self.check_new(event)
            live[event["allocation"]] = event
            instances = Counter((a["request"], a["index"]) for a in live.values())
            assert max(instances.values()) == 1

    def check_new(self, placed):
        body = self.oracle.body_of(placed["request"])
        holds = self.oracle.holds
        self.oracle.holds = {} if "service" in placed else holds  # Any resolve may have started it.
        failures = self.oracle.failures(body, placed["node"], self.live)
        self.oracle.holds = holds
        failures -= {"failing"} if "service" in placed else set()  # It depends on the caller.
        # A gang's members are judged in the order of planning, and an update's anchor moves.
        is_relative = body.get("gang") or "replaces" in placed or self.is_changing(body["id"])
        assert {f for f in failures if not (is_relative and f.startswith(RELATIVE))} == set()
        for asks, grants in (("resources", "grants"), ("pools", "pools")):
            granted = {name: size_of(grant) for name, grant in placed[grants].items()}
            assert granted == {name: total_of(ask) for name, ask in body.get(asks, {}).items()}

    def is_changing(self, name):
        return name in self.rig.cell.requests and self.rig.cell.requests[name].revision > 0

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
        if spec.gang and (pinned or request.instances.count(BACKOFF)):
            return
        if spec.gang and not self.is_changing(request.id) and request.attempt:
            was_resized = any(
                a.get("gang", {}).get("size") != spec.count for a in self.own(request)
            )
            assert not (request.allocations and request.pending) or was_resized
        if request.instances.count(OUTDATED) and body.get("same"):
            return
        if spec.gang:
            self.check_gang(request, body)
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

    def check_gang(self, request, body):
        if (request.pending or request.unsettled) and not is_skewed(body):
            others = [a for a in self.live if a["request"] != request.id]
            size = len(request.allocations) + len(request.pending)
            is_exact = not (follows(body) or self.oracle.failing.get(request.id))
            assert not is_exact or not self.oracle.fits(body, others, size)

    def check_no_victims_would_do(self, body):
        def is_safe(allocation):
            other = self.oracle.body_of(allocation["request"])
            is_lower = other.get("priority", 0) < body.get("priority", 0)
            gang = [a for a in self.live if other.get("gang") and a["request"] == other["id"]]
            is_pinned = any(map(self.oracle.is_pinned, [allocation, *gang]))
            return is_pinned or not (is_lower and other.get("preemptible", True))

        if body.get("preempt", True) and not is_skewed(body) and not follows(body):
            assert not self.oracle.fits(body, list(filter(is_safe, self.live)))

    def explain(self, request):
        return explain(Transaction(self.rig.cell), Pipeline(self.rig.cell), request)

    def waits_for_what_it_strands(self, body):
        """Whether that refuses all nodes that have room, or else all that ever could have."""
        oracle = self.oracle
        refused = {
            node
            for node in oracle.nodes
            if any(f.startswith("strands:") for f in oracle.failures(body, node, self.live))
        }
        for live in (
            (self.live, [a for a in self.live if a["request"] == body["id"]]) if refused else ()
        ):
            failures = {node: oracle.failures(body, node, live) for node in oracle.nodes}
            others = {n for n, fs in failures.items() if all(f.startswith("strands:") for f in fs)}
            if others and others <= refused:
                return True
        return False

    def check_reason(self, request, body):
        oracle, reason = self.oracle, self.explain(request)
        rows = Counter(tuple(sorted(oracle.failures(body, n, self.live))) for n in oracle.nodes)
        assert {tuple(row.filters): row.nodes for row in reason.blocked} == rows
        minimal = {row for row in rows if row and not any(set(other) < set(row) for other in rows)}
        assert {tuple(fix.relax) for fix in reason.fixes} == minimal
        assert [len(fix.relax) for fix in reason.fixes] == sorted(map(len, minimal))
        cause = "no_fit" if oracle.nodes else "no_nodes"
        cause = cause if oracle.within_pools(body, self.live) else "pool"
        cause = "quota" if self.waits_for_what_it_strands(body) else cause
        assert reason.cause == (cause if oracle.within_quota(body, self.live) else "quota")
        if not (follows(body) or oracle.failing.get(request.id)):
            kept, oracle.holds, oracle.callers = (oracle.holds, oracle.callers), {}, {}
            assert reason.possible == oracle.fits(body, [])
            oracle.holds, oracle.callers = kept
        for fix in reason.fixes:
            if all(n.startswith("resource:") for n in fix.relax) and not request.failures:
                changed = body | {"resources": suggested(body["resources"], fix.suggest)}
                assert any(not oracle.failures(changed, node, self.live) for node in oracle.nodes)


RELATIVE = ("failing", "same:", "spread:", "rtt:", "bandwidth:", "strands:")


def as_placed(kept, services):
    grants, pools = (
        {each.resource: json.loads(encode(each.published)) for each in part}
        for part in (kept.grants, kept.pools)
    )
    whose = {"request": kept.waiter.owner, "tenant": kept.tenant, "is_hold": kept.purpose is HOLD}
    where = {"node": None, "links": []}
    if kept.keeps_node:
        where = {"node": kept.node.id, "links": services.links_kept(kept)}
    return whose | where | {"grants": grants, "pools": pools}


def is_skewed(body):
    return any("max_skew" in level for level in body.get("spread", []))


def needs_bandwidth(body):
    return any(map(least_of, body.get("network", [])))


def follows(body):
    return any("request" in need["to"] for need in body.get("network", []))


def suggested(asks, suggest):
    changed = dict(asks)
    for name, value in ((key.removeprefix("resource:"), v) for key, v in suggest.items()):
        has_where = isinstance(asks[name], dict) and "where" in asks[name]
        changed[name] = asks[name] | {"count": value} if has_where else value
    return changed


@pytest.mark.parametrize("steps", [12, 60])
def test_the_engine_agrees_with_the_oracle(redis_server, steps):
    budget = settings(stateful_step_count=steps, max_examples=settings().max_examples * 12 // steps)
    run_state_machine_as_test(lambda: CellMachine(redis_server.url), settings=budget)


class ServiceMachine(CellMachine):
    chance = ServiceChance


def test_services_agree_with_the_oracle(redis_server):
    budget = settings(stateful_step_count=30, max_examples=settings().max_examples // 4)
    run_state_machine_as_test(lambda: ServiceMachine(redis_server.url), settings=budget)
