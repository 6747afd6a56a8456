"""A cell's state as tables."""

from collections import Counter
from collections.abc import Sequence

from allot.cli import formatting, item_report, stopping_report, times, why_report
from allot.cli.output import View, amount, indented, listing, table
from allot.cli.times import show_or_dash


def nodes(views: Sequence[View]) -> list[str]:
    rows = [
        (
            view["id"],
            view["status"],
            f"{view['instances']}" + _stopping(view),
            "  ".join(f"{name} {_free(name, each)}" for name, each in view["resources"].items()),
            _closures(view),
        )
        for view in views
    ]
    last = "CORDONS" if any(row[-1] for row in rows) else ""
    return table(("NODE", "STATUS", "INSTANCES", "FREE/CAPACITY", last), rows)


def _stopping(view: View) -> str:
    return f" ({count:,} stopping)" if (count := view.get("stopping_total")) else ""


def _closures(node: View) -> str:
    """A node's cordons that have terms, and then its items that are out of use."""
    own = [f"{kind} {terms}" for kind, terms in _cordons(node) if terms]
    items = [f"{formatting.item(e)} {formatting.item_status(e)}" for e in node["item_statuses"]]
    return listing(own + items, 2, len(own) + node["item_statuses_total"])


def _cordons(node: View) -> list[tuple[str, str]]:
    """The type and terms of a node's cordons and drains, the one in effect first."""
    return [(c["type"], formatting.cordon(c)) for c in [node["cordon"], *node["planned"]] if c]


def _free(name: str, resource: View) -> str:
    def shown(key: str) -> str:
        return amount(name, resource[key], resource.get("unit", ""))

    if resource["kind"] == "ratio":
        return f"(weight {shown('used')})"
    closed = f" ({shown('out_of_use')} out of use)" if "out_of_use" in resource else ""
    deficit = f" (deficit {shown('deficit')})" if "deficit" in resource else ""
    return f"{shown('free')}/{shown('capacity')}{closed}{deficit}"


def node(view: View) -> list[str]:
    labels = " ".join(f"{name}={value}" for name, value in view["labels"].items())
    facts = {name: view[name] for name in ("id", "status", "address", "site", "machine")}
    facts["reports"] = view["reports"] and "yes, so it confirms that released work has stopped"
    facts |= {"labels": labels, "taints": ", ".join(view["taints"])}
    rows = [_resource_row(name, each) for name, each in view["resources"].items()]
    lines = [
        *table((), [fact for fact in (*facts.items(), *_cordons(view)) if fact[1]]),
        "",
        *table(("RESOURCE", "KIND", "FREE/CAPACITY", "HELD BY"), rows),
        *item_report.items("RESOURCE", view["resources"], [view]),
        *stopping_report.section([view]),
    ]
    if kept := [_reservation_row(each) for each in view["reservations"]]:
        more = view["reservations_total"] - len(kept)
        lines += ["", *table(("KEPT FOR", "BY ITS", "FROM", "UNTIL", "WHAT"), kept)]
        lines += [f"and {more:,} more"] * (more > 0)
    return lines


def _reservation_row(view: View) -> tuple[str, ...]:
    start, end = show_or_dash(view["start_at"]), show_or_dash(view["ends_at"])
    return view["request"], view["purpose"], start, end, formatting.kept(view)


def _resource_row(name: str, resource: View) -> tuple[str, ...]:
    unit = resource.get("unit", "")
    holders = [
        f"{item['id']}{' (vanished)' * item.get('vanished', False)}: "
        + _holder(each, each["share"] != 1 and str(each["share"]), _size(name, item, each))
        for item in resource["items"]
        for each in item.get("holders", ())
    ] or [
        _holder(
            each, amount(name, each["amount"], unit), "share" in each and f"{each['share']:.0%}"
        )
        for each in resource["holders"]
    ]
    return name, resource["kind"], _free(name, resource), listing(holders, 16)


def _size(name: str, item: View, holder: View) -> str:
    return amount(name, holder["amount"], item.get("unit", "")) if "amount" in holder else ""


def _holder(view: View, *facts: str | bool) -> str:
    facts += ("borrowed" in view and "borrowed", "handover" in view and "stopping")
    shown = ", ".join(str(each) for each in facts if each)
    return f"{view['request']}/{view['index']}" + (f" ({shown})" if shown else "")


def requests(views: Sequence[View]) -> list[str]:
    rows = [
        (
            view["id"],
            view["status"],
            f"{view['placed']}/{view['count']}" + _results(view) + _stopping(view),
            view.get("tenant") or "",
            view["priority"],
            _where_or_why_not(view),
        )
        for view in views
    ]
    return table(("REQUEST", "STATUS", "PLACED", "TENANT", "PRIORITY", "WHERE, OR WHY NOT"), rows)


def _results(view: View) -> str:
    return f" ({counts})" if (counts := formatting.results(view)) else ""


