"""Replays of a supercomputer's log through the engine alone, beside EASY backfilling."""

import time
from pathlib import Path
from typing import NamedTuple

from allot.files.swf import read_swf
from allot.simulation.machine import Machine
from allot.simulation.replay import replay
from allot.simulation.schedule import Waits, waits
from benchmarks.easy import easy
from scheduler.model.options import EngineOptions


class Replayed(NamedTuple):
    waits: Waits
    rate: float  # Jobs a second.


def reference(log: Path) -> Waits:
    workload = read_swf(log)
    return waits(easy(workload.jobs, workload.processors))


def replayed(log: Path, options: EngineOptions) -> Replayed:
    workload = read_swf(log)
    began = time.perf_counter()
    schedule = replay(workload.jobs, Machine.of(workload), options)
    rate = len(schedule) / (time.perf_counter() - began)
    return Replayed(waits(schedule), rate)
