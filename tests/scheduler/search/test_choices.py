"""The choice of victims and of nodes, against brute force."""

from itertools import combinations
from math import inf
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allot.files.traces import read_nodes, read_pods
from allot.simulation import runs
from allot.simulation.simulator import Simulator
from benchmarks.traces import generate
from scheduler.events.outbound import Placed, Released
from scheduler.model.cache import LruCache
from scheduler.model.cell import Cell
from scheduler.model.options import EngineOptions
from scheduler.search import finalists
from scheduler.search.planner import Planner
from scheduler.search.score_cache import ScoreCache
from scheduler.search.selector import ONLY_FIT
from tests.support.cell import allocate, node

sizes = st.tuples(st.integers(1, 4), st.integers(1, 4))


@settings(max_examples=3 * settings().max_examples)
@given(
    st.lists(st.tuples(sizes, st.integers(0, 3)), min_size=4, max_size=14),
    st.tuples(st.integers(1, 8), st.integers(1, 8)),
)
def test_victims_are_the_lowest_then_the_fewest(holders, wanted):
    simulator = Simulator(Cell(), 1.0)
    simulator.send(node(f"n{i}", a=8, b=8) for i in range(2))
    requests = [
        allocate(str(i), a=a, b=b) | {"priority": p, "preempt": False}
        for i, ((a, b), p) in enumerate(holders)
    ]
    homes = {int(e.request): e.node for e in simulator.send(requests) if isinstance(e, Placed)}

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

    published = simulator.send([allocate("h", a=wanted[0], b=wanted[1]) | {"priority": 3}])

    assert any(isinstance(e, Placed) and e.request == "h" for e in published) == bool(options)
    assert cost([int(e.request) for e in published if isinstance(e, Released)]) == min(
        options, default=(-1, 0)
    )


@pytest.mark.parametrize(("strategy", "best"), [("pack", max), ("spread", min)])
def test_cached_scores_stay_right_through_churn(strategy, best):
    chance, simulator = Random(0), Simulator(Cell(), 1.0)
    capacity = {f"n{i}": chance.choice([8, 12, 20]) for i in range(60)}
    simulator.send(node(name, cpu=size) for name, size in capacity.items())
    used, running = dict.fromkeys(capacity, 0), {}
    for number in range(1500):
        while sum(map(len, running.values())) > 120:
            for home, size in running.pop(name := chance.choice(list(running))):
                used[home] -= size
            simulator.send([{"type": "release", "id": name}])
        size, count = chance.choices([1, 2, 3, 5], [50, 10, 2, 1])[0], chance.choice([1, 1, 1, 6])
        request = allocate(f"r{number}", cpu=size) | {"strategy": strategy, "count": count}

        published = simulator.send([request])

        assert [each.index for each in published] == list(range(count))
        for placed in published:
            fullness = {n: used[n] / capacity[n] for n in used if used[n] + size <= capacity[n]}
            assert fullness[placed.node] == best(fullness.values())
            used[placed.node] += size
        running[request["id"]] = [(each.node, size) for each in published]


@pytest.mark.parametrize("strategy", ["pack", "spread"])
@pytest.mark.parametrize("seed", range(3))
def test_caches_and_runs_choose_what_a_search_from_nothing_would(strategy, seed, monkeypatch):
    chance = Random(seed)
    gpu = {"kind": "dynamic", "shareable": True, "items": ["g0", "g1", "g2"]}
    offers = [{"cpu": 8}, {"cpu": 13, "gpu": gpu}, {"cpu": {"kind": "ratio"}}, {"cpu": 9, "gpu": 4}]
    nodes = [node(f"n{i}", **chance.choice(offers[: 2 + i % 3])) for i in range(70)]
    steps = [[each | {"site": f"s{chance.randrange(30)}"} for each in nodes]]
    steps.append([{"type": "quota", "tenant": "ml", "limits": {"cpu": 25}}])
    steps.append([{"type": "pool", "name": "seat", "resource": 33}])
    sites = [{"site": f"s{i}"} for i in range(30)]
    steps.append([{"type": "links", "from": at, "to": [at | {"rtt_ms": 1}]} for at in sites])
    for number in range(150):
        asks = {"cpu": chance.choice([0, 0.5, 1, 3]), "gpu": chance.choice([0, 0, 0.3, 1, 2])}
        steps.append([allocate(f"r{number}", **asks) | {"count": chance.choice([1, 1, 2, 20])}])
        if chance.random() < 0.3:
            near = {"to": {"site": f"s{chance.randrange(30)}"}, "max_rtt_ms": 5}
            steps[-1][0]["network"] = [near]
        if chance.random() < 0.3:
            far = {
                "label": "node.site",
                "op": "==",
                "value": f"s{chance.randrange(30)}",
                "weight": 1,
            }
            extras = [{"tenant": "ml"}, {"pools": {"seat": 1}}, {"prefer": [far]}]
            steps[-1][0] |= chance.choice(extras)
        if chance.random() < 0.3:
            other = chance.choice([("release", "r"), ("cordon", "n"), ("uncordon", "n")])
            steps.append([{"type": other[0], "id": f"{other[1]}{chance.randrange(70)}"}])

    def placements():
        simulator = Simulator(Cell(), 1.0, EngineOptions(strategy))
        placed = [e for events in steps for e in simulator.send(events) if isinstance(e, Placed)]
        return placed, [each.ranked_by for each in simulator.engine.cell.allocations.values()]

    quick = placements()
    monkeypatch.setattr(Planner, "_run_length", lambda *_: 1)
    monkeypatch.setattr(LruCache, "get", lambda *_: None)

    assert len(quick[0]) > 300
    assert set(quick[1]) > {strategy, ONLY_FIT}
    assert quick == placements()


