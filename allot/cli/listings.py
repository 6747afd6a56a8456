"""A cell's state as tables."""

from collections import Counter
from collections.abc import Sequence

from allot.cli import formatting, item_report, stopping_report, times, why_report
from allot.cli.output import amount, and_more, indented, listing, table
from allot.cli.times import show_or_dash
from allot.views.types.allocations import ReservationView
from allot.views.types.calendar import CalendarEntry
from allot.views.types.nodes import NodeDetail, NodeView
from allot.views.types.plan import NodeChange, NodeCordons, Plan
from allot.views.types.requests import RequestView
from allot.views.types.resources import (
    Holder,
    ItemHolder,
    PoolView,
    ResourceDetail,
    ResourceItem,
    ResourceView,
)
from scheduler.events.outbound import OutboundEvent, Released


def nodes(views: Sequence[NodeView]) -> list[str]:
    rows = [
        (
            view.id,
            f"{view.status}, suspect" if view.suspect else view.status,
            f"{view.instances}" + _stopping(view),
            "  ".join(f"{name} {_free(name, each)}" for name, each in view.resources.items()),
            _cordons_and_closed_items(view),
        )
        for view in views
    ]
    last = "CORDONS" if any(row[-1] for row in rows) else ""
    return table(("NODE", "STATUS", "INSTANCES", "FREE/CAPACITY", last), rows)


def _stopping(view: NodeView | RequestView) -> str:
    return f" ({view.stopping_total:,} stopping)" if view.stopping_total else ""


def _cordons_and_closed_items(node: NodeView) -> str:
    """A node's cordons that have terms, and then its items that are out of use."""
    own = [f"{kind} {terms}" for kind, terms in _cordons(node) if terms]
    items = [f"{formatting.item(e)} {formatting.item_status(e)}" for e in node.item_statuses]
    return listing(own + items, 2, len(own) + node.item_statuses_total)


def _cordons(node: NodeView | NodeCordons) -> list[tuple[str, str]]:
    """The type and terms of a node's cordons and drains, the one in effect first."""
    return [(each.type, formatting.cordon(each)) for each in [node.cordon, *node.planned] if each]


def _free(name: str, resource: ResourceView) -> str:
    def shown(number: float) -> str:
        return amount(name, number, resource.unit)

    if resource.free is None or resource.capacity is None:
        return f"(weight {shown(resource.used)})"
    closed = "" if resource.out_of_use is None else f" ({shown(resource.out_of_use)} out of use)"
    deficit = "" if resource.deficit is None else f" (deficit {shown(resource.deficit)})"
    return f"{shown(resource.free)}/{shown(resource.capacity)}{closed}{deficit}"


def _suspicion(view: NodeView) -> str:
    if (suspect := view.suspect) is None:
        return ""
    until = suspect.paused_until
    pause = f"takes no work until {times.show(until)}" if until else "tries one instance at a time"
    return f"{listing(suspect.requests)} failed at once, so it {pause}; allot uncordon clears this"


def node(view: NodeDetail) -> list[str]:
    labels = " ".join(f"{name}={value}" for name, value in view.labels.items())
    facts = {
        "id": view.id,
        "status": view.status,
        "suspect": _suspicion(view),
        "address": view.address,
        "site": view.site,
        "machine": view.machine,
        "reports": view.reports and "yes, so it confirms that released work has stopped",
        "commands": view.commands != "refused" and view.commands,
        "labels": labels,
        "taints": ", ".join(view.taints),
    }
    rows = [_resource_row(name, each) for name, each in view.resources.items()]
    lines = [
        *table((), [fact for fact in (*facts.items(), *_cordons(view)) if fact[1]]),
        "",
        *table(("RESOURCE", "KIND", "FREE/CAPACITY", "HELD BY"), rows),
        *item_report.items("RESOURCE", view.resources, [view]),
        *stopping_report.section([view]),
    ]
    if kept := [_reservation_row(each) for each in view.reservations]:
        lines += ["", *table(("KEPT FOR", "BY ITS", "FROM", "UNTIL", "WHAT"), kept)]
        lines += and_more(view.reservations_total - len(kept))
    return lines


def _reservation_row(view: ReservationView) -> tuple[str, ...]:
    start, end = show_or_dash(view.start_at), show_or_dash(view.ends_at)
    return view.request, view.purpose, start, end, formatting.kept(view)


def _resource_row(name: str, resource: ResourceDetail) -> tuple[str, ...]:
    holders = [
        f"{item.id}{' (vanished)' if item.vanished else ''}: "
        + _holder(each, each.share != 1 and str(each.share), _size(name, item, each))
        for item in resource.items
        for each in item.holders
    ] or [
        _holder(
            each,
            amount(name, each.amount, resource.unit),
            each.share is not None and f"{each.share:.0%}",
        )
        for each in resource.holders
    ]
    return name, resource.kind, _free(name, resource), listing(holders, 16)


def _size(name: str, item: ResourceItem, holder: ItemHolder) -> str:
    return "" if holder.amount is None else amount(name, holder.amount, item.unit)


def _holder(view: Holder, *facts: str | bool) -> str:
    facts += (view.borrowed and "borrowed", view.handover is not None and "stopping")
    shown = ", ".join(str(each) for each in facts if each)
    return f"{view.request}/{view.index}" + (f" ({shown})" if shown else "")


