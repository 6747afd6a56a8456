"""Commands for applications: submit, release, renew, resolve and lookup."""

import os
import secrets
import shlex
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from allot.cli import asks, flags
from allot.cli.common import (
    AsUserFlag,
    CellFlag,
    Exit,
    JsonFlag,
    KafkaFlag,
    RedisFlag,
    TenantTopicFlag,
    TimeoutFlag,
    UrlFlag,
    UserFlag,
    fail,
    flag,
    note,
)
from allot.cli.connections import is_stored, settings_of, with_client
from allot.cli.flag_groups import with_flags
from allot.cli.request_flags import (
    Force,
    Holder,
    MaxRtt,
    MinBandwidth,
    PreferRtt,
    ReserveMbps,
    Token,
    Ttl,
    perf_of,
    request_fields,
    token_flag,
)
from allot.cli.selector_flags import BulkFlags, Ids, bulk_flags, pattern_hint
from allot.common.errors import NoAnswer
from scheduler.events.errors import InvalidEvent, quote

if TYPE_CHECKING:
    from allot.client.answers import Answer
    from allot.client.client import Client
    from allot.common.settings import Settings
    from scheduler.events.outbound import OutboundEvent

commands = typer.Typer()

_HANDOVER_TIMEOUT = 3.0  # Seconds.
_REDIS_TIMEOUT = 1.0  # Seconds. A submit does not need Redis.
_COMMAND = "allot.command"  # The key in the context's `meta` for the words after --.

Id = Annotated[str, typer.Argument(metavar="ID")]
ServiceName = Annotated[str, typer.Argument(metavar="SERVICE")]
AnswerTimeout = Annotated[
    float | None,
    flag(metavar="SECONDS", min=0, help="The longest wait: 15, or no limit with --until-placed."),
]
UntilPlaced = Annotated[
    bool, flag("--until-placed", help="Go on waiting while it is pending or booked.")
]


