"""A chart of a replay: use and the queue over time, in all and by tenant, and waits by size."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from allot.simulation.plot import GREY, RED, STYLE
from allot.simulation.replay_summary import ReplaySummary
from allot.simulation.schedule import ScheduledJob, waits, waits_by_size
from allot.simulation.tenants import INTERVALS, TenantFigures, edges_of, levels
from scheduler.events.durations import show_duration
from scheduler.events.errors import clip, printable

_MOST_TENANTS = 16
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60}


def plot_replay(
    schedule: Sequence[ScheduledJob], view: ReplaySummary, title: str, path: Path
) -> None:
    """Draws a schedule and its summary into an image file, whose suffix sets the format."""
    tenants = dict(list(view.by_tenant.items())[:_MOST_TENANTS])
    with rc_context(STYLE):
        heights = (8, 0.5 + 1.3 * len(tenants)) if tenants else (8,)
        figure = Figure(figsize=(11, sum(heights)), layout="constrained")
        figure.suptitle(printable(title))
        parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        axes = parts[0].subplot_mosaic("UU;QQ;WS")
        _over_time(axes["U"], axes["Q"], schedule, view)
        _by_size(axes["W"], axes["S"], schedule, view.resource)
        if tenants:
            _by_tenant(parts[1], tenants, view)
        figure.savefig(path)


def _over_time(
    use: Axes, queue: Axes, schedule: Sequence[ScheduledJob], view: ReplaySummary
) -> None:
    found = levels(schedule, edges_of(schedule))
    _stairs(use, [100 * each / view.capacity for each in found.use], view, GREY)
    use.set(title=f"Utilisation: {view.utilisation:.1f}%", ylim=(0, 100))
    use.set(ylabel=f"% of {view.resource}")
    _stairs(queue, found.waiting, view, RED)
    queue.set(title="Queue", ylabel="jobs waiting", xlabel=_time_label(view))


def _by_tenant(
    figure: SubFigure, tenants: Mapping[str, TenantFigures], view: ReplaySummary
) -> None:
    rows = figure.subplots(len(tenants), 2, sharex=True, squeeze=False)
    for (name, each), (use, queue) in zip(tenants.items(), rows, strict=True):
        _stairs(use, each.use, view, GREY)
        _stairs(queue, each.waiting, view, RED)
        title = f"{printable(clip(name, 24))}: {view.resource} in use"
        for bound, amount, style, look in (
            ("guaranteed", each.guaranteed, "--", "dashed"),
            ("limit", each.limit, ":", "dotted"),
        ):
            if amount:
                use.axhline(amount, color="black", linestyle=style, linewidth=1)
                use.set_ylim(top=max(use.get_ylim()[1], 1.1 * amount))
                title += f", {bound} {amount:,g} ({look})"
        use.set_title(title, loc="left", size=9)
        wait = show_duration(each.mean_wait)
        queue.set_title(f"jobs waiting; mean wait {wait}", loc="left", size=9)
    for axes in rows[-1]:
        axes.set(xlabel=_time_label(view))


def _stairs(axes: Axes, values: Sequence[float], view: ReplaySummary, color: str) -> None:
    end = view.makespan / _unit_for(view.makespan)[1]
    axes.stairs(values, np.linspace(0, end, INTERVALS + 1), fill=True, color=color)
    axes.set(xlim=(0, end), ylim=(0, max(1.05 * max(values), 1)))


def _time_label(view: ReplaySummary) -> str:
    return f"{_unit_for(view.makespan)[0]} since the first job"


def _by_size(wait: Axes, slowdown: Axes, schedule: Sequence[ScheduledJob], resource: str) -> None:
    classes = waits_by_size(schedule) | {"all": waits(schedule)}
    unit, seconds = _unit_for(max(each.mean_wait for each in classes.values()))
    colors = [GREY] * (len(classes) - 1) + [RED]
    for axes, title, values in (
        (wait, f"Mean wait, in {unit}", [each.mean_wait / seconds for each in classes.values()]),
        (slowdown, "Mean bounded slowdown", [e.mean_bounded_slowdown for e in classes.values()]),
    ):
        axes.bar_label(axes.bar(list(classes), values, color=colors), fmt="{:,.1f}")
        axes.set(title=title, xlabel=f"job size, in {resource}", ylim=(0, 1.15 * max(*values, 1)))


def _unit_for(longest: float) -> tuple[str, int]:
    return next((unit for unit in _UNITS.items() if longest >= 3 * unit[1]), ("seconds", 1))
