"""Commands for operators: apply, quota, pool, check and recover."""

from math import isfinite
from typing import Annotated

import typer

from allot.cli import flags
from allot.cli.common import (
    CellFlag,
    Exit,
    JsonFlag,
    KafkaFlag,
    PathsArgument,
    RedisFlag,
    RefusedUrlFlag,
    TenantTopicFlag,
    UrlFlag,
    UserFlag,
    fail,
    flag,
)
from allot.cli.connections import run, settings_of, warn_about

commands = typer.Typer()

Remove = Annotated[bool, flag("--remove", help="Remove it. Nothing is evicted.")]


@commands.command()
def apply(
    paths: PathsArgument,
    diff: Annotated[
        bool, flag("--diff", help="Show what would change and be evicted, and change nothing.")
    ] = False,
    prune: Annotated[
        bool, flag("--prune", help="Remove the quotas, pools and services that the files lack.")
    ] = False,
    yes: Annotated[
        bool, flag("--yes", "-y", help="Let --prune remove more than half of one kind.")
    ] = False,
    as_json: JsonFlag = False,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
) -> None:
    """Send the events in JSON, JSON Lines, YAML or TOML files, or a latency matrix in CSV.

    A folder stands for the files in it and below it. One bad event sends nothing. Config and node
    events are applied first, and each request is sent after those that it depends on. Applying a
    file again runs its closed jobs again.

    \b
      allot apply nodes.yaml requests.jsonl
      allot apply --diff --prune config/
      allot apply rtt-ms.csv
      echo '{"type": "node", "id": "n1", "resources": {"cpu": 8}}' | allot apply -
    """
    from allot.cli import configuring

    if yes and not prune:
        fail("--yes only confirms --prune; add that, or leave it out", Exit.USAGE)
    settings = settings_of(kafka, redis, cell, tenant_topic, user, url=url)
    events = configuring.read(paths)
    if diff:
        configuring.show_diff(settings, events, prune=prune, as_json=as_json)
    elif prune:
        configuring.apply_and_prune(settings, events, yes=yes, as_json=as_json)
    else:
        configuring.apply(settings, events, as_json=as_json)


