"""Faults planted in the servers' code, one at a time, which the simulation must catch."""

import asyncio

import pytest
from msgspec import json
from msgspec.structs import replace

from allot.server.commit_log.writer import LogWriter
from consumers.broker import DataLoss, ignore_failure
from producers.relay import Relay
from scheduler.resources.amounts import AmountState
from scheduler.store.errors import Unreadable
from scheduler.store.version import Version
from tests.simulation.run import Run
from tests.simulation.servers import Redis
from tests.support.checker import Violation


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
