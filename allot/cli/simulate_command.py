"""The `simulate` command, which needs no servers."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from allot.cli import flags
from allot.cli.common import Exit, JsonFlag, QueueOrder, Strategy, fail, flag, note
from allot.cli.flags import given

if TYPE_CHECKING:
    from allot.simulation.runs import Run
    from scheduler.model.options import EngineOptions

commands = typer.Typer()


@commands.command()
def simulate(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="Files of events.")
    ] = None,
    nodes: Annotated[Path | None, flag(metavar="CSV", help="Nodes of a GPU trace.")] = None,
    pods: Annotated[Path | None, flag(metavar="CSV", help="Pods of a GPU trace.")] = None,
    strategy: Annotated[
        list[Strategy] | None,
        flag(help="The strategies to try; all by default, or pack in a replay."),
    ] = None,
    load: Annotated[
        str | None,
        flag(metavar="RESOURCE=FACTOR", help="Shuffle, and scale demand to so many capacities."),
    ] = None,
    seeds: Annotated[
        int | None, flag(min=1, help="How many shuffles to average, with --load.")
    ] = None,
    elapse: Annotated[
        str | None, flag(metavar="DURATION", help="Run the clock this long after the events.")
    ] = None,
    swf: Annotated[
        Path | None, flag(metavar="FILE", help="Replay a log in the Standard Workload Format.")
    ] = None,
    jobs: Annotated[
        Path | None,
        flag(metavar="CSV", help="Replay GPU jobs: timestamp, duration, num_gpus and cluster."),
    ] = None,
    gpus: Annotated[
        int | None, flag(metavar="N", min=1, help="Make up nodes with N GPUs in all, for --jobs.")
    ] = None,
    node_size: Annotated[
        int | None,
        flag(metavar="N", min=1, help="Nodes of N cpu with --swf, or N GPUs (8) with --gpus."),
    ] = None,
    max_procs: Annotated[
        int | None,
        flag(
            metavar="N",
            min=1,
            max=10**9,
            help="Use this in place of the log's MaxProcs.",
        ),
    ] = None,
    schedule: Annotated[
        Path | None, flag(metavar="CSV", help="Write when each job of the log ran.")
    ] = None,
    queue_order: Annotated[
        QueueOrder | None, flag(help="As for serve, with --swf or --elapse.")
    ] = None,
    hold_after: Annotated[
        str | None, flag(metavar="DURATION", help="As for serve, with --swf, --jobs or --elapse.")
    ] = None,
    half_life: Annotated[
        str | None, flag(metavar="DURATION", help="As for serve, with --jobs or --elapse.")
    ] = None,
    min_run: Annotated[
        str | None, flag(metavar="DURATION", help="As for serve, with --jobs or --elapse.")
    ] = None,
    grace: Annotated[
        str | None, flag(metavar="DURATION", help="Each job's notice of eviction, with --jobs.")
    ] = None,
    plot: Annotated[
        Path | None, flag(metavar="FILE", help="Draw a chart, as .png, .svg or .pdf.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run events, a trace or a log of jobs through the real engine, with no servers.

    \b
      allot simulate nodes.yaml requests.jsonl
      allot simulate --nodes nodes.csv --pods pods.csv --load gpu=1.3 --seeds 10 --plot gpu.png
      allot simulate --swf log.swf.gz --queue-order shortest --hold-after 24h --schedule out.csv
      allot simulate --jobs jobs.csv --gpus 704 quotas.yaml --min-run 10m --plot tenants.png

    Files of events are read as allot apply reads them, and run in order, once for each strategy.
    The report has what was placed, what stayed pending and why, and each resource's use. Stranded
    is what is free, but out of reach of a request drawn at random from those that ask for that
    resource. --load gpu=1.3 shuffles the requests, and repeats or drops some until they ask for
    130% of the GPUs. --plot needs the extra plot.

    No time passes unless you give --elapse. Work then ends only at its run_for or ttl, nodes never
    expire, and released work stops at once. Booked counts the instances whose window is still to
    come, and ended counts those that reached their time limit.

    \b
    --nodes and --pods have the columns of Alibaba's GPU trace:
      sn,cpu_milli,memory_mib,gpu,model
      name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec

    --swf replays a log in the Standard Workload Format, gzipped or not, on one node of MaxProcs
    cpu, or of MaxNodes if the header has only that. A row has 18 fields: 1 is the job's number, 2
    its submit time, 4 its run time, 9 its requested time, and 8 its size, or 5 where that is -1.
    Rows may be in any order, and times may have decimals. The requested time is the job's run_for,
    and cuts its run short. A job with no requested time has no limit. A job is dropped, and counted
    by reason, if it has no submit time, run time or size, or is larger than the machine. A row that
    repeats a job number is another job, unless its status (field 11) is 2, 3 or 4.

    With --swf, --node-size N rounds the machine up to whole nodes of N cpu. A job is then a gang in
    equal parts, rounded up to 0.001 cpu, so 9 on nodes of 8 is 2 x 4.5. N must keep gangs within
    10,000 and nodes within 100,000. The report has waits and mean bounded slowdown by job size, and
    utilisation from the first submission to the last end. Bounded slowdown is max(1, (wait + run) /
    max(run, 10 s)). A log with groups (field 13) also gets the figures by tenant. --schedule writes
    request,submitted,started,ended, with each job's number and the log's own seconds.

    \b
    --jobs replays a CSV like Microsoft's Philly trace, gzipped or not, under the files' quotas:
      timestamp,duration,num_gpus,cluster
      2017-10-09 07:01:55,3600,16,vision

    The timestamp is the submission, as an ISO time (UTC if no row has a zone) or Unix seconds. The
    duration is in seconds, and the cluster is the tenant. Rows and columns may be in any order, and
    other columns are ignored. A job with no duration or no GPUs is dropped, and counted. The nodes
    come from --gpus, from --nodes, or from node events that have gpu. Events other than nodes and
    quotas are left out.

    Each of these jobs asks only for gpu, is preemptible at priority 0, and has no run_for. A job
    that is larger than a node is a gang over the fewest nodes, in equal parts rounded up to whole
    GPUs. So on nodes of 8, a job of 9 is 2 x 5, which a quota counts as 10 and the report as 9. An
    evicted job works until its deadline, which is up to 10 minutes away, and later goes on where it
    stopped. Its wait is all the time that it did not run. Jobs that the idle cluster would not
    place are in no other figure, and are listed by tenant and reason. --schedule writes
    request,submitted,started,ended,wait,evictions, with each job's line in the file and Unix
    seconds.

    \b
    The table has the 20 tenants that used most, the plot 16, and JSON 1,000, with times in seconds:
      by_tenant       jobs, mean_wait, median_wait, p95_wait, longest_wait, evictions, hours,
                      and any guaranteed or limit; tenants counts them all
      use, waiting    a tenant's mean GPUs in use and jobs waiting, in each of 160 steps of
                      interval seconds from start
      never_run       tenant, reason, jobs, smallest and first_line; never_run_total counts the jobs
    """
    from scheduler.model.options import EngineOptions

    strategies = [each.value for each in dict.fromkeys(strategy or ())]
    only_strategy = (strategies or [Strategy.pack.value])[0]
    policy = given(
        queue_order=queue_order and queue_order.value,
        hold_after=_seconds(hold_after, "--hold-after"),
    )
    sharing = given(
        half_life=_seconds(half_life, "--half-life"), min_run=_seconds(min_run, "--min-run")
    )
    if plot:
        _check_plot(plot)
    if jobs:
        from allot.cli.replays import Outputs, read_cluster, replay_jobs

        others = given(swf=swf, pods=pods, load=load, seeds=seeds, elapse=elapse)
        _refuse("does not go with --jobs", **others, max_procs=max_procs, queue_order=queue_order)
        if not gpus:
            _refuse("needs --gpus, to make up nodes", node_size=node_size)
        if len(strategies) > 1:
            fail("with --jobs, --strategy can be given once", Exit.USAGE)
        outputs = Outputs(schedule, plot, as_json)
        outputs.check(jobs, nodes, *files or ())
        cluster = read_cluster(files or [], nodes, gpus, node_size, _seconds(grace, "--grace") or 0)
        options = EngineOptions(only_strategy, **policy, **sharing)
        replay_jobs(jobs, cluster, options, outputs)
        return
    _refuse("needs --jobs", gpus=gpus, grace=grace)
    if swf or elapse is None:
        _refuse("needs --jobs or --elapse", **sharing)
    if swf:
        from allot.cli.replays import Outputs, replay_swf

        if files:
            fail("give files of events or --swf, not both", Exit.USAGE)
        _refuse(
            "does not go with --swf", nodes=nodes, pods=pods, load=load, seeds=seeds, elapse=elapse
        )
        if len(strategies) > (1 if node_size else 0):
            fail("with --swf, --strategy needs --node-size, and can be given once", Exit.USAGE)
        options = EngineOptions(only_strategy, **policy)
        replay_swf(swf, max_procs, node_size, options, Outputs(schedule, plot, as_json))
        return
    _refuse("needs --swf", max_procs=max_procs)
    _refuse("needs --swf or --jobs", node_size=node_size, schedule=schedule)
    if elapse is None:
        _refuse("needs --swf or --elapse", queue_order=queue_order)
        _refuse("needs --swf or --elapse, or --jobs", hold_after=hold_after)
    seconds = _seconds(elapse, "--elapse")
    workloads = _workloads(files or [], nodes, pods, load, seeds or 1)
    candidates = [
        EngineOptions(name, **policy, **sharing) for name in strategies or map(str, Strategy)
    ]
    _compare(workloads, candidates, seconds, plot, as_json)


