"""The choice of victims and of nodes, against brute force."""

from itertools import combinations
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allot.files.traces import read_nodes, read_pods
from allot.simulation import runs
from allot.simulation.bench import Bench
from benchmarks.traces import generate
from scheduler.events.outbound import Placed, Released
from scheduler.model.cell import Cell
from tests.support.cell import allocate, node

sizes = st.tuples(st.integers(1, 4), st.integers(1, 4))


@settings(max_examples=3 * settings().max_examples)
@given(
    st.lists(st.tuples(sizes, st.integers(0, 3)), min_size=4, max_size=14),
    st.tuples(st.integers(1, 8), st.integers(1, 8)),
)
def test_victims_are_the_lowest_then_the_fewest(holders, wanted):
    bench = Bench(Cell(), 1.0)
    bench.send(node(f"n{i}", a=8, b=8) for i in range(2))
    requests = [
        allocate(str(i), a=a, b=b) | {"priority": p, "preempt": False}
        for i, ((a, b), p) in enumerate(holders)
    ]
    homes = {int(e.request): e.node for e in bench.send(requests) if isinstance(e, Placed)}

    def cost(victims):
        return max((holders[i][1] for i in victims), default=-1), len(victims)

    def suffice(home, victims):
        staying = [holders[i][0] for i in homes if homes[i] == home and i not in victims]
        return all(sum(size[r] for size in staying) + wanted[r] <= 8 for r in (0, 1))

    options = [
        cost(victims)
        for home in ("n0", "n1")
        for lower in [[i for i in homes if homes[i] == home and holders[i][1] < 3]]
        for number in range(len(lower) + 1)
        for victims in combinations(lower, number)
        if suffice(home, victims)
    ]

    published = bench.send([allocate("h", a=wanted[0], b=wanted[1]) | {"priority": 3}])

    assert any(isinstance(e, Placed) and e.request == "h" for e in published) == bool(options)
    assert cost([int(e.request) for e in published if isinstance(e, Released)]) == min(
        options, default=(-1, 0)
    )


@pytest.mark.parametrize(("strategy", "best"), [("pack", max), ("spread", min)])
def test_cached_scores_stay_right_through_churn(strategy, best):
    chance, bench = Random(0), Bench(Cell(), 1.0)
    capacity = {f"n{i}": chance.choice([8, 12, 20]) for i in range(60)}
    bench.send(node(name, cpu=size) for name, size in capacity.items())
    used, running = dict.fromkeys(capacity, 0), {}
    for number in range(1500):
        if len(running) > 120:
            home, size = running.pop(name := chance.choice(list(running)))
            used[home] -= size
            bench.send([{"type": "release", "id": name}])
        size = chance.choices([1, 2, 3, 5], [50, 10, 2, 1])[0]
        fullness = {n: used[n] / capacity[n] for n in used if used[n] + size <= capacity[n]}

        (placed,) = bench.send([allocate(f"r{number}", cpu=size) | {"strategy": strategy}])

        assert fullness[placed.node] == best(fullness.values())
        used[placed.node] += size
        running[placed.request] = (placed.node, size)


def test_tight_strands_less_than_pack_whatever_the_resource_is_called(tmp_path):
    nodes, pods = generate(tmp_path)
    events = read_nodes(nodes)[:150] + read_pods(pods)[:1000]
    for event in events:
        event["resources"] = {
            name.replace("gpu", "lathe"): v for name, v in event["resources"].items()
        }
    load = runs.at_load(events, "lathe", 1.3, 0)

    assert runs.run(load, "tight").used["lathe"] > runs.run(load, "pack").used["lathe"]


def test_tight_matches_amounts_to_the_nodes_that_suit_them():
    chance = Random(0)
    events = [node(f"n{i}", a=(32, 8)[i % 2], b=(8, 32)[i % 2]) for i in range(40)]
    events += [
        allocate(f"r{i}", **chance.choice([{"a": 4, "b": 1}, {"a": 1, "b": 4}])) for i in range(320)
    ]

    assert runs.run(events, "tight").placed > 1.5 * runs.run(events, "pack").placed
