"""Warnings about quota, pool and service events that can have no effect."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from allot.cli import quota_warnings
from allot.cli.common import did_you_mean
from allot.simulation.configuration import KINDS, Configuration, configuration_of, entry_of
from allot.simulation.plan import simulator_on
from scheduler.events import inbound
from scheduler.events.errors import quote
from scheduler.model.cell import Cell
from scheduler.specs.catalog import ServiceSpec

Events = Sequence[Mapping[str, Any]]
_MOST_WARNINGS = 20
_NODE_EVENTS = ("node", "remove_node")


def on_a_copy(cell: Cell, events: Events) -> list[str]:
    """Applies the events to a copy of the cell from before them, and returns the warnings."""
    before = configuration_of(cell)
    setup = [each for each in events if each["type"] in _NODE_EVENTS or entry_of(each)]
    if any(each["type"] in ("quota", "service") for each in setup):
        simulator_on(cell, cell.now).send(setup)
    return warnings(before, cell, events)


def warnings(before: Configuration, after: Cell, events: Events) -> list[str]:
    """Returns at most 20 warnings, and then a line that says that there are more.

    The events are judged after all are applied. So one file may have a quota, its parent's quota
    and the nodes that they count on, in any order.
    """
    found: dict[str, None] = {}
    for warning in _all_warnings(before, after, events):
        if warning not in found and len(found) == _MOST_WARNINGS:
            return [*found, f"there are more warnings than these {_MOST_WARNINGS}"]
        found[warning] = None
    return list(found)


def _all_warnings(before: Configuration, after: Cell, events: Events) -> Iterator[str]:
    yield from _repeated_entries(events)
    yield from _removals_of_nothing(before, events)
    yield from _requests_left_without_quota(before, after, events)
    quotas = [each for each in events if each["type"] == "quota"]
    former = {e.name: quota for e, quota in before.items() if isinstance(quota, inbound.Quota)}
    for each in quotas:
        yield from quota_warnings.warnings(former.get(str(each["tenant"])), after, each)
    for each in events:
        if each["type"] == "service" and (service := after.services.get(str(each["name"]))):
            for warning in _service_warnings(after, service.spec):
                yield f"service {quote(service.spec.name)}: {warning}"


def _service_warnings(cell: Cell, spec: ServiceSpec) -> Iterator[str]:
    asked = spec.written.allocation
    for kind, names, offered in (
        ("node", asked.resources, sorted(cell.offered)),
        ("pool", asked.pools, sorted(cell.pools.specs)),
    ):
        for name in sorted(set(names).difference(offered)):
            cure = did_you_mean(name.lower(), offered) or "its instances wait until one does"
            yield f"no {kind} offers {quote(name)}; {cure}"
    yield from quota_warnings.grace_warnings(cell, "the grace", spec.requirements.grace)


def _requests_left_without_quota(
    before: Configuration, after: Cell, events: Events
) -> Iterator[str]:
    removals = [entry_of(each) for each in events if each["type"] == "remove_quota"]
    removed = [each.name for each in removals if each and each in before]
    counts = Counter([each.requirements.tenant for each in after.requests.values() if removed])
    for name in [each for each in removed if counts[each]]:
        problem = f"tenant {quote(name)} has open requests ({counts[name]:,}) with no quota"
        yield f"{problem}; end them with allot release --tenant, or restore the quota"


def _repeated_entries(events: Events) -> Iterator[str]:
    whole = [each for each in events if each["type"] in KINDS and not each.get("update")]
    for entry, count in Counter(map(entry_of, whole)).items():
        if entry and count > 1:
            problem = f"the {entry.kind} {quote(entry.name)} is given {count:,} times"
            yield f"{problem}, and only the last counts; keep one"


def _removals_of_nothing(before: Configuration, events: Events) -> Iterator[str]:
    known = set(before)
    for each in events:
        if (entry := entry_of(each)) is None:
            continue
        if each["type"] not in KINDS and entry not in known:
            guess = did_you_mean(entry.name, sorted(e.name for e in known if e.kind == entry.kind))
            problem = f"there is no {entry.kind} {quote(entry.name)}, so nothing was removed"
            yield f"{problem}; {guess}" if guess else problem
        known.add(entry)
