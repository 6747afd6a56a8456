"""A quick share of the histories that `make histories` plays."""

from collections import Counter
from random import Random

import pytest

from tests.reference import determinism, histories, training
from tests.support.cell import allocate, node
from tests.support.rig import START, Rig


@pytest.mark.parametrize("first", [30, 100, 170])
def test_the_engine_does_what_the_reference_does(first):
    seen = sum(map(histories.play, range(first, first + 70)), Counter())

    assert all(seen[each] for each in ("placed", "evicting", "preempted", "reclaimed", "held"))
    assert all(seen[each] for each in ("share", "moved", "booked", "resolved", "retry", "resized"))
    assert seen["handover"]


def test_the_engine_chooses_among_alternatives_as_the_reference_does():
    assert sum(histories.play(seed)["later alternative"] for seed in range(240, 275)) > 20


def test_the_engine_follows_the_reference_on_trees_and_with_scoped_guarantees():
    assert sum(histories.play(seed)["reclaimed"] for seed in range(395, 430)) > 10


def test_the_engine_follows_the_reference_with_users_policy_and_suspended_requests():
    first = determinism.WITH_TEAMS + 440
    seen = sum(map(histories.play, range(first, first + 50)), Counter())

    assert all(seen[each] for each in ("placed", "rejected", "suspended", "reclaimed", "held"))


def test_the_engine_follows_the_reference_with_commands_and_prefer_same():
    seeds = range(training.WITH_TRAINING, training.WITH_TRAINING + 25)

    assert sum(histories.play(seed)["placed"] for seed in seeds) > 200


@pytest.mark.parametrize("seed", [100_454, 100_460, 100_641, 100_699, 100_703, 100_780])
def test_the_engine_follows_the_reference_through_rollouts(seed):
    assert histories.play(seed)["placed"]


@pytest.mark.parametrize("seed", [4428, 34053])
def test_an_array_that_awaits_victims_reclaims_more_once_its_guarantee_has_room(seed):
    assert histories.play(seed)["evicting"]


@pytest.mark.parametrize(
    ("rule", "seeds"),
    [
        ("an evictor that must wait leaves a promise its start", [5074, 6069, 6574]),
        ("a drained service awaits its handover", [6289, 6509, 7639, 7959]),
        ("work with notice frees nothing more of a guarantee", [4087, 6848]),
        ("awaited room counts as placed, and can be evicted once it is", [5989, 6769, 7858]),
        ("a gang makes one decision in a turn, at the rank of its next start", [5134, 5295, 7374]),
        ("a booking gets all that strands little enough", [7402, 7406, 7900]),
        ("no later work takes what is promised or in line", [515, 1512]),
        ("a booking takes any part of its room that can be had", [4268, 5597]),
        ("a service ends one drained instance in a turn", [8019]),
        ("a gang holds what it can have of a node", [8204, 8349]),
        ("an update or a move passes holds by the shares before it", [8363, 8531, 9178]),
        ("victims that make a reclaim let it wait for work with notice", [8237]),
        ("an evictor takes the best node beside its stopping victims", [8589]),
        ("a reclaim is tried again once there is less to shed", [6270]),
        ("a request holds no node that is set aside for it", [9016]),
        ("a request holds the last node that is left, though it has failed there", [9627]),
        ("an evictor waits for any work with notice before it evicts", [9881, 10969, 11281]),
        ("an array's next instance may rank lower than its last", [9946]),
        ("a promise stands although more comes to be stranded", [10118, 10183]),
        ("an update or a move is judged by when it would end", [10748, 10773]),
        ("an eviction for a booking in line is a decision of its own", [10975]),
        ("a service and its callers start instances in the order of the queue", [12212]),
        ("a rollout that begins to await room hands callers over in its next turn", [100_339]),
        ("an evictor within a limit frees an item that is not kept for others", [200_041]),
        ("an item that is freed twice in a row is given once", [1949]),
        ("a lowered limit takes only the booked instances that exceed it", [101_860, 102_612]),
        ("a promise counts on no work that could come to be covered", [102_385]),
        ("a booking's covered instance takes the node that would strand most", [101_822]),
        ("an evictor that is late for a booking waits for longer notice", [200_392]),
        ("a waiter may shed lower work that was placed while it slept", [4504]),
        ("the latest booking is borrowed, wherever in its window the guarantee is full", [103_697]),
        ("a rollout goes on once a place is free for a successor", [202_141]),
        ("a gang that needs a node on which it has failed evicts nobody for that", [104_913]),
        ("work that has notice no longer waits for its update", [105_203]),
        (
            "an update takes the lowest index that can go, and a timer comes first",
            [203_130, 104_623],
        ),
        ("an earlier successor counts again once a later one has ended", [203_779]),
        ("a longer run keeps its items", [203_940]),
        ("a gang stays in the zone to which a booking has sent its first member", [204_606]),
        ("a booking passes another tenant's lower booking that is in line", [109_176]),
        ("a hold counts against the guarantee that its tenant shares with a child", [208_692]),
        ("a promise that moves earlier still leaves time for notice", [110_179]),
        ("a request gets its hold once less is stranded", [209_984]),
        ("a booking may have the guarantee that its parent's work will have left", [210_903]),
        ("a hold goes by what the request's own instances really take", [12379, 12970]),
    ],
)
def test_the_engine_follows_the_reference_in_rare_cases(rule, seeds):
    assert all(histories.play(seed)["placed"] for seed in seeds), rule


def test_a_booking_beside_a_promise_gets_its_window_when_work_with_no_limit_ends():
    assert histories.play(5903)["booked"]


def test_each_share_of_an_array_awaits_an_item_that_is_not_kept_for_the_others():
    rig, gpus = Rig(), {"kind": "dynamic", "shareable": True, "items": ["g0", "g1"]}
    rig.send(node(gpu=gpus), allocate("old", gpu=1) | {"count": 2, "run_for": 11, "grace": 3})
    rig.now += 9
    rig.send()

    rig.send(allocate("new", gpu=0.5) | {"count": 3, "priority": 1})

    assert len(rig.cell.timelines.held[rig.cell.requests["new"]]) == 3


@pytest.mark.parametrize("seed", [*range(60), *range(100_000, 100_015), 993, 1021, 1136, 1233])
def test_no_budget_and_no_reload_changes_a_decision(seed):
    determinism.play(seed)


@pytest.mark.parametrize("seed", range(3))
def test_a_gang_at_the_head_of_the_queue_starts_within_a_day_among_jobs_with_no_limit(seed):
    rig, random, ends, sent = Rig(), Random(seed), {}, 0

    def note(published):
        for each in published:
            if each["type"] == "placed":
                ends[each["allocation"]] = rig.now + random.uniform(1, 8) * 3600

    note(rig.send(*[node(f"n{i}", cpu=8) for i in range(16)]))
    note(rig.send(*[allocate(f"first{i}", cpu=2) for i in range(64)]))
    note(rig.send(allocate("gang", cpu=8) | {"count": 8, "gang": True}))
    while not rig.cell.requests["gang"].allocations:
        assert rig.now < START + 24 * 3600
        while len(rig.cell.requests) < 75:
            note(rig.send(allocate(f"later{(sent := sent + 1)}", cpu=2)))
        first = min(ends, key=ends.get)
        rig.now = min(ends[first], rig.now + 300)
        if ends[first] <= rig.now:
            del ends[first]
            note(rig.send({"type": "exited", "allocation": first}))
        note(rig.send())
