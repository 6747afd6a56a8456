"""The command that changes single fields of an open request."""

import json
from typing import Annotated, Any

import typer

from allot.cli import flags
from allot.cli.common import (
    AsUserFlag,
    CellFlag,
    Exit,
    JsonFlag,
    KafkaFlag,
    RedisFlag,
    TenantTopicFlag,
    UrlFlag,
    fail,
    flag,
)
from allot.cli.connections import settings_of, with_client
from allot.cli.flag_groups import with_flags
from allot.cli.request_flags import Force, Repeated, Token, request_fields
from allot.cli.selector_flags import BulkFlags, Ids, bulk_flags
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
    "on_time_limit",
    "on_drain",
    "max_unavailable",
    "ttl",
    "wait",
    "run_for",
    "grace",
    "start_at",
    "meta",
    "alternative",
]


@commands.command()
@with_flags(bulk_flags, "bulk")
@with_flags(request_fields, "fields", only=_REQUEST_FLAGS)
def update(
    ids: Ids = None,
    *,
    fields: dict[str, Any],
    others: Annotated[
        Repeated, flag("--set", metavar="FIELD=VALUE", help="Set any other field, as JSON or text.")
    ] = None,
    clear: Annotated[
        Repeated, flag(metavar="FIELD", help="Unset a field, such as run_for or resources.gpu.")
    ] = None,
    bulk: BulkFlags,
    token: Token = None,
    force: Force = False,
    as_json: JsonFlag = False,
    as_user: AsUserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
) -> None:
    """Change single fields of open requests, and print what changed.

    \b
      allot update sweep --max-running 50 --priority 5
      allot update train -r memory=64GiB --run-for 6h
      allot update train --clear constraints --clear meta.note --set preemptible=false
      allot update --user ci --state pending --priority -1 --yes

    --resource, --pool and --meta change only the names that you give, and new meta starts every
    running instance again. --constraint, --tolerate, --prefer and --alternative replace the whole
    list. --set takes any field but tenant and user. --clear comes before the other flags, and a
    cleared field gets the tenant's default if there is one.

    The scheduler merges the change into the request, so two updates at once both take effect. An
    update restarts the ttl, and a running instance that cannot be changed in place is replaced.

    It exits 4 when the change is rejected, and 5 when the request is not open. An update that would
    make any selected request invalid sends nothing, and so does one with no scheduler running.
    Selectors work as for allot release. It needs Kafka and Redis.
    """
    from allot.cli import bodies, bulk_actions, output, updating
    from scheduler.events.inbound import Update

    for name, text in flags.pairs("--set", others).items():
        if name in fields:
            fail(f"--set {quote(name)}: its own flag is given too; leave one out", Exit.USAGE)
        fields[name] = _value(name, text)
    if not (fields or clear):
        fail("nothing to change; give a flag such as --count, or --clear FIELD", Exit.USAGE)
    bulk.check(ids, token)
    updating.check(event := Update(ids[0] if ids else "any", fields, clear or [], token, force))
    settings = settings_of(kafka, redis, cell, tenant_topic, as_user, url=url)
    if bulk.selectors or bulk.dry_run or len(ids or ()) > 1:
        if token and len(ids or ()) > 1:
            fail("--token is that of one request; name one id, or leave it out", Exit.USAGE)
        action = bulk_actions.update(fields, clear or [])
        bulk_actions.run(settings, action, ids or [], bulk, as_json)
        return
    done = with_client(settings, lambda client: updating.update(client, settings, event))
    output.say_view(done, as_json, updating.lines)
    bodies.note_restart(done.changes)


def _value(name: str, text: str) -> Any:
    try:
        return json.loads(text, parse_float=str)
    except (ValueError, RecursionError):
        if text.startswith(("[", "{")):
            fail(f"--set {quote(name)}: {quote(text)} is not JSON; check its quotes", Exit.USAGE)
        return text
