"""A tenant's use over time, and pages of what ended."""

from allot.views.trend import Trend
from allot.views.types.tenants import Series
from tests.support.cell import allocate, node
from tests.support.rig import Rig


class Stored:
    """The two reads that an archive makes, of a rig's store."""

    def __init__(self, rig):
        self._hashes = rig.memory.hashes

    async def field(self, key, name):
        value = self._hashes[key].get(name)
        return value.encode() if isinstance(value, str) else value

    async def fields(self, key, names):
        return [await self.field(key, name) for name in names]


def job(name, **resources):
    return allocate(name, **resources) | {"tenant": "ml"}


def release(name):
    return {"type": "release", "id": name}


def ten_minutes():
    """One GPU throughout, and two and a half more from 95 s to 195 s."""
    rig, gpus = Rig(), {"kind": "dynamic", "shareable": True, "items": list("abcde")}
    rig.send(node(gpu=gpus), {"type": "quota", "tenant": "ml", "guaranteed": {"gpu": 2}})
    rig.send(job("long", gpu=1), allocate("others", gpu=1))
    rig.now += 95
    rig.send(job("pair", gpu=2), job("half", gpu=0.5))
    rig.now += 100
    rig.send(release("pair"), release("half"), release("others"))
    rig.now += 405
    return rig


async def test_use_rises_and_falls_with_the_work():
    rig = ten_minutes()

    view = await Trend(rig.cell, "ml", 600, rig.now).view(Stored(rig))

    assert view.known_from is None
    assert view.resources["gpu"] == Series(
        used=[1] * 9 + [3.5] * 11 + [1] * 40,
        borrowed=[0] * 9 + [1.5] * 11 + [0] * 40,
        guaranteed=2,
    )


async def test_a_departments_use_includes_its_teams():
    rig = ten_minutes()
    rig.send({"type": "quota", "tenant": "ml", "parent": "science", "update": True})

    view = await Trend(rig.cell, "science", 600, rig.now).view(Stored(rig))

    assert view.resources["gpu"].used == [1] * 9 + [3.5] * 11 + [1] * 40


async def test_a_trend_says_where_its_bound_cut_it(monkeypatch):
    monkeypatch.setattr("allot.views.trend.MOST_READ", 1)
    rig = ten_minutes()

    view = await Trend(rig.cell, "ml", 600, rig.now).view(Stored(rig))

    assert view.since < view.known_from < view.until
