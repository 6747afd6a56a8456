"""Work is bounded and shared out. It is counted in lines of Python run, and never timed."""

from collections import Counter
from contextlib import nullcontext

import pytest

from benchmarks import cost_cases, stall_cases
from benchmarks.stalls import Stepped
from scheduler.model.options import EngineOptions
from tests.support import slow_steps
from tests.support.cell import allocate, node
from tests.support.rig import Rig, inputs_of

SMALL_STEPS = EngineOptions(work_per_step=20, instances_per_step=20)


def lines_run(stall, counts_onset=False):
    """Those of the onset with the first repeat, and the median of some repeats."""
    lines, repeats = slow_steps.Lines(), []
    stepped = Stepped(lines)
    stepped.send(stall.setup)
    with lines.counting() if counts_onset else nullcontext():
        onset = sum(stepped.send(stall.onset))
    with lines.counting():
        for number in range(5):
            stepped.now += 2
            repeats.append(sum(stepped.send(stall.repeat(number, stepped.allocations))))
    return onset + repeats[0], sorted(repeats)[2]


@pytest.mark.parametrize("case", stall_cases.CASES, ids=lambda case: case.__name__)
def test_a_repeat_costs_no_more_in_a_larger_cell(case):
    assert lines_run(case(0.1))[1] <= 3 * lines_run(case(0.02))[1]


@pytest.mark.parametrize("case", cost_cases.CASES, ids=lambda case: case.__name__)
def test_an_onset_costs_in_proportion_to_its_size_and_a_repeat_does_not(case):
    scale = 0.005 if "sizes" in case.__name__ else 0.05
    onset, repeat = lines_run(case(scale), counts_onset=True)
    large_onset, large_repeat = lines_run(case(4 * scale), counts_onset=True)

    assert large_onset <= 1.5 * 4 * onset
    assert large_repeat <= 3 * repeat


