"""What the sections share: their inputs, the rows that they print, and alternating runs."""

import json
import subprocess
import sys
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, TypeVar

import uvloop

from allot.local.stack import Stack
from allot.local.tools import say
from benchmarks.growth import Figures

SCALES = (0.1, 1.0)  # The sizes at which a workload's cost is compared.
T = TypeVar("T")
Measure = Callable[[Stack], Coroutine[Any, Any, Figures]]


class Row(NamedTuple):
    work: str
    result: str
    target: str = ""
    is_met: bool | None = None


@dataclass
class Bench:
    start_servers: Callable[[], Stack]
    nodes: Path
    pods: list[Path]
    logs: list[Path]
    philly: tuple[Path, Path]  # Jobs, and their tenants' nodes.
    matrix: Path
    only: list[str]  # The measurements of sharing to make.
    mixes: list[tuple[str, ...]]
    runs: int
    with_peers: bool
    minutes: float  # How long the soak runs.

    @cached_property
    def servers(self) -> Stack:
        """Kafka and Redis, which start when a section first needs them."""
        return self.start_servers()

    @property
    def trace_arguments(self) -> tuple[str, ...]:
        """The trace, as a peer's `--workload`."""
        return "trace", "--nodes", str(self.nodes), "--pods", str(self.pods[0])

    def median_of(self, measure: Callable[[], Coroutine[Any, Any, float]]) -> float:
        return median(uvloop.run(measure()) for _ in range(self.runs))

    def figures(self, measure: Measure, runs: int | None = None) -> Figures:
        say(f"measuring {getattr(measure, 'func', measure).__name__.replace('_', ' ')}")
        found = [uvloop.run(measure(self.servers)) for _ in range(runs or self.runs)]
        return {name: median(each[name] for each in found) for name in found[0]}

    def against(self, base: Measure, measure: Measure) -> Figures:
        """Returns the figures of `measure`, with the `ratio` of its rate to the rate of `base`.

        The two run alternately, since a machine's speed drifts.
        """

        async def both(servers: Stack) -> Figures:
            before, figures = await base(servers), await measure(servers)
            return figures | {"ratio": figures["rate"] / before["rate"]}

        both.__name__ = getattr(measure, "func", measure).__name__
        return self.figures(both)

    def peers(self, names: tuple[str, ...], *arguments: str) -> dict[str, dict[str, Any]]:
        reports = {}
        for name in names if self.with_peers else ():
            say(f"measuring {name} {' '.join(arguments[:2])}, which takes up to three minutes")
            command = [sys.executable, "-m", "benchmarks.peers", name, *arguments]
            reports[name] = json.loads(subprocess.check_output(command))
        return reports

    def peer_rates(self, names: tuple[str, ...], *work: str) -> dict[str, float]:
        reports = self.peers(names, "--workload", *work)
        return {name: report["placements_per_s"] for name, report in reports.items()}


class Compared(NamedTuple):
    result: str
    rate: float
    ratio: float


def in_turns(rate_of: Callable[[T], float], base: T, work: T, runs: int) -> Compared:
    """Compares each run of `work` with a run of `base` just before it."""
    bases, rates = zip(*[(rate_of(base), rate_of(work)) for _ in range(runs)], strict=True)
    return compared(bases, rates)


def compared(bases: Sequence[float], rates: Sequence[float]) -> Compared:
    """The medians and ranges of `rates`, and of each rate's ratio to its own base in `bases`."""
    ratios = [own / before for before, own in zip(bases, rates, strict=True)]
    result = (
        f"{median(rates):,.0f}/s ({min(rates):,.0f} to {max(rates):,.0f}) against "
        f"{median(bases):,.0f}/s: {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    )
    return Compared(result, median(rates), median(ratios))


def in_ms(found: list[Figures], figure: str) -> str:
    return " and ".join(f"{1000 * each[figure]:,.1f}" for each in found) + " ms"
