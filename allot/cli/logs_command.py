"""`allot logs`: where each attempt's output is, and that output if it can be read here."""

import asyncio
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from allot.cli.common import (
    CellFlag,
    Exit,
    JsonFlag,
    KafkaFlag,
    RedisFlag,
    UrlFlag,
    fail,
    flag,
    note,
)
from allot.cli.connections import settings_of, with_queries
from scheduler.events.errors import printable, quote

if TYPE_CHECKING:
    from allot.cli.log_file import LogFile
    from allot.client.queries import Reader
    from allot.common.transport import CellStore
    from allot.views.types.records import AllocationRecord
    from scheduler.store.documents import AllocationDocument

commands = typer.Typer()

_READ_EVERY = 0.1  # Seconds.
_READS_PER_QUERY = 10


@commands.command()
def logs(
    id: Annotated[str, typer.Argument(metavar="ID", help="A request, or one task: sweep/7.")],
    allocation: Annotated[
        str | None, flag(metavar="ID", help="Show this attempt, and not the latest.")
    ] = None,
    follow: Annotated[
        bool, flag("--follow", "-f", help="Go on showing it until the attempt has ended.")
    ] = False,
    tail: Annotated[int | None, flag(metavar="N", min=0, help="Only the last N lines.")] = None,
    limit: Annotated[int, flag(min=1, max=500_000, help="The most attempts to list.")] = 50,
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Say where each attempt's output is, and show one attempt's if it can be read here.

    \b
      allot logs train --follow
      allot logs sweep/7 --tail 20
      allot logs fit --allocation 5f0c2a9e-41
      allot logs train --json

    It shows the latest attempt of the lowest index. The list of attempts goes to standard error,
    and the output to standard output. --json prints only the list, with each path as log. Ended
    attempts are listed for as long as history has them, and an agent keeps the files of its last
    200.

    Allot does not copy logs between machines. A file can be read on its node, and on any machine
    that mounts the agent's state_dir at the same path, by the agent's user. If the file cannot be
    read, logs names the node, prints the last lines if the attempt failed, and exits 1. It needs
    Redis.

    It reads only a plain file that is named after the allocation, and refuses a symbolic or hard
    link, so a node cannot make it show another file. A terminal's escapes are shown as text, so
    read the file itself for the exact bytes.
    """
    if as_json and (follow or tail is not None):
        fail("--json only lists the attempts; leave out --follow and --tail", Exit.USAGE)

    async def show(reader: "Reader") -> str | None:
        from allot.cli import log_report, output

        found = await reader.history(id, limit=limit)
        attempts = [each for each in found.allocations if allocation in (None, each.allocation)]
        if found.more:
            note(f"only the latest {limit:,} attempts are listed; raise --limit, or name a task")
        if not attempts:
            return _nothing_found(id, allocation, bool(found.kept_for))
        if as_json:
            output.say_json(attempts)
            return None
        for line in log_report.places(attempts):
            print(line, file=sys.stderr)
        # The records come the latest first, and `min` takes the first of equals.
        shown = min(attempts, key=lambda each: each.index)
        return await _show(reader.store, shown, tail, follow)

    if problem := with_queries(settings_of(kafka, redis, cell, url=url), show):
        fail(problem)


def _nothing_found(id: str, allocation: str | None, has_history: bool) -> str:
    if allocation is not None:
        return f"{quote(id)} has no attempt {quote(allocation)}; leave out --allocation for a list"
    if not has_history:
        return f"{quote(id)} does not run, and history is off (allot serve --keep-history)"
    return f"no attempt of {quote(id)} is known; allot why says whether it still waits"


async def _show(
    store: "CellStore", attempt: "AllocationRecord", tail: int | None, follow: bool
) -> str | None:
    """Prints an attempt's output, or returns why it cannot."""
    from allot.cli import log_report
    from allot.cli.log_file import Unreadable

    try:
        log = await _open(store, attempt, follow)
    except Unreadable as error:
        for line in log_report.failures([attempt]):
            print(printable(line), file=sys.stderr)
        return f"the output of {attempt.allocation} cannot be read here: {error}"
    note(f"the output of {attempt.request}/{attempt.index}, allocation {attempt.allocation}:")
    with closing(log):
        if tail is not None:
            log.keep_last(tail)
        _print_new(log)
        while follow and await _stored(store, attempt):
            for _ in range(_READS_PER_QUERY):
                await asyncio.sleep(_READ_EVERY)
                _print_new(log)
        if follow:
            _print_new(log)
    return None


async def _open(store: "CellStore", attempt: "AllocationRecord", follow: bool) -> "LogFile":
    """Opens an attempt's log. With `follow`, it waits for the node to start new work."""
    from allot.cli.log_file import LogFile, Unreadable

    if attempt.log is None:
        raise Unreadable(f"no agent on {attempt.node} keeps a log of it")
    is_starting = follow and not (attempt.started_at or attempt.ended_at)
    while True:
        try:
            return LogFile(attempt.log, attempt.allocation)
        except Unreadable as error:
            if not is_starting:
                raise Unreadable(f"{error}; look on the node {attempt.node}") from None
        await asyncio.sleep(2 * _READ_EVERY)
        stored = await _stored(store, attempt)
        is_starting = stored is not None and not stored.started


async def _stored(store: "CellStore", attempt: "AllocationRecord") -> "AllocationDocument | None":
    """Returns the stored allocation while it runs or is stopping, and None after that."""
    from allot.cli.stored_stopping import field_of
    from scheduler.store.documents import AllocationDocument

    for field in (f"{attempt.request}/{attempt.index}", field_of(attempt.allocation)):
        if value := await store.field("allocations", field):
            found = msgspec.json.decode(value, type=AllocationDocument)
            if found.allocation == attempt.allocation:
                return found
    return None


def _print_new(log: "LogFile") -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for text in log.read_new():
        print(text, end="", flush=True)
