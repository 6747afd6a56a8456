"""Explanations and forecasts, formatted as lines of text."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from msgspec import UNSET

from allot.cli import formatting, history_report, log_report, network_report, stopping_report, times
from allot.cli.output import amount, and_more, bar, counted, indented, listing, table
from allot.views.types.allocations import AllocationView
from allot.views.types.requests import RequestView
from allot.views.types.why import (
    Advice,
    AwaitedWork,
    ClosedRequest,
    Explanation,
    Forecast,
    MatchView,
    StoppingOnly,
    Verdict,
    Waiting,
    Why,
)
from scheduler.events.durations import show_duration

_ROWS = 12
_STAYS_FOR = {
    "finish": "it stays until it ends",
    "max_unavailable": "it moves when max_unavailable allows",
    "room": "it moves once it fits elsewhere",
    "node": "it stays while its node is down",
}


def why(view: Why) -> list[str]:
    if isinstance(view, StoppingOnly):
        lines = [f"{view.id} was released, and is stopping"]
    elif isinstance(view, ClosedRequest):
        lines = history_report.ending(view)
    else:
        lines = _open(view)
    return lines + stopping_report.section([view])


def _open(view: Explanation) -> list[str]:
    lines = _booked(view)
    lines += _waiting(view, view.waiting) if view.waiting else []
    if view.waiting and view.allocations:
        lines.append("")
    for each in view.allocations:
        lines += [formatting.allocation(each), f"  ranked first by: {each.ranked_by}"]
        runner = ", run by its client" if each.holder == "client" else ""
        lines.append(f"  allocation {each.allocation}, fence {each.fence}{runner}")
        lines += [f"  {network_report.instance(each)}"] if view.of_service else []
        if notice := each.notice:
            lines.append(f"  has notice: {formatting.notice(notice)}")
        lines += indented(_under_a_drain(each))
        lines += indented(_matched(match, each) for match in view.match or ())
        lines += [
            f"  {formatting.item(status)}: {formatting.item_status(status)}"
            for status in each.item_statuses
        ]
    lines += and_more(view.placed - len(view.allocations))
    lines = lines or [f"{view.id} has no instances"]
    if view.last_eviction and not view.waiting:
        lines.append(times.localised(view.last_eviction.message))
    lines += [] if view.waiting else _whose(view)
    lines += history_report.tasks(view.tasks)
    lines += log_report.last_failure(view.id, view.last_failure)
    lines += network_report.in_why(view)
    if alternatives := _alternatives(view):
        lines += ["", "Alternatives", *indented(alternatives)]
    if terms := _as_a_job(view):
        lines += ["", "As a job", *indented(terms)]
    if asked := _asked_of_items(view):
        lines += ["", "Its items", *indented(asked)]
    if node := view.node:
        rows = [(each.filter, _verdict(each)) for each in node.filters]
        which = "" if node.alternative is None else f", as alternative {node.alternative}"
        lines += ["", f"On {node.id}{which}", *indented(table((), rows))]
    return lines


def forecast(name: str, view: Forecast) -> list[str]:
    """Says when a request starts and what it waits for, unless more room would not start it."""
    work = [_work(each) for each in view.waits_for]
    if view.promised and view.expected_start:
        lines = [f"{name} starts by {times.show(view.expected_start)}"]
    elif view.expected_start:
        unsure = f", leaving out {view.left_out:,} ahead of it" if view.left_out else ""
        lines = [f"{name} may start at {times.show(view.expected_start)} (an estimate{unsure})"]
    elif work or view.behind:
        cause = "work with no limit" if work else "requests ahead of it"
        if work and all(each.handover for each in view.waits_for):
            cause = "work that is stopping"
        lines = [f"{name} has no expected start: it depends on {cause}"]
    else:
        return []
    if work:
        lines.append(f"  It waits for {listing(work, 5, view.waits_for_total)}")
    if view.behind:
        lines.append(f"  It comes after {listing(view.behind, 5, view.behind_total)}")
    return lines


def _work(view: AwaitedWork) -> str:
    where = f"{view.instances:,} instances" if view.instances > 1 else f"on {view.node}"
    until = f"until {times.show(view.leaves_at)}" if view.leaves_at else "no limit"
    if view.drained_at:
        until = f"until a drain at {times.show(view.drained_at)}"
    until = formatting.handover(view.handover) if view.handover else until
    return f"{view.request} ({where}, {until})"


def _alternatives(view: RequestView) -> list[str]:
    rows, written = [], (view.body or {}).get("alternatives", ())
    for index, each in enumerate(view.alternatives or ()):
        facts = [
            f"{each.placed:,} placed" if each.placed else "",
            f"runs for {show_duration(each.run_for)}" if each.run_for else "",
            "" if each.counts else f"counts after a wait of {show_duration(each.after_waiting)}",
        ]
        rows.append((str(index), _adds(written[index]), ", ".join(filter(None, facts))))
    return table((), rows)


def _adds(alternative: Mapping[str, Any]) -> str:
    """What an alternative asks for, as in "gpu=4, model == H100"."""
    asks = alternative.get("resources", {}) | alternative.get("pools", {})
    words = [f"{name}={_plain(asked)}" for name, asked in asks.items()]
    for each in alternative.get("constraints", ()):
        words.append(f"{each['label']} {each['op']} {_plain(each.get('value', ''))}".rstrip())
    return ", ".join(words) or "(nothing more)"


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _whose(view: RequestView) -> list[str]:
    lines = history_report.whose(view.user, view.tenant)
    if view.suspended:
        lines.append("It is suspended; allot resume lets it run again")
    return lines


def _under_a_drain(view: AllocationView) -> list[str]:
    if view.stays_for is None:
        return []
    end = f", or the drain ends it at {times.show(view.drained_at)}" if view.drained_at else ""
    return [f"under a drain: {_STAYS_FOR[view.stays_for]}{end}"]


def _as_a_job(view: RequestView) -> list[str]:
    """Returns a line for each of the request's terms that differs from the default."""
    body = view.body or {}
    requeues = body.get("on_time_limit") == "requeue"
    labels = ", or else the same ".join(body.get("prefer_same") or ())
    lines = [
        (counts := formatting.results(view)) and f"{counts}, of {view.count:,}",
        view.max_running and f"at most {view.max_running:,} run at once",
        view.max_unavailable and f"moves may have {view.max_unavailable:,} out at once",
        view.moves_wait,
        view.on_failure == "continue" and "an instance that fails for good stops no other",
        view.retries not in (None, UNSET) and f"retries: {view.retries}",
        requeues and "at its time limit an instance waits again, which counts as a retry",
        labels and f"it prefers nodes with the same {labels}",
        (words := body.get("command")) and f"command: {shlex.join(words)}",
        view.locked and "it is a lock: another token needs force",
    ]
    return [str(each) for each in lines if each] + [
        f"after {each.on} of {each.request}: {'met' if each.met else 'not met yet'}"
        for each in view.after or ()
    ]