class _SubmitCommand(TyperCommand):
    """Takes the words after -- as the request's command, so that the first is never its id."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            at = args.index("--")
            args, ctx.meta[_COMMAND] = args[:at], args[at + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@commands.command(cls=_SubmitCommand)
@with_flags(request_fields, "fields")
def submit(
    context: typer.Context,
    id: Annotated[
        str | None, typer.Argument(metavar="ID", help="Its id, which is made up if left out.")
    ] = None,
    *,
    fields: dict[str, Any],
    holder: Annotated[
        Holder | None, flag(help="With client, you run the work yourself, and no agent does.")
    ] = None,
    token: Annotated[
        str | None,
        token_flag("Name this run, so that a repeat starts no other."),
    ] = None,
    force: Annotated[
        bool, flag("--force", help="Replace even another's lock, or another user's request.")
    ] = False,
    until_placed: UntilPlaced = False,
    timeout: AnswerTimeout = None,
    as_json: JsonFlag = False,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
) -> None:
    """Create a request or replace its body, and print the answer.

    \b
      allot submit build-7 -r cpu=2 -r memory=4GiB -r 'serial=[ttyUSB0]'
      allot submit train -n 8 --gang --same rack -r gpu=1 -c 'model in A100,H100'
      allot submit fit -r gpu=1 -- python train.py --epochs 3
      allot submit cache --near site:eu-west-1 --max-rtt-ms 20 --until-placed
      allot submit demo -r board=1 --start-at "tomorrow 09:00" --run-for 2h
      allot submit sweep -n 500 --max-running 20 --retries 1 --on-failure continue --after prep
      allot submit ui -r 'phone=1 where os==android' -r serial=1 --match phone,serial:slot
      allot submit big --alternative "-r gpu=8" --alternative "-r gpu=4 --after-waiting 10m"

    Each flag sets a field of the allocate event. It exits 0 when the request is placed or booked, 3
    when it is pending, 4 when it is rejected, and 5 when it closed unplaced. It waits up to 3 s
    before it reports a wait for a handover, which usually takes milliseconds. It needs only Kafka.

    If the id is open, submit replaces its whole body, whereas allot update changes single fields. A
    suspended request stays suspended, and another user's request needs --force. If the id has
    closed, submit starts a new run, unless it repeats the --token of the last run.

    The words after -- run on the node, with no shell, if its agent has run_commands = true. To
    borrow for one command on this machine, use allot run. With --holder client, submit prints the
    release command with which to give the grant back.

    \b
    Give --resource or --pool once for each name. An ASK is one of these, or JSON:
      2, 0.5, 4GiB                an amount, a count of items, or a share of one
      [g0,g1]                     these items
      all                         every item on the node
      10GiB of one                so much of one item's capacity
      ASK where TEST and TEST     only items whose labels pass, as for --constraint
      ASK plus ASK                several claims, met by different items

    \b
    --start-at with --run-for books that window. A TIME is one of these:
      09:00, 09:00:30             the next such time in the local zone
      tomorrow 09:00              that day in the local zone; also today, or 2027-01-05
      +2h                         that long from now, rounded up to a second
      2027-01-05T09:00:00Z        RFC 3339 with a zone, which is the only form in files

    A local time that daylight saving skips is an error, and a time that comes twice is the first
    that is still ahead.

    An --alternative takes --resource, --pool, --constraint, --match, --prefer-match, --run-for and
    --after-waiting. In --after, an id that has a colon needs its ending. Without --retries, six
    failures in a row are final, if each came within 10 minutes of its start.
    """
    name = f"request-{secrets.token_hex(4)}" if id is None else id
    token = token or secrets.token_hex(8)  # A command that waits sends twice, and starts one run.
    if (words := context.meta.get(_COMMAND)) == []:
        fail("no command follows --; add one, or leave out --", Exit.USAGE)
    fields |= flags.given(holder=holder, force=force or None, command=words)

    def ask(client: "Client", keeps_waiting: bool, limit: float | None) -> Awaitable["Answer"]:
        body = dict(fields)
        fields.pop("suspended", None)  # A repeat must not undo a resume.
        return client.submit(name, until_placed=keeps_waiting, timeout=limit, token=token, **body)

    settings = settings_of(kafka, redis, cell, tenant_topic, user, url=url)
    may_replace = id is not None and not fields.get("create_only")
    # A Redis at the default address is this cell's only if Kafka is at the default too.
    has_redis = _is_given(redis, "ALLOT_REDIS") or not _is_given(kafka, "ALLOT_KAFKA")
    dropped = []
    if may_replace and (settings.gateway or (has_redis and _is_open(settings, name))):
        from allot.cli import bodies

        dropped = bodies.dropped(settings, name, fields, _REDIS_TIMEOUT)

    async def warn() -> None:
        if gone := await bodies.without_kept_defaults(settings, name, dropped, _REDIS_TIMEOUT):
            cure = "allot update changes single fields"
            note(f"{name} was open, and its new body drops {', '.join(gone)}; {cure}")

    hint = "to have it given back however your command ends, use allot run"
    asking = _with_first_deadline(ask, until_placed, timeout, warn if dropped else None, hint)
    try:
        answer = with_client(settings, asking)
    except InvalidEvent as error:
        fail(f"rejected: {_reworded_for_flags(name, str(error))}", Exit.REJECTED)
    if holder is Holder.client and not answer.closed:
        command = shlex.join(["allot", "release", name, "--token", token])
        note(f"once the work has stopped, give it back with: {command}")
    _report(answer, as_json, units=asks.units(fields))
    if until_placed and answer.booked:
        raise typer.Exit(Exit.PENDING)
    if answer.status == "placed":
        _note_ended(name, fields.get("count", 1), answer)


@commands.command()
@with_flags(bulk_flags, "bulk")
def release(
    ids: Ids = None,
    *,
    bulk: BulkFlags,
    token: Token = None,
    force: Force = False,
    timeout: TimeoutFlag = 10,
    as_json: JsonFlag = False,
    as_user: AsUserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
) -> None:
    """Close requests or resolves. What they hold is free once their work has stopped.

    \b
      allot release build-7 train
      allot release --user student1 --state pending --dry-run
      allot release --tenant ml --pattern 'sweep-*' --yes

    Without --token it is an operator's release, which also ends a lock. With the token of a request
    that has --holder client, it also confirms that the work has stopped. It says if an id was not
    open. Any user may release a request. It needs Kafka, and for selectors and --dry-run also
    Redis.

    release, update, suspend and resume take the selectors of allot requests. In these commands
    --user selects requests, so give the sender as --as-user. If the selectors match more than one
    request, the command lists them, changes nothing and exits 2, unless you give --yes. --dry-run
    prints the same list and exits 0, and so does a command whose selectors match nothing. The list
    has the first 50 requests, and then totals by state, tenant and user.

    Ids that you name need no --yes, and are never read as patterns. If you give selectors too, each
    id must meet them. Services are left out, and only release takes resolves. With --tenant-topic,
    other tenants' requests are left out.

    The command selects once, and then sends one event for each id. A request that arrives later is
    not touched, unless it reuses one of those ids. If no scheduler runs, nothing is sent. If the
    scheduler rejects some events, the others still take effect and the command exits 4, which
    --dry-run does not foresee.

    With selectors, --json prints the action, a status, the rejected events, and all the requests,
    each with its id, state, placed, tenant, user and changes. The status is applied, dry_run,
    unconfirmed, or sent if the scheduler stopped meanwhile.
    """
    settings = settings_of(kafka, redis, cell, tenant_topic, as_user, url=url)
    bulk.check(ids, token)
    if bulk.selectors or bulk.dry_run:
        from allot.cli import bulk_actions

        bulk_actions.run(settings, bulk_actions.RELEASE, ids or [], bulk, as_json, timeout)
        return

    async def release_all(client: "Client") -> None:
        for name in ids or ():
            answer, was_open = await client.release_checked(
                name, token=token, force=force, timeout=timeout
            )
            _report(answer, as_json, may_close=True)
            if not was_open:
                effect = "this only confirms that it has stopped" if token else "nothing was freed"
                note(f"{quote(name)} was not open, so {effect}{pattern_hint(name)}")

    with_client(settings, release_all)


@commands.command()
def renew(
    id: Id,
    token: Token = None,
    force: Force = False,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
) -> None:
    """Restart the ttl of a request or a resolve. Exits 5 if it is not open.

    It needs only Kafka, unless Redis is given.

    \b
      allot renew build-7
    """
    settings = settings_of(kafka, redis, cell, tenant_topic, user, url=url)
    if _is_given(redis, "ALLOT_REDIS") and not settings.gateway:
        event = flags.given(type="renew", id=id, token=token, force=force or None)
        applied = with_client(settings, lambda client: client.apply([event]))
        if applied.rejected:
            fail(f"rejected: {applied.rejected[0].error}", Exit.REJECTED)
        is_open = is_stored(settings, ("requests", id), ("resolves", id))
    else:
        try:
            is_open = with_client(
                settings, lambda c: c.renew_checked(id, token=token, force=force, timeout=10)
            )
        except NoAnswer as error:
            note(error)
            return
    if not is_open:
        fail(f"{quote(id)} is not open, and holds nothing; submit it again", Exit.CLOSED)


@commands.command()
def resolve(
    service: ServiceName,
    node: Annotated[str | None, flag("--node", "--from-node", help="The caller's node.")] = None,
    site: Annotated[str | None, flag("--site", "--from-site", help="The caller's site.")] = None,
    id: Annotated[
        str | None, flag(help="The id to renew or release it by; made up by default.")
    ] = None,
    max_rtt_ms: MaxRtt = None,
    prefer_rtt_ms: PreferRtt = None,
    min_bandwidth_mbps: MinBandwidth = None,
    reserve_mbps: ReserveMbps = None,
    avoid: Annotated[
        list[str] | None,
        flag(metavar="ALLOCATION", help="Leave this broken instance. Give up to 64."),
    ] = None,
    ttl: Ttl = None,
    until_placed: UntilPlaced = False,
    timeout: AnswerTimeout = None,
    as_json: JsonFlag = False,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
) -> None:
    """Find an instance of a service near a caller, or start one.

    It prints the allocation that answered. The resolve keeps its instance running until it is
    released, or its --ttl passes. To leave a broken instance, repeat the whole command with the
    same --id, and add --avoid. It needs only Kafka, and has the exit codes of allot submit.

    \b
      allot resolve thumbs --site eu-west-1 --ttl 5m
      allot resolve thumbs --node n1 --max-rtt-ms 10 --json
      allot resolve thumbs --site london --id q1 --reserve-mbps 200 --avoid 5f0c2a9e-42
    """
    perf = perf_of(max_rtt_ms, prefer_rtt_ms, min_bandwidth_mbps, reserve_mbps) or None
    name = f"resolve-{secrets.token_hex(4)}" if id is None else id

    def ask(client: "Client", keeps_waiting: bool, limit: float | None) -> Awaitable["Answer"]:
        return client.resolve(
            service,
            node=node,
            site=site,
            id=name,
            perf=perf,
            ttl=ttl,
            avoid=avoid,
            until_placed=keeps_waiting,
            timeout=limit,
        )

    settings = settings_of(kafka, redis, cell, tenant_topic, user, url=url)
    _report(with_client(settings, _with_first_deadline(ask, until_placed, timeout)), as_json)


@commands.command()
def lookup(
    service: ServiceName,
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Print a service's image, needs and settings. It allocates nothing.

    \b
      allot lookup thumbs --json
    """
    import json

    from allot.cli import output

    settings = settings_of(kafka, redis, cell, url=url)
    entry = with_client(settings, lambda client: client.lookup(service))
    if entry is None:
        fail(f"there is no service {quote(service)}; allot services lists those there are")
    if as_json:
        output.say_json(entry)
    else:
        rows = [(k, v if isinstance(v, str) else json.dumps(v)) for k, v in entry.items()]
        output.say(*output.table((), rows))