def test_tight_strands_less_than_pack_whatever_the_resource_is_called(tmp_path):
    nodes, pods = generate(tmp_path)
    events = read_nodes(nodes)[:150] + read_pods(pods)[:1000]
    for event in events:
        event["resources"] = {
            name.replace("gpu", "lathe"): v for name, v in event["resources"].items()
        }
    load = runs.at_load(events, "lathe", 1.3, 0)

    tight, pack = (runs.run(load, EngineOptions(name)) for name in ("tight", "pack"))
    assert tight.used["lathe"] > pack.used["lathe"]


def test_tight_matches_amounts_to_the_nodes_that_suit_them():
    chance = Random(0)
    events = [node(f"n{i}", a=(32, 8)[i % 2], b=(8, 32)[i % 2]) for i in range(40)]
    events += [
        allocate(f"r{i}", **chance.choice([{"a": 4, "b": 1}, {"a": 1, "b": 4}])) for i in range(320)
    ]

    tight, pack = (runs.run(events, EngineOptions(name)) for name in ("tight", "pack"))
    assert tight.placed > 1.5 * pack.placed


@pytest.mark.parametrize("strategy", ["pack", "spread", "tight"])
def test_a_repeated_choice_is_the_one_that_a_search_would_make(strategy, monkeypatch):
    chance, events = Random(0), []
    for i in range(150):
        labels = chance.choice([{}, {"rack": "a"}, {"rack": "b", "disk": "nvme"}, {"disk": "nvme"}])
        if i % 40 < 3:
            events.append(node(f"n{chance.randrange(16)}", cpu=12) | {"labels": labels})
        elif i % 9 == 0:
            events.append({"type": "release", "id": f"r{chance.randrange(i)}"})
        else:
            weight = 30 if i // 20 % 2 else -30
            prefer = [{"label": "disk", "op": "==", "value": "nvme", "weight": weight}]
            more = {"prefer": prefer, "spread": [{"label": "rack"}], "priority": i // 50}
            more["count"] = chance.choice([1, 1, 1, 2])
            events.append(allocate(f"r{i}", cpu=chance.choice([1] * 9 + [2])) | more)

    def decide():
        simulator = Simulator(Cell(), 1.0, EngineOptions(strategy))
        return [simulator.send([each]) for each in events]

    repeating = decide()
    monkeypatch.setattr(ScoreCache, "recall", lambda *_: None)
    assert repeating == decide()


@pytest.mark.parametrize("strategy", ["pack", "spread", "tight"])
def test_a_choice_among_finalists_is_the_one_among_all_nodes(strategy, monkeypatch):
    chance = Random(0)

    def some_node(number):
        labels = {"zone": chance.choice("ab"), "rack": chance.choice("xy"), "disk": "nvme"}
        labels = {name: value for name, value in labels.items() if chance.random() < 0.8}
        return node(f"n{number}", cpu=chance.choice([3, 4, 6])) | {"labels": labels}

    events = [*map(some_node, range(30))]
    for i in range(300):
        if i % 50 == 49:
            events.append(some_node(chance.randrange(32)))
        elif i % 4 == 3:
            events.append({"type": "release", "id": f"r{chance.randrange(i)}"})
        else:
            more = {"group": chance.choice("gh"), "spread": [{"label": "zone"}, {"label": "rack"}]}
            more["prefer"] = [{"label": "disk", "op": "==", "value": "nvme", "weight": 30}]
            events.append(allocate(f"r{i}", cpu=1) | more | {"priority": i // 100})

    def decide(series):
        monkeypatch.setattr(finalists, "_WORTHWHILE_SERIES", series)
        simulator = Simulator(cell := Cell(), 1.0, EngineOptions(strategy))
        published = [simulator.send([each]) for each in events]
        return published, {each.id: each.ranked_by for each in cell.allocations.values()}

    assert decide(0) == decide(inf)
