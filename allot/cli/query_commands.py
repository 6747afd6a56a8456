"""Commands that show the live cell. They change nothing."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from allot.cli import flags
from allot.cli.common import (
    CellFlag,
    Exit,
    GraceFlag,
    JsonFlag,
    KafkaFlag,
    PathsArgument,
    RedisFlag,
    RunForFlag,
    StartAtFlag,
    TenantTopicFlag,
    UrlFlag,
    UserFlag,
    did_you_mean,
    fail,
    flag,
    note,
)
from allot.cli.connections import (
    as_received,
    read_cell,
    read_cell_of_request,
    settings_of,
    with_store,
)
from allot.cli.flag_groups import with_flags
from allot.cli.selector_flags import selector_flags
from scheduler.events.errors import quote

if TYPE_CHECKING:
    from scheduler.model.cell import Cell
    from scheduler.specs.nodes import ItemKey

commands = typer.Typer()


@commands.command()
def why(
    id: Annotated[str, typer.Argument(metavar="ID")],
    node: Annotated[str | None, flag(help="Add every filter's verdict on this node.")] = None,
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Explain why a request waits and when it starts, why it went where it did, or how it ended.

    \b
      allot why train
      allot why train --node gpu-7
      allot why service:thumbs

    For a request that waits, it shows the place in the queue, what is kept for it, the blocked
    nodes, advice, and the nearest misses with who holds what they lack. For a placed request, it
    shows what ranked its node first, its time limit, its fence and any notice. For a closed
    request, it shows the codes and messages, and the last lines of a failure. ID may also be that
    of an allocation that runs or is stopping. --json adds the whole body.

    \b
    It says one of these about the start:
      starts by 14:20            a promise, from its hold or from its victims' notice
      may start at 14:20         an estimate, if all work runs to its limit
      has no expected start      it depends on work with no limit, which is named

    Only a higher priority, work within its guarantee or a lost resource makes a promised start
    later. An estimate lets up to 200 requests ahead go first. The expected time in a pending line
    is always a promise.

    It needs Redis, and reads only the keys of one request if that runs or has closed. It reads the
    whole cell for a request that waits, is booked, lists alternatives, has over 2,000 instances, or
    whose tenant has a guarantee.
    """
    from allot.cli import output, why_report
    from allot.views.archive import not_found
    from allot.views.ending import ending, left_of
    from allot.views.state import find_waiter
    from allot.views.why import why as explain

    settings = settings_of(kafka, redis, cell, url=url)
    live = (read_cell_of_request(settings, id) if node is None else None) or read_cell(settings)
    if (waiter := find_waiter(live, id)) is None:
        left = left_of(live, id)
        if (ended := with_store(settings, lambda store: ending(store, id, left))) is None:
            problem = with_store(settings, lambda store: not_found(store, id))
            meant = f"service:{id}" if id in live.services else id
            fail(problem + _cure(meant, [*live.requests, *live.resolves]))
        output.say_view(ended, as_json, why_report.why)
        return
    if node is not None and node not in live.nodes:
        _unknown("node", node, live.nodes)
    view = explain(live, waiter, time.time(), live.nodes.get(node or ""))
    output.say_view(view, as_json, why_report.why)


@commands.command()
def plan(
    paths: PathsArgument,
    run_for: RunForFlag = None,
    grace: GraceFlag = None,
    start_at: StartAtFlag = None,
    as_json: JsonFlag = False,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
    tenant_topic: TenantTopicFlag = None,
) -> None:
    """Show what events would do to the live cell, victims included. It changes nothing.

    \b
      allot plan urgent.yaml
      allot plan train.yaml --run-for 2h --start-at 18:00
      echo '{"type": "drain", "id": "n1"}' | allot plan -

    It reads files as allot apply does, and needs Redis. --run-for, --grace and --start-at replace
    those fields in every allocate.

    It says when the first 20 requests that would wait would start, and names the resources that a
    node event would add or take away. For a changed service, it shows the first successor and
    counts the instances that would be outdated. In a plan no timer fires, no new hold begins, and
    released work stops at once.
    """
    from allot.cli import configuring, listings, output
    from allot.simulation.plan import plan as work_out

    fields = flags.given(run_for=run_for, grace=grace) | flags.window(start_at)
    events = [e | fields if e["type"] == "allocate" else e for e in configuring.read(paths)]
    if fields and not any(each["type"] == "allocate" for each in events):
        fail("--run-for, --grace and --start-at change requests, and there are none", Exit.USAGE)
    also = ["outcomes"] if any(each.get("after") for each in events) else []
    settings = settings_of(kafka, redis, cell, tenant_topic, user, url=url)
    sent = as_received(settings, events)
    found = work_out(read_cell(settings, also), sent, time.time(), settings.tenant_topic)
    output.say_view(found, as_json, listings.plan)


