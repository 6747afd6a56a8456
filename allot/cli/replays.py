"""What `simulate --swf` and `simulate --jobs` do, from their files to their outputs."""

from pathlib import Path
from typing import NamedTuple

from allot.cli import output, replay_report
from allot.cli.common import Exit, fail, note
from allot.cli.flags import given
from allot.files.events import read_events
from allot.files.philly import read_philly
from allot.files.swf import read_swf
from allot.files.traces import read_nodes
from allot.simulation.cluster import EVENT_TYPES, Cluster, gpu_nodes
from allot.simulation.machine import MOST_NODES, Machine
from allot.simulation.replay import replay
from allot.simulation.replay_summary import (
    ClusterSummary,
    MachineSummary,
    cluster_summary,
    machine_summary,
    never_run_groups,
    never_run_total,
)
from allot.simulation.schedule import ScheduledJob, write_csv
from scheduler.events.durations import show_duration
from scheduler.model.options import EngineOptions

_GPUS_A_NODE = 8


class Outputs(NamedTuple):
    csv: Path | None
    plot: Path | None
    as_json: bool

    def check(self, log: Path, *others: Path | None) -> None:
        """Refuses a bad path now, and not after a replay of minutes."""
        inputs = {each.resolve(): "an input" for each in others if each}
        inputs[log.resolve()] = "the log"
        for name, path in given(schedule=self.csv, plot=self.plot).items():
            if str(path) == "-" or path.is_dir() or not path.parent.is_dir():
                fail(f"--{name} {path}: name a file in a folder that exists", Exit.USAGE)
            if lost := inputs.get(path.resolve()):
                fail(f"--{name} {path} would overwrite {lost}; name another file", Exit.USAGE)

    def write(self, schedule: list[ScheduledJob], view: MachineSummary | ClusterSummary) -> None:
        if self.csv:
            write_csv(schedule, self.csv, with_evictions=isinstance(view, ClusterSummary))
        output.say_view(view, self.as_json, replay_report.lines)
        if self.plot:
            from allot.simulation.replay_plot import plot_replay

            plot_replay(schedule, view, replay_report.heading(view), self.plot)


def replay_swf(
    log: Path,
    max_procs: int | None,
    node_size: int | None,
    options: EngineOptions,
    outputs: Outputs,
) -> None:
    outputs.check(log)
    workload = read_swf(log, max_procs)
    try:
        machine = Machine.of(workload, node_size)
    except ValueError as error:
        fail(f"--node-size: {error}", Exit.USAGE)
    for warning in workload.warnings:
        note(warning)
    if machine.cpu != workload.processors:
        note(
            f"{workload.processors:,} processors are rounded up to {machine.cpu:,}, in whole nodes"
        )
    schedule = replay(workload.jobs, machine, options, replay_report.progress(len(workload.jobs)))
    view = machine_summary(machine, options, schedule, workload.dropped)
    outputs.write(schedule, view)


def read_cluster(
    files: list[Path], nodes: Path | None, gpus: int | None, node_size: int | None, grace: float
) -> Cluster:
    events = (read_nodes(nodes) if nodes else []) + read_events(files)
    if others := sorted({each["type"] for each in events}.difference(EVENT_TYPES)):
        note(f"only node and quota events count with --jobs; left out: {', '.join(others)}")
    if bool(gpus) == any(each["type"] == "node" for each in events):
        fail("--jobs needs nodes: give either node events or --gpus, like --gpus 64", Exit.USAGE)
    if gpus:
        size = node_size or min(gpus, _GPUS_A_NODE)
        if gpus % size or gpus // size > MOST_NODES:
            cure = f"give a multiple of {size:,} for up to {MOST_NODES:,} nodes, or another size"
            fail(f"--gpus {gpus} does not go with --node-size {size}; {cure}", Exit.USAGE)
        events += gpu_nodes(gpus // size, size)
    try:
        return Cluster(events, grace)
    except ValueError as error:
        fail(f"--jobs cannot run on these nodes: {error}", Exit.REJECTED)


def replay_jobs(log: Path, cluster: Cluster, options: EngineOptions, outputs: Outputs) -> None:
    jobs, dropped = read_philly(log)
    if idle := sorted(cluster.quotas.keys() - {job.tenant for job in jobs}):
        note(f"no job has the tenant of these quotas: {output.listing(idle)}; check the spelling")
    if cluster.grace > options.max_grace:
        fail(f"--grace: give at most {show_duration(options.max_grace)}", Exit.USAGE)
    jobs, never = cluster.admit(jobs)
    if not jobs:
        for line in replay_report.never_run_lines(never_run_groups(never), never_run_total(never)):
            note(line)
        fail("no job is left to replay; add GPUs, or raise the limits", Exit.REJECTED)
    schedule = replay(jobs, cluster, options, replay_report.progress(len(jobs)))
    view = cluster_summary(cluster, options, schedule, dropped, never)
    outputs.write(schedule, view)
