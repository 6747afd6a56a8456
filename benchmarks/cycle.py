"""The cycle's speed with evictions, holds and backlogs, on real servers."""

from collections.abc import Iterator
from statistics import median

import uvloop

from allot.local.stack import Stack
from allot.local.tools import say
from benchmarks import cost_cases, mixes, stalls
from benchmarks.bench import SCALES, Bench, Row, in_ms, in_turns
from benchmarks.harness import driving
from benchmarks.release import RELEASE, running_release

_GRACE = 1


def rate_rows(bench: Bench) -> Iterator[Row]:
    """Compares this tree with the commit `RELEASE`, in alternating runs."""

    def day(setting: tuple[str | None, mixes.Mix]) -> float:
        with running_release(setting[0]):
            return uvloop.run(mixes.rate(bench.servers, setting[1]))["rate"]

    def preempting(setting: tuple[str | None, int]) -> float:
        with running_release(setting[0]):
            return uvloop.run(_preempting(bench.servers, setting[1]))

    def cost_of_an_input(commit: str | None) -> float:
        stall, repeats = cost_cases.everything_together(1), cost_cases.MANY_REPEATS
        with running_release(commit):
            return uvloop.run(stalls.one_at_a_time(bench.servers, stall, repeats))["cpu"]

    for work, mix in (
        ("the shared day", mixes.shared_day()),
        ("  with evictions and holds", mixes.contended_day()),
    ):
        say(f"measuring {work.strip()} beside release {RELEASE}")
        found = in_turns(day, (RELEASE, mix), (None, mix), bench.runs)
        yield Row(work, found.result, "2x", found.ratio >= 2)
    for work, grace in (("preempting placements", 0), ("  with a grace, against none", _GRACE)):
        say(f"measuring {work.strip()}")
        found = in_turns(preempting, (RELEASE, 0), (None, grace), bench.runs)
        yield Row(work, found.result, "4x", found.ratio >= 4)
    say("measuring all features together")
    runs = [(cost_of_an_input(RELEASE), cost_of_an_input(None)) for _ in range(bench.runs)]
    old, new = map(median, zip(*runs, strict=True))
    result = f"{1000 * new:.1f} ms against {1000 * old:.1f} ms: {new / old:.2f}x"
    yield Row("an input, with all features together", result, "0.1x", new <= old / 10)


async def _preempting(servers: Stack, grace: int) -> float:
    """Placements a second, not counting the one grace that the last victim takes."""
    mix = mixes.preempting(grace)
    async with driving(servers) as driver:
        await driver.register(mix.cell)
        await driver.timed(mix.jobs, len(mix.jobs))
        return len(mix.timed) / (await driver.timed(mix.timed, len(mix.timed)) - grace)


def cost_rows(bench: Bench) -> Iterator[Row]:
    """Each figure is given at a tenth of the size, and then in full."""
    for case in cost_cases.CASES:
        say(f"measuring {(name := case.__name__.replace('_', ' '))}")
        costs = [stalls.engine_costs(case(scale)) for scale in SCALES]
        yield Row(name, f"onset {in_ms(costs, 'onset')}")
        ends = [uvloop.run(stalls.one_at_a_time(bench.servers, case(scale))) for scale in SCALES]
        tenth, full = (each["cpu"] for each in ends)
        is_met = full < 0.01 and full <= 3 * tenth
        yield Row("  one job ends", in_ms(ends, "cpu"), "10 ms, 3x", is_met)
        live = [uvloop.run(stalls.beside(bench.servers, case(1)))]
        is_met = live[0]["longest"] <= 0.25
        yield Row("  another tenant, at worst, in full", in_ms(live, "longest"), "250 ms", is_met)
