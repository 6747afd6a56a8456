"""The course of `apply`, `quota` and `pool`: previewing, pruning, sending and warning."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from allot.cli import output
from allot.cli.applying import apply_events
from allot.cli.common import Exit, fail, note
from allot.cli.connections import read_cell, with_store
from allot.common.settings import Settings
from allot.common.users import sender, with_user
from allot.files import folders
from allot.files.events import read_events
from producers.encoding import encode
from scheduler.events.inbound import TYPES_BY_STREAM
from scheduler.events.outbound import Rejected

if TYPE_CHECKING:
    from scheduler.model.cell import Cell

Events = Sequence[dict[str, Any]]
_MOST_NAMED = 10


def read(paths: Sequence[Path]) -> list[dict[str, Any]]:
    """The events of files and folders. It names what a folder has that is not read."""
    events = read_events(paths)
    for folder in filter(folders.is_folder, paths):
        if skipped := [str(each) for each in folders.list_folder(folder).skipped]:
            why = "is a link to a folder, or does not end in .yaml, .json, .jsonl, .toml or .csv"
            note(f"not read, since each {why}: {output.listing(skipped, _MOST_NAMED)}")
    return events


def apply(settings: Settings, events: Events, *, as_json: bool = False) -> None:
    """Sends the events. The cell is read only if some of them configure it."""
    if any(each["type"] in TYPES_BY_STREAM["config"] for each in events):
        _send_and_warn(settings, _read_quietly(settings, events), events, as_json)
    else:
        apply_events(settings, *events, as_json=as_json)


def set_quota(settings: Settings, event: dict[str, Any]) -> None:
    """As `apply`, and also says what a whole quota that was typed by hand has dropped."""
    from allot.cli import quota_warnings

    cell = _read_quietly(settings, [event])
    dropped = list(quota_warnings.dropped(cell, event))
    _send_and_warn(settings, cell, [event], as_json=False)
    for warning in dropped:
        note(warning)


def apply_and_prune(settings: Settings, events: Events, *, yes: bool, as_json: bool) -> None:
    from allot.cli import pruning
    from allot.simulation.configuration import configuration_of, removal_of

    if not with_store(settings, lambda store: store.has_leader()):
        problem = "--prune needs the present configuration, and no scheduler is running"
        fail(f"{problem}, so nothing was sent; start one with allot serve, or check --cell")
    cell = read_cell(settings)
    present = configuration_of(cell)
    removed = pruning.missing(present, events)
    named = output.listing([f"{each.kind} {each.name}" for each in removed], _MOST_NAMED)
    if not yes and (share := pruning.too_much(present, removed)):
        cure = "check the path and --diff, and add --yes if that is meant"
        fail(f"--prune would remove {share} ({named}), so nothing was sent; {cure}", Exit.USAGE)
    sent = [*map(removal_of, removed), *events]
    if removed:
        _check_none_is_rejected(settings, sent)
        note(f"removing what the files do not have: {named}")
    _send_and_warn(settings, cell, sent, as_json)


def _check_none_is_rejected(settings: Settings, events: Events) -> None:
    from allot.simulation.plan import plan

    sent = [with_user(each, sender(settings.user)) for each in events]
    effects = plan(read_cell(settings, ["outcomes"]), sent, time.time(), settings.tenant_topic)
    if errors := [each.error for each in effects.events if isinstance(each, Rejected)]:
        fail(f"nothing was sent, since the scheduler would reject: {errors[0]}", Exit.REJECTED)


def show_diff(settings: Settings, events: Events, *, prune: bool, as_json: bool) -> None:
    """Exits 4 if the scheduler would reject an event."""
    from allot.cli import config_warnings, diff_report, pruning
    from allot.simulation.configuration import configuration_of, differences, removal_of
    from allot.simulation.plan import plan

    cell = read_cell(settings, ["outcomes"] if any(each.get("after") for each in events) else [])
    before, user = configuration_of(cell), sender(settings.user)
    removed = pruning.missing(before, events) if prune else []
    sent = [with_user(each, user) for each in (*map(removal_of, removed), *events)]
    effects = plan(cell, sent, time.time(), settings.tenant_topic)
    warnings = config_warnings.warnings(before, cell, sent)
    if share := pruning.too_much(before, removed):
        warnings.append(f"--prune would remove {share}, so applying this needs --yes")
    diff = diff_report.Diff(differences(before, configuration_of(cell)), effects, warnings)
    output.say_view(diff, as_json, diff_report.lines)
    for warning in warnings:
        note(warning)
    if any(isinstance(each, Rejected) for each in effects.events):
        raise typer.Exit(Exit.REJECTED)


def _read_quietly(settings: Settings, events: Events) -> "Cell":
    """Checks the events, and then reads the cell. Sending them says if no scheduler runs."""
    from allot.views.reading import restore_now

    for each in events:
        encode(each, settings.tenant_topic)
    return restore_now(with_store(settings, lambda store: store.snapshot(outbox=False)))[0]


def _send_and_warn(settings: Settings, cell: "Cell", events: Events, as_json: bool) -> None:
    """`cell` is a copy from before the events, which this changes."""
    from allot.cli import config_warnings

    is_rejected = False
    try:
        apply_events(settings, *events, as_json=as_json)
    except typer.Exit:  # The other events have taken effect all the same.
        is_rejected = True
    for warning in config_warnings.on_a_copy(cell, events):
        note(warning)
    if is_rejected:
        raise typer.Exit(Exit.REJECTED)
