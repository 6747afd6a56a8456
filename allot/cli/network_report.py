"""Services, their instances and callers, and links, formatted as lines of text."""

from collections.abc import Mapping, Sequence

from allot.cli import formatting, times
from allot.cli.output import counted, indented, listing, table
from allot.views.types.links import LinkView
from allot.views.types.requests import RequestView
from allot.views.types.services import ServiceInstance, ServiceSummary, ServiceView
from allot.views.types.why import ExplainedAllocation, Explanation
from scheduler.events.durations import show_duration

_INSTANCES = 20  # The most that are listed for each service in the list of all services.
_BASES = {
    "derived": "derived from the site's best path to another",
    "unmeasured": "no longer measured",
}
_UNITS = {"rtt_ms": "ms", "bandwidth_mbps": "Mbps"}


def services(views: Sequence[ServiceView]) -> list[str]:
    rows = [
        (
            view.name,
            len(view.instances),
            sum(each.resolves for each in view.instances),
            listing(list(dict.fromkeys(each.node for each in view.instances))),
            view.image or "",
        )
        for view in views
    ]
    lines = table(("SERVICE", "INSTANCES", "RESOLVES", "NODES", "IMAGE"), rows)
    for view in views:
        lines += ["", *service(view, _INSTANCES)]
    return lines


def service(view: ServiceView, most: int | None = None) -> list[str]:
    rows = [
        (each.allocation, each.node, each.resolves, _status(each), each.image or "")
        for each in view.instances[:most]
    ]
    lines = table(("ALLOCATION", "NODE", "CALLERS", "STATUS", "IMAGE"), rows) if rows else []
    if more := len(view.instances) - len(rows):
        lines.append(f"and {more:,} more; allot services {view.name} lists all")
    if pending := view.pending:
        lines.append(f"{pending.id} waits: {times.localised(pending.message)}")
    return [f"{view.name}: {_settings(view)}", *indented(lines + _waits(view))]


def instance(view: ExplainedAllocation) -> str:
    """An instance in `why`, as in "5f0c-7 (thumbs:2): 3 callers, running"."""
    image = f" ({view.image})" if view.image else ""
    return f"{view.allocation}{image}: {counted(view.resolves or 0, 'caller')}, {_status(view)}"


def in_why(view: Explanation) -> list[str]:
    """What `why` adds for a resolve, and for a service's own request."""
    lines = ["", "As a caller", *indented(_caller(view))] if view.type == "resolve" else []
    if of := view.of_service:
        waits = _waits(of) if view.type == "service" else []
        lines += ["", f"The service {of.name}", *indented([_settings(of), *waits])]
    return lines


def links(views: Sequence[LinkView]) -> list[str]:
    header = ("FROM", "TO", "VALUE", "RESERVED", "LEFT", "AGE", "TTL", "")
    return table(header, map(_link_row, views))


def _caller(view: RequestView) -> list[str]:
    facts = {
        "service": view.service,
        "tenant": view.tenant,
        "from": view.from_ and formatting.place(view.from_),
        "needs": _perf(view.perf or {}),
        "reserves": formatting.reserved(view.reserved or ()),
        "avoids": listing(view.avoid or (), 8),
    }
    return table((), [each for each in facts.items() if each[1]])


def _settings(view: ServiceSummary) -> str:
    counts = {
        "min_instances": view.min_instances,
        "max_instances": view.max_instances,
        "callers_per_instance": view.callers_per_instance,
        "max_unavailable": view.max_unavailable,
    }
    switches = {"replace_on_change": view.replace_on_change, "await_start": view.await_start}
    terms = [f"tenant {view.tenant}"]
    terms += [f"{name} {count:,}" for name, count in counts.items() if count is not None]
    terms += [name for name, is_on in switches.items() if is_on]
    terms += [f"idle_ttl {show_duration(view.idle_ttl)}", _perf(view.perf)]
    return ", ".join(filter(None, terms))


def _perf(perf: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {formatting.figure(value)}" for name, value in perf.items())


def _waits(view: ServiceSummary) -> list[str]:
    """What a replacement and the callers wait for."""
    lines = [view.paused] if view.paused else []
    if successor := view.awaited_successor:
        lines.append(f"The replacement goes on once {successor} reports started")
    elif view.unavailable:
        out = f"{counted(view.unavailable, 'instance')} out"
        lines.append(f"A drain has {out}, of max_unavailable {view.max_unavailable:,}")
    if count := view.waiting_resolves:
        first = view.first_waiting
        why = f"; {first.id}: {times.localised(first.message)}" if first else ""
        lines.append(f"{counted(count, 'resolve')} waiting{why}")
    return lines


def _status(view: ServiceInstance | ExplainedAllocation) -> str:
    facts = [
        "node down" if view.node_down else "",
        "starting" if view.starting else "",
        f"replaces {view.replaces}" if view.starting and view.replaces else "",
        "outdated" if view.outdated else "",
        f"leaves by {times.show(view.notice.deadline)}" if view.notice else "",
        f"avoided by {view.avoided_by:,}" if view.avoided_by else "",
    ]
    return ", ".join(filter(None, facts)) or "running"


def _link_row(view: LinkView) -> tuple[str, ...]:
    def shown(number: float | None) -> str:
        return "-" if number is None else f"{formatting.figure(number)} {_UNITS[view.metric]}"

    age, ttl = ("-" if each is None else show_duration(each) for each in (view.age, view.ttl))
    remarks = [_BASES.get(view.basis), "overdrawn" if (view.left_mbps or 0) < 0 else None]
    ends = formatting.place(view.from_), formatting.place(view.to)
    amounts = map(shown, (view.value, view.reserved_mbps, view.left_mbps))
    return *ends, *amounts, age, ttl, "; ".join(filter(None, remarks))