def _reworded_for_flags(name: str, error: str) -> str:
    """Rewords a rejection of `submit` so that its cure names flags, and not an event's fields."""
    if "create_only and another token" in error:
        cure = "give its --token, or --force to replace its body"
        return f"{quote(name)} is a lock that another token holds; {cure}"
    return error.replace('"force": true', "--force") if error.startswith("user:") else error


def _is_open(settings: "Settings", id: str) -> bool:
    from allot.cli.open_request import is_open

    return is_open(settings, id, _REDIS_TIMEOUT)


def _is_given(value: str | None, variable: str) -> bool:
    return bool(value or os.environ.get(variable))


def _with_first_deadline(
    ask: Callable[["Client", bool, float | None], Awaitable["Answer"]],
    until_placed: bool,
    timeout: float | None,
    on_first: Callable[[], Awaitable[None]] | None = None,
    hint: str | None = None,
) -> Callable[["Client"], Awaitable["Answer"]]:
    """Wraps `ask` so that its first answer has a deadline, even with `until_placed`.

    So a command never waits for ever on a cell with no scheduler. Most handovers end in a moment,
    so a wait for a handover is reported only if it lasts.
    """

    async def answer(client: "Client") -> "Answer":
        limit = 15 if timeout is None else timeout
        first = await ask(client, False, limit)
        if on_first:
            await on_first()
        if first.pending and first.pending.cause == "handover":
            try:
                return await ask(client, True, min(_HANDOVER_TIMEOUT, limit))
            except NoAnswer:
                first = await ask(client, False, limit)
        if not (until_placed and (first.pending or first.booked)):
            return first
        note(_describe_wait(first))
        if hint:
            note(hint)
        try:
            return await ask(client, True, timeout)
        except NoAnswer:
            return first

    return answer