def test_a_placement_costs_in_proportion_to_the_bookings_of_other_resources():
    def placing(scale):
        case = cost_cases.bookings_on_one_node(scale)
        return lines_run(case._replace(repeat=lambda n, _: [allocate(f"new{n}", cpu=1)]))[1]

    assert placing(0.4) <= 4 * placing(0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_search_over_random_mixes_finds_no_slow_step(seed):
    assert slow_steps.search(seed) == []


def steps(rig, *batches):
    """What each step publishes, when the batches come one to a step."""
    published = [rig.step(inputs_of(batch)) for batch in batches]
    while rig.engine.has_work:
        published.append(rig.step([]))
    rig.check()
    return published


def step_of(published, kind, request):
    return next(
        number
        for number, events in enumerate(published)
        if any((each["type"], each.get("request")) == (kind, request) for each in events)
    )


def running(rig):
    return Counter(each.request.id for each in rig.cell.allocations.values())


def test_a_higher_priority_goes_between_the_turns_of_long_work():
    rig = Rig(SMALL_STEPS)
    rig.send(*(node(f"n{i}", cpu=4, gpu=2) for i in range(100)))
    rig.send(allocate("low", gpu=1) | {"count": 200})
    long = allocate("long", gpu=1) | {"count": 200, "priority": 1}

    published = steps(rig, [long], [], [allocate("new", cpu=1) | {"priority": 2}])

    assert step_of(published, "placed", "new") == 2 < len(published) - 5
    assert running(rig)["long"] == 200


def test_input_waits_while_many_arrivals_have_had_no_turn():
    rig = Rig(SMALL_STEPS)
    rig.step(inputs_of([allocate(f"w{i}", cpu=i + 1) for i in range(200)]))
    rig.step([])
    assert not rig.engine.wants_input

    rig.send()
    rig.step([])
    assert rig.engine.wants_input


@pytest.mark.parametrize(
    ("setting", "asks"),
    [
        (node("n", cpu=100), {"resources": {"cpu": 1}}),
        ({"type": "quota", "tenant": "default", "limits": {}, "max_instances": 100}, {}),
        ({"type": "pool", "name": "seat", "resource": 100}, {"pools": {"seat": 1}}),
    ],
    ids=["room", "quota", "pool"],
)
def test_no_later_request_takes_what_those_ahead_need(setting, asks):
    rig = Rig(SMALL_STEPS)
    rig.send(node("other"), setting)

    published = steps(rig, [allocate("long") | asks | {"count": 100}], [allocate("new") | asks])

    assert running(rig) == {"long": 100}
    assert step_of(published, "pending", "new")


def test_the_queue_keeps_its_order_when_many_are_woken_at_once():
    rig = Rig(SMALL_STEPS)
    rig.send(*(allocate(f"w{i}", cpu=1, memory=f"{i + 1}MiB") for i in range(100)))

    steps(rig, [node(cpu=99, memory="1TiB")], [allocate("new", cpu=1)])

    assert running(rig).keys() == {f"w{i}" for i in range(99)}


def test_a_gangs_search_outlives_changes_to_its_victims(monkeypatch):
    monkeypatch.setattr("scheduler.search.budget.TURN", 20)
    rig = Rig(SMALL_STEPS)
    rig.send(*(node(f"n{i}", cpu=2) for i in range(60)))
    rig.send(*(allocate(f"low{i}", cpu=1) for i in range(120)))
    gang = allocate("gang", cpu=2) | {"gang": True, "count": 40, "priority": 1}
    gone = [{"type": "release", "id": "low119"}, {"type": "remove_node", "id": "n58"}]
    kept = [allocate(f"low{i}", cpu=1) | {"preemptible": False} for i in range(110, 116)]

    published = steps(rig, [gang], *[[]] * 8, gone, [], kept)

    evicted = {e["request"] for events in published for e in events if e.get("by") == "gang"}
    assert step_of(published, "placed", "gang") > 11
    assert (running(rig)["gang"], len(evicted)) == (40, 79)  # The release has freed room for one.
    assert not evicted & {each["id"] for each in kept}


BIG = allocate("big", cpu=1) | {"count": 100}


@pytest.mark.parametrize("restart_after", [None, 1, 3])
@pytest.mark.parametrize(
    ("event", "answers"),
    [
        ({"type": "release", "id": "big"}, {"released": 100, "closed": 1}),
        (BIG | {"count": 10}, {"released": 90, "placed": 10}),
        (BIG | {"token": "again"}, {"placed": 100}),
        ({"type": "sync", "id": "n1"}, {"listed": 100}),
    ],
    ids=["release", "scale-down", "repeat", "sync"],
)
def test_a_large_answer_is_spread_over_steps_and_outlives_a_restart(event, answers, restart_after):
    rig = Rig(SMALL_STEPS)
    rig.send(node(cpu=100), BIG)

    published = [rig.step(inputs_of([event]))]
    while rig.engine.has_work:
        if len(published) == restart_after:
            rig.check()
            rig.reload()
        published.append(rig.step([]))

    flat = [[a for e in events for a in e.get("allocations", [e])] for events in published]
    kinds = {
        (each.get("type") if "seq" in each else "listed", each.get("index"))
        for f in flat
        for each in f
    }
    assert max(map(len, flat)) <= 21
    assert Counter(kind for kind, _ in kinds) == answers
    assert sum(each.get("type") == "released" for f in flat for each in f) == answers.get(
        "released", 0
    )
    rig.check()


def test_an_id_that_is_sent_again_while_it_closes_is_closed_first():
    rig = Rig(SMALL_STEPS)
    rig.send(node(cpu=100), BIG)

    published = steps(rig, [{"type": "release", "id": "big"}], [BIG | {"count": 1}])

    kinds = [each["type"] for events in published for each in events]
    assert kinds == ["released"] * 100 + ["closed", "placed"]


def test_nobody_is_evicted_for_room_that_a_release_is_about_to_free():
    rig = Rig(SMALL_STEPS)
    rig.send(node(cpu=110), allocate("low", cpu=10), BIG | {"priority": 5})
    low = rig.cell.requests["low"].allocations[0]

    steps(rig, [{"type": "release", "id": "big"}, allocate("new", cpu=30) | {"priority": 1}])

    assert rig.cell.requests["low"].allocations[0] is low
    assert running(rig) == {"low": 1, "new": 1}


def test_pending_follows_the_placed_that_are_repeated_over_steps():
    rig = Rig(SMALL_STEPS)
    rig.send(node(cpu=90), BIG)
    rig.wait(2)

    published = rig.send(BIG | {"token": "again"})

    assert [each["type"] for each in published] == ["placed"] * 90 + ["pending"]


def test_the_pages_of_assigned_end_before_anything_on_them_does():
    rig = Rig(SMALL_STEPS)
    rig.send(node(cpu=100), BIG)

    published = steps(
        rig, [{"type": "sync", "id": "n1"}], [{"type": "exited", "allocation": "a-1"}]
    )

    *pages, released = [each for events in published for each in events]
    assert [(each["page"], each["last"]) for each in pages] == [(0, False), (1, True)]
    assert (sum(len(each["allocations"]) for each in pages), released["index"]) == (100, 0)


def test_timers_that_are_due_together_are_spread_over_steps():
    rig = Rig()
    rig.send(node(), *(allocate(f"r{i}") | {"ttl": 5} for i in range(1500)))
    rig.now += 6

    published = steps(rig, [])

    assert [len(events) for events in published] == [2000, 1000]


def test_a_service_whose_successors_fit_nowhere_comes_to_rest():
    rig = Rig(EngineOptions(work_per_step=3))
    service = {"type": "service", "name": "s", "callers_per_instance": 1, "replace_on_change": True}
    rig.send(node(cpu=4), service | {"allocation": {"resources": {"cpu": 1}}})
    rig.send(allocate("low", cpu=1))
    rig.send(*({"type": "resolve", "id": name, "service": "s"} for name in ("a", "b")))

    published = rig.send(service | {"allocation": {"resources": {"cpu": 9}, "priority": 1}})

    assert {each["type"] for each in published} <= {"pending"}
    assert not rig.engine.has_work


def test_an_eviction_costs_no_more_when_many_earlier_ones_await_their_victims():
    lines = slow_steps.Lines()
    stepped = Stepped(lines)
    stepped.send([node(f"n{i}", cpu=2) for i in range(150)])
    stepped.send([allocate(f"low{i}", cpu=1) | {"grace": 3600} for i in range(300)])

    def cost_of_the_last(names):
        for name in names:
            stepped.now += 0.01  # So that no two victims leave at the same time.
            with lines.counting() if name == names[-1] else nullcontext():
                costs = stepped.send([allocate(f"high{name}", cpu=1) | {"priority": 1}])
        return sum(costs)

    few = cost_of_the_last(range(20))
    assert cost_of_the_last(range(20, 200)) <= 1.5 * few
