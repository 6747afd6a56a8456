"""The commands that suspend requests, and resume them."""

import typer

from allot.cli.common import (
    AsUserFlag,
    CellFlag,
    JsonFlag,
    KafkaFlag,
    RedisFlag,
    TenantTopicFlag,
    UrlFlag,
)
from allot.cli.connections import settings_of
from allot.cli.flag_groups import with_flags
from allot.cli.selector_flags import BulkFlags, Ids, bulk_flags

commands = typer.Typer()


@commands.command()
@with_flags(bulk_flags, "bulk")
def suspend(
    ids: Ids = None,
    *,
    bulk: BulkFlags,
    as_json: JsonFlag = False,
    as_user: AsUserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
) -> None:
    """Stop serving requests until allot resume. They keep their places in the queue.

    \b
      allot suspend train
      allot suspend --tenant ml --state pending --yes

    Running instances get their notice, are released, and are placed anew after allot resume. The
    time under suspension does not count against --wait, but a ttl must still be renewed. A submit
    --until-placed goes on waiting.

    Selectors work as for allot release. It exits 5 if an id that you name is not open. It needs
    Kafka and Redis.
    """
    from allot.cli import bulk_actions

    bulk.check(ids)
    settings = settings_of(kafka, redis, cell, tenant_topic, as_user, url=url)
    bulk_actions.run(settings, bulk_actions.SUSPEND, ids or [], bulk, as_json)


@commands.command()
@with_flags(bulk_flags, "bulk")
def resume(
    ids: Ids = None,
    *,
    bulk: BulkFlags,
    as_json: JsonFlag = False,
    as_user: AsUserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
) -> None:
    """Serve suspended requests again.

    Selectors that match more than one suspended request need --yes. Exits 5 if an id that you name
    is not open.

    \b
      allot resume train
      allot resume --tenant ml --yes
    """
    from allot.cli import bulk_actions

    bulk.check(ids)
    settings = settings_of(kafka, redis, cell, tenant_topic, as_user, url=url)
    bulk_actions.run(settings, bulk_actions.RESUME, ids or [], bulk, as_json)
