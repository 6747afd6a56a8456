"""Commands about what became of work: wait, history, usage, audit and snapshot."""

import time
from datetime import UTC, datetime
from typing import Annotated

import typer

from allot.cli import flags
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
from allot.common.errors import NoAnswer
from scheduler.events.errors import InvalidEvent, nearest, quote

commands = typer.Typer()

Tenant = Annotated[str | None, flag(help="Only this tenant's own work, and not that below it.")]
User = Annotated[str | None, flag(metavar="NAME", help="Only this user's work.")]
_EXITS = {"finished": 0, "failed": Exit.WORK_FAILED}


@commands.command()
def wait(
    id: Annotated[str, typer.Argument(metavar="ID")],
    timeout: Annotated[
        str | None, flag(metavar="DURATION", help="Stop waiting after this, and exit 3.")
    ] = None,
    unseen: Annotated[
        bool, flag("--unseen", help="Also wait for an id that has not been submitted yet.")
    ] = False,
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Wait until a request has closed, and exit by its outcome. It may have closed earlier.

    Exits 0 if it finished, 6 if it failed, 5 if it closed in any other way, 3 if it is still
    open at the timeout, and 1 if the id is unknown. A request has finished only if every instance
    has: a time limit is a failure, and one that dropped instances closes as timed_out. A request
    that closed earlier is found for as long as history has it. --json prints the closed event.

    \b
      allot wait train && allot submit report
      allot wait sweep --timeout 2h --json
    """
    from allot.cli import formatting, output, times

    seconds = None if timeout is None else flags.seconds("--timeout", timeout)
    try:
        closed = with_queries(
            settings_of(kafka, redis, cell, url=url),
            lambda q: q.wait(id, timeout=seconds, unseen=unseen),
        )
    except NoAnswer as error:
        fail(times.localised(str(error)), Exit.PENDING)
    output.say_view(closed, as_json, lambda each: [formatting.event(each)])
    raise typer.Exit(_EXITS.get(closed.reason, Exit.CLOSED))


@commands.command()
def history(
    id: Annotated[
        str | None, typer.Argument(metavar="ID", help="Only this request, or task: sweep/7.")
    ] = None,
    name: Annotated[
        str | None, flag(metavar="PART", help="Only ids that contain this, in any case.")
    ] = None,
    reason: Annotated[
        str | None, flag(metavar="HOW", help="Only what ended for this reason, such as failed.")
    ] = None,
    tenant: Tenant = None,
    user: User = None,
    node: Annotated[str | None, flag(metavar="ID", help="Only what ran on this node.")] = None,
    item: Annotated[
        str | None, flag(metavar="ID", help="Only what held this item, of a node or a pool.")
    ] = None,
    since: Annotated[
        str | None, flag(metavar="TIME", help="Only what was not over before this.")
    ] = None,
    until: Annotated[str | None, flag(metavar="TIME", help="Only what had begun by this.")] = None,
    at: Annotated[
        str | None, flag(metavar="TIME", help="Only what was under way at this moment.")
    ] = None,
    limit: Annotated[int, flag(min=1, max=500_000, help="The most rows of each kind.")] = 50,
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """List closed requests, and allocations that run or have ended, the latest first.

    \b
      allot history sweep --reason failed
      allot history sweep/7
      allot history --name bert
      allot history --item px1 --at 15:00
      allot history --tenant ml --since 2d --json

    A record matches if any of its time is between --since and --until, and --at stands for both.
    --node and --item find only allocations. An update in place that changes the grants ends one
    record as resized, and begins another.

    \b
    A TIME is one of these:
      2h, 30d                 that long ago
      15:00                   the last such local time; for --until, the first after --since
      yesterday 15:00         that local time; also 2027-01-05 15:00
      today, 2027-01-05       the start of that day in the local zone
      2027-01-05T09:00:00Z    RFC 3339 with a zone

    Standard error says if the limit cut a list short, if matching records may have been dropped, or
    if history is off. The command reads Redis back 512 records at a time, until it reaches --limit
    or --since. So in a large cell give --since, or use the indexed search of the page or the API.
    """
    from allot.cli import history_report, output

    if at is not None and (since is not None or until is not None):
        fail("--at stands for both --since and --until; give it or them", Exit.USAGE)
    first, last = _window(since, until) if at is None else [_moment(at, "--at")] * 2
    found = with_queries(
        settings_of(kafka, redis, cell, url=url),
        lambda q: q.history(
            id,
            name=name,
            reason=reason,
            tenant=tenant,
            user=user,
            node=node,
            item=item,
            since=first,
            until=last,
            limit=limit,
        ),
    )
    output.say_view(found, as_json, history_report.history)
    if id and not (found.requests or found.allocations):
        note("an ID has to be exact; --name searches for a part of one, in any case")
    for remark in history_report.remarks(found, limit):
        note(remark)


@commands.command()
def usage(
    since: Annotated[
        str | None, flag(metavar="TIME", help="The start of the window; 30d by default.")
    ] = None,
    until: Annotated[
        str | None, flag(metavar="TIME", help="The end of the window; now by default.")
    ] = None,
    by: Annotated[
        list[str] | None,
        flag(metavar="GROUPS", help="Any of tenant (the default), user and model, with commas."),
    ] = None,
    tenant: Annotated[str | None, flag(help="Only this tenant and those below it.")] = None,
    user: User = None,
    as_csv: Annotated[bool, flag("--csv", help="Print CSV.")] = False,
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Sum resource-hours by tenant, user or model, with the work that still runs.

    Use is kept by day in UTC, so each day that the window touches counts in full. A TIME is how
    long ago (30d), a day in UTC (2027-01-05), or RFC 3339.

    \b
      allot usage --since 30d
      allot usage --tenant science --by user,model
      allot usage --since 2027-01-01 --until 2027-02-01 --csv > january.csv

    HOURS is a tenant's own work. In a tree of tenants, a last column adds the work of all the
    tenants below. Every grouping has the same total. A dash stands for no user or no model, as in
    use that an earlier release stored, and in use beyond a day's first 100,000 combinations of
    tenant, resource, user and model. A pool's item has only its own label as its model.

    The CSV has the groups of --by, and then resource, hours, running_hours, unit, since and until.
    In a tree it ends with parent and subtree_hours. In CSV and JSON, hours have six decimals and
    at most 15 digits, and byte-hours are whole numbers.
    """
    from allot.cli import output, usage_report
    from allot.views.types.records import USAGE_GROUPS

    if as_csv and as_json:
        fail("give --csv or --json, not both", Exit.USAGE)
    groups = [name.strip() for each in by or () for name in each.split(",")]
    _check_among("--by", groups, USAGE_GROUPS)
    first, last = _window(since, until, utc_days=True)
    found = with_queries(
        settings_of(kafka, redis, cell, url=url),
        lambda q: q.usage(since=first, until=last, tenant=tenant, user=user, by=groups),
    )
    if as_json:
        output.say_json(found)
    elif as_csv:
        output.say_csv(usage_report.rows(found))
    else:
        output.say(*usage_report.usage(found))
    for remark in usage_report.remarks(found, first):
        note(remark)


@commands.command()
def audit(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="Only what has this name or id."),
    ] = None,
    kind: Annotated[
        str | None,
        flag("--kind", metavar="KIND", help="Only a quota, pool, service, node or request."),
    ] = None,
    user: Annotated[str | None, flag(metavar="NAME", help="Only what this user changed.")] = None,
    tenant: Annotated[
        str | None, flag(help="Only this tenant's quota, services and requests.")
    ] = None,
    since: Annotated[
        str | None, flag(metavar="TIME", help="Only changes from this time on.")
    ] = None,
    until: Annotated[str | None, flag(metavar="TIME", help="Only changes up to this time.")] = None,
    limit: Annotated[int, flag(min=1, max=100_000, help="The most entries.")] = 50,
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """List who changed what, the latest first.

    It has the changes to quotas, pools, services, cordons and open requests, and the releases of
    another user's request. A TIME is how long ago (2h), 15:00, 2027-01-05, or RFC 3339.

    \b
      allot audit --since 2d
      allot audit nlp --kind quota
      allot audit --user ci --json

    A release with no user counts as the owner's if it has the request's token, or if the request
    has no user either. An entry has at most 20 fields and 200 characters of each value, and never
    has a token. New requests, and releases by their own user, are in allot history instead.
    """
    from allot.cli import audit_report, output
    from allot.views.types.records import AUDIT_KINDS

    _check_among("--kind", [] if kind is None else [kind], AUDIT_KINDS)
    first, last = _window(since, until)
    found = with_queries(
        settings_of(kafka, redis, cell, url=url),
        lambda q: q.audit(
            name, kind=kind, user=user, tenant=tenant, since=first, until=last, limit=limit
        ),
    )
    output.say_view(found, as_json, audit_report.audit)
    for remark in audit_report.remarks(found, limit):
        note(remark)


