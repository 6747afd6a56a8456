"""When each job of a replay ran, the figures that follow from that, and its CSV form."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from math import ceil
from pathlib import Path
from statistics import fmean, median

from msgspec import Struct

from allot.files.jobs import Job

_SHORTEST_RUN = 10.0  # So that a job of a second or two cannot dominate the mean slowdown.
_SIZE_CLASS_FACTOR = 4


class ScheduledJob(Struct, frozen=True, gc=False):
    job: Job
    started: float
    pauses: tuple[tuple[float, float], ...] = ()  # From each eviction until it ran again.

    @property
    def ended(self) -> float:
        return round(self.started + self.job.run_time + self._paused, 3)

    @property
    def wait(self) -> float:
        """All the time between its submission and its end that it did not run."""
        return round(self.started - self.job.submitted + self._paused, 3)

    @property
    def _paused(self) -> float:
        return sum([end - start for start, end in self.pauses])

    @property
    def runs(self) -> list[tuple[float, float]]:
        times = [self.started, *chain(*self.pauses), self.ended]
        return list(zip(times[::2], times[1::2], strict=True))

    @property
    def work(self) -> float:
        return self.job.size * self.job.run_time

    @property
    def bounded_slowdown(self) -> float:
        run_time = self.job.run_time
        return max(1.0, (self.wait + run_time) / max(run_time, _SHORTEST_RUN))


class Waits(Struct):
    """How long some jobs waited, in seconds."""

    jobs: int
    mean_wait: float
    median_wait: float
    p95_wait: float
    longest_wait: float
    mean_bounded_slowdown: float


def waits(schedule: Sequence[ScheduledJob]) -> Waits:
    seconds = sorted(each.wait for each in schedule)
    return Waits(
        len(seconds),
        fmean(seconds),
        median(seconds),
        seconds[ceil(0.95 * len(seconds)) - 1],
        seconds[-1],
        fmean(each.bounded_slowdown for each in schedule),
    )


def waits_by_size(schedule: Sequence[ScheduledJob]) -> dict[str, Waits]:
    """Groups the jobs by size, as "1", "2-4", "5-16" and so on."""
    classes = defaultdict(list)
    for each in schedule:
        most = 1
        while most < each.job.size:
            most *= _SIZE_CLASS_FACTOR
        classes[most].append(each)
    return {
        f"{most // _SIZE_CLASS_FACTOR + 1}-{most}" if most > 1 else "1": waits(classes[most])
        for most in sorted(classes)
    }


def makespan(schedule: Sequence[ScheduledJob]) -> float:
    """Returns the seconds from the first submission to the last end."""
    first = min(each.job.submitted for each in schedule)
    return round(max(each.ended for each in schedule) - first, 3)


def utilisation(schedule: Sequence[ScheduledJob], capacity: int) -> float:
    """Returns the percentage of `capacity` that the jobs used over the makespan."""
    return 100 * sum(each.work for each in schedule) / (capacity * makespan(schedule))


def write_csv(schedule: Sequence[ScheduledJob], path: Path, with_evictions: bool = False) -> None:
    header = ["request", "submitted", "started", "ended"]
    if with_evictions:
        header += ["wait", "evictions"]
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        for each in schedule:
            figures = (each.job.submitted, each.started, each.ended, each.wait, len(each.pauses))
            row = (each.job.number, *(f"{figure:.15g}" for figure in figures))
            writer.writerow(row[: len(header)])
