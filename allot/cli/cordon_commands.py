"""Commands that take a node or one item out of use, and put it back."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from allot.cli import flags
from allot.cli.applying import apply_events
from allot.cli.common import (
    CellFlag,
    Exit,
    JsonFlag,
    KafkaFlag,
    RedisFlag,
    StartAtFlag,
    UrlFlag,
    UserFlag,
    fail,
    flag,
    note,
)
from allot.cli.connections import settings_of, with_client

if TYPE_CHECKING:
    from allot.cli.cordon_targets import Target
    from allot.client.client import Client
    from allot.common.settings import Settings

commands = typer.Typer()

NodeId = Annotated[
    str | None, typer.Argument(metavar="NODE", help="The node's id, unless you give --pool.")
]
Item = Annotated[
    str | None,
    flag("--item", metavar="ID", help="Act on this one item, and not on the whole node."),
]
Resource = Annotated[
    str | None,
    flag(
        "--resource",
        "-r",
        metavar="NAME",
        help="The item's resource, if several have such an item.",
    ),
]
Pool = Annotated[
    str | None, flag("--pool", metavar="NAME", help="The item's pool, in place of NODE.")
]
Until = Annotated[str | None, flag(metavar="TIME", help="End it at this time.")]
Reason = Annotated[str | None, flag(metavar="TEXT", help="Why, for people to read.")]


@commands.command()
def cordon(
    node: NodeId = None,
    item: Item = None,
    resource: Resource = None,
    pool: Pool = None,
    start_at: StartAtFlag = None,
    until: Until = None,
    reason: Reason = None,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Have a node or one item take no new work, now or later.

    \b
      allot cordon n1
      allot cordon n1 --until 14:00 --reason "fan swap"
      allot cordon lab1 --resource phone --item px1 --reason battery
      allot cordon --pool vlan --item 100

    A TIME is written as for allot submit, and a bare time for --until is the next one after the
    start. A node has at most 64 planned cordons and drains. A node or an item that is not there
    gets a warning, and its cordon holds when it comes. It needs Kafka and Redis.

    If no node has the name, but it names an item, as lab1/px1 or px1 may, the command prints the
    right command for that item and exits 2. To cordon a future node that has an item's name, use
    allot apply.
    """
    from allot.cli import cordon_targets

    settings = settings_of(kafka, redis, cell, user=user, url=url)
    terms = flags.window(start_at, until)
    target = cordon_targets.find(settings, "cordon", node, resource, item, pool)
    _send_cordon(settings, target, target.event | flags.given(reason=reason) | terms)


