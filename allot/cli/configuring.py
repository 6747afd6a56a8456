"""The steps of `apply`, `quota` and `pool`: previewing, pruning, sending and warning."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from allot.cli import output
from allot.cli.applying import apply_events
from allot.cli.common import Exit, fail, note
from allot.cli.connections import as_received, read_cell, with_store
from allot.common.settings import Settings
from allot.files import folders
from allot.files.events import read_events
from producers.encoding import encode
from scheduler.events.inbound import TYPES_BY_STREAM
from scheduler.events.outbound import Rejected

if TYPE_CHECKING:
    from allot.simulation.configuration import Configuration, Entry
    from allot.views.types.plan import Plan
    from scheduler.model.cell import Cell

Events = Sequence[dict[str, Any]]
_MOST_NAMED = 10


class _Preview(NamedTuple):
    """What some events did to a copy of the cell."""

    events: Events  # With the removals of --prune in front.
    before: "Configuration"
    after: "Configuration"
    removed: list["Entry"]
    effects: "Plan"
    warnings: list[str]

    @property
    def errors(self) -> list[str]:
        return [each.error for each in self.effects.events if isinstance(each, Rejected)]


def read(paths: Sequence[Path]) -> list[dict[str, Any]]:
    """Reads the events of files and folders, and warns of files in a folder that it skips."""
    events = read_events(paths)
    for folder in filter(folders.is_folder, paths):
        if skipped := [str(each) for each in folders.list_folder(folder).skipped]:
            why = "is a link to a folder, or does not end in .yaml, .json, .jsonl, .toml or .csv"
            note(f"not read, since each {why}: {output.listing(skipped, _MOST_NAMED)}")
    return events


def apply(settings: Settings, events: Events, *, as_json: bool = False) -> None:
    """Sends the events. The cell is read only if some of them configure it."""
    if any(each["type"] in TYPES_BY_STREAM["config"] for each in events):
        cell = _check_and_read_cell(settings, events)
        _send_and_warn(settings, events, lambda: _warnings_from(cell, events), as_json)
    else:
        apply_events(settings, *events, as_json=as_json)


def set_quota(settings: Settings, event: dict[str, Any]) -> None:
    """Applies one quota, and warns of the settings that it drops from the tenant's old quota."""
    from allot.cli import quota_warnings

    cell = _check_and_read_cell(settings, [event])
    dropped = list(quota_warnings.dropped(cell, event))
    _send_and_warn(settings, [event], lambda: _warnings_from(cell, [event]), as_json=False)
    for warning in dropped:
        note(warning)


def apply_and_prune(settings: Settings, events: Events, *, yes: bool, as_json: bool) -> None:
    from allot.cli import pruning

    if not with_store(settings, lambda store: store.has_leader()):
        problem = "--prune needs the present configuration, and no scheduler is running"
        fail(f"{problem}, so nothing was sent; start one with allot serve, or check --cell")
    preview = _preview(settings, events, prune=True)
    named = output.listing([f"{each.kind} {each.name}" for each in preview.removed], _MOST_NAMED)
    if not yes and (large := pruning.large_removals(preview.before, preview.removed)):
        cure = "check the path and --diff, and add --yes if that is meant"
        fail(f"--prune would remove {large} ({named}), so nothing was sent; {cure}", Exit.USAGE)
    if preview.removed:
        if preview.errors:
            problem = f"nothing was sent, since the scheduler would reject: {preview.errors[0]}"
            fail(problem, Exit.REJECTED)
        note(f"removing what the files do not have: {named}")
    _send_and_warn(settings, preview.events, lambda: preview.warnings, as_json)


def show_diff(settings: Settings, events: Events, *, prune: bool, as_json: bool) -> None:
    """Prints what the events would change. Exits 4 if the scheduler would reject one."""
    from allot.cli import diff_report, pruning
    from allot.simulation.configuration import differences

    preview = _preview(settings, events, prune=prune)
    warnings = list(preview.warnings)
    if large := pruning.large_removals(preview.before, preview.removed):
        warnings.append(f"--prune would remove {large}, so applying this needs --yes")
    diff = diff_report.Diff(differences(preview.before, preview.after), preview.effects, warnings)
    output.say_view(diff, as_json, diff_report.lines)
    for warning in warnings:
        note(warning)
    if preview.errors:
        raise typer.Exit(Exit.REJECTED)


def _preview(settings: Settings, events: Events, *, prune: bool) -> _Preview:
    """Applies the events, and the removals of --prune, to a copy of the cell."""
    from allot.cli import config_warnings, pruning
    from allot.simulation.configuration import configuration_of, removal_of
    from allot.simulation.plan import plan

    cell = read_cell(settings, ["outcomes"] if any(each.get("after") for each in events) else [])
    before = configuration_of(cell)
    removed = pruning.missing(before, events) if prune else []
    events = [*map(removal_of, removed), *events]
    received = as_received(settings, events)
    effects = plan(cell, received, time.time(), settings.tenant_topic)
    warnings = config_warnings.warnings(before, cell, received)
    return _Preview(events, before, configuration_of(cell), removed, effects, warnings)


def _check_and_read_cell(settings: Settings, events: Events) -> "Cell":
    """Checks the events, and reads the cell.

    Unlike `read_cell`, it does not warn that no scheduler runs, since sending the events will.
    """
    from allot.views.reading import restore_now

    for each in events:
        encode(each, settings.tenant_topic)
    return restore_now(with_store(settings, lambda store: store.snapshot(outbox=False)))[0]


def _send_and_warn(
    settings: Settings, events: Events, warnings: Callable[[], Iterable[str]], as_json: bool
) -> None:
    is_rejected = False
    try:
        apply_events(settings, *events, as_json=as_json)
    except typer.Exit:  # The other events have taken effect all the same.
        is_rejected = True
    for warning in warnings():
        note(warning)
    if is_rejected:
        raise typer.Exit(Exit.REJECTED)


def _warnings_from(cell: "Cell", events: Events) -> Iterable[str]:
    """Returns the warnings about the events, which it applies to this copy of the cell."""
    from allot.cli import config_warnings

    return config_warnings.on_a_copy(cell, events)
