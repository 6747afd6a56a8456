"""Warnings about a quota: likely mistakes, and settings that can have no effect."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from allot.cli.common import did_you_mean
from allot.cli.output import listing
from producers.encoding import encode
from scheduler.events import inbound
from scheduler.events.durations import parse_duration, show_duration
from scheduler.events.errors import clip, quote
from scheduler.events.reading import read_event
from scheduler.model.cell import Cell
from scheduler.policy import footprints
from scheduler.specs.quota_updates import is_named, settings
from scheduler.specs.quotas import INSTANCES, Part, QuotaSpec, parse_quota

_MOST_NAMED = 10
_CURE = "lower it, or raise that"


def dropped(before: Cell, event: Mapping[str, Any]) -> Iterator[str]:
    """Warns of the settings that a quota without `update` drops from the cell's old quota."""
    sent = _parsed(event)
    former, given = _own_quota(before, sent.tenant), settings(sent.written)
    had = settings(former.written if former else None)
    lost = [_setting(key, value) for key, value in had.items() if key not in given]
    if lost and not sent.written.update:
        cure = "--update changes only what is given"
        yield f"this replaced the whole quota, and dropped {listing(lost, _MOST_NAMED)}; {cure}"


def warnings(former: inbound.Quota | None, cell: Cell, event: Mapping[str, Any]) -> Iterator[str]:
    """Yields the warnings for a quota event, given the old quota and the cell after the event."""
    sent = _parsed(event)
    quota = _own_quota(cell, sent.tenant)
    if quota is None or not settings(sent.written).items() <= settings(quota.written).items():
        return  # The scheduler has rejected it and says why, or a later event has replaced it.
    if sent.written.update and former is None:
        others = sorted([name for name in cell.tenants if name != sent.tenant])
        guess = did_you_mean(sent.tenant, others)
        if guess or cell.default_quota:
            problem = "there was none to update, so this made a new one"
            yield _about(sent, f"{problem}; {guess or 'check the name'}")
    for name in sent.written.clear:
        if not any(is_named(key, name) for key in settings(former)):
            yield _about(sent, f"{quote(name)} was not set, so there was nothing to clear")
    for warning in (*_offer_warnings(cell, sent), *_own_term_warnings(cell, sent, quota)):
        yield _about(sent, warning)
    yield from _guarantee_warnings(cell, sent)
    yield from _tree_warnings(cell, quota)


def grace_warnings(cell: Cell, name: str, grace: float) -> Iterator[str]:
    if grace > cell.max_grace:
        problem = f"{name} of {show_duration(grace)} counts as {show_duration(cell.max_grace)}"
        yield f"{problem}; lower it, or raise --max-grace of allot serve"


def _parsed(event: Mapping[str, Any]) -> QuotaSpec:
    return parse_quota(cast(inbound.Quota, read_event(encode(event).value, "config")))


def _own_quota(cell: Cell, name: str) -> QuotaSpec | None:
    return tenant.quota if (tenant := cell.tenants.get(name)) else None


def _about(quota: QuotaSpec, warning: str) -> str:
    return f"quota {quote(quota.tenant)}: {warning}"


def _offer_warnings(cell: Cell, sent: QuotaSpec) -> Iterator[str]:
    """Warns of settings for resources, or amounts, that the cell does not have."""
    offered = sorted({*cell.offered, *cell.pools.specs})
    named = {key[1] for key in settings(sent.written) if key[1:] and key[0] != "defaults"}
    for name in sorted(named.difference(offered))[:_MOST_NAMED]:
        cure = did_you_mean(name.lower(), offered) or "this holds once one does"
        yield f"no node or pool offers {quote(name)}; {cure}"
    for each in (*sent.scoped_limits, *sent.guarantees):
        if each.where and each.resource in offered and not footprints.capacity(cell, each.part):
            kind = "guarantee" if each.is_guarantee else "limit"
            cure = "check the labels and values, or this holds once there is some"
            yield f"no node or pool offers {each.part}, so its scoped {kind} covers nothing; {cure}"
    for kind, part, amount in _limits(sent):
        if part.resource != INSTANCES and 0 < (has := footprints.capacity(cell, part)) < amount:
            problem = f"{_show(cell, kind, part, amount)} is more than the cell's"
            yield f"{problem} {cell.show(part.resource, has)}, so it binds only once the cell grows"


