"""What of some config events can have no effect."""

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
_MOST = 20
_OFFERS = ("node", "remove_node")


def on_a_copy(cell: Cell, events: Events) -> list[str]:
    """The warnings, given the cell as it was before the events. It changes the cell."""
    before = configuration_of(cell)
    setup = [each for each in events if each["type"] in _OFFERS or entry_of(each)]
    if any(each["type"] in ("quota", "service") for each in setup):
        simulator_on(cell, cell.now).send(setup)
    return warnings(before, cell, events)


def warnings(before: Configuration, after: Cell, events: Events) -> list[str]:
    """At most 20, and then a line that says so.

    They are judged once all the events are applied, so one file may have a quota, its parent's
    quota and the nodes that they count on, in any order.
    """
    found: dict[str, None] = {}
    for warning in _all(before, after, events):
        if warning not in found and len(found) == _MOST:
            return [*found, f"there are more warnings than these {_MOST}"]
        found[warning] = None
    return list(found)


def _all(before: Configuration, after: Cell, events: Events) -> Iterator[str]:
    yield from _of_repeats(events)
    yield from _of_removals(before, events)
    yield from _of_work_left_behind(before, after, events)
    quotas = [each for each in events if each["type"] == "quota"]
    former = {e.name: quota for e, quota in before.items() if isinstance(quota, inbound.Quota)}
    for each in quotas:
        yield from quota_warnings.warnings(former.get(str(each["tenant"])), after, each)
    for each in events:
        if each["type"] == "service" and (service := after.services.get(str(each["name"]))):
            for warning in _of_service(after, service.spec):
                yield f"service {quote(service.spec.name)}: {warning}"


def _of_service(cell: Cell, spec: ServiceSpec) -> Iterator[str]:
    asked = spec.written.allocation
    for kind, names, offered in (
        ("node", asked.resources, sorted(cell.offered)),
        ("pool", asked.pools, sorted(cell.pools.specs)),
    ):
        for name in sorted(set(names).difference(offered)):
            cure = did_you_mean(name.lower(), offered) or "its instances wait until one does"
            yield f"no {kind} offers {quote(name)}; {cure}"
    yield from quota_warnings.of_grace(cell, "the grace", spec.requirements.grace)


def _of_work_left_behind(before: Configuration, after: Cell, events: Events) -> Iterator[str]:
    removals = [entry_of(each) for each in events if each["type"] == "remove_quota"]
    removed = [each.name for each in removals if each and each in before]
    counts = Counter([each.requirements.tenant for each in after.requests.values() if removed])
    for name in [each for each in removed if counts[each]]:
        problem = f"tenant {quote(name)} has open requests ({counts[name]:,}) with no quota"
        yield f"{problem}; end them with allot release --tenant, or restore the quota"


def _of_repeats(events: Events) -> Iterator[str]:
    whole = [each for each in events if each["type"] in KINDS and not each.get("update")]
    for entry, count in Counter(map(entry_of, whole)).items():
        if entry and count > 1:
            problem = f"the {entry.kind} {quote(entry.name)} is given {count:,} times"
            yield f"{problem}, and only the last counts; keep one"


def _of_removals(before: Configuration, events: Events) -> Iterator[str]:
    known = set(before)
    for each in events:
        if (entry := entry_of(each)) is None:
            continue
        if each["type"] not in KINDS and entry not in known:
            guess = did_you_mean(entry.name, sorted(e.name for e in known if e.kind == entry.kind))
            problem = f"there is no {entry.kind} {quote(entry.name)}, so nothing was removed"
            yield f"{problem}; {guess}" if guess else problem
        known.add(entry)
