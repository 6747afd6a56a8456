"""The same history gives the same decisions at any work budget, and with a reload at any step.

    python -m tests.reference.determinism FIRST COUNT

The histories have every feature, so they also cover what the reference scheduler does not know.
"""

import sys
from random import Random

from scheduler.model.options import EngineOptions
from scheduler.model.timers import Timer
from tests.support import chance
from tests.support.rig import Rig

WITH_TEAMS = 100_000  # The first seed that has users, policy and suspended requests.
LIVENESS = (
    Timer.NODE_TTL,
    Timer.LINK_TTL,
    Timer.REQUEST_TTL,
    Timer.LOST_AFTER,
    Timer.CLEANUP,
    Timer.HOLDER_TTL,
)
KINDS = (
    chance.Chance,
    chance.FairChance,
    chance.ServiceChance,
    chance.DeviceChance,
    chance.JobChance,
)


class ReloadingRig(Rig):
    """After any step, a new leader may take over from the store."""

    def __init__(self, options, random, odds):
        self.random, self.odds = random, odds
        super().__init__(options)

    def step(self, inputs):
        published = super().step(inputs)
        if (published or inputs) and self.random.random() < self.odds:
            before = self.engine
            self.reload()
            carry_liveness(before, self.engine)
        return published

    def send(self, *events):
        # A new leader has work left as it starts, which comes before any more input.
        return super().send(*events) + super().send()


def carry_liveness(old, new):
    """Copies the deadlines of the timers that wait to hear from a client, such as a `ttl`.

    A new leader restarts those timers, which would make the two rigs differ.
    """
    timers = new._ctx.timers
    for (kind, subject), (deadline, since) in old._ctx.timers._running.items():
        if kind in LIVENESS and timers.is_running(kind, subject):
            timers._start((kind, subject), deadline, since)


def decisions(rig, events):
    published = rig.send(*events)
    kept = rig.cell.timelines.holds | rig.cell.timelines.held | rig.cell.timelines.booked
    # A `pending` is an explanation, and when it is published depends on the budget.
    told = [each | {"seq": 0} for each in published if each["type"] != "pending"]
    return told, {
        waiter.id: [(k.purpose, k.node.id, k.count, k.start, k.is_sure) for k in reservations]
        for waiter, reservations in kept.items()
    }


def play(seed, length=50):
    random = Random(seed)
    settings = {
        "hold_after": random.choice([0, 5]),
        "hold_for": random.choice([20, 3600]),
        "max_grace": 10,
        "strategy": random.choice(["pack", "pack", "tight"]),
        "queue_order": random.choice(["arrival", "arrival", "shortest"]),
    }
    first = Rig(EngineOptions(**settings))
    small = EngineOptions(work_per_step=random.choice([1, 20]), **settings)
    rigs = [first, ReloadingRig(small, random, random.choice([0, 0.1, 0.5]))]
    kind, rare = KINDS[seed % len(KINDS)], random.choice([0, 0.3, 1])
    if seed % 3 == 2:
        kind = chance.with_alternatives(kind)
    if seed % 4 == 3:
        kind = chance.with_handovers(kind)
    if seed >= WITH_TEAMS:
        kind = chance.with_teams(kind)
    if seed >= WITH_TEAMS and seed % 2:
        kind = chance.with_maintenance(kind)
    maker = kind(Random(seed), rare, first.now)
    inputs = [*map(maker.node, chance.NODES[:3]), maker.rule(), maker.rule(), maker.rule()]
    for number in range(length):
        compare(rigs, inputs, (seed, number))
        maker.now, roll = first.now, maker.random.random()
        if roll < 0.25:
            let_pass(rigs, maker.pick([1, 4, 12] * 8 + [300]), (seed, number))
            inputs = []
        elif roll < 0.5:
            inputs = [maker.allocate(maker.pick("abcdefghijkl")) | maker.some(0.15, wait=[6, 20])]
        else:
            inputs = [maker.event(sorted(first.cell.allocations))]


def let_pass(rigs, seconds, where):
    end = rigs[0].now + seconds
    while rigs[0].now < end:
        now = min(max(min(each.engine.next_due for each in rigs), rigs[0].now + 0.25), end)
        for each in rigs:
            each.now = now
        compare(rigs, [], where)


def compare(rigs, events, where):
    expected, found = (decisions(each, events) for each in rigs)
    assert found == expected, (where, events, expected, found)


if __name__ == "__main__":
    start, count = map(int, sys.argv[1:3])
    failed = []
    for each in range(start, start + count):
        try:
            play(each)
        except AssertionError:
            failed.append(each)
    print(f"{count:,} histories, {len(failed)} differed {failed or ''}")
    sys.exit(bool(failed))