def _own_term_warnings(cell: Cell, sent: QuotaSpec, quota: QuotaSpec) -> Iterator[str]:
    """Warns of a missing parent, a long grace, and settings that `admit` makes useless.

    `sent` is what the event gave, and `quota` is the tenant's whole quota after the event.
    """
    if sent.parent is not None and _own_quota(cell, sent.parent) is None:
        known = sorted(
            name for name, each in cell.tenants.items() if each.quota and each.quota is not quota
        )
        cure = did_you_mean(sent.parent, known) or "give it one to bind the tenants below it"
        yield f"the parent {quote(sent.parent)} has no quota; {cure}"
    grace = parse_duration(sent.defaults.get("grace", 0), "grace")
    yield from grace_warnings(cell, "the default grace", grace)
    others = sorted({key[0] for key in settings(quota.written)} - {"admit"})
    if quota.written.admit is False and others:
        problem = (
            f"admit is false, so {listing(others, _MOST_NAMED)} can bind only work that is open"
        )
        yield f"{problem} already; admit new work, or unset the rest"


def _guarantee_warnings(cell: Cell, sent: QuotaSpec) -> Iterator[str]:
    """Warns of guarantees that add up to more than the cell has, or than their parent's."""
    for part in sent.promised:
        total, capacity = cell.root.promised_below.get(part, 0), footprints.capacity(cell, part)
        if total > capacity > 0:
            given, has = cell.show(part.resource, total), cell.show(part.resource, capacity)
            problem = f"{part} is overcommitted: its guarantees add up to {given}"
            yield f"{problem}, and the cell has {has}"
    for name in cell.tree.lineage(sent.tenant):
        tenant = cell.tenants[name]
        for part, below in tenant.promised_below.items():
            if 0 < (own := tenant.promised(part)) < below:
                given, has = cell.show(part.resource, below), cell.show(part.resource, own)
                problem = f"the guarantees of {part} below {quote(name)} add up to {given}"
                yield f"{problem}, and its own is {has}"


def _tree_warnings(cell: Cell, quota: QuotaSpec) -> Iterator[str]:
    """Warns of settings, of this tenant or one below it, that a quota above them overrides."""
    over = [each for name in cell.tree.lineage(quota.tenant) if (each := _own_quota(cell, name))]
    for name in cell.tree.subtree(quota.tenant):
        if lower := _own_quota(cell, name):
            for upper in over:
                for warning in (*_amounts_above(cell, lower, upper), *_terms_above(lower, upper)):
                    yield _about(lower, f"{warning}; {_CURE}")


def _amounts_above(cell: Cell, lower: QuotaSpec, upper: QuotaSpec) -> Iterator[str]:
    """Warns of amounts in `lower` that pass a limit in `upper`, the same quota or an ancestor."""
    guarantees = [("guarantee", each.part, each.amount) for each in lower.guarantees]
    for kind, part, amount in (*_limits(lower), *guarantees):
        for its_kind, its_part, most in _limits(upper):
            binds = its_kind == "limit" or its_kind == kind
            if binds and its_part in (part, Part(part.resource)) and amount > most:
                bound = _show(cell, its_kind, its_part, most)
                problem = f"{_show(cell, kind, part, amount)} cannot be reached"
                yield f"{problem} under {bound} of {quote(upper.tenant)}"


def _terms_above(lower: QuotaSpec, upper: QuotaSpec) -> Iterator[str]:
    """Warns of time limits and priorities in `lower` that pass a maximum in `upper`."""
    whose = quote(upper.tenant)
    default = lower.defaults.get("run_for")
    run_for = None if default is None else parse_duration(default, "run_for")
    for name, seconds in (("the default run_for", run_for), ("max_run_for", lower.max_run_for)):
        if seconds and upper.max_run_for and seconds > upper.max_run_for:
            given, most = show_duration(seconds), show_duration(upper.max_run_for)
            yield f"{name} of {given} counts as {most}, the max_run_for of {whose}"
    own, highest = lower.max_priority, upper.max_priority
    if own is not None and highest is not None and own > highest:
        yield f"max_priority of {own} counts as {highest}, the max_priority of {whose}"


def _limits(quota: QuotaSpec) -> list[tuple[str, Part, int]]:
    """Returns each limit's kind, as a warning names it, with its part and its amount."""
    found = [("limit", each.part, each.amount) for each in (*quota.limits, *quota.scoped_limits)]
    return found + [("user limit", part, amount) for part, amount in quota.user_limits]


def _show(cell: Cell, kind: str, part: Part, amount: int) -> str:
    if part.resource == INSTANCES:
        return f"the limit of {amount:,} instances"
    return f"the {kind} of {cell.show(part.resource, amount)} {part}"


def _setting(key: tuple[Any, ...], value: Any) -> str:
    """One setting as it was written, as in "limits.gpu=8"."""
    if key[2:]:
        number = value.limit if key[0] == "scoped_limits" else value.amount
        value = f"{number} where {clip(' and '.join(map(str, key[2])))}"
    return f"{'.'.join(key[:2])}={value}"