@commands.command()
def snapshot(
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Print the live allocations, bookings and waiting requests, as of one epoch and seq.

    To go on from there, read the placements topic from its offset, and skip the events up to
    that epoch and seq. It has a placed for each allocation, a booked for each booked instance, and
    the last pending of all that wait, but no resolved. An allocation that has had notice has its
    deadline, and one that is stopping is left out.

    \b
      allot snapshot --json
    """
    from allot.cli import formatting, output

    found = with_queries(settings_of(kafka, redis, cell, url=url), lambda q: q.snapshot())
    if as_json:
        output.say_json(found)
    else:
        number = f"As of epoch {found.epoch}, seq {found.seq}; read on from offset {found.offset}"
        output.say(number, *map(formatting.event, found.events))


def _check_among(name: str, given: list[str], known: tuple[str, ...]) -> None:
    for each in given:
        if each not in known:
            fail(f"{name}: {quote(each)} is not known; {nearest(each, known)}", Exit.USAGE)


def _window(since: str | None, until: str | None, utc_days: bool = False) -> list[datetime | None]:
    first = None if since is None else _moment(since, "--since", None, utc_days)
    last = None if until is None else _moment(until, "--until", first, utc_days)
    if first and last and last < first:
        fail("--until: is before --since; give a later time", Exit.USAGE)
    return [first, last]


def _moment(
    text: str, name: str, after: datetime | None = None, utc_days: bool = False
) -> datetime:
    from allot.cli import times

    now = time.time()
    try:
        moment = times.read_past(text, name, now, after.timestamp() if after else None, utc_days)
    except InvalidEvent as error:
        fail(error, Exit.USAGE)
    if moment > now and name != "--until":
        fail(f"{name}: is in the future; give an earlier time, or see allot bookings", Exit.USAGE)
    return datetime.fromtimestamp(moment, UTC)
