"""Cells that share fairly, under events of every type, judged by the oracle."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import rule, run_state_machine_as_test

from scheduler.model.accounts import Account
from scheduler.model.options import EngineOptions
from scheduler.policy.shares import PRESENT, share
from tests.scheduler.engine.test_against_the_oracle import NEVER, CellMachine, seeds
from tests.scheduler.engine.test_over_time import History
from tests.support.chance import Chance, FairChance
from tests.support.fair_oracle import FairOracle, asked_by
from tests.support.rig import RedisRig, Rig
from tests.support.timekeeper import seconds

EVICTIONS = ("reclaimed", "preempted")


class FairMachine(CellMachine):
    chance = FairChance

    def start(self, random, work):
        half_life, self.min_run = random.choice([0, 40]), random.choice([0, 0, 6])
        self.oracle, self.clock, self.placed_at = FairOracle(half_life), self.rig.now, {}
        self.rig.options = EngineOptions(
            hold_after=NEVER,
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

    def is_arranged_greedily(self, body):
        return super().is_arranged_greedily(body) or not body.get("preemptible", True)

    def step(self, event):
        self.oracle.pass_time(self.rig.now - self.clock)
        self.clock = self.rig.now
        super().step(event)
        self.oracle.pass_time(0)
        for tenant in FairChance.tenants if self.oracle.is_fair else ():
            expected = self.oracle.share(tenant, self.live, PRESENT)
            assert share(self.rig.cell, Account(tenant)) == pytest.approx((float(expected),) * 2)

    def follow(self, event):
        """Work younger than `min_run` is not reclaimed."""
        if event["type"] == "placed":
            self.placed_at.setdefault(event["allocation"], seconds(event["time"]))
        elif event.get("reason") == "reclaimed":
            assert self.is_old(event)
        super().follow(event)

    def is_old(self, allocation):
        return self.placed_at[allocation["allocation"]] + self.min_run <= self.rig.now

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

    def check_no_victims_would_do(self, body):
        """With guarantees, priority does not decide that. tests/reference has the rule."""
        if not self.oracle.guarantees:
            super().check_no_victims_would_do(body)

    def waits_for_its_quota(self, body):
        return (
            super().waits_for_its_quota(body)
            or self.oracle.waits_for_a_scope(body, self.live)
            or self.waits_for_what_it_strands(body)
        )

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
        oracle = self.oracle
        super().check_reason(request, body)
        message = self.explain(request).message(1)
        is_lent = any(oracle.guaranteed(t).keys() & asked_by(body).keys() for t in oracle.quotas)
        is_entitled = oracle.is_entitled(body, self.live)
        assert ("It is within its guarantee" in message) == is_entitled
        others = [a for a in self.live if not (body.get("gang") and a["request"] == body["id"])]
        is_borrowed = oracle.is_borrowed(body, others)
        assert ("It would be borrowing" in message) == (is_lent and is_borrowed)


def test_a_cell_that_shares_agrees_with_the_oracle(redis_server):
    budget = settings(stateful_step_count=25, max_examples=settings().max_examples // 6)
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
