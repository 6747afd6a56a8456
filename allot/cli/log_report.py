"""Formatting where each attempt's output is, and the last lines of failed attempts."""

from collections.abc import Sequence

from allot.cli import formatting, times
from allot.cli.output import table
from allot.views.types.records import BaseAllocationRecord
from allot.views.types.why import LastFailure

_FAILURES_SHOWN = 3


def places(attempts: Sequence[BaseAllocationRecord]) -> list[str]:
    rows = [
        (
            f"{each.request}/{each.index}",
            each.allocation,
            each.node,
            formatting.reason(each) + formatting.exit_report(each.code) or "running",
            each.log or "(its node keeps no log of it)",
        )
        for each in attempts
    ]
    return table(("INSTANCE", "ALLOCATION", "NODE", "STATE", "OUTPUT"), rows)


def failures(attempts: Sequence[BaseAllocationRecord]) -> list[str]:
    """The last lines of the first few of these attempts that failed."""
    failed = [each for each in attempts if each.output and each.reason in ("failed", "time_limit")]
    lines = []
    for each in failed[:_FAILURES_SHOWN]:
        about = f"{each.request}/{each.index} on {each.node} (allocation {each.allocation})"
        lines += ["", f"Last lines of {about}", *quoted(each.output or "")]
    if (more := len(failed) - _FAILURES_SHOWN) > 0:
        lines += ["", f"--json has the last lines of {more:,} more"]
    return lines


def last_failure(request: str, view: LastFailure | None) -> list[str]:
    if view is None:
        return []
    code = "" if view.code is None else f" with code {view.code}"
    about = f"{request}/{view.index} failed on {view.node}{code} at {times.show(view.at)}"
    return ["", f"{about}. Its last lines were", *quoted(view.output)]


def quoted(output: str) -> list[str]:
    """Prefixes each line of a job's output, so that it cannot pass for Allot's own output."""
    return [f"  | {line.expandtabs()}".rstrip(" ") for line in output.split("\n")]
