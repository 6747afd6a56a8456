"""The command that changes single fields of an open request."""

import json
from typing import Annotated, Any

import typer

from allot.cli import flags
from allot.cli.common import (
    CellFlag,
    Exit,
    JsonFlag,
    KafkaFlag,
    RedisFlag,
    TenantTopicFlag,
    fail,
    flag,
    note,
)
from allot.cli.connections import settings_of, with_client
from allot.cli.flag_groups import with_flags
from allot.cli.request_flags import Force, Many, Token, request_fields
from scheduler.events.errors import quote

commands = typer.Typer()

_REQUEST_FLAGS = [
    "resource",
    "pool",
    "count",
    "priority",
    "constraint",
    "tolerate",
    "prefer",
    "max_running",
    "max_per_node",
    "retries",
    "on_failure",
    "ttl",
    "wait",
    "run_for",
    "grace",
    "start_at",
    "meta",
    "alternative",
]


@commands.command()
@with_flags(request_fields, "fields", only=_REQUEST_FLAGS)
def update(
    id: Annotated[str, typer.Argument(metavar="ID")],
    *,
    fields: dict[str, Any],
    others: Annotated[
        Many, flag("--set", metavar="FIELD=VALUE", help="Any other field, as JSON or text.")
    ] = None,
    clear: Annotated[
        Many, flag(metavar="FIELD", help="Unset run_for, resources.gpu or the like.")
    ] = None,
    token: Token = None,
    force: Force = False,
    as_json: JsonFlag = False,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
) -> None:
    """Change single fields of an open request, and keep the rest.

    --resource, --pool and --meta change only the names given, and new meta restarts instances.
    --constraint, --tolerate, --prefer and --alternative replace the whole list.

    Two updates at once both take effect. Exits 4 when the change is rejected, and 5 when the
    request is not open.

    \b
      allot update sweep --max-running 50 --priority 5
      allot update train -r memory=64GiB --run-for 6h
      allot update train --clear constraints --clear meta.note --set preemptible=false
    """
    from allot.cli import output, updating
    from scheduler.events.inbound import Update

    for name, text in flags.pairs("--set", others).items():
        if name in fields:
            fail(f"--set {quote(name)}: its own flag is given too; leave one out", Exit.USAGE)
        fields[name] = _value(name, text)
    if not (fields or clear):
        fail("nothing to change; give a flag such as --count, or --clear FIELD", Exit.USAGE)
    updating.check(event := Update(id, fields, clear or [], token, force))
    settings = settings_of(kafka, redis, cell, tenant_topic)
    done = with_client(settings, lambda client: updating.update(client, settings, event))
    output.say_view(done, as_json, updating.lines)
    if any(each.field.startswith("meta") for each in done.changes):
        note("new meta replaces the allocations, so any instance that runs starts again")


def _value(name: str, text: str) -> Any:
    try:
        return json.loads(text, parse_float=str)
    except (ValueError, RecursionError):
        if text.startswith(("[", "{")):
            fail(f"--set {quote(name)}: {quote(text)} is not JSON; check its quotes", Exit.USAGE)
        return text
