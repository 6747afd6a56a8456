"""Published events, reservations and cordons, formatted as lines of text."""

from collections.abc import Mapping, Sequence
from typing import Any

from allot.cli import times
from allot.cli.output import grants, listing
from allot.views.types.allocations import (
    AllocationView,
    GrantView,
    HandoverView,
    NoticeView,
    ReservationView,
)
from allot.views.types.calendar import CalendarEntry
from allot.views.types.cordons import CordonView, ItemStatusView, SubjectView
from allot.views.types.links import PathEnd, PathReservation
from allot.views.types.records import BaseAllocationRecord, RequestRecord
from allot.views.types.requests import RequestView
from allot.views.types.why import ClosedRequest, Waiting
from scheduler.events.durations import show_duration
from scheduler.events.outbound import (
    Assigned,
    Booked,
    Closed,
    Evicting,
    Grant,
    ItemLost,
    OutboundEvent,
    Pending,
    Placed,
    Rejected,
    Released,
    ReservedPath,
    Resolved,
)
from scheduler.events.quantities import MIB

Grants = Mapping[str, Grant | GrantView]
Units = Mapping[str, str]
# The reason and counts in the `closed` of a single instance. Those counts would repeat the reason.
_ONE_INSTANCE = (("finished", 1, 0), ("failed", 0, 1))


def event(published: OutboundEvent, units: Units | None = None) -> str:
    """Formats an event as one line.

    Amounts in an event are plain numbers, so `units` gives the kind of unit of each resource for
    which that is known.
    """
    return f"{event_type(published):<8} {_describe(published, units or {})}".rstrip()


def event_type(published: OutboundEvent) -> str:
    return str(published.__struct_config__.tag)


def _describe(published: OutboundEvent, units: Units) -> str:
    match published:
        case Placed() | Booked() | Resolved():
            return _with_grants(published, units)
        case Evicting():
            return f"{_leaving(published)}: {notice(published)}"
        case Released():
            return _released(published)
        case ItemLost():
            return _item_lost(published)
        case Closed():
            return _closed(published)
        case Pending():
            return _pending(published)
        case Assigned():
            return _assigned(published)
        case Rejected():
            return _rejected(published)


def _with_grants(published: Placed | Booked | Resolved, units: Units) -> str:
    on_node = with_units(published.grants, units)
    if isinstance(published, Resolved):
        return _resolved(published, grants(on_node))
    held = granted(on_node, with_units(published.pools, units))
    if isinstance(published, Placed):
        return _placed(published, held)
    return f"{_instance(published, held)}  {times.window(published.start_at, published.ends_at)}"


def allocation(view: AllocationView) -> str:
    return _instance(view, granted(view.grants, view.pools)) + _terms(view)


def _terms(view: AllocationView | Placed) -> str:
    """What an allocation reserves, whether it is borrowed, and when it ends."""
    until = f"  until {times.show(view.ends_at)}" if view.ends_at else ""
    borrowed = "  borrowed" if view.borrowed else ""
    paths = f"  reserves {reserved(view.reserved)}" if view.reserved else ""
    if view.interrupted_at:
        until += f"  but a drain or a booking ends it at {times.show(view.interrupted_at)}"
    return paths + borrowed + until


def place(end: PathEnd | Mapping[str, str]) -> str:
    """One end of a path, as in "site:london"."""
    if isinstance(end, PathEnd):
        return f"site:{end.site}" if end.node is None else f"node:{end.node}"
    ((kind, name),) = end.items()
    return f"{kind}:{name}"


def figure(number: float) -> str:
    """A measurement in full, to three decimals."""
    return f"{number:,.3f}".rstrip("0").removesuffix(".")


def reserved(paths: Sequence[PathReservation | ReservedPath]) -> str:
    """The bandwidth of an allocation or a resolve, as in "200 Mbps to site:london"."""
    return listing([f"{figure(each.mbps)} Mbps to {place(each.to)}" for each in paths])


def kept(view: ReservationView) -> str:
    """What a reservation keeps, as in "2 x gpu=1"."""
    count = f"{view.instances:,} x " if view.instances > 1 else ""
    what = granted(view.grants, view.pools) or "a place"
    return f"{count}{what}  {_alternative(view.alternative)}".rstrip()


def notice(view: NoticeView | Evicting) -> str:
    return f"{reason(view)}, leaves by {times.show(view.deadline)}"


def handover(view: HandoverView) -> str:
    """Who has to confirm, as in "stopping since 14:20, until its node confirms 3fa9-17"."""
    since, late = times.show(view.since), ", overdue" if view.overdue else ""
    return f"stopping since {since}{late}, until its {view.holder} confirms {view.allocation}"


def cordon(view: CordonView) -> str:
    """A cordon's or a drain's terms, as in "from 06:00 until 08:00 (firmware)"."""
    return " ".join(filter(None, (period(view.start_at, view.until), cordon_details(view))))


def period(start_at: str | None, until: str | None) -> str:
    terms = [start_at and f"from {times.show(start_at)}", until and f"until {times.show(until)}"]
    return " ".join(filter(None, terms))


def cordon_details(view: CordonView | CalendarEntry) -> str:
    deadline = view.deadline
    details = [
        view.reason or None,
        "lets work finish" if view.let_finish else None,
        f"deadline {show_duration(deadline)}" if isinstance(deadline, int | float) else None,
    ]
    return f"({'; '.join(filter(None, details))})" if any(details) else ""


def item(view: SubjectView | ItemLost) -> str:
    """The item in a cordon or an item's status, as in "phone px1"."""
    return f"{view.pool or view.resource} {view.item}"


