"""What a replay prints: its progress, and its results as JSON or tables."""

import time
from collections.abc import Callable
from math import ceil
from statistics import fmean
from typing import Any

import msgspec

from allot.cli.common import note
from allot.cli.output import View, table
from allot.files.jobs import DEFAULT_TENANT, describe_dropped
from allot.simulation.cluster import Cluster, NeverRun
from allot.simulation.machine import Machine
from allot.simulation.schedule import ScheduledJob, makespan, utilisation, waits, waits_by_size
from allot.simulation.tenants import INTERVALS, by_tenant
from scheduler.events.durations import show_duration, timestamp
from scheduler.events.errors import clip
from scheduler.events.quantities import to_number
from scheduler.model.options import EngineOptions
from scheduler.specs.quotas import Part

_SECONDS_BETWEEN_NOTES = 3.0
_WAITS = ("mean_wait", "median_wait", "p95_wait", "longest_wait")
_MOST_IN_JSON, _MOST_IN_A_TABLE = 1000, 20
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


def machine_summary(
    machine: Machine, options: EngineOptions, schedule: list[ScheduledJob], dropped: dict[str, int]
) -> View:
    view = {"nodes": machine.nodes, "node_size": machine.node_size}
    view |= _summary("cpu", machine.cpu, options, schedule, dropped)
    has_groups = any(each.job.tenant != DEFAULT_TENANT for each in schedule)
    return view | (_tenants(schedule) if has_groups else {})


def cluster_summary(
    cluster: Cluster,
    options: EngineOptions,
    schedule: list[ScheduledJob],
    dropped: dict[str, int],
    never: NeverRun,
) -> View:
    view = {
        "nodes": cluster.nodes,
        "half_life": options.half_life,
        "min_run": options.min_run,
        "grace": cluster.grace,
        "start": timestamp(schedule[0].job.submitted),
        **_summary("gpu", cluster.gpus, options, schedule, dropped),
        "evictions": sum(len(each.pauses) for each in schedule),
        **never_run(never),
        **_tenants(schedule),
    }
    for name, each in view["by_tenant"].items():
        if quota := cluster.quotas.get(name):
            limit = next((own.amount for own in quota.limits if own.resource == "gpu"), None)
            bounds = {"guaranteed": quota.promised.get(Part("gpu")), "limit": limit}
            each |= {key: to_number(amount) for key, amount in bounds.items() if amount}
    return view


def never_run(never: NeverRun) -> View:
    groups = sorted(never.items(), key=lambda group: (-len(group[1]), group[0]))
    return {
        "never_run_total": sum(map(len, never.values())),
        "never_run": [
            {
                "tenant": tenant,
                "reason": reason,
                "jobs": len(jobs),
                "smallest": min(job.size for job in jobs),
                "first_line": min(job.number for job in jobs),
            }
            for (tenant, reason), jobs in groups[:_MOST_IN_JSON]
        ],
    }


def _summary(
    resource: str,
    capacity: int,
    options: EngineOptions,
    schedule: list[ScheduledJob],
    dropped: dict[str, int],
) -> dict[str, Any]:
    return {
        "resource": resource,
        "capacity": capacity,
        "strategy": options.strategy,
        "queue_order": options.queue_order,
        "hold_after": options.hold_after,
        **msgspec.to_builtins(waits(schedule)),
        "dropped": dropped,
        "utilisation": utilisation(schedule, capacity),
        "makespan": makespan(schedule),
        "by_size": msgspec.to_builtins(waits_by_size(schedule)),
    }


def _tenants(schedule: list[ScheduledJob]) -> dict[str, Any]:
    return {
        "tenants": len({each.job.tenant for each in schedule}),
        "interval": makespan(schedule) / INTERVALS,
        "by_tenant": msgspec.to_builtins(by_tenant(schedule, _MOST_IN_JSON)),
    }


def heading(view: View) -> str:
    if "node_size" in view:
        nodes, policy = f"of {view['node_size']:,} cpu", f"{view['queue_order']} order"
    else:
        nodes = f"with {_count(view['capacity'], 'GPU')}"
        names = ("half_life", "min_run", "grace")
        policy = ", ".join(f"{n.replace('_', '-')} {show_duration(view[n])}" for n in names)
    policy += f", holds after {show_duration(view['hold_after'])}"
    return f"{_count(view['jobs'], 'job')} on {_count(view['nodes'], 'node')} {nodes}, {policy}"


def lines(view: View) -> list[str]:
    header = ("SIZE", "JOBS", "MEAN WAIT", "MEDIAN", "P95", "LONGEST", "BOUNDED SLOWDOWN")
    rows = [
        (
            size,
            f"{each['jobs']:,}",
            *(show_duration(each[name]) for name in _WAITS),
            f"{each['mean_bounded_slowdown']:,.2f}",
        )
        for size, each in (view["by_size"] | {"all": view}).items()
    ]
    return [
        heading(view),
        describe_dropped(view["dropped"]),
        "",
        *table(header, rows),
        "",
        f"utilisation {view['utilisation']:.1f}% over {show_duration(view['makespan'])}",
        *(["", *_tenant_lines(view)] if "by_tenant" in view else []),
        *(["", *never_run_lines(view)] if view.get("never_run") else []),
    ]


def _tenant_lines(view: View) -> list[str]:
    header = ("TENANT", "JOBS", "MEAN WAIT", "P95", "LONGEST", "EVICTIONS")
    rows = [
        (
            clip(name, 40),
            f"{each['jobs']:,}",
            *(show_duration(each[wait]) for wait in ("mean_wait", "p95_wait", "longest_wait")),
            f"{each['evictions']:,}",
            f"{each['hours']:,.1f}",
            _sparkline(each["use"]),
        )
        for name, each in list(view["by_tenant"].items())[:_MOST_IN_A_TABLE]
    ]
    block = show_duration(view["interval"] * _INTERVALS_A_BLOCK)
    more = view["tenants"] - len(rows)
    return [
        *table((*header, f"{view['resource'].upper()}-HOURS", "USE OVER TIME"), rows),
        *([f"and {more:,} more that used less; see --json"] if more else []),
        f"each block is the mean {view['resource']} in use over {block}",
    ]


def _sparkline(use: list[float]) -> str:
    step = _INTERVALS_A_BLOCK
    means = [fmean(use[i : i + step]) for i in range(0, len(use), step)]
    top = max(means)
    heights = [ceil(round(mean / (top or 1) * (len(_BLOCKS) - 1), 6)) for mean in means]
    return "".join(_BLOCKS[height] for height in heights) + f"  █ = {top:,.1f}"


def never_run_lines(view: View) -> list[str]:
    shown = view["never_run"][:_MOST_IN_A_TABLE]
    rows = [
        (clip(e["tenant"], 40), f"{e['jobs']:,}", e["smallest"], e["first_line"], e["reason"])
        for e in shown
    ]
    more = view["never_run_total"] - sum(each["jobs"] for each in shown)
    return [
        f"{_count(view['never_run_total'], 'job')} could never run, even on the idle cluster:",
        *table(("TENANT", "JOBS", "FEWEST GPUS", "FIRST LINE", "REASON"), rows),
        *([f"and {more:,} more; see --json"] if more else []),
    ]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