def requests(views: Sequence[RequestView], reader: str | None = None) -> list[str]:
    """Formats requests as a table, with a column of users if any belongs to another user.

    `reader` is the user who runs the command.
    """
    has_users = any(_user(view) not in ("", reader) for view in views)
    rows = [
        (
            view.id,
            "suspended" if (view.body or {}).get("suspended") else view.status,
            f"{view.placed}/{view.count}" + _results(view) + _stopping(view),
            view.tenant or "",
            *([_user(view)] if has_users else []),
            view.priority,
            _where_or_why_not(view),
        )
        for view in views
    ]
    owners = ("TENANT", "USER") if has_users else ("TENANT",)
    return table(("REQUEST", "STATUS", "PLACED", *owners, "PRIORITY", "WHERE, OR WHY NOT"), rows)


def _user(view: RequestView) -> str:
    return str((view.body or {}).get("user", ""))


def _results(view: RequestView) -> str:
    return f" ({counts})" if (counts := formatting.results(view)) else ""


def _where_or_why_not(view: RequestView) -> str:
    if pending := view.pending:
        start = pending.expected_start
        expected = f"expected {times.show(start)}: " if start else ""
        return expected + times.localised(pending.message)
    where = listing(view.nodes)
    if view.type == "resolve":
        paths = f"reserves {formatting.reserved(view.reserved)}" if view.reserved else ""
        avoids = f"avoids {listing(view.avoid)}" if view.avoid else ""
        return f"{where} ({'; '.join(filter(None, (view.service, paths, avoids)))})".lstrip()
    if view.booked and view.start_at and view.ends_at:
        return f"{where} {times.window(view.start_at, view.ends_at)}"
    until = f" until {times.show(view.ends_at)}" if view.ends_at else ""
    counts = {"borrowed": view.borrowed, "with notice": view.evicting}
    facts = [f"{count:,} {words}" for words, count in counts.items() if count]
    if view.holder == "client":
        facts.append("run by its client")
    if view.locked:
        facts.append("a lock")
    return where + until + (f" ({', '.join(facts)})" if facts else "")


def bookings(views: Sequence[CalendarEntry]) -> list[str]:
    header = ("FROM", "UNTIL", "TYPE", "STATUS", "NODES", "FOR")
    return table(header, map(_booking_row, views))


def _booking_row(view: CalendarEntry) -> tuple[str, ...]:
    if view.type == "booking":
        kept = list(dict.fromkeys(map(formatting.kept, view.reservations or ())))
        what = f" ({listing(kept, 2)})" if kept else ""
        end, nodes, purpose = view.ends_at, view.nodes or [], f"{view.id}{what}"
    else:
        end, nodes, purpose = view.until, [view.id or "-"], formatting.cordon_details(view)
        purpose = purpose[1:-1] if view.item is None else f"{formatting.item(view)} {purpose}"
    start = show_or_dash(view.start_at)
    return start, show_or_dash(end or None), view.type, view.status, listing(nodes), purpose


def pools(views: Sequence[PoolView]) -> list[str]:
    rows = [_resource_row(view.name, view) for view in views]
    lines = table(("POOL", "KIND", "FREE/CAPACITY", "HELD BY"), rows)
    lines += item_report.items("POOL", {view.name: view for view in views}, views)
    return lines + stopping_report.section(views)


def plan(view: Plan) -> list[str]:
    lines = [line for each in view.changed_nodes for line in _node_change(each)]
    lines += [formatting.event(each, view.units) for each in view.events]
    for start in view.starts:
        lines += why_report.forecast(start.id, start)
    for each in view.nodes:
        lines += [f"{each.id}: {kind} {terms}" for kind, terms in _cordons(each) if terms]
    lines += [f"{formatting.subject(e)}: {formatting.item_status(e)}" for e in view.items]
    lines += [
        f"{each.name}: {each.outdated:,} of {each.instances:,} instances "
        "would be outdated, and replaced in turn"
        for each in view.services
        if each.outdated
    ]
    if stuck := view.cannot_move:
        lines += ["These fit nowhere else, and stay until there is room or the deadline passes:"]
        lines += indented(map(formatting.allocation, stuck))
    if view.finishing:
        lines += ["These stay until they finish or the deadline passes:"]
        lines += indented(map(formatting.allocation, view.finishing))
    if view.moving_later:
        lines += ["These move as successors start, within max_unavailable:"]
        lines += indented(map(formatting.allocation, view.moving_later))
    if any(isinstance(each, Released) and each.handover for each in view.events):
        lines.append(
            "This plan assumes that released work stops at once. The next holder waits for that."
        )
    counts = Counter(map(_counted_as, view.events))
    if changed := len(view.changed_nodes):
        counts["node changed" if changed == 1 else "nodes changed"] = changed
    summary = ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "no effect now"
    return [*lines, f"Plan: {summary}. Nothing was changed."]


def _counted_as(event: OutboundEvent) -> str:
    if isinstance(event, Released) and event.reason in ("preempted", "reclaimed"):
        return event.reason
    return formatting.event_type(event)


def _node_change(view: NodeChange) -> list[str]:
    removed = listing(view.removed, 10)
    loss = f"all its resources ({removed})" if view.offers_nothing else removed
    facts = [
        removed and f"loses {loss}, since a node event replaces the whole node",
        view.added and f"gains {listing(view.added, 10)}",
        view.changed and f"has other {listing(view.changed, 10)}",
    ]
    return [f"{'node':<8} {view.id} {each}" for each in facts if each]
