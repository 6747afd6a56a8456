"""A resource rule added by the recipe in CONTRIBUTING.md binds every kind of search."""

import pytest

from scheduler.events.quantities import ONE
from scheduler.resources.allocator import meet
from scheduler.resources.amounts import AmountState
from scheduler.resources.items import ItemState
from scheduler.specs.claims import Claim, Grant
from scheduler.specs.offers import parse_offer
from tests.support.cell import allocate, node
from tests.support.rig import Rig


@pytest.fixture
def rig(monkeypatch):
    """A node with 8 cpu, of which a rule keeps 2 in reserve, and the rest are held."""
    room = AmountState.room
    monkeypatch.setattr(AmountState, "room", lambda self, claim: room(self, claim) - 2 * ONE)
    rig = Rig()
    rig.send(node(cpu=8), allocate("low", cpu=1) | {"count": 6})
    return rig


@pytest.mark.parametrize(
    "event",
    [
        allocate("new", cpu=1),
        allocate("new", cpu=1) | {"gang": True, "count": 2},
        allocate("low", cpu=2) | {"count": 6},
    ],
    ids=["plain", "gang", "update"],
)
def test_the_reserve_is_not_given_out(rig, event):
    assert [each["type"] for each in rig.send(event)] == ["pending"]


def test_the_reserve_is_not_called_free(rig):
    (pending,) = rig.send(allocate("new", cpu=1))

    assert "asked 1, most free 0" in pending["message"]


@pytest.mark.parametrize(("capacity", "victims"), [(8, 3), (7, 4), (5, 6)])
def test_preemption_evicts_enough_to_leave_the_reserve(rig, capacity, victims):
    rig.send(node(cpu=capacity))

    published = rig.send(allocate("high", cpu=3) | {"priority": 1})

    assert [each["type"] for each in published] == [*["released"] * victims, "placed", "pending"]


class EvenClaim(Claim, frozen=True):
    """A claim with a setting of its own."""

    only_even: bool = False

    @property
    def takes_any_items(self):
        return False


def test_a_claims_setting_binds_the_items_that_an_update_adds(monkeypatch):
    unnamed_free = ItemState.unnamed_free
    monkeypatch.setattr(
        ItemState,
        "unnamed_free",
        lambda self, claim: (
            unnamed_free(self, claim) & (0b0101 if getattr(claim, "only_even", False) else -1)
        ),
    )
    gpus = ItemState("gpu", parse_offer("gpu", ["g0", "g1", "g2", "g3"], "gpu"))
    old = Grant.of_items("gpu", "dynamic", ("g0",))
    two, three = (EvenClaim("gpu", count * ONE, only_even=True) for count in (2, 3))

    assert meet(gpus, two, old).items == ("g0", "g2")
    assert meet(gpus, three, old) is None
    assert gpus.nearest(three).amount == 2 * ONE
