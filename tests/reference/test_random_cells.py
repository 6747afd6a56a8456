import pytest

from scheduler.model import cover
from scheduler.policy import demand, eviction
from tests.reference.random_cells import RandomCell
from tests.support.checker import Violation

CELLS = 100  # In each part.


@pytest.mark.parametrize("part", range(8))
def test_evictions_follow_the_rule_and_stop(part):
    cells = [RandomCell(seed).play() for seed in range(part * CELLS, (part + 1) * CELLS)]

    assert sum(each.evictions for each in cells) > 0


@pytest.mark.parametrize("seed", [1530, 9573, 10950, 12948, 22983, 8284, 15631])
def test_a_reclaim_under_a_scoped_guarantee_places_work_within_that_scope(seed):
    assert RandomCell(seed).play().evictions > 0


def test_a_waiter_is_tried_again_once_work_that_stranded_too_much_is_covered():
    assert RandomCell(34580).play().evictions > 0


def evict_covered_work_of_its_own_tenant(self, allocation, may_evict=eviction.Evictor.may_evict):
    self.cover, self.covers_above = self.tenant, (None,)
    return may_evict(self, allocation)


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (eviction.Evictor, "may_evict", evict_covered_work_of_its_own_tenant),
        (eviction.Evictor, "_may_reclaim", lambda self, _: self.reclaims),
        (demand.Demand, "searches_for_victims", lambda self, _: [self]),
        (cover, "level_of", lambda requirements: (requirements.preemptible, 0)),
        (cover, "_fits", lambda amounts, left: all(each > 0 for each in left)),
        (eviction, "_covers_above", lambda _, own: () if own is None else (None,)),
        (cover.Cover, "_add_below", lambda *_: None),
        (demand, "kinds_of_nodes", lambda *_: []),
    ],
    ids=[
        "borrowed work evicts covered work",
        "a tenant reclaims from its own higher priority",
        "a reclaim leaves its tenant above the guarantee",
        "a guarantee ignores priority",
        "a guarantee covers a part of an instance",
        "nothing is reclaimed from a parent's guarantee",
        "a parent's guarantee leaves out what its children cover",
        "a scoped guarantee is of no use to a request for any node",
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)

    with pytest.raises(Violation):  # noqa: PT012
        for seed in range(8 * CELLS):
            RandomCell(seed).play()
