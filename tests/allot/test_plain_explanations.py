"""The sentence that leads `why`, and what it says of the commonest waits and mistakes."""

import pytest

from tests.allot.test_forecasts import explained, rig_with
from tests.support.cell import allocate, node

CELL = [node(f"cpu-{i}", cpu=32) for i in range(4)] + [
    node(f"gpu-{i}", cpu=16, gpu=list("0123")) | {"labels": {"model": model}}
    for i, model in enumerate(("H100", "A100", "A100", "A100"))
]
BUSY = [allocate(f"busy-{i}", gpu=4) | {"tenant": "vision"} for i in range(4)]


def constrained(label, value):
    return allocate("train", gpu=1) | {
        "constraints": [{"label": label, "op": "==", "value": value}]
    }


def test_a_wait_for_busy_gpus_says_who_has_them_and_until_when():
    limited = [each | {"run_for": "1h"} for each in BUSY]

    view, text = explained(rig_with(*CELL, *limited, allocate("train", gpu=4)), "train")

    assert view.waiting.summary == (
        "train waits for a node with 4 free gpu, and the room is in use by busy-0 (tenant vision); "
        "it should start at 2026-01-05T11:00:00Z; only waiting or a higher priority will help."
    )
    assert text.startswith("train waits for a node with 4 free gpu")
    assert "4 other nodes have no gpu. Only waiting or a higher" in view.waiting.message


def test_why_names_prefer_same_and_on_time_limit():
    terms = {"run_for": "1h", "on_time_limit": "requeue", "prefer_same": ["rack", "zone"]}
    rig = rig_with(*CELL, allocate("train", gpu=1) | terms, allocate("plain", gpu=1))

    _, text = explained(rig, "train")

    assert "  at its time limit an instance waits again, which counts as a retry" in text
    assert "  it prefers nodes with the same rack, or else the same zone" in text
    assert "As a job" not in explained(rig, "plain")[1]


def test_work_with_no_limit_gives_no_time():
    view, _ = explained(rig_with(*CELL, *BUSY, allocate("train", gpu=1)), "train")

    assert "its start cannot be foreseen, as that work has no time limit" in view.waiting.summary


def test_a_gang_counts_the_nodes_that_it_needs():
    gang = allocate("train", gpu=4) | {"count": 4, "gang": True}

    summary = explained(rig_with(*CELL, BUSY[0], gang), "train")[0].waiting.summary

    assert "the gang needs 4 nodes with 4 free gpu, and only 3 have the room" in summary
    assert summary.endswith("; to start sooner, ask for gpu 2.")


def test_a_quota_is_named():
    quota = {"type": "quota", "tenant": "vision", "limits": {"gpu": 4}}

    summary = explained(rig_with(*CELL, quota, *BUSY[:2]), "busy-1")[0].waiting.summary

    assert summary.startswith("busy-1 waits, because tenant vision is at its quota of gpu")
    assert "in use by busy-0" in summary


@pytest.mark.parametrize("running", [[], BUSY])
@pytest.mark.parametrize(
    ("request_", "words", "nearest"),
    [
        (
            allocate("train", gpu=8),
            "it asks for 8 gpu, and the largest node, gpu-0, has 4",
            "gpu-0",
        ),
        (allocate("train", gpus=1), 'no node offers gpus (did you mean "gpu"?)', "gpu-0"),
        (allocate("train", GPU=1), 'no node offers GPU (did you mean "gpu"?)', "gpu-0"),
        (constrained("model", "A10O"), 'model == A10O (did you mean "A100"?)', "gpu-1"),
        (constrained("model", "a100"), 'model == a100 (did you mean "A100"?)', "gpu-1"),
        (
            constrained("modle", "A100"),
            'no node has the label modle (did you mean "model"?)',
            "gpu-0",
        ),
    ],
)
def test_what_can_never_fit_is_told_what_there_is(running, request_, words, nearest):
    waiting = explained(rig_with(*CELL, *running, request_), "train")[0].waiting

    assert waiting.summary.startswith("train cannot start, because no node ")
    assert words in waiting.summary
    assert words in waiting.message
    assert waiting.nearest[0].node == nearest
    assert all(each.node.startswith("gpu-") for each in waiting.nearest)


def test_a_preempted_request_is_told_by_whom_while_it_waits_and_after():
    urgent = allocate("urgent", gpu=1) | {"priority": 5}
    rig = rig_with(node(gpu=1), allocate("train", gpu=1) | {"preemptible": True}, urgent)

    view, text = explained(rig, "train")
    assert (view.last_eviction.by, view.last_eviction.reason) == ("urgent", "preempted")
    assert text.splitlines()[1].startswith("It was preempted on n1 at ")

    rig.send({"type": "release", "id": "urgent"})
    assert " by urgent." in explained(rig, "train")[1]


def test_a_wait_for_another_request_is_said_once():
    rig = rig_with(*CELL, BUSY[0], allocate("train") | {"after": [{"request": "busy-0"}]})

    assert explained(rig, "train")[0].waiting.summary.startswith("train waits for busy-0 to ")