def _asked_of_items(view: Explanation) -> list[str]:
    lines = [
        f"{', '.join(each.resources)} {'must' if each.required else 'should'} have one {each.label}"
        for each in view.match or ()
    ]
    if view.replace_on_item_loss:
        lines.append("an instance that loses one is placed again")
    return lines


def _matched(match: MatchView, allocation: AllocationView) -> str:
    """The values that an instance's items have of a matched label."""
    values = {
        (grant.labels or {}).get(item, {}).get(match.label, "(none)")
        for name, grant in [*allocation.grants.items(), *allocation.pools.items()]
        if name in match.resources
        for item in grant.items
    }
    return f"{match.label} of {', '.join(match.resources)}: {listing(sorted(values))}"


def _booked(view: Explanation) -> list[str]:
    if not (view.booked and view.start_at and view.ends_at):
        return []
    window = times.window(view.start_at, view.ends_at)
    return [f"{view.id} is booked {window}", *indented(_kept(view))]


def _kept(view: Explanation) -> list[str]:
    rows = [
        (each.node if each.keeps_node else "(no node)", formatting.kept(each))
        for each in view.reservations[:_ROWS]
    ]
    return table((), rows) + and_more(view.reservations_total - len(rows))


def _waiting(request: Explanation, view: Waiting) -> list[str]:
    name, unplaced, outlook = request.id, request.unplaced, formatting.outlook(view)
    instances = f" for {unplaced:,} instances" if unplaced > 1 else ""
    place = f"number {view.position:,} of {view.queue:,} in the queue"
    lines = [times.localised(view.summary)]
    if request.last_eviction:
        lines.append(times.localised(request.last_eviction.message))
    lines += _whose(request)
    lines += [
        "",
        f"{name} has waited {show_duration(view.seconds)}{instances}, {place}: {outlook}",
        times.localised(view.message),
        *forecast(name, view),
    ]
    rows = [
        (f"{row.nodes:,}", bar(row.nodes / view.nodes), " + ".join(row.filters))
        for row in view.blocked[:_ROWS]
        if row.filters
    ]
    sections = {
        "Kept for it": [] if request.booked else _kept(request),
        "Blocked nodes": table((), rows),
        "Fixes": table((), [(each.text, _effect(each, unplaced)) for each in view.advice]),
        "May help": view.hints,
        "Moves that would admit it (Allot does not make them)": [
            f"{each.request}/{each.index} from {each.node} to {each.to}" for each in view.moves
        ],
        "Nearest misses": table(
            (),
            [(miss.node, "; ".join(map(_problem, miss.fails))) for miss in view.nearest],
        ),
    }
    for title, body in sections.items():
        lines += ["", title, *indented(body)] if body else []
    return lines


def _effect(advice: Advice, unplaced: int) -> str:
    effect = f"opens {counted(advice.nodes, 'node')}"
    if advice.instances < unplaced:
        effect += f", and places {advice.instances:,} of its {unplaced:,} instances"
    return effect


def _verdict(view: Verdict) -> str:
    if view.passes:
        return "passes"
    return f"FAILS: {_problem(view)}. Fix: {times.localised(view.fix or '')}"


def _problem(view: Verdict) -> str:
    holders = [
        f"{each.request} ({amount(each.resource, each.amount, each.unit)}"
        + (f", {formatting.handover(each.handover)})" if each.handover else ")")
        for each in view.holders or ()
    ]
    held_by = f", held by {listing(holders)}" if holders else ""
    return times.localised(view.problem or "") + held_by