def _describe_wait(answer: "Answer") -> str:
    from allot.cli import times

    if pending := answer.pending:
        why = times.localised(pending.message)
        return f"{pending.request} waits, and stays queued until it is released: {why}"
    booked = answer.booked[0]
    window = times.window(booked.start_at, booked.ends_at)
    return f"{booked.request} is booked {window}, and stays so until it is released"


def _note_ended(name: str, count: int, answer: "Answer") -> None:
    """Names the instances that an answer of `placed` leaves out, since they hold nothing now."""
    from allot.cli.output import listing

    placed = {each.index for each in answer.placed}
    if ended := [f"{name}/{index}" for index in range(count) if index not in placed]:
        note(f"{listing(ended, 10)} ended already; allot history {shlex.quote(name)} says how")


def _report(
    answer: "Answer", as_json: bool, may_close: bool = False, units: dict[str, str] | None = None
) -> None:
    """Prints an answer. Exits 3 if it is pending, and 5 if it closed without finishing.

    With `may_close`, as for a release, a `closed` for any reason is a success.
    """
    from allot.cli import formatting, output, times

    events: list[OutboundEvent] = [*answer.placed, *answer.booked]
    events += [each for each in (answer.pending, answer.resolved, answer.closed) if each]
    if as_json:
        output.say_json(answer, compact=may_close)
    else:
        output.say(*[formatting.event(each, units) for each in events])
    if answer.pending and answer.pending.cause == "handover":
        note(times.localised(answer.pending.message))
    if answer.pending:
        raise typer.Exit(Exit.PENDING)
    if answer.closed and not may_close and answer.closed.reason != "finished":
        raise typer.Exit(Exit.CLOSED)