def _refuse(problem: str, **values: object) -> None:
    """Exits with the problem if any of these flags was given."""
    for name in given(**values):
        fail(f"--{name.replace('_', '-')} {problem}", Exit.USAGE)


def _seconds(text: str | None, name: str) -> float | None:
    return None if text is None else flags.seconds(name, text)


def _check_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        fail("--plot needs a name that ends in .png, .svg or .pdf", Exit.USAGE)
    if not find_spec("matplotlib"):
        fail("--plot needs matplotlib; install the extra: pip install 'allot-scheduler[plot]'")


def _workloads(
    files: list[Path], nodes: Path | None, pods: Path | None, load: str | None, seeds: int
) -> list[Any]:
    from allot.files import traces
    from allot.files.events import read_events

    events = traces.read_nodes(nodes) if nodes else []
    events += read_events(files) + (traces.read_pods(pods) if pods else [])
    if not events or (seeds > 1 and not load):
        fail(
            "give files of events, --nodes and --pods, --jobs or --swf; --seeds needs --load",
            Exit.USAGE,
        )
    return [_at_load(events, load, seed) for seed in range(seeds)] if load else [events]


def _compare(
    workloads: list[Any],
    candidates: list["EngineOptions"],
    elapse: float | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    from allot.cli import output
    from allot.simulation import runs

    parts = (part for event in workloads[0] for part in (event, *event.get("alternatives", ())))
    if elapse is None and any(p.keys() & {"run_for", "start_at", "after_waiting"} for p in parts):
        note("no time passes, so no run_for ends and no later start_at comes; see --elapse")
    results = []
    for options in candidates:
        if sum(map(len, workloads)) > 20_000:
            note(f"running {options.strategy}")
        results.append(runs.mean([runs.run(each, options, elapse) for each in workloads]))
    output.say_view(results, as_json, _report)
    if plot:
        from allot.simulation.plot import plot as draw

        draw(results, plot)


def _at_load(events: list[dict[str, Any]], load: str, seed: int) -> Any:
    from allot.simulation.runs import at_load

    resource, _, factor = load.rpartition("=")
    if not (resource and factor.replace(".", "", 1).isdecimal() and 0 < float(factor) <= 100):
        fail("--load: write it like gpu=1.3, with a factor of at most 100", Exit.USAGE)
    try:
        return at_load(events, resource, float(factor), seed)
    except ValueError as error:
        fail(f"--load: {error}", Exit.USAGE)


def _report(results: list["Run"]) -> list[str]:
    from allot.cli.output import bar, table

    counts = ["placed", "pending"]
    counts += [name for name in ("booked", "ended") if any(getattr(r, name) for r in results)]
    totals = [(r.strategy, *(f"{getattr(r, name):,}" for name in counts)) for r in results]
    use = [
        (name, each.strategy, f"{used:.2f}%", f"{lost:.2f}%", bar(used / 100, lost / 100))
        for name in results[0].used
        for each in results
        for used, lost in [(each.used[name], each.stranded.get(name, 0))]
    ]
    waiting = [
        (each.strategy, f"{count:,}", reason)
        for each in results
        for reason, count in list(each.pending_by_reason.items())[:5]
    ]
    return [
        *table(("STRATEGY", *map(str.upper, counts)), totals),
        "",
        *table(("RESOURCE", "STRATEGY", "USED", "STRANDED", "█ used  ▒ stranded"), use),
        *(["", *table(("STRATEGY", "PENDING", "SMALLEST FIX"), waiting)] if waiting else []),
        *(f"rejected: {error}" for error in results[0].rejected),
    ]
