"""Cells that share fairly, under events of every type, judged by the oracle."""

from itertools import combinations, groupby
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import rule, run_state_machine_as_test

from scheduler.events.outbound import Booked
from scheduler.model.options import EngineOptions
from scheduler.policy.shares import PRESENT, share
from tests.reference import eviction
from tests.reference.eviction import CELL
from tests.scheduler.engine.test_against_the_oracle import CellMachine, follows, is_skewed, seeds
from tests.scheduler.engine.test_over_time import History
from tests.support.chance import Chance, FairChance
from tests.support.fair_oracle import FairOracle, asked_by, tenant_of
from tests.support.rig import RedisRig, Rig
from tests.support.timekeeper import seconds

EVICTIONS = ("reclaimed", "preempted")
MOST_VICTIMS = 7  # Of which every subset is tried.


class FairMachine(CellMachine):
    chance = FairChance

    def start(self, random, work):
        half_life, self.min_run = random.choice([0, 40]), random.choice([0, 0, 6])
        self.oracle, self.clock, self.placed_at = FairOracle(half_life), self.rig.now, {}
        self.rig.options = EngineOptions(
            hold_after=random.choice([5, 10**6]),
            work_per_step=work,
            instances_per_step=work,
            half_life=half_life,
            min_run=self.min_run,
        )
        self.rig.reload()
        self.send(*map(FairChance(random).quota, FairChance.tenants[1:]))

    @rule(seed=seeds)
    def crowd(self, seed):
        """Plain requests of several tenants come at once."""
        chance = FairChance(Random(seed), 0)
        self.send(*map(chance.allocate, chance.random.sample("ghijkl", 3)))

    def send(self, *events):
        self.oracle.pass_time(self.rig.now - self.clock)
        self.clock = self.rig.now
        super().send(*events)
        self.oracle.pass_time(0)
        for tenant in FairChance.tenants if self.oracle.is_fair and self.clock % 1 == 0 else ():
            expected = self.oracle.share(tenant, self.live, PRESENT)
            assert share(self.rig.cell, tenant) == pytest.approx((float(expected),))

    def follow_all(self, published, may_judge, waited):
        live = dict(self.oracle.live)
        for by, events in groupby(published, lambda e: e.get("by")):
            victims = [live.pop(e["allocation"]) | e for e in events if self.note(e, live)]
            if by and may_judge:
                self.check_victims(by, victims, [*live.values(), *victims])
        super().follow_all(published, may_judge, waited)

    def note(self, event, live):
        """Follows what runs, and returns whether this ends some of it."""
        if event["type"] == "placed":
            live[event["allocation"]] = event
            self.placed_at.setdefault(event["allocation"], seconds(event["time"]))
        return event["type"] == "released"

    def is_old(self, allocation):
        return self.placed_at[allocation["allocation"]] + self.min_run <= self.rig.now

    def check_victims(self, by, victims, live):
        oracle, body = self.oracle, self.oracle.body_of(by)
        others = [a for a in live if not (body.get("gang") and a["request"] == by)]
        running = oracle.instances(others)
        evictor, gone = oracle.instance(body), {running.get(a["allocation"]) for a in victims}
        order = list(dict.fromkeys(running.values()))
        if any(a["request"] == by for a in live):  # An update leaves out what it replaces.
            order = [each for each in order if each.request != by or each in gone]
        assert eviction.may_evict(oracle.guarantees, order, evictor, gone), victims
        for victim in victims:
            its = oracle.body_of(victim["request"])
            gang = [a for a in live if its.get("gang") and a["request"] == its["id"]]
            if victim["reason"] == "preempted":
                assert its.get("priority", 0) < body.get("priority", 0)
            else:
                assert any(map(self.is_old, [victim, *gang]))

    def check_order(self, served, waited):
        oracle, live = self.oracle, self.live
        if not oracle.is_fair:
            super().check_order(served, waited)
            return

        def place(name):
            body = oracle.bodies[name]
            its_share = oracle.share(tenant_of(body), live, PRESENT)
            return not oracle.is_entitled(body, live), -body.get("priority", 0), round(its_share, 9)

        for name in waited if self.clock % 1 == 0 and not oracle.holds else ():
            body, request = oracle.bodies[name], self.rig.cell.requests[name]
            is_simple = not (
                is_skewed(body) or follows(body) or request.failures or request.is_gang
            )
            left = len(request.allocations) + len(request.pending) - len(self.own(request))
            is_ahead = (place(name), oracle.arrivals[name]) < (
                place(served),
                oracle.arrivals[served],
            )
            if is_simple and left and is_ahead and not oracle.bodies[served].get("gang"):
                assert not oracle.fits(body, live), (name, served)

    def totals(self):
        found, oracle = super().totals(), self.oracle
        for tenant, quota in oracle.quotas.items():
            own = [a for a in self.live if a["tenant"] == tenant]
            for number, scope in enumerate(quota.get("scoped_limits", ())):
                labels = str([oracle.nodes, oracle.pools, scope])  # A sum may grow with new ones.
                found[tenant, number, labels] = oracle.scoped(scope, own), scope["limit"]
        return found

    def check_total(self, key, total, limit, before):
        if key in before or not isinstance(key[1], int):
            super().check_total(key, total, limit, before)

    def check_request(self, request):
        self.oracle.is_doubtful = True
        super().check_request(request)
        self.oracle.is_doubtful = False

    def check_services(self, *step):
        self.oracle.is_doubtful = True
        super().check_services(*step)
        self.oracle.is_doubtful = False

    def check_gang(self, request, body):
        if not self.oracle.scopes(body):
            super().check_gang(request, body)
            if len(request.pending) == body.get("count", 1) and not request.failures:
                self.check_no_victims_would_do(body, len(request.pending))

    def check_no_victims_would_do(self, body, instances=1):
        """No request waits that a reclaim, or its priority, could place."""
        oracle, live = self.oracle, self.live
        if not body.get("preempt", True) or is_skewed(body) or follows(body):
            return
        if oracle.failing.get(body["id"]):
            return
        running, evictor = oracle.instances(live), oracle.instance(body)
        order, members = list(dict.fromkeys(running.values())), {}
        for each in live:
            members.setdefault(running[each["allocation"]], []).append(each)

        def may_go(victim):
            owned = members[victim]
            is_due = victim.priority < evictor.priority or any(map(self.is_old, owned))
            return victim.preemptible and is_due and not any(map(oracle.is_pinned, owned))

        cover = eviction.covers(oracle.guarantees, order)
        likely = [v for v in order if may_go(v) and cover[v] in (CELL, evictor.tenant)]
        found = []
        for size in range(len(victims := likely[:MOST_VICTIMS]), 0, -1):
            for chosen in map(set, combinations(victims, size)):
                is_new = not any(chosen < each for each in found)
                if is_new and eviction.may_evict(oracle.guarantees, order, evictor, chosen):
                    found.append(chosen)
                    gone = [each for victim in chosen for each in members[victim]]
                    left = [each for each in live if each not in gone]
                    assert not oracle.fits(body, left, instances), (body["id"], gone)

    def check_reason(self, request, body):
        oracle = self.oracle
        if not (oracle.scopes(body) or (oracle.is_fair and oracle.holds)):
            super().check_reason(request, body)
        message = self.explain(request).message(1)
        is_lent = any(oracle.guaranteed(t).keys() & asked_by(body).keys() for t in oracle.quotas)
        is_entitled = oracle.is_entitled(body, self.live)
        assert ("It is within its guarantee" in message) == is_entitled
        others = [a for a in self.live if not (body.get("gang") and a["request"] == body["id"])]
        is_borrowed = oracle.is_borrowed(body, others)
        assert ("It would be borrowing" in message) == (is_lent and is_borrowed)