@commands.command()
def drain(
    node: NodeId = None,
    item: Item = None,
    resource: Resource = None,
    pool: Pool = None,
    deadline: Annotated[
        str | None, flag(metavar="DURATION", help="End the work that is left after this long.")
    ] = None,
    let_finish: Annotated[
        bool, flag("--let-finish", help="Move nothing: work ends by itself, or at the deadline.")
    ] = False,
    start_at: StartAtFlag = None,
    until: Until = None,
    reason: Reason = None,
    wait: Annotated[
        bool, flag("--wait", help="Show progress until all its work has stopped.")
    ] = False,
    where: Annotated[
        list[str] | None,
        flag(
            metavar="LABEL=VALUE", help="Roll through the nodes with this label, in place of NODE."
        ),
    ] = None,
    at_a_time: Annotated[
        int | None, flag(metavar="N", help="With --where, the most nodes out of use; 1 by default.")
    ] = None,
    command: Annotated[
        str | None,
        flag(
            "--exec",
            metavar="COMMAND",
            help="Run this for each emptied {node}, and then uncordon it.",
        ),
    ] = None,
    start_over: Annotated[
        bool, flag("--start-over", help="Forget which nodes an unfinished --where has done.")
    ] = False,
    as_json: JsonFlag = False,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Cordon a node or one item, and move its work as soon as that fits elsewhere.

    \b
      allot drain n1 --deadline 10m --wait
      allot drain n1 --start-at "tomorrow 06:00" --until 08:00 --reason firmware
      allot drain lab1 --resource phone --item px1 --let-finish --wait
      allot drain --where rack=r1 --at-a-time 2 --exec "./upgrade.sh {node}"

    By default, work that has a time limit or is not preemptible finishes instead of moving. Times
    and items are given as for allot cordon. It needs Kafka and Redis.

    --wait also waits through a planned start, and exits 1 if the drain ends with work left.

    --where takes the nodes that have the label when the command starts, in the order of their
    names. Repeat it to require several labels. Work may move to a node whose turn is still to
    come, and then moves again. A node that is cordoned, draining or down at its turn is left out,
    so that its cordon is not undone. If a command fails, or a drain is ended early, no further
    node is begun, and the drained nodes stay drained. In all these cases it exits 1.

    --exec is a program and its arguments, quoted as in a shell but not run by one. The word {node}
    becomes the node's name. A script for sh -c reads the name from ALLOT_NODE instead. The
    program's output goes to standard error. If the node is down afterwards, it is uncordoned once
    it is back.

    Ctrl-C and SIGTERM stop the programs that are running. To go on, give the same --where. A
    program runs again only if it failed or was interrupted, and a drain that had not emptied its
    node starts its deadline anew. To get past a node whose program keeps failing, cordon that node.
    The progress is kept in $XDG_STATE_HOME/allot/drains, by default under ~/.local/state, until
    all nodes are done.

    --json prints what allot apply prints. With --wait, it prints a line for each event that moves
    work, and lines of the type drain. Those have the number of allocations left, their requests,
    and a status: planned, draining, waiting, stopping, and last empty. With --where, it also prints
    lines of the type rolling_drain, with a status, a message, the node's id, and the counts done
    and nodes.
    """
    from allot.cli import cordon_targets

    settings = settings_of(kafka, redis, cell, user=user, url=url)
    terms = flags.window(start_at, until)
    event = flags.given(deadline=deadline, let_finish=let_finish or None, reason=reason) | terms
    if where:
        others = {"NODE": node, "--item": item, "--resource": resource, "--pool": pool}
        others |= {"--start-at": start_at, "--until": until}
        _refuse(others, "does not go with --where, which drains whole nodes in turn; leave it out")
        _drain_in_turn(settings, where, at_a_time, event, command, start_over, as_json)
        return
    rolling = {"--at-a-time": at_a_time, "--exec": command, "--start-over": start_over or None}
    _refuse(rolling, "is for a rolling drain; add --where LABEL=VALUE, or leave it out")
    target = cordon_targets.find(settings, "drain", node, resource, item, pool)
    event = target.event | event
    if not wait:
        _send_cordon(settings, target, event, as_json)
        return
    if target.absence and not target.is_held:
        fail(f"{target.absence}; {target.listed_by} lists those there are")
    try:
        with_client(
            settings, lambda client: _drain_and_wait(client, settings, target, event, as_json)
        )
    except KeyboardInterrupt:
        note("no longer waiting; a drain that was sent goes on until allot uncordon")
        raise


@commands.command()
def uncordon(
    node: NodeId = None,
    item: Item = None,
    resource: Resource = None,
    pool: Pool = None,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """End a cordon or a drain. If none has begun, cancel those that are planned.

    A node's items keep their own cordons, and an item that awaits its cleanup goes on awaiting it.

    \b
      allot uncordon n1
      allot uncordon lab1 --resource phone --item px1
    """
    from allot.cli import cordon_targets

    settings = settings_of(kafka, redis, cell, user=user, url=url)
    target = cordon_targets.find(settings, "uncordon", node, resource, item, pool)
    apply_events(settings, target.event)
    for remark in cordon_targets.after_uncordon(settings, target):
        note(remark)


@commands.command()
def cleaned(
    allocation: Annotated[str, typer.Argument(metavar="ALLOCATION")],
    failed: Annotated[bool, flag("--failed", help="It failed, so cordon the items.")] = False,
    reason: Annotated[str | None, flag(metavar="TEXT", help="Why it failed.")] = None,
    user: UserFlag = None,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Report that the items of a released allocation are ready for their next holder.

    allot nodes and allot pools name the allocations that await this. An agent with a cleanup
    program reports it by itself. If the allocation awaits no cleanup, it exits 1.

    \b
      allot cleaned 3fa9-17
      allot cleaned 3fa9-17 --failed --reason "no power"
    """
    from allot.cli import cordon_targets

    if reason is not None and not failed:
        fail("--reason says why a cleanup failed; add --failed, or leave it out", Exit.USAGE)
    settings = settings_of(kafka, redis, cell, user=user, url=url)
    cordon_targets.check_uncleaned(settings, allocation)
    event = flags.given(type="cleaned", allocation=allocation, ok=not failed, reason=reason)
    apply_events(settings, event)


def _refuse(given: Mapping[str, object], problem: str) -> None:
    """Exits with the problem if any of these flags was given."""
    for name, value in given.items():
        if value is not None:
            fail(f"{name} {problem}", Exit.USAGE)


def _drain_in_turn(
    settings: "Settings",
    where: list[str],
    at_a_time: int | None,
    terms: dict[str, Any],
    command: str | None,
    start_over: bool,
    as_json: bool,
) -> None:
    from allot.cli import node_command
    from allot.cli.rolling_drain import HOW_TO_RESUME, RollingOptions, roll_through
    from producers.encoding import encode

    if at_a_time is not None and at_a_time < 1:
        fail(f"--at-a-time {at_a_time} would drain no node; give 1 or more", Exit.USAGE)
    event = {"type": "drain"} | terms
    encode(event | {"id": "any"})  # Checks the terms.
    words = None if command is None else node_command.parse(command)
    labels = flags.pairs("--where", where)
    options = RollingOptions(labels, at_a_time or 1, event, words, start_over, as_json)
    try:
        with_client(settings, lambda client: roll_through(client, settings, options))
    except KeyboardInterrupt:
        note(f"interrupted; {HOW_TO_RESUME}")
        raise


async def _drain_and_wait(
    client: "Client", settings: "Settings", target: "Target", event: dict[str, Any], as_json: bool
) -> None:
    from allot.cli.drain_progress import DrainProgress
    from allot.cli.item_drain_progress import ItemDrainProgress

    store = settings.cell_store()
    try:
        if target.key:
            await ItemDrainProgress(client, store, event, target.key, as_json).run()
        else:
            await DrainProgress(client, store, event, as_json).run()
    finally:
        await store.close()


def _send_cordon(
    settings: "Settings", target: "Target", event: dict[str, Any], as_json: bool = False
) -> None:
    from allot.cli import formatting, output

    apply_events(settings, event, as_json=as_json)
    timing = formatting.period(event.get("start_at"), event.get("until"))
    if (timing or target.key) and not as_json:
        output.say(f"{formatting.subject_of_event(event)}: {event['type']} {timing}".rstrip())
    if target.absence:
        end = "it ends" if "until" in event else "uncordon"
        note(f"{target.absence} yet; this holds when it comes, until {end}{target.guess}")
