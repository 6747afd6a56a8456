"""What a replay prints: its progress, and its results as JSON or tables."""

import time
from collections.abc import Callable
from math import ceil
from statistics import fmean

from allot.cli.common import note
from allot.cli.output import counted, table
from allot.files.jobs import describe_dropped
from allot.simulation.replay_summary import (
    ClusterSummary,
    MachineSummary,
    NeverRunGroup,
    ReplaySummary,
)
from scheduler.events.durations import show_duration
from scheduler.events.errors import clip

_SECONDS_BETWEEN_NOTES = 3.0
_MOST_IN_A_TABLE = 20
_BLOCKS = "·▁▂▃▄▅▆▇█"
_INTERVALS_A_BLOCK = 8


def progress(total: int) -> Callable[[int], None]:
    """Returns a function that notes how many jobs have ended, every few seconds and last."""
    noted_at = time.monotonic()

    def report(ended: int) -> None:
        nonlocal noted_at
        if ended == total or time.monotonic() >= noted_at + _SECONDS_BETWEEN_NOTES:
            noted_at = time.monotonic()
            note(f"replayed {ended:,} of {total:,} jobs ({100 * ended // total}%)")

    return report


def heading(view: MachineSummary | ClusterSummary) -> str:
    if isinstance(view, MachineSummary):
        nodes, policy = f"of {view.node_size:,} cpu", f"{view.queue_order} order"
    else:
        nodes = f"with {counted(view.capacity, 'GPU')}"
        settings = {"half-life": view.half_life, "min-run": view.min_run, "grace": view.grace}
        policy = ", ".join(f"{name} {show_duration(each)}" for name, each in settings.items())
    policy += f", holds after {show_duration(view.hold_after)}"
    return f"{counted(view.jobs, 'job')} on {counted(view.nodes, 'node')} {nodes}, {policy}"


def lines(view: MachineSummary | ClusterSummary) -> list[str]:
    header = ("SIZE", "JOBS", "MEAN WAIT", "MEDIAN", "P95", "LONGEST", "BOUNDED SLOWDOWN")
    rows = [
        (
            size,
            f"{each.jobs:,}",
            *map(
                show_duration, (each.mean_wait, each.median_wait, each.p95_wait, each.longest_wait)
            ),
            f"{each.mean_bounded_slowdown:,.2f}",
        )
        for size, each in (view.by_size | {"all": view}).items()
    ]
    never_run = []
    if isinstance(view, ClusterSummary) and view.never_run:
        never_run = never_run_lines(view.never_run, view.never_run_total)
    return [
        heading(view),
        describe_dropped(view.dropped),
        "",
        *table(header, rows),
        "",
        f"utilisation {view.utilisation:.1f}% over {show_duration(view.makespan)}",
        *(["", *_tenant_lines(view)] if view.by_tenant else []),
        *(["", *never_run] if never_run else []),
    ]


def _tenant_lines(view: ReplaySummary) -> list[str]:
    header = ("TENANT", "JOBS", "MEAN WAIT", "P95", "LONGEST", "EVICTIONS")
    rows = [
        (
            clip(name, 40),
            f"{each.jobs:,}",
            *map(show_duration, (each.mean_wait, each.p95_wait, each.longest_wait)),
            f"{each.evictions:,}",
            f"{each.hours:,.1f}",
            _sparkline(each.use),
        )
        for name, each in list(view.by_tenant.items())[:_MOST_IN_A_TABLE]
    ]
    block = show_duration((view.interval or 0) * _INTERVALS_A_BLOCK)
    more = (view.tenants or 0) - len(rows)
    return [
        *table((*header, f"{view.resource.upper()}-HOURS", "USE OVER TIME"), rows),
        *([f"and {more:,} more that used less; see --json"] if more else []),
        f"each block is the mean {view.resource} in use over {block}",
    ]


def _sparkline(use: list[float]) -> str:
    step = _INTERVALS_A_BLOCK
    means = [fmean(use[i : i + step]) for i in range(0, len(use), step)]
    top = max(means)
    heights = [ceil(round(mean / (top or 1) * (len(_BLOCKS) - 1), 6)) for mean in means]
    return "".join(_BLOCKS[height] for height in heights) + f"  █ = {top:,.1f}"


def never_run_lines(groups: list[NeverRunGroup], total: int) -> list[str]:
    shown = groups[:_MOST_IN_A_TABLE]
    rows = [(clip(e.tenant, 40), f"{e.jobs:,}", e.smallest, e.first_line, e.reason) for e in shown]
    more = total - sum(each.jobs for each in shown)
    return [
        f"{counted(total, 'job')} could never run, even on the idle cluster:",
        *table(("TENANT", "JOBS", "FEWEST GPUS", "FIRST LINE", "REASON"), rows),
        *([f"and {more:,} more; see --json"] if more else []),
    ]