def test_a_cell_that_shares_agrees_with_the_oracle(redis_server):
    budget = settings(stateful_step_count=25, max_examples=settings().max_examples // 4)
    run_state_machine_as_test(lambda: FairMachine(redis_server.url), settings=budget)


class FairHistory(History):
    def options(self):
        pick = self.random.choice
        return super().options() | {"half_life": pick([0, 40]), "min_run": pick([0, 0, 6])}

    def chance(self):
        return FairChance(self.random, self.rare, self.rig.now)

    def play(self, steps):
        self.send(*map(self.chance().quota, FairChance.tenants))
        super().play(steps)

    def may_pass(self, name, waiter):
        """Work within its guarantee passes any hold that is not."""
        quota = self.judge.quotas.get(tenant_of(self.judge.body_of(name)), {})
        return bool(quota.get("guaranteed")) or super().may_pass(name, waiter)

    def may_be_missed(self, event):
        """A share that falls below a holder's wakes nobody, and moves no promised hold."""
        timelines = self.rig.cell.timelines
        is_held = timelines.held if isinstance(event, Booked) else timelines.unsure
        return bool(is_held) or super().may_be_missed(event)

    def check_evictions_stop(self):
        """With no new input, they do once all limits and windows have passed."""
        self.wait(400)
        del self.log[:-1]
        self.wait(200)
        late = [each for _, _, published in self.log[1:] for each in published]
        assert not [each for each in late if each.get("reason") in EVICTIONS]


@settings(max_examples=settings().max_examples // 5)
@given(st.integers(0, 2**32))
def test_sharing_keeps_notices_and_bookings_and_its_evictions_stop(seed):
    history = FairHistory(Rig(), seed)
    history.play(60)
    history.check_evictions_stop()
    history.wind_down()


@settings(max_examples=settings().max_examples // 10)
@given(seeds)
def test_shares_decide_nothing_once_the_last_guarantee_and_weight_are_gone(seed):
    plain, once_fair = Rig(), Rig()
    once_fair.send(*map(FairChance(Random(seed)).quota, FairChance.tenants))
    # The same steps, since they set the pace at which reasons are reviewed.
    plain.send(*({"type": "quota", "tenant": t, "limits": {"cpu": 1}} for t in FairChance.tenants))
    for rig in (plain, once_fair):
        rig.send(*({"type": "remove_quota", "tenant": each} for each in FairChance.tenants))
    chance = Chance(Random(seed), now=plain.now)

    for _ in range(60):
        event = chance.event(plain.cell.allocations)
        plain.now = once_fair.now = plain.now + chance.pick([0, 0, 20])
        assert once_fair.send(event) == (published := plain.send(event))
        assert "borrow" not in str(published)


@pytest.mark.parametrize("seed", range(2))
def test_redis_allows_all_of_it(redis_server, seed):
    with RedisRig(redis_server.url) as rig:
        FairHistory(rig, seed).play(80)
