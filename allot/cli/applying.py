"""Sending an operator's events, and printing whether they were applied."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import typer

from allot.cli.common import WAITS_IN_KAFKA, Exit, note
from allot.cli.connections import with_client

if TYPE_CHECKING:
    from allot.common.settings import Settings


def apply_events(settings: "Settings", *events: dict[str, Any], as_json: bool = False) -> None:
    """Sends the events, and prints the result. Exits 4 if any is rejected."""
    from allot.cli import formatting, output

    applied = with_client(settings, lambda client: client.apply(events))
    status, rejected = "applied" if applied.is_served else "sent", applied.rejected
    counts = Counter(event["type"] for event in events)
    summary = f"{status} " + ", ".join(f"{count:,} {name}" for name, count in counts.items())
    if as_json:
        output.say_json({"status": status, "counts": counts, "rejected": rejected})
    elif not rejected:
        output.say(summary)
    else:
        if len(rejected) < len(events):
            output.say(f"{summary}, except for {len(rejected):,}:")
        output.say(*map(formatting.event, rejected))
    if not applied.is_served:
        note(WAITS_IN_KAFKA)
    if rejected:
        raise typer.Exit(Exit.REJECTED)
