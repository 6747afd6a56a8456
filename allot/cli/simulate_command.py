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
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...", help="Events.")] = None,
    nodes: Annotated[Path | None, flag(metavar="CSV", help="Nodes of a GPU trace.")] = None,
    pods: Annotated[Path | None, flag(metavar="CSV", help="Pods of a GPU trace.")] = None,
    strategy: Annotated[
        list[Strategy] | None, flag(help="Repeat it; all by default, or pack in a replay.")
    ] = None,
    load: Annotated[
        str | None,
        flag(metavar="RESOURCE=FACTOR", help="Shuffle, and scale demand to so many capacities."),
    ] = None,
    seeds: Annotated[int | None, flag(min=1, help="Shuffles to average, with --load.")] = None,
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
        int | None, flag(metavar="N", min=1, max=10**9, help="In place of the log's MaxProcs.")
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
    plot: Annotated[Path | None, flag(metavar="FILE", help="A chart: .png, .svg or .pdf.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run events, a trace or a log of jobs through the real engine.

    \b
      allot simulate nodes.yaml requests.jsonl
      allot simulate --nodes nodes.csv --pods pods.csv --load gpu=1.3 --seeds 10 --plot gpu.png
      allot simulate --swf log.swf.gz --queue-order shortest --hold-after 24h --schedule out.csv
      allot simulate --jobs jobs.csv --gpus 704 quotas.yaml --min-run 10m --plot tenants.png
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