@commands.command()
def nodes(
    id: Annotated[str | None, typer.Argument(metavar="ID", help="Show this node in full.")] = None,
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """List the nodes with what is free, or show one's items and who holds what.

    \b
      allot nodes
      allot nodes gpu-7

    FREE leaves out cordoned, draining and uncleaned items. For one node, it lists the items of each
    resource that has labels, capacities or items out of use: the first 32, and up to 256 that are
    out of use or due to be. It marks an allocation as borrowed if no guarantee covers it now. It
    needs Redis.
    """
    from allot.cli import formatting, listings, output
    from allot.views import listings as lists
    from allot.views import state
    from allot.views.cordons import cordon

    live = read_cell(settings_of(kafka, redis, cell, url=url))
    found = live.nodes
    if id is None:
        output.say_view(lists.nodes(live), as_json, listings.nodes)
        if absent := sorted(live.cordons.keys() - found.keys()):
            terms = [f"{n} {formatting.cordon(cordon(live.cordons[n]))}" for n in absent]
            named = output.listing([each.rstrip() for each in terms], 10)
            note(f"absent, and cordoned or draining until uncordon: {named}")
        _note_absent(live, [k for k in live.items.cordoned if k.node and k.node not in found])
    elif id in found:
        output.say_view(state.node_in_full(live, found[id]), as_json, listings.node)
    else:
        _unknown("node", id, found)


@commands.command()
@with_flags(selector_flags, "selectors")
def requests(
    pending: Annotated[bool, flag("--pending", help="Only the queue, in its order.")] = False,
    *,
    selectors: dict[str, Any],
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """List the open requests and resolves, with where they run or why they wait.

    \b
      allot requests --pending
      allot requests --tenant science --user student1 --state placed --pattern 'sweep-*'

    A request is selected if it meets all the selectors that you give. A --pattern must match the
    whole id, with *, ? and [a-z] as in a shell, and letter case counts. A resolve has no user. The
    column USER appears when the list has another user's request. It needs Redis.

    \b
    A request has the first of these states that applies:
      suspended    it is suspended
      placed       at least one instance has a node, or a resolve has its answer
      booked       at least one instance is promised a window
      pending      it has neither
    """
    from allot.cli import listings, output, selecting
    from allot.common.users import sender

    selection = selecting.read(selectors)
    live = read_cell(settings := settings_of(kafka, redis, cell, url=url))
    found = selection.queue(live) if pending else selection.requests(live)
    output.say_view(found, as_json, lambda views: listings.requests(views, sender(settings.user)))
    if selection.is_given and not found:
        note(selecting.why_none(live, selection))


@commands.command()
def stopping(
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """List the released allocations that keep their grants until their holder confirms.

    \b
      allot stopping

    It shows what each one holds, who has to confirm, and since when. A confirmation is overdue
    after the scheduler's --max-grace, or once the node is down. If the holder is gone for good, see
    allot confirm. It needs Redis.
    """
    from allot.cli import output, stopping_report
    from allot.views import listings as lists

    found = lists.stopping_allocations(read_cell(settings_of(kafka, redis, cell, url=url)))
    output.say_view(found, as_json, stopping_report.listing)


@commands.command()
def bookings(
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """List the bookings, and the planned drains and cordons, by their start.

    \b
      allot bookings
    """
    from allot.cli import listings, output
    from allot.views import listings as lists

    live = read_cell(settings_of(kafka, redis, cell, url=url))
    output.say_view(lists.bookings(live), as_json, listings.bookings)


@commands.command()
def quotas(
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """List what each tenant uses, borrows and lends, against its quota, and its share.

    \b
      allot quotas

    Each tenant is indented under its parent, and its figures include the tenants below it, over
    nodes and pools together. Scoped limits and guarantees, instances and the highest priority have
    rows of their own. Two more tables give each tenant's own terms, and what each user holds. A
    last line names the resources whose guarantees add up to more than the cell has. It needs Redis.

    \b
    The columns of fair share appear once the cell shares fairly:
      BORROWED    use above the guarantees, of a resource that any tenant is guaranteed
      LENT        the idle guarantee that others use now
      SHARE       among siblings, the lowest share is served first
      WAITING     the requests and resolves in the queue

    Borrowers count first against capacity that is guaranteed to nobody, and then against each idle
    guarantee in proportion.
    """
    from allot.cli import output, quota_report
    from allot.views import listings as lists

    live = read_cell(settings_of(kafka, redis, cell, url=url))
    output.say_view(lists.quotas(live), as_json, quota_report.quotas)


@commands.command()
def pools(
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """List the pools and their holders.

    It lists a pool's items as allot nodes lists those of one node. It needs Redis.

    \b
      allot pools
    """
    from allot.cli import listings, output
    from allot.views import listings as lists

    live = read_cell(settings_of(kafka, redis, cell, url=url))
    output.say_view(lists.pools(live), as_json, listings.pools)
    _note_absent(live, [k for k in live.items.cordoned if not (k.node or live.resource_of(k))])


@commands.command()
def services(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Show this service in full.")
    ] = None,
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """List the services with their settings, their instances and what they wait for.

    \b
      allot services
      allot services thumbs

    The list has each service's first 20 instances, and NAME shows them all. It needs Redis.

    \b
    An instance has its node, its callers, its own image, and a status:
      running            none of those below
      starting           its started has yet to come, and something waits for that
      outdated           it runs an earlier definition of a service with replace_on_change
      avoided by 2       so many open resolves avoid it
      leaves by 14:20    it has notice
      node down          its node is down

    An outdated instance gets new callers only if no started instance of the present definition can
    take them, or while the rollout is paused.
    """
    from allot.cli import network_report, output
    from allot.views import listings as lists
    from allot.views.services import Services

    live = read_cell(settings_of(kafka, redis, cell, url=url))
    if name is None:
        output.say_view(lists.services(live), as_json, network_report.services)
    elif name in live.services:
        output.say_view(Services(live).view(name), as_json, network_report.service)
    else:
        _unknown("service", name, live.services)


@commands.command()
def links(
    node: Annotated[
        str | None, flag(metavar="ID", help="Only the links of this node and its site.")
    ] = None,
    site: Annotated[
        str | None, flag(metavar="NAME", help="Only the links with an end in this site.")
    ] = None,
    reserved: Annotated[
        bool, flag("--reserved", help="Only the links with a reservation.")
    ] = False,
    limit: Annotated[int, flag(metavar="N", min=1, help="The most rows.")] = 1000,
    as_json: JsonFlag = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """List the measured paths with their age, and the bandwidth that is reserved and left.

    \b
      allot links
      allot links --site london --reserved

    There is a row for each metric of each path. A row serves both directions until the reverse is
    measured. To load a CSV of round trips, use allot apply. It needs Redis.

    \b
    A row may be marked:
      derived               the bound for paths within a site that has no measurement of its own
      no longer measured    bandwidth that is still reserved on a path whose measurement expired
      overdrawn             a path that has shrunk below what is reserved
    """
    from allot.cli import network_report, output
    from allot.views.links import LinkList

    live = read_cell(settings_of(kafka, redis, cell, url=url))
    found = LinkList(live, live.now, node, site, only_reserved=reserved)
    output.say_view([*map(found.view, sorted(found.names)[:limit])], as_json, network_report.links)
    if (total := len(found.names)) > limit:
        note(f"these are {limit:,} of {total:,}; raise --limit, or give --node or --site")
    elif not live.links.slots:
        note("nothing is measured; send links events, or give allot apply a CSV of round trips")
    elif not total:
        note(f"none of the cell's {len(live.links.slots):,} links matches")


def _note_absent(cell: "Cell", keys: list["ItemKey"]) -> None:
    """Names the cordoned items whose node or pool is not there to list them."""
    from allot.cli import formatting, output
    from allot.views.cordons import subject

    if named := [formatting.subject(subject(key)) for key in sorted(keys)]:
        note(f"absent, and cordoned or draining until uncordon: {output.listing(named, 10)}")


def _unknown(kind: str, name: str, known: Iterable[str]) -> NoReturn:
    fail(f"there is no {kind} {quote(name)}{_cure(name, known)}")


def _cure(name: str, known: Iterable[str]) -> str:
    return f"; {guess}" if (guess := did_you_mean(name, known)) else ""
