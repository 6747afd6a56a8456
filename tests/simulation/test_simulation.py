import os
import subprocess
import sys

import pytest

from scheduler.policy.reservations import ReservationScope
from tests.simulation.run import LOADS, Run
from tests.support.checker import Violation


@pytest.mark.parametrize("seed", range(len(LOADS) + 1))
def test_nothing_is_lost_or_doubled(seed):
    run = Run(seed).play()
    assert run.faults.total() > 0
    assert run.checker.outstanding(run.sent) == []


def test_promises_are_made_and_a_broken_one_is_caught(monkeypatch):
    assert Run(4).play().promises.count > 0
    monkeypatch.setattr(ReservationScope, "is_bound_by", lambda *_: False)

    with pytest.raises(Violation, match="later work has delayed"):  # noqa: PT012
        for seed in range(4, 60, len(LOADS)):
            Run(seed).play()


@pytest.mark.parametrize("seed", [14, 28], ids=["nodes that report", "nodes that do not"])
def test_drains_and_updates_keep_to_each_requests_terms(seed):
    assert Run(seed).play().load.one_at_a_time


def test_a_seed_replays_in_another_process():
    command = [sys.executable, "-m", "tests.simulation.run", "3"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "7"}, text=True)
    assert output.split()[-1] == Run(3).play().digest
