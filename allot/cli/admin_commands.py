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
from allot.cli.connections import run, settings_of, warn_about_snapshot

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
    """Send the events in files, and wait until they are applied.

    \b
      allot apply nodes.yaml requests.jsonl
      allot apply --diff --prune config/
      allot apply rtt-ms.csv
      echo '{"type": "node", "id": "n1", "resources": {"cpu": 8}}' | allot apply -

    Every event is checked before any is sent, and a mistake is given with its file and line. Config
    and node events are applied first, and each request is sent after those that it depends on.
    Applying the same quotas, pools and services again changes nothing, but closed jobs run again.
    It needs Kafka and Redis. --json prints a status, which is applied, or sent if no scheduler
    runs, with counts by type and the rejected events.

    \b
    The format is told from a file's name or its content:
      JSON, JSON Lines    objects, or lists of objects
      YAML 1.2            documents or lists, in which no, on and dates are text
      TOML                one event, or [[events]] tables
      CSV                 round trips between sites in ms, which are sent as links

    \b
    A CSV has a row for each source, and an empty cell is unmeasured:
      from,london,dublin
      london,,11
      dublin,11,

    UTF-8 and UTF-16 are read, with or without a BOM, and with any line ending. Where text is
    wanted, a number keeps its spelling, as in 1.10, 1e3 and YAML's 007. A CSV may have semicolons
    or tabs, decimal commas, units, title rows, blank rows, and columns of remarks or totals. Its
    header may be in any letter case, and a site is spelled as in its row. These are errors: a
    duplicate key, a number that could be read in two ways, an odd space that changes how a file
    parses, and a Kubernetes, Compose or Nomad file.

    A folder stands for up to 10,000 files in it and below it, whose names end in .yaml, .yml,
    .json, .jsonl, .ndjson, .toml, .csv or .tsv. Hidden names and .md, .rst and .txt files are left
    out. Any other file, and any link to a folder, is left out with a warning. The folder's quotas
    are sent first, each after its parent's.

    --diff lists each field that would change, and then what allot plan says of the same events.
    Each part has at most 500 lines, and --json has all the changes, the plan and the warnings. It
    exits 4 if the scheduler would reject an event.

    --prune also removes every quota, pool and service that the files do not mention, even one that
    was set by a command. Removing a service stops its instances. Nodes and requests are never
    pruned. --prune sends nothing if the files have no quota, pool or service, if they have a
    mistake, or if no scheduler runs.

    It gives the same warnings as allot quota, and also warns of a quota, pool or service that is
    given twice.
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
    limits: Annotated[list[str] | None, typer.Argument(metavar="RESOURCE=LIMIT")] = None,
    max_instances: Annotated[int | None, flag(help="The most instances that run at once.")] = None,
    guaranteed: Annotated[
        list[str] | None,
        flag(
            "--guaranteed",
            "-g",
            metavar="NAME=AMOUNT",
            help="Guarantee this amount, which is lent while idle.",
        ),
    ] = None,
    weight: Annotated[
        float | None, flag(help="What its share is divided by: 0.01 to 1000; 1 by default.")
    ] = None,
    max_priority: Annotated[int | None, flag(help="Reject requests of a higher priority.")] = None,
    scoped_limit: Annotated[
        list[str] | None,
        flag(metavar="LIMIT", help='Limit a part, as in "gpu=4 where model==A100".'),
    ] = None,
    scoped_guarantee: Annotated[
        list[str] | None,
        flag(metavar="AMOUNT", help='Guarantee a part, as in "gpu=4 where model==H100".'),
    ] = None,
    parent: Annotated[
        str | None,
        flag(metavar="TENANT", help="The tenant whose limits and guarantees include it."),
    ] = None,
    user_limit: Annotated[
        list[str] | None,
        flag(metavar="NAME=AMOUNT", help="The most that each of its users may hold."),
    ] = None,
    default: Annotated[
        list[str] | None,
        flag(metavar="FIELD=VALUE", help="A default for run_for, grace, retries or wait."),
    ] = None,
    max_run_for: Annotated[
        str | None, flag(metavar="DURATION", help="Reject requests with a longer time limit.")
    ] = None,
    admit: Annotated[
        bool | None,
        flag("--admit/--no-admit", help="For '*': whether tenants with no quota may submit."),
    ] = None,
    update: Annotated[bool, flag("--update", help="Keep all that is not given.")] = False,
    clear: Annotated[
        list[str] | None,
        flag(metavar="FIELD", help="Unset a field, such as weight or limits.gpu."),
    ] = None,
    remove: Remove = False,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Set a tenant's whole quota, or with --update or --clear change a part of it.

    \b
      allot quota ml gpu=16 memory=1TiB --max-instances 200
      allot quota ml --update --guaranteed gpu=8 --weight 2
      allot quota ml --update --scoped-limit "gpu=4 where model==A100"
      allot quota nlp --parent ml --scoped-guarantee "gpu=4 where model==H100"
      allot quota ml --update --user-limit gpu=6 --default run_for=1h --max-run-for 24h
      allot quota '*' --no-admit
      allot quota ml --clear weight --clear limits.memory
      allot quota ml --remove

    Each flag sets a field of the quota event. A guarantee or a weight makes the cell share fairly.
    The quota of the tenant '*' is that of every tenant that has none. A request's own --grace 0 or
    --retries 0 overrides a default. It needs Kafka and Redis.

    Without --update, it replaces the whole quota, and warns of what that dropped. With --update, a
    scoped limit or guarantee replaces the one that has the same resource and tests. --clear implies
    --update, and comes before the other flags. Two updates at once both take effect.

    quota, pool and apply warn on standard error of a setting that can have no effect. The setting
    is still applied, and the exit code stays 0. They judge the cell as it is after all the events,
    including the tenants below a changed quota, and print at most 20 warnings.

    \b
    They warn of:
      a resource that no node or pool offers, and a scope that covers nothing
      guarantees that add up to more than the parent's or the cell's, or pass an ancestor's limit
      a limit above what the cell has, or above another limit that binds the same work
      a default run_for, a max_run_for or a max_priority above an ancestor's maximum
      a grace above the scheduler's --max-grace
      a parent that has no quota, and other settings of '*' beside --no-admit
      a removal or a --clear of what is not there, and a removed quota with open requests
      an --update of a missing quota, if its name is near another's or '*' has a quota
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
    if weight is not None and not isfinite(weight):  # It would be sent as null.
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
    resource: Annotated[str | None, typer.Argument(metavar="RESOURCE")] = None,
    remove: Remove = False,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Set a resource that belongs to the whole cell.

    RESOURCE is a quantity, a list of items such as [a,b], or JSON. It needs Kafka and Redis.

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
            await warn_about_snapshot(settings, store, snapshot)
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

    It replaces the cell's keys with the log's last snapshot, and applies the commits after that. It
    decides nothing, so holds, bookings, usage and history come back as they were. The epoch and seq
    go on, so no consumer has to sync. If it is interrupted, run it again.

    It exits 1 and changes nothing while a scheduler leads the cell, on any Redis, and if the log is
    not whole or ends before the last published event. For the servers of allot dev, first start
    that with --no-scheduler.

    \b
      allot recover --dry-run
      allot recover
    """
    from allot.cli.output import say
    from allot.server import recover as recovery

    run(recovery.recover(settings_of(kafka, redis, cell, url=url), say, is_dry=dry_run))
