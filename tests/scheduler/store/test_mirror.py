"""A mirror that is given each commit has the cell that a restore would give, and can lead it."""

from random import Random

import msgspec
import pytest
from hypothesis import settings

from scheduler.engine.engine import Engine
from scheduler.model.options import EngineOptions
from scheduler.policy import order
from scheduler.store.journal import join_record
from scheduler.store.mirror import Mirror
from scheduler.store.restore import restore_to_read
from tests.reference import determinism
from tests.support import chance
from tests.support.cell import allocate, node
from tests.support.rig import Rig
from tests.support.state import picture, validate


class MirroredRig(Rig):
    """Compares its mirror with the store after some steps, so that a patch spans several."""

    def __init__(self, options=None, random=None, odds=1):
        self.random, self.odds = random or Random(0), odds
        self.mirror, self.records = Mirror(keeps_history=True), []
        self.mirror.cell()
        super().__init__(options)

    def commit(self, commit):
        keys, plan = commit.pack()
        outcome = msgspec.msgpack.encode((keys, self.memory.apply(commit)))
        self.records.append((commit.batch, join_record(plan, outcome)))
        self.mirror.add_commit(*self.records[-1])
        if self.random.random() < self.odds:
            self.compare()

    def compare(self):
        patched, restored = self.mirror.cell(), restore_to_read(self.snapshot())[0]
        validate(patched)
        found, expected = picture(patched), picture(restored)
        for part in expected:
            assert found[part] == expected[part], part
        assert _in_order(patched) == _in_order(restored)


class SuccessorRig(MirroredRig):
    """After some steps, a standby that has followed all commits takes over."""

    def step(self, inputs):
        published = super().step(inputs)
        if (published or inputs) and self.random.random() < 0.2:
            before, self.engine = self.engine, None
            self.engine = Engine(self.mirror.cell_to_lead(), self.now, self.options)
            determinism.carry_liveness(before, self.engine)
            self.mirror = Mirror(keeps_history=False)
            for record in self.records:
                self.mirror.add_commit(*record)
            self.mirror.cell()
        return published

    def send(self, *events):
        return super().send(*events) + super().send()


def _in_order(cell):
    queue = [(each.id, each.rank, each.parked) for each in order.waiting(cell)]
    times = [each.at for each in cell.closed.values()]
    return queue, times, list(cell.history.outcomes), cell.strategy, cell.max_grace


def play(seed, odds):
    random = Random(seed)
    order = random.choice(["arrival", "shortest"])
    options = EngineOptions(hold_after=random.choice([0, 5]), max_grace=10, queue_order=order)
    rig, kind = MirroredRig(options, random, odds), determinism.KINDS[seed % 5]
    kind = chance.with_alternatives(kind) if seed % 3 == 2 else kind
    kind = chance.with_handovers(kind) if seed % 4 == 3 else kind
    maker = kind(Random(seed), random.choice([0.3, 1]), rig.now)
    rig.send(*map(maker.node, chance.NODES[:3]), maker.rule(), maker.rule(), maker.rule())
    for _ in range(50):
        maker.now, roll = rig.now, random.random()
        if roll < 0.2:
            rig.now += maker.pick([1, 4, 12, 700])
            rig.send()
        elif roll < 0.45:
            rig.send(maker.allocate(maker.pick("abcdefgh")) | maker.some(0.15, wait=[6, 20]))
        else:
            rig.send(maker.event(sorted(rig.cell.allocations)))
    rig.compare()


@pytest.mark.parametrize("odds", [1, 0.1])
@pytest.mark.parametrize("seed", range(settings().max_examples // 2))
def test_it_equals_a_restored_cell(seed, odds):
    play(seed, odds)


@pytest.mark.parametrize("seed", range(settings().max_examples // 4))
def test_a_standby_makes_the_decisions_of_the_leader_that_it_replaces(seed, monkeypatch):
    monkeypatch.setattr(determinism, "ReloadingRig", lambda o, r, _: SuccessorRig(o, r, odds=0))

    determinism.play(seed)


def test_two_tenants_may_swap_places_between_two_looks():
    rig = MirroredRig(odds=0)
    rig.send(
        node(), {"type": "quota", "tenant": "a", "parent": "b"}, allocate("x") | {"tenant": "a"}
    )
    rig.compare()

    rig.send({"type": "quota", "tenant": "a"}, {"type": "quota", "tenant": "b", "parent": "a"})

    rig.compare()
    assert rig.mirror.cell().tree.parent("b") == "a"


def test_what_has_not_changed_is_not_loaded_again():
    rig = MirroredRig()
    rig.send(node(cpu=4), allocate("array", cpu=1) | {"count": 10})
    first, *others = rig.mirror.cell().requests["array"].placed()

    rig.send({"type": "exited", "allocation": first.id})

    assert rig.mirror.cell().requests["array"].placed()[:3] == others
