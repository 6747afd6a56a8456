"""The command with which an operator confirms that released work has stopped."""

from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from allot.cli.common import (
    WAITS_IN_KAFKA,
    CellFlag,
    KafkaFlag,
    RedisFlag,
    UrlFlag,
    UserFlag,
    fail,
    note,
)
from allot.cli.connections import read_snapshot, settings_of, with_client, with_store
from scheduler.events.errors import quote

if TYPE_CHECKING:
    from allot.common.settings import Settings

commands = typer.Typer()


@commands.command()
def confirm(
    allocations: Annotated[list[str], typer.Argument(metavar="ALLOCATION")],
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Give your word that released allocations have stopped, so that their grants are given again.

    Their node or client does this by itself. Use it when that is gone for good, and you have seen
    that the work is gone too. allot stopping lists the allocations that await it. If any that you
    name is not stopping, it sends nothing and exits 1. To end work that still runs, release its
    request. It needs Kafka and Redis.

    \b
      allot confirm 3fa9c2d1-17
    """
    from allot.cli import output, stored_stopping

    settings = settings_of(kafka, redis, cell, user=user, url=url)
    names = list(dict.fromkeys(allocations))
    for name in names:
        if not name.isprintable():
            _refuse(settings, name)
    # An `exited` would end a running allocation, so check first. A stopping one never runs again.
    found = with_store(settings, lambda store: stored_stopping.read(store, names))
    if not_stopping := set(names) - {each.allocation for each in found}:
        _refuse(settings, min(not_stopping))
    events = [{"type": "exited", "allocation": name} for name in names]
    if with_client(settings, lambda client: client.apply(events)).is_served:
        output.say(
            *[f"confirmed {e.allocation}: {e.request}/{e.instance} on {e.node}" for e in found]
        )
    else:
        note(WAITS_IN_KAFKA)


def _refuse(settings: "Settings", name: str) -> NoReturn:
    """Exits with the reason why `name` cannot be confirmed, and the ids that may be meant."""
    from allot.cli.output import listing
    from allot.views import stopping
    from allot.views.reading import restore_now

    cell, _ = restore_now(read_snapshot(settings))
    if (held := cell.allocations.get(name)) and not held.handover:
        cure = f"release {quote(held.request.id)} first"
        fail(f"the allocation {quote(name)} still runs, so nothing was sent; {cure}")
    everything = stopping.in_cell(cell)
    meant = [each for each in everything if name in (each.request.id, each.node.id)]
    options = [f"{e.id} ({e.request.id}/{e.index} on {e.node.id})" for e in meant or everything]
    cure = f"these are: {listing(options, 5)}" if options else "none is now"
    fail(f"no allocation {quote(name)} is stopping, so nothing was sent; {cure}")
