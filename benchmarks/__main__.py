"""Measures Allot end to end, on Apache Kafka and on Redis with AOF always, and prints a table."""

import argparse
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from allot.cli.output import say, table
from allot.common.quiet import quieten_libraries
from allot.local import stack, tools
from benchmarks import speed, traces, weights
from benchmarks.bench import Bench
from benchmarks.suites import BY_DEFAULT, SECTIONS, SHARING

_VERDICTS = {True: "met", False: "MISSED", None: ""}
_SOAK_MINUTES = 60


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", help=f"of {', '.join(SECTIONS)}; all but soak by default"
    )
    parser.add_argument("--nodes", type=Path, help="a trace's nodes; made up by default")
    parser.add_argument("--pods", type=Path, nargs="+", help="its pods; packing uses every file")
    parser.add_argument("--swf", type=Path, nargs="+", help="logs for backfill; made up by default")
    parser.add_argument("--philly", type=Path, help="jobs for sharing; made up by default")
    parser.add_argument("--philly-vc", type=Path, help="the nodes of its tenants")
    parser.add_argument("--matrix", type=Path, help="round trips for services; made up by default")
    parser.add_argument("--only", nargs="+", choices=SHARING, help="of sharing; all by default")
    mixes = [",".join(mix) for mix in weights.MIXES]
    parser.add_argument("--mix", nargs="+", choices=mixes, metavar="MIX", help=f"like {mixes[1]}")
    parser.add_argument("--runs", type=int, default=3, help="of Allot, for a median (%(default)s)")
    parser.add_argument("--no-peers", action="store_true", help="leave out the other schedulers")
    parser.add_argument("--minutes", type=float, help=f"of the soak ({_SOAK_MINUTES})")
    arguments = parser.parse_args()
    if not SECTIONS.keys() >= set(arguments.sections):
        parser.error(f"the sections are {', '.join(SECTIONS)}")
    if bool(arguments.nodes) != bool(arguments.pods):
        parser.error("give both --nodes and --pods, or neither")
    if arguments.swf and "backfill" not in (arguments.sections or SECTIONS):
        parser.error("--swf is for the section backfill")
    if bool(arguments.philly) != bool(arguments.philly_vc):
        parser.error("give both --philly and --philly-vc, or neither")
    is_about_sharing = arguments.philly or arguments.only or arguments.mix
    if is_about_sharing and "sharing" not in (arguments.sections or SECTIONS):
        parser.error("--philly, --only and --mix are for the section sharing")
    if arguments.minutes is not None and (
        "soak" not in arguments.sections or arguments.minutes < 1
    ):
        parser.error("--minutes is for the section soak, and is at least 1")
    return arguments


def start_servers(folder: Path, cleanup: ExitStack) -> stack.Stack:
    servers = cleanup.enter_context(stack.running(folder, broker="kafka", long_lived=True))
    tools.say("warming up Kafka's JVM, which takes a minute")
    uvloop.run(speed.warm_up(servers))
    return servers


def main() -> None:
    arguments = parse_arguments()
    quieten_libraries()
    tools.cache_folder().mkdir(parents=True, exist_ok=True)
    # Not the system's temporary folder, which may be in memory and so make fsync free.
    with (
        TemporaryDirectory(prefix="bench-", dir=tools.cache_folder()) as scratch,
        ExitStack() as cleanup,
    ):
        nodes, *pods = (
            [arguments.nodes, *arguments.pods]
            if arguments.nodes
            else traces.generate(Path(scratch))
        )
        logs = arguments.swf or [traces.generate_log(Path(scratch))]
        start = partial(start_servers, Path(scratch), cleanup)
        philly = (
            (arguments.philly, arguments.philly_vc)
            if arguments.philly
            else traces.generate_tenants(Path(scratch))
        )
        only = arguments.only or list(SHARING)
        mixes = [tuple(mix.split(",")) for mix in arguments.mix or ()] or weights.MIXES
        runs, with_peers = arguments.runs, not arguments.no_peers
        matrix = arguments.matrix or traces.generate_matrix(Path(scratch))
        minutes = arguments.minutes or _SOAK_MINUTES
        bench = Bench(
            start, nodes, pods, logs, philly, matrix, only, mixes, runs, with_peers, minutes
        )
        for name in arguments.sections or BY_DEFAULT:
            rows = [(*row[:3], _VERDICTS[row.is_met]) for row in SECTIONS[name](bench)]
            say("", *table((name.upper(), "RESULT", "TARGET", ""), rows), "")


if __name__ == "__main__":
    main()