def subject(view: SubjectView) -> str:
    """What a cordon is for, as in "n1", "phone px1 on n1" or "v1 of the pool vlan"."""
    if view.item is None:
        return str(view.id)
    if view.pool:
        return f"{view.item} of the pool {view.pool}"
    return f"{item(view)} on {view.id}"


def subject_of_event(sent: Mapping[str, Any]) -> str:
    """What a `cordon`, `drain` or `uncordon` event is for."""
    return subject(SubjectView(**{name: sent.get(name) for name in SubjectView.__struct_fields__}))


def item_status(view: ItemStatusView) -> str:
    """Why an item is out of use, and what is planned, as in "cordoned (battery)"."""
    facts = [f"{view.status} {cordon(view.cordon)}"] if view.cordon else []
    facts += [
        f"awaits cleanup after {each.request}/{each.index} ({each.allocation})"
        for each in view.cleanups
    ]
    facts += [f"{each.type} {cordon(each)}" for each in view.planned]
    facts += [] if view.offered else ["not offered"]
    return listing([each.rstrip() for each in facts], 4)


def results(view: RequestView | RequestRecord | ClosedRequest | Closed) -> str:
    """A request's counts, as in "8 finished, 2 failed"."""
    counts = {"finished": view.finished, "failed": view.failed}
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def exit_report(code: int | None, message: str | None = None) -> str:
    """Formats what an `exited` said, as in ", code 1 (out of memory)", to follow a reason."""
    return ("" if code is None else f", code {code}") + (f" ({message})" if message else "")


def outlook(view: Waiting | Pending) -> str:
    """Says in a few words whether a waiting request can ever be placed."""
    if view.cause == "handover":
        return "once the last holder has stopped"
    return "not yet" if view.possible else "never, as the cell stands"


def with_units(held: Grants, units: Units) -> dict[str, GrantView]:
    """Returns grants with units. With no known unit, a whole number of MiB counts as bytes."""
    views = {}
    for name, grant in held.items():
        is_size = grant.amount is not None and grant.amount % MIB == 0
        views[name] = GrantView(
            kind=grant.kind,
            amount=grant.amount,
            items=list(grant.items),
            share=grant.share,
            unit=units.get(name, "bytes" if is_size else ""),
        )
    return views


def _instance(view: AllocationView | Placed | Booked, held: str) -> str:
    where = f"{view.request}/{view.index} on {view.node}"
    return "  ".join(filter(None, (where, held, _alternative(view.alternative))))


def _alternative(index: int | None) -> str:
    return "" if index is None else f"(alternative {index})"


def granted(on_node: Mapping[str, GrantView], pools: Mapping[str, GrantView]) -> str:
    return grants(on_node) + (f"  pools: {grants(pools)}" if pools else "")


def _leaving(view: Evicting | Released) -> str:
    return f"{view.request}/{view.index} from {view.node}"


def reason(view: NoticeView | Evicting | Released | BaseAllocationRecord) -> str:
    return f"{view.reason} by {view.by}" if view.by else view.reason or ""


def _placed(view: Placed, held: str) -> str:
    leaves = f"  has notice, leaves by {times.show(view.deadline)}" if view.deadline else ""
    line = _instance(view, held) + _terms(view) + leaves
    if not view.service:
        return line
    replaces = view.replaces and f"replaces {view.replaces}"
    return "  ".join(filter(None, (line, view.image, replaces)))


def _released(view: Released) -> str:
    cleanup = f"; its items await cleanup ({view.allocation})" if view.cleanup else ""
    whom = f" by its callers ({view.allocation})" if view.reason == "avoided" else ""
    awaited = f"; free once its {view.handover} confirms" if view.handover else ""
    report = exit_report(view.code, view.message)
    return f"{_leaving(view)}: {reason(view)}{whom}{report}{awaited}{cleanup}"


def _closed(view: Closed) -> str:
    is_plain = (view.reason, view.finished or 0, view.failed or 0) in _ONE_INSTANCE
    counts = "" if is_plain else results(view)
    return f"{view.request}: {view.reason}" + (f" ({counts})" if counts else "")


def _item_lost(view: ItemLost) -> str:
    where = f"{view.request}/{view.index} on {view.node}"
    return f"{where}: {item(view)} is no longer offered"


def _assigned(view: Assigned) -> str:
    uncleaned = f", {len(view.uncleaned):,} to clean after" if view.uncleaned else ""
    stopping = f", {len(view.stopping):,} stopping" if view.stopping else ""
    return f"{view.node}: {len(view.allocations):,} allocations{stopping}{uncleaned}"


def _pending(view: Pending) -> str:
    if view.cause == "handover":  # The full message gives a cure that is seldom needed.
        return f"{view.request}: the last holder of its room is stopping; allot why names it"
    facts = [outlook(view)]
    if view.unplaced > 1:
        facts.append(f"{view.unplaced:,} instances")
    if view.expected_start:
        facts.append(f"expected {times.show(view.expected_start)}")
    return f"{view.request} ({', '.join(facts)}): {times.localised(view.message)}"


def _resolved(view: Resolved, held: str) -> str:
    mbps = view.requirements.perf.get("reserve_mbps")
    facts = [
        view.address,
        None if view.rtt_ms is None else f"{view.rtt_ms:g} ms",
        f"{figure(mbps)} Mbps" if mbps else None,
        "reused" if view.reused else "new",
    ]
    where = f"{view.service} on {view.node} ({', '.join(filter(None, facts))})"
    parts = (where, held, f"allocation {view.allocation}")
    return f"{view.request}: {'  '.join(filter(None, parts))}"


def _rejected(view: Rejected) -> str:
    where = f"{view.topic}:{view.partition} offset {view.offset}"
    return f"{view.request or view.node or 'an event'}: {times.localised(view.error)} ({where})"
