"""What `apply --diff` prints: the changes of the configuration, and then their plan."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from allot.cli import listings
from allot.cli.bodies import shown
from allot.simulation.configuration import EntryChange
from allot.views.types.plan import Plan
from scheduler.events.errors import clip

_MOST_LINES = 500  # For the changes and for the plan, each.
_LONGEST_VALUE = 500
# In the order of the report, so that a report which is cut short still has the removals.
_SIGNS = {"removed": "-", "changed": "~", "added": "+"}


class Diff(Struct):
    changes: list[EntryChange]
    plan: Plan
    warnings: list[str]


def lines(diff: Diff) -> list[str]:
    counts = Counter[str](each.change for each in diff.changes)
    summary = ", ".join(f"{counts[name]:,} {name}" for name in _SIGNS if counts[name])
    entries = [each for change in _SIGNS for each in diff.changes if each.change == change]
    *effects, plan_summary = listings.plan(diff.plan)
    return [
        *_bounded([line for each in entries for line in _entry(each)]),
        f"Configuration: {summary or 'no changes'}.",
        *_bounded(effects),
        plan_summary,
    ]


def _entry(entry: EntryChange) -> Iterator[str]:
    yield f"{_SIGNS[entry.change]} {entry.type} {entry.name}"
    for each in entry.fields:
        before, after = (clip(shown(value), _LONGEST_VALUE) for value in (each.before, each.after))
        values = {"added": after, "removed": before, "changed": f"{before} -> {after}"}
        yield f"    {each.field}: {values[entry.change]}"


def _bounded(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {more:,} more lines; --json has all"] if more > 0 else lines
