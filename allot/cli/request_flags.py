"""The flags that describe a request, which `submit`, `run` and `update` share."""

import math
import re
from enum import StrEnum
from typing import Annotated, Any

from allot.cli import alternatives, asks, flags
from allot.cli.common import Exit, GraceFlag, RunForFlag, StartAtFlag, Strategy, fail, flag
from scheduler.events.errors import quote


def token_flag(meaning: str) -> Any:
    def check(text: str | None) -> str | None:
        if text == "":  # An unset shell variable must not be taken for no token.
            fail("--token is empty; give some text, or leave it out", Exit.USAGE)
        return text

    return flag("--token", metavar="TEXT", help=meaning, callback=check)


Repeated = list[str] | None
Ttl = Annotated[
    str | None, flag(metavar="DURATION", help="Close it unless it is renewed within this time.")
]
Token = Annotated[str | None, token_flag("Act as the holder that submitted with this token.")]
Force = Annotated[bool, flag("--force", help="Act even on a lock that has another token.")]
MaxRtt = Annotated[
    float | None, flag(metavar="MS", help="The longest round trip that the path may have.")
]
PreferRtt = Annotated[
    float | None, flag(metavar="MS", help="Prefer a path whose round trip is within this.")
]
MinBandwidth = Annotated[
    float | None, flag(metavar="MBPS", help="The least bandwidth that the path must have left.")
]
ReserveMbps = Annotated[
    float | None, flag(metavar="MBPS", help="Reserve this much bandwidth on the path.")
]


class OnFailure(StrEnum):
    close = "close"
    go_on = "continue"


class OnTimeLimit(StrEnum):
    fail = "fail"
    requeue = "requeue"


class OnDrain(StrEnum):
    move = "move"
    finish = "finish"


class Holder(StrEnum):
    node = "node"
    client = "client"


def perf_of(
    max_rtt: float | None,
    prefer_rtt: float | None,
    min_bandwidth: float | None,
    reserve: float | None,
) -> dict[str, float]:
    perf = flags.given(
        max_rtt_ms=max_rtt,
        prefer_rtt_ms=prefer_rtt,
        min_bandwidth_mbps=min_bandwidth,
        reserve_mbps=reserve,
    )
    for name, value in perf.items():
        if not math.isfinite(value):  # It would be sent as null, which means no limit.
            fail(f"--{name.replace('_', '-')} is {value}; give a number from 0 to 1e12", Exit.USAGE)
    return perf