def _where_or_why_not(view: View) -> str:
    if pending := view.get("pending"):
        start = pending["expected_start"]
        expected = f"expected {times.show(start)}: " if start else ""
        return expected + times.localised(pending["message"])
    where = listing(view["nodes"])
    if view["type"] == "resolve":
        paths = view["reserved"] and f"reserves {formatting.reserved(view)}"
        avoids = view["avoid"] and f"avoids {listing(view['avoid'])}"
        return f"{where} ({'; '.join(filter(None, (view['service'], paths, avoids)))})".lstrip()
    if view.get("booked"):
        return f"{where} {times.window(view['start_at'], view['ends_at'])}"
    until = f" until {times.show(view['ends_at'])}" if view.get("ends_at") else ""
    words = {"borrowed": "borrowed", "evicting": "with notice"}
    facts = [f"{view[key]:,} {word}" for key, word in words.items() if view.get(key)]
    facts += ["run by its client"] * (view["holder"] == "client") + ["a lock"] * view["locked"]
    return where + until + (f" ({', '.join(facts)})" if facts else "")


def bookings(views: Sequence[View]) -> list[str]:
    header = ("FROM", "UNTIL", "TYPE", "STATUS", "NODES", "FOR")
    return table(header, map(_booking_row, views))


def _booking_row(view: View) -> tuple[str, ...]:
    if view["type"] == "booking":
        kept = list(dict.fromkeys(map(formatting.kept, view["reservations"])))
        what = f" ({listing(kept, 2)})" if kept else ""
        end, nodes, purpose = view["ends_at"], view["nodes"], view["id"] + what
    else:
        end, nodes, purpose = view["until"], [view["id"] or "-"], formatting.cordon_details(view)
        purpose = f"{formatting.item(view)} {purpose}" if "item" in view else purpose[1:-1]
    start = show_or_dash(view["start_at"])
    return start, show_or_dash(end), view["type"], view["status"], listing(nodes), purpose


def pools(views: Sequence[View]) -> list[str]:
    rows = [_resource_row(view["name"], view) for view in views]
    lines = table(("POOL", "KIND", "FREE/CAPACITY", "HELD BY"), rows)
    lines += item_report.items("POOL", {view["name"]: view for view in views}, views)
    return lines + stopping_report.section(views)


def plan(view: View) -> list[str]:
    lines = [line for each in view["changed_nodes"] for line in _node_change(each)]
    lines += [formatting.event(each, view["units"]) for each in view["events"]]
    for each in view["starts"]:
        lines += why_report.forecast(each["id"], each)
    for each in view["nodes"]:
        lines += [f"{each['id']}: {kind} {terms}" for kind, terms in _cordons(each) if terms]
    lines += [f"{formatting.subject(e)}: {formatting.item_status(e)}" for e in view["items"]]
    lines += [
        f"{each['name']}: {each['outdated']:,} of {each['instances']:,} instances "
        "would be outdated, and replaced in turn"
        for each in view["services"]
        if each["outdated"]
    ]
    if stuck := view["cannot_move"]:
        lines += ["These fit nowhere else, and stay until there is room or the deadline passes:"]
        lines += indented(map(formatting.allocation, stuck))
    if any(each.get("handover") for each in view["events"]):
        lines.append(
            "This plan assumes that released work stops at once. The next holder waits for that."
        )
    counts = Counter(
        each["reason"]
        if each["type"] == "released" and each["reason"] in ("preempted", "reclaimed")
        else each["type"]
        for each in view["events"]
    )
    if changed := len(view["changed_nodes"]):
        counts[f"node{'s' * (changed > 1)} changed"] = changed
    summary = ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "no effect now"
    return [*lines, f"Plan: {summary}. Nothing was changed."]


def _node_change(view: View) -> list[str]:
    removed = listing(view["removed"], 10)
    loss = f"all its resources ({removed})" if view["offers_nothing"] else removed
    facts = [
        removed and f"loses {loss}, since a node event replaces the whole node",
        view["added"] and f"gains {listing(view['added'], 10)}",
        view["changed"] and f"has other {listing(view['changed'], 10)}",
    ]
    return [f"{'node':<8} {view['id']} {each}" for each in facts if each]


def check(view: View) -> list[str]:
    lines = []
    for prefix, key in (("repaired: ", "repaired"), ("", "differences")):
        for each in view.get(key, ()):
            values = f"is {each.stored or 'absent'}, and should be {each.expected or 'absent'}"
            problem = values if each.problem == "differs" else f"is {each.problem}"
            if each.problem == "incomplete":
                problem = f"has {each.stored} entries, and should have {each.expected}"
            lines.append(" ".join(filter(None, (prefix + each.key, each.field, problem))))
    size = f"{view['allocations']:,} allocations on {view['nodes']:,} nodes"
    size += f", and {view['stopping']:,} stopping" if view["stopping"] else ""
    if view["ok"]:
        return [*lines, f"ok: every total agrees with the {size}"]
    cure = "release one holder of each item" if "repaired" in view else "run allot check --repair"
    if any(each.is_loss for each in view["differences"]):
        cure = "stop the schedulers and run allot recover"
    return [*lines, f"{len(view['differences']):,} differences from the {size}; {cure}"]