@commands.command()
def quota(
    tenant: Annotated[str, typer.Argument(metavar="TENANT")],
    limits: Annotated[list[str] | None, typer.Argument(metavar="[RESOURCE=LIMIT]...")] = None,
    max_instances: Annotated[int | None, flag(help="Most instances at once.")] = None,
    guaranteed: Annotated[
        list[str] | None,
        flag("--guaranteed", "-g", metavar="NAME=AMOUNT", help="Its own, and lent while idle."),
    ] = None,
    weight: Annotated[float | None, flag(help="Divides its share: 0.01 to 1000, or 1.")] = None,
    max_priority: Annotated[int | None, flag(help="A higher priority is rejected.")] = None,
    scoped_limit: Annotated[
        list[str] | None, flag(metavar="LIMIT", help='Such as "gpu=4 where model==A100".')
    ] = None,
    scoped_guarantee: Annotated[
        list[str] | None, flag(metavar="AMOUNT", help='Such as "gpu=4 where model==H100".')
    ] = None,
    parent: Annotated[
        str | None, flag(metavar="TENANT", help="Whose limits and guarantees include it.")
    ] = None,
    user_limit: Annotated[
        list[str] | None, flag(metavar="NAME=AMOUNT", help="The most for each of its users.")
    ] = None,
    default: Annotated[
        list[str] | None,
        flag(metavar="FIELD=VALUE", help="For its requests: run_for, grace, retries or wait."),
    ] = None,
    max_run_for: Annotated[
        str | None, flag(metavar="DURATION", help="A longer --run-for is rejected.")
    ] = None,
    admit: Annotated[
        bool | None,
        flag("--admit/--no-admit", help="For '*': whether tenants with no quota may submit."),
    ] = None,
    update: Annotated[bool, flag("--update", help="Keep all that is not given.")] = False,
    clear: Annotated[
        list[str] | None,
        flag(metavar="FIELD", help="Unset weight, limits.gpu or the like, and keep the rest."),
    ] = None,
    remove: Remove = False,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Set a tenant's whole quota, or with --update or --clear change a part of it.

    A guarantee or a weight makes the cell share fairly. The quota of the tenant '*' is that of
    every tenant that has none.

    \b
      allot quota ml gpu=16 memory=1TiB --max-instances 200
      allot quota ml --update --guaranteed gpu=8 --weight 2
      allot quota ml --update --scoped-limit "gpu=4 where model==A100"
      allot quota nlp --parent ml --scoped-guarantee "gpu=4 where model==H100"
      allot quota ml --update --user-limit gpu=6 --default run_for=1h --max-run-for 24h
      allot quota '*' --no-admit
      allot quota ml --clear weight --clear limits.memory
      allot quota ml --remove
    """
    from allot.cli import configuring

    fields = flags.given(
        limits=flags.pairs("the limit", limits),
        max_instances=max_instances,
        guaranteed=flags.pairs("--guaranteed", guaranteed),
        weight=weight,
        max_priority=max_priority,
        scoped_limits=[
            flags.scoped(each, "--scoped-limit", "limit") for each in scoped_limit or ()
        ],
        scoped_guarantees=[
            flags.scoped(each, "--scoped-guarantee", "amount") for each in scoped_guarantee or ()
        ],
        parent=parent,
        user_limits=flags.pairs("--user-limit", user_limit),
        defaults=flags.defaults(default),
        max_run_for=max_run_for,
        admit=admit,
        clear=clear,
    )
    if remove == bool(fields) or (remove and update):
        fail("give either what to set or --remove; allot quotas shows what is set", Exit.USAGE)
    if weight is not None and not isfinite(weight):  # JSON would have it as null.
        fail(f"--weight {weight}: give a number, such as 2", Exit.USAGE)
    settings = settings_of(kafka, redis, cell, user=user, url=url)
    if remove:
        configuring.apply(settings, [{"type": "remove_quota", "tenant": tenant}])
    else:
        fields |= {"update": True} if update or clear else {}
        configuring.set_quota(settings, {"type": "quota", "tenant": tenant} | fields)


@commands.command()
def pool(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    resource: Annotated[str | None, typer.Argument(metavar="[RESOURCE]")] = None,
    remove: Remove = False,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Set a resource that belongs to the whole cell.

    \b
      allot pool matlab 10
      allot pool vlan '{"kind": "dynamic", "ranges": [[100, 199]]}'
    """
    from allot.cli import configuring

    if remove == (resource is not None):
        fail("give either a resource or --remove; allot pools shows those there are", Exit.USAGE)
    fields = {} if resource is None else {"resource": flags.value_of("the resource", resource)}
    event = {"type": "remove_pool" if remove else "pool", "name": name}
    configuring.apply(settings_of(kafka, redis, cell, user=user, url=url), [event | fields])


@commands.command()
def check(
    repair: Annotated[
        bool, flag("--repair", help="Correct the totals, if no entry is missing or damaged.")
    ] = False,
    as_json: JsonFlag = False,
    url: RefusedUrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Count the entries in Redis, and recompute every total. Exits 1 on a difference.

    \b
      allot check
      allot check --repair
    """
    from allot.cli import check_report, output
    from scheduler.store.audit import audit, mend

    settings = settings_of(kafka, redis, cell, url=url)

    async def examine() -> check_report.CheckResult:
        store = settings.store()
        try:
            snapshot = await store.snapshot(outbox=False, also=["outcomes"], history=True)
            await warn_about(settings, store, snapshot)
            live, differences = audit(snapshot)
            repaired = None
            # A repair would make the loss of entries final, though the commit log still has them.
            if repair and differences and not any(each.is_loss for each in differences):
                found, differences = differences, await mend(store)
                repaired = [each for each in found if each not in differences]
            return check_report.result(live, differences, repaired)
        finally:
            await store.close()

    result = run(examine())
    output.say_view(result, as_json, check_report.lines)
    if not result.ok:
        raise typer.Exit(Exit.FAILED)


@commands.command()
def recover(
    dry_run: Annotated[bool, flag("--dry-run", help="Only say whether it could be done.")] = False,
    url: RefusedUrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Rebuild the cell in Redis from its commit log in Kafka, so that no work runs again.

    It replaces the cell's keys. While a scheduler leads the cell, on any Redis, it changes nothing.

    \b
      allot recover --dry-run
      allot recover
    """
    from allot.cli.output import say
    from allot.server import recover as recovery

    run(recovery.recover(settings_of(kafka, redis, cell, url=url), say, is_dry=dry_run))
