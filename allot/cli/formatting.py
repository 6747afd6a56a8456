"""Published events, reservations and cordons, formatted as lines of text."""

from collections.abc import Callable, Mapping

import msgspec

from allot.cli import times
from allot.cli.output import View, grants, listing
from scheduler.events import outbound
from scheduler.events.durations import show_duration
from scheduler.events.quantities import MIB

_GRANTED = ("grants", "pools")


def event(published: object, units: Mapping[str, str] | None = None) -> str:
    """An event has plain numbers, so give the kind of unit of each resource that is known."""
    view = published if isinstance(published, dict) else as_view(published)
    held = {key: with_units(view[key], units or {}) for key in _GRANTED if key in view}
    view = {**view, **held}
    return f"{view['type']:<8} {_DESCRIBERS[view['type']](view)}".rstrip()


def as_view(published: object) -> View:
    view: View = msgspec.json.decode(outbound.encode(published))
    return view


def allocation(view: View) -> str:
    until = f"  until {times.show(view['ends_at'])}" if view.get("ends_at") else ""
    leaves = f"  has notice, leaves by {times.show(view['deadline'])}" if "deadline" in view else ""
    borrowed = "  borrowed" if view.get("borrowed") else ""
    paths = f"  reserves {reserved(view)}" if view.get("reserved") else ""
    if view.get("interrupted_at"):
        until += f"  but a drain or a booking ends it at {times.show(view['interrupted_at'])}"
    return _instance(view) + paths + borrowed + until + leaves


def place(view: View) -> str:
    """One end of a path, as in "site:london"."""
    ((kind, name),) = view.items()
    return f"{kind}:{name}"


def figure(number: float) -> str:
    """A measurement in full, to three decimals."""
    return f"{number:,.3f}".rstrip("0").removesuffix(".")


def reserved(view: View) -> str:
    """The bandwidth of an allocation or a resolve, as in "200 Mbps to site:london"."""
    return listing([f"{figure(e['mbps'])} Mbps to {place(e['to'])}" for e in view["reserved"]])


def kept(reservation: View) -> str:
    """What a reservation keeps, as in "2 x gpu=1"."""
    count = reservation["instances"]
    what = (f"{count:,} x " if count > 1 else "") + (granted(reservation) or "a place")
    return f"{what}  {_alternative(reservation)}".rstrip()


def notice(view: View) -> str:
    return f"{reason(view)}, leaves by {times.show(view['deadline'])}"


def handover(view: View) -> str:
    """Who has to confirm, as in "stopping since 14:20, until its node confirms 3fa9-17"."""
    since, late = times.show(view["since"]), ", overdue" * view["overdue"]
    return f"stopping since {since}{late}, until its {view['holder']} confirms {view['allocation']}"


def cordon(view: View) -> str:
    """A cordon's or a drain's terms, as in "from 06:00 until 08:00 (firmware)"."""
    terms = [
        view.get("start_at") and f"from {times.show(view['start_at'])}",
        view.get("until") and f"until {times.show(view['until'])}",
        cordon_details(view),
    ]
    return " ".join(filter(None, terms))


def cordon_details(view: View) -> str:
    deadline = view.get("deadline")
    details = [
        view.get("reason"),
        view.get("let_finish") and "lets work finish",
        None if deadline is None else f"deadline {show_duration(deadline)}",
    ]
    return f"({'; '.join(filter(None, details))})" if any(details) else ""


def item(view: View) -> str:
    """The item in a cordon or an item's status, as in "phone px1"."""
    return f"{view.get('pool') or view['resource']} {view['item']}"


def subject(view: View) -> str:
    """What a cordon is for, as in "n1", "phone px1 on n1" or "v1 of the pool vlan"."""
    if view.get("item") is None:
        return str(view["id"])
    if view.get("pool"):
        return f"{view['item']} of the pool {view['pool']}"
    return f"{item(view)} on {view['id']}"


def item_status(view: View) -> str:
    """Why an item is out of use, and what is planned, as in "cordoned (battery)"."""
    facts = [f"{view['status']} {cordon(view['cordon'])}"] if view["cordon"] else []
    facts += [
        f"awaits cleanup after {each['request']}/{each['index']} ({each['allocation']})"
        for each in view["cleanups"]
    ]
    facts += [f"{each['type']} {cordon(each)}" for each in view["planned"]]
    facts += [] if view["offered"] else ["not offered"]
    return listing([each.rstrip() for each in facts], 4)


def results(view: View) -> str:
    """A request's counts, as in "8 finished, 2 failed"."""
    return ", ".join(f"{view[key]:,} {key}" for key in ("finished", "failed") if view.get(key))


