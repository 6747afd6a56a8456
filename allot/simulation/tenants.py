"""Each tenant's part of a replay: its waits, and its use and queue over time."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from allot.simulation.schedule import ScheduledJob, Waits, waits

INTERVALS = 160


class Levels(Struct):
    """The mean in each interval, of the processors or GPUs in use and of the jobs that wait."""

    use: list[float]
    waiting: list[float]


class TenantFigures(Waits, omit_defaults=True):
    """One tenant's waits and use, and the GPUs of its quota if it has one."""

    evictions: int
    hours: float  # Of one processor or GPU.
    use: list[float]
    waiting: list[float]
    guaranteed: float | None = None
    limit: float | None = None


def by_tenant(schedule: Sequence[ScheduledJob], most: int) -> dict[str, TenantFigures]:
    """Returns the figures of the tenants that used most, the largest first."""
    groups, edges = defaultdict(list), edges_of(schedule)
    for each in schedule:
        groups[each.job.tenant].append(each)
    hours = {name: sum(each.work for each in group) / 3600 for name, group in groups.items()}
    return {
        name: TenantFigures(
            **structs.asdict(waits(groups[name])),
            evictions=sum(len(each.pauses) for each in groups[name]),
            hours=hours[name],
            **structs.asdict(levels(groups[name], edges)),
        )
        for name in sorted(groups, key=lambda name: (-hours[name], name))[:most]
    }


def edges_of(schedule: Sequence[ScheduledJob]) -> NDArray[np.float64]:
    """Divides the time from the first submission to the last end into equal intervals."""
    first, last = min(each.job.submitted for each in schedule), max(e.ended for e in schedule)
    return np.linspace(first, last, INTERVALS + 1, dtype=np.float64)


def levels(schedule: Sequence[ScheduledJob], edges: NDArray[np.float64]) -> Levels:
    running = [(*run, each.job.size) for each in schedule for run in each.runs]
    waiting = [(each.job.submitted, each.started, 1) for each in schedule]
    waiting += [(*pause, 1) for each in schedule for pause in each.pauses]
    return Levels(_mean_level(running, edges), _mean_level(waiting, edges))


def _mean_level(spans: list[tuple[float, float, int]], edges: NDArray[np.float64]) -> list[float]:
    """Returns the mean, between each two edges, of the amounts that have begun and not ended."""
    begins, ends, amounts = np.array(spans).T
    times = np.concatenate((begins, ends))
    order = np.argsort(times)
    level = np.cumsum(np.concatenate((amounts, -amounts))[order])
    areas = np.concatenate(([0], np.cumsum(level[:-1] * np.diff(times[order]))))
    means = np.diff(np.interp(edges, times[order], areas)) / np.maximum(np.diff(edges), 1e-9)
    return [round(mean, 4) for mean in means.tolist()]
