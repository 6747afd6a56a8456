"""`prefer_same` against brute force."""

from itertools import combinations
from random import Random

import pytest

from tests.support.cell import allocate, node
from tests.support.rig import Rig

LABELS = ["rack", "block", "zone"]


def cell_of(rooms):
    """`rooms` has the cpu of each node, by its zone, block, rack and number."""
    rig = Rig()
    for place, cpu in rooms.items():
        labels = {label: str(place[: 3 - i]) for i, label in enumerate(LABELS)}
        rig.send(node(str(place), cpu=cpu) | {"labels": labels})
    return rig


def spans(places, levels):
    """How many values of each label, the widest first."""
    return [len({each[: 3 - i] for each in places}) for i in reversed(range(levels))]


def placed_on(rig, rooms, event):
    names = [each["node"] for each in rig.send(event) if each["type"] == "placed"]
    return [place for name in names for place in rooms if str(place) == name]


@pytest.mark.parametrize("seed", range(120))
def test_it_spans_as_few_values_as_brute_force(seed):
    random = Random(seed)
    places = [(*[random.randrange(n) for n in (2, 2, 3)], i) for i in range(9)]
    rooms = {place: random.randint(1, 4) for place in places}
    count, levels = random.randint(1, sum(rooms.values())), random.randint(1, 3)
    event = allocate("train", cpu=1) | {"count": count, "prefer_same": LABELS[:levels]}

    found = placed_on(cell_of(rooms), rooms, event | {"gang": seed % 2 == 0})

    sets = [each for size in range(1, 10) for each in combinations(places, size)]
    enough = [each for each in sets if sum(map(rooms.get, each)) >= count]
    assert len(found) == count
    assert spans(found, levels) == min(spans(each, levels) for each in enough)


def test_of_equal_choices_it_takes_the_fullest():
    rooms = {(0, 0, 0, 0): 8, (0, 0, 1, 0): 3, (0, 0, 2, 0): 5, (0, 1, 0, 0): 5}
    event = allocate("train", cpu=1) | {"count": 4, "gang": True, "prefer_same": LABELS[:2]}

    assert set(placed_on(cell_of(rooms), rooms, event)) == {(0, 1, 0, 0)}


def test_it_causes_no_eviction_and_no_wait():
    rooms = {(0, 0, 0, 0): 2, (0, 0, 1, 0): 1}
    rig = cell_of(rooms)
    rig.send(
        allocate("low", cpu=1)
        | {"constraints": [{"label": "rack", "op": "==", "value": "(0, 0, 0)"}]}
    )
    rig.send(node("bare", cpu=1))

    event = {"count": 3, "gang": True, "priority": 1, "prefer_same": ["rack"]}
    published = rig.send(allocate("train", cpu=1) | event)

    assert [each["type"] for each in published] == ["placed"] * 3


def test_a_booking_takes_one_rack():
    rig = cell_of({(0, 0, 0, 0): 1, (0, 0, 1, 0): 1, (0, 0, 1, 1): 1, (0, 0, 2, 0): 1})
    event = {"count": 2, "prefer_same": ["rack"], "start_at": "2026-01-05T11:00:00Z", "run_for": 60}

    booked = rig.send(allocate("train", cpu=1) | event)

    assert {each["node"] for each in booked} == {"(0, 0, 1, 0)", "(0, 0, 1, 1)"}