def exit_report(view: View) -> str:
    """What an `exited` said, to follow a reason."""
    code = "" if view.get("code") is None else f", code {view['code']}"
    return code + (f" ({view['message']})" if view.get("message") else "")


def outlook(view: View) -> str:
    if view["cause"] == "handover":
        return "once the last holder has stopped"
    return "not yet" if view["possible"] else "never, as the cell stands"


def with_units(held: View, units: Mapping[str, str]) -> View:
    """Where the unit is not known, a whole number of MiB is taken for a size."""
    return {
        name: grant | {"unit": units.get(name, "" if grant.get("amount", 1) % MIB else "bytes")}
        for name, grant in held.items()
    }


def _instance(view: View) -> str:
    where = f"{view['request']}/{view['index']} on {view['node']}"
    return "  ".join(filter(None, (where, granted(view), _alternative(view))))


def _alternative(view: View) -> str:
    return "" if view.get("alternative") is None else f"(alternative {view['alternative']})"


def granted(view: View) -> str:
    pools = f"  pools: {grants(view['pools'])}" if view.get("pools") else ""
    return grants(view["grants"]) + pools


def _leaving(view: View) -> str:
    return f"{view['request']}/{view['index']} from {view['node']}"


def reason(view: View) -> str:
    return f"{view['reason']} by {view['by']}" if view.get("by") else view["reason"]


def _placed(view: View) -> str:
    if not view.get("service"):
        return allocation(view)
    replaces = view.get("replaces") and f"replaces {view['replaces']}"
    return "  ".join(filter(None, (allocation(view), view.get("image"), replaces)))


def _released(view: View) -> str:
    cleanup = f"; its items await cleanup ({view['allocation']})" if view.get("cleanup") else ""
    whom = f" by its callers ({view['allocation']})" if view["reason"] == "avoided" else ""
    awaited = f"; free once its {view['handover']} confirms" if view.get("handover") else ""
    return f"{_leaving(view)}: {reason(view)}{whom}{exit_report(view)}{awaited}{cleanup}"


def _closed(view: View) -> str:
    is_plain = view.get("finished", 0) + view.get("failed", 0) == 1 and view.get(view["reason"])
    counts = "" if is_plain else results(view)
    return f"{view['request']}: {view['reason']}" + (f" ({counts})" if counts else "")


def _item_lost(view: View) -> str:
    where = f"{view['request']}/{view['index']} on {view['node']}"
    return f"{where}: {item(view)} is no longer offered"


def _assigned(view: View) -> str:
    uncleaned = f", {len(view['uncleaned']):,} to clean after" if view.get("uncleaned") else ""
    stopping = f", {len(view['stopping']):,} stopping" if view.get("stopping") else ""
    return f"{view['node']}: {len(view['allocations']):,} allocations{stopping}{uncleaned}"


def _pending(view: View) -> str:
    if view["cause"] == "handover":  # Its message has a cure that is seldom needed.
        return f"{view['request']}: the last holder of its room is stopping; allot why names it"
    facts = [outlook(view)]
    if view["unplaced"] > 1:
        facts.append(f"{view['unplaced']:,} instances")
    if view.get("expected_start"):
        facts.append(f"expected {times.show(view['expected_start'])}")
    return f"{view['request']} ({', '.join(facts)}): {times.localised(view['message'])}"


def _resolved(view: View) -> str:
    mbps = view["requirements"]["perf"].get("reserve_mbps")
    facts = [
        view["address"],
        None if view["rtt_ms"] is None else f"{view['rtt_ms']:g} ms",
        mbps and f"{figure(mbps)} Mbps",
        "reused" if view["reused"] else "new",
    ]
    where = f"{view['service']} on {view['node']} ({', '.join(filter(None, facts))})"
    parts = (where, grants(view["grants"]), f"allocation {view['allocation']}")
    return f"{view['request']}: {'  '.join(filter(None, parts))}"


_DESCRIBERS: dict[str, Callable[[View], str]] = {
    "placed": _placed,
    "booked": lambda view: f"{_instance(view)}  {times.window(view['start_at'], view['ends_at'])}",
    "evicting": lambda view: f"{_leaving(view)}: {notice(view)}",
    "released": _released,
    "item_lost": _item_lost,
    "closed": _closed,
    "pending": _pending,
    "resolved": _resolved,
    "assigned": _assigned,
    "rejected": lambda view: (
        f"{view['request'] or view.get('node') or 'an event'}: {times.localised(view['error'])} "
        f"({view['topic']}:{view['partition']} offset {view['offset']})"
    ),
}
