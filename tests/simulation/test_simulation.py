import asyncio
import os
import subprocess
import sys

import pytest
from msgspec import json
from msgspec.structs import replace

from allot.server.commit_log.writer import LogWriter
from consumers.broker import DataLoss, ignore_failure
from producers.relay import Relay
from scheduler.policy.reservations import ReservationScope
from scheduler.resources.amounts import AmountState
from scheduler.store.errors import Unreadable
from scheduler.store.version import Version
from tests.simulation.run import LOADS, Run
from tests.simulation.servers import Redis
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


def forget_all_on_release(self, grant, times=1, take=AmountState.take):
    self.used = 0 if times < 0 else self.used
    take(self, grant, max(times, 0))


def trust_any_owner(self, _):
    return int(self.hashes["meta"].get("batch", 0))


async def log_afterwards(self, commits, version, add=LogWriter.add_commits):
    self.task = asyncio.create_task(add(self, commits, version))
    self.task.add_done_callback(ignore_failure)


async def trust_any_offset(self, frame, value):
    return await self._topic.append(json.encode(replace(frame, offset=self.next_offset)), value)


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (AmountState, "take", forget_all_on_release),
        (Redis, "_fence", trust_any_owner),
        (LogWriter, "add_commits", log_afterwards),
        (LogWriter, "_send", trust_any_offset),
        (Version, "includes", lambda self, logged: self.batch >= logged.batch - 1),
        (Relay, "add", lambda self, batch, add=Relay.add: batch.number % 40 and add(self, batch)),
    ],
    ids=[
        "wrong totals",
        "no fencing in Redis",
        "publishing before logging",
        "no fencing in the log",
        "a lost commit is overlooked",
        "a dropped batch",
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises((Violation, DataLoss, Unreadable)):  # noqa: PT012
        for seed in range(60):
            run = Run(seed)
            if broken in (trust_any_owner, trust_any_offset):
                run.odds["stalled scheduler"] = 0.01  # Only a stalled leader needs fencing.
            run.play()