def request_fields(
    resource: Annotated[
        Repeated,
        flag(
            "--resource",
            "-r",
            metavar="NAME=ASK",
            help="Ask the node for a resource, as in cpu=2 or port=[80,443].",
        ),
    ] = None,
    pool: Annotated[
        Repeated, flag(metavar="NAME=ASK", help="Ask one of the cell's pools, as in licence=1.")
    ] = None,
    match: Annotated[
        Repeated,
        flag(
            metavar="NAMES:LABEL", help="Take items that agree on a label, as in phone,serial:slot."
        ),
    ] = None,
    prefer_match: Annotated[
        Repeated,
        flag(metavar="NAMES:LABEL", help="Prefer items that agree on a label, as in gpu:island."),
    ] = None,
    replace_on_item_loss: Annotated[
        bool, flag("--replace-on-item-loss", help="Place an instance again if its item vanishes.")
    ] = False,
    count: Annotated[
        int | None, flag("--count", "-n", help="How many instances it has; 1 by default.")
    ] = None,
    gang: Annotated[bool, flag("--gang", help="Place all instances or none.")] = False,
    same: Annotated[
        Repeated,
        flag(metavar="LABEL", help="Keep all instances on nodes with one value of this label."),
    ] = None,
    prefer_same: Annotated[
        Repeated,
        flag(metavar="LABEL", help="Span few values of this label. Give the narrowest first."),
    ] = None,
    constraint: Annotated[
        Repeated,
        flag(
            "--constraint",
            "-c",
            metavar="TEST",
            help='Test a label of the node, as in zone==a or "zone in a,b".',
        ),
    ] = None,
    tolerate: Annotated[
        Repeated, flag(metavar="TAINT", help="Accept nodes that have this taint.")
    ] = None,
    prefer: Annotated[
        Repeated,
        flag(
            metavar="TEST[:WEIGHT]",
            help="Prefer nodes that pass the test; the weight is 50 by default.",
        ),
    ] = None,
    spread: Annotated[
        Repeated,
        flag(metavar="LABEL[:MAX_SKEW]", help="Balance the instances over this label's values."),
    ] = None,
    max_per_node: Annotated[int | None, flag(help="The most instances on one node.")] = None,
    group: Annotated[
        str | None, flag(help="Spread together with the other requests of this group.")
    ] = None,
    near: Annotated[
        Repeated,
        flag(metavar="KIND:NAME", help="The far end of a path: a node, site, request or service."),
    ] = None,
    max_rtt_ms: MaxRtt = None,
    prefer_rtt_ms: PreferRtt = None,
    min_bandwidth_mbps: MinBandwidth = None,
    reserve_mbps: ReserveMbps = None,
    strategy: Annotated[
        Strategy | None, flag(help="How to choose a node, in place of the cell's strategy.")
    ] = None,
    tenant: Annotated[str | None, flag(help="The tenant whose quota it counts against.")] = None,
    priority: Annotated[
        int | None, flag(help="A higher priority is served first; 0 by default.")
    ] = None,
    preempt: Annotated[bool, flag(help="Whether it may evict other work.")] = True,
    preemptible: Annotated[bool, flag(help="Whether other work may evict it.")] = True,
    ttl: Ttl = None,
    wait: Annotated[
        str | None, flag(metavar="DURATION", help="Drop an instance that has waited for this long.")
    ] = None,
    retries: Annotated[
        str | None,
        flag(metavar="N|unlimited", help="How often an instance may fail and be tried again."),
    ] = None,
    lost_after: Annotated[
        str | None, flag(metavar="DURATION", help="How long work outlives a down node, or never.")
    ] = None,
    run_for: RunForFlag = None,
    grace: GraceFlag = None,
    start_at: StartAtFlag = None,
    meta: Annotated[
        Repeated, flag(metavar="KEY=VALUE", help="Text that the placed event passes on.")
    ] = None,
    max_running: Annotated[
        int | None, flag(help="The most instances that are placed at once.")
    ] = None,
    on_failure: Annotated[
        OnFailure | None, flag(help="What an instance's final failure does; close by default.")
    ] = None,
    on_time_limit: Annotated[
        OnTimeLimit | None, flag(help="What the time limit does to an instance; fail by default.")
    ] = None,
    on_drain: Annotated[
        OnDrain | None, flag(help="Whether a drain moves an instance, or lets it finish.")
    ] = None,
    max_unavailable: Annotated[
        int | None, flag(help="The most instances that moves may have out at once.")
    ] = None,
    after: Annotated[
        Repeated,
        flag(
            metavar="ID[:ON]", help="Wait for that request's success (the default), failure or any."
        ),
    ] = None,
    alternative: Annotated[
        Repeated,
        flag(metavar="FLAGS", help="One way to meet it. Repeat this in order of preference."),
    ] = None,
    suspended: Annotated[
        bool, flag("--suspended", help="Queue it, and serve it only after allot resume.")
    ] = False,
    create_only: Annotated[
        bool, flag("--create-only", help="Make the id a lock, which is rejected if the id is open.")
    ] = False,
) -> dict[str, Any]:
    """The fields of an `allocate` that these flags set. Those at their defaults are left out."""
    perf = perf_of(max_rtt_ms, prefer_rtt_ms, min_bandwidth_mbps, reserve_mbps)
    if perf and not near:
        fail("a limit on the network needs --near, to say what it is relative to", Exit.USAGE)
    return flags.given(
        resources=asks.read("--resource", resource),
        pools=asks.read("--pool", pool),
        match=[asks.match(each, required=True) for each in match or ()]
        + [asks.match(each, required=False) for each in prefer_match or ()],
        replace_on_item_loss=replace_on_item_loss or None,
        count=count,
        gang=gang or None,
        same=same,
        prefer_same=prefer_same,
        constraints=[flags.constraint(each) for each in constraint or ()],
        tolerations=tolerate,
        prefer=[flags.preference(each) for each in prefer or ()],
        spread=[flags.spread(each) for each in spread or ()],
        max_per_node=max_per_node,
        group=group,
        network=[{"to": flags.target(each)} | perf for each in near or ()],
        strategy=strategy,
        tenant=tenant,
        priority=priority,
        preempt=None if preempt else False,
        preemptible=None if preemptible else False,
        ttl=ttl,
        wait=wait,
        retries=_retries(retries),
        lost_after=lost_after,
        run_for=run_for,
        grace=grace,
        meta=flags.pairs("--meta", meta),
        max_running=max_running,
        on_failure=on_failure,
        on_time_limit=on_time_limit,
        on_drain=on_drain,
        max_unavailable=max_unavailable,
        after=[_dependency(each) for each in after or ()],
        alternatives=[alternatives.read(each) for each in alternative or ()],
        suspended=suspended or None,
        create_only=create_only or None,
        **flags.window(start_at),
    )


def _retries(text: str | None) -> int | str | None:
    if text is None or text == "unlimited":
        return text
    if not re.fullmatch(r"[0-9]{1,18}", text):
        fail(f"--retries {quote(text)}: give a number from 0, or unlimited", Exit.USAGE)
    return int(text)


def _dependency(text: str) -> dict[str, str]:
    """Parses ID[:ON]. An unknown ending is an error, so that a mistyped id is not waited for."""
    name, colon, on = text.rpartition(":")
    if colon and on in ("success", "failure", "any"):
        return {"request": name, "on": on}
    if colon:
        cure = f"end it with :success, :failure or :any, as in {quote(text + ':success')}"
        fail(f"--after {quote(text)}: {quote(on)} is no outcome; {cure}", Exit.USAGE)
    return {"request": text}
