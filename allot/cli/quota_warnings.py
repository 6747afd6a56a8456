"""The warnings that go with setting a quota."""

from collections.abc import Iterator, Sequence
from typing import Any

from allot.cli.common import did_you_mean
from allot.cli.output import amount, listing
from scheduler.events.errors import InvalidEvent, clip, quote
from scheduler.events.quantities import to_number
from scheduler.model import accounting
from scheduler.model.cell import Cell
from scheduler.policy import footprints
from scheduler.specs.quota_updates import is_named, merged, settings
from scheduler.specs.quotas import QuotaSpec, parse_quota

_NAMED = 10


def warnings(cell: Cell, sent: QuotaSpec) -> Iterator[str]:
    """What its sender may not have meant by a quota, given the cell as it was before."""
    tenant = cell.tenants.get(sent.tenant)
    before = settings(tenant.quota.written if tenant and tenant.quota else None)
    given = settings(sent.written)
    dropped = [_setting(key, value) for key, value in before.items() if key not in given]
    if dropped and not sent.written.update:
        cure = "--update changes only what is given"
        yield f"this replaced the whole quota, and dropped {listing(dropped, _NAMED)}; {cure}"
    for name in sent.written.clear:
        if not any(is_named(key, name) for key in before):
            yield f"{quote(name)} was not set, so there was nothing to clear"
    offered = sorted({*cell.offered, *cell.pools.specs})
    for name in sorted({key[1] for key in given if key[1:]}.difference(offered))[:_NAMED]:
        cure = did_you_mean(name.lower(), offered) or "this holds once one does"
        yield f"no node or pool offers {quote(name)}; {cure}"
    for each in (*sent.scoped_limits, *sent.guarantees):
        if each.where and each.resource in offered and not footprints.capacity(cell, each.part):
            kind = "guarantee" if each.is_guarantee else "limit"
            cure = "check the labels and values, or this holds once there is some"
            yield f"no node or pool offers {each.part}, so its scoped {kind} covers nothing; {cure}"
    yield from _of_the_tree(cell, sent, offered)


def _of_the_tree(cell: Cell, sent: QuotaSpec, offered: Sequence[str]) -> Iterator[str]:
    """The warnings that turn on the other tenants' quotas."""
    quotas = {name: each.quota for name, each in cell.tenants.items() if each.quota}
    if sent.parent is not None and sent.parent not in quotas:
        cure = did_you_mean(sent.parent, quotas) or "give it one to bind the tenants below it"
        yield f"the parent {quote(sent.parent)} has no quota; {cure}"
    after = Cell()  # It has only the quotas, as they will be.
    try:
        for name, quota in quotas.items():
            accounting.set_quota(after, name, quota)
        before = quotas[sent.tenant].written if sent.tenant in quotas else None
        whole = parse_quota(merged(before, sent.written)) if sent.written.update else sent
        accounting.set_quota(after, sent.tenant, whole)
    except InvalidEvent:
        return  # The scheduler rejects it, and says why.
    for part in [each for each in sent.promised if each.resource in offered]:
        total, capacity = after.root.promised_below[part], footprints.capacity(cell, part)
        if total > capacity and (capacity or not part.where):
            unit = cell.unit_of(part.resource)
            yield _overcommitted(str(part), to_number(total), to_number(capacity), unit)
    for name in after.tree.lineage(sent.tenant):
        tenant = after.tenants[name]
        for part, below in tenant.promised_below.items():
            if 0 < (own := tenant.promised(part)) < below:
                given, has = cell.show(part.resource, below), cell.show(part.resource, own)
                problem = f"the guarantees of {part} below {quote(name)} add up to {given}"
                yield f"{problem}, and its own is {has}"


def _setting(key: tuple[Any, ...], value: Any) -> str:
    """One setting as it was written, as in "limits.gpu=8"."""
    if key[2:]:
        number = value.limit if key[0] == "scoped_limits" else value.amount
        value = f"{number} where {clip(' and '.join(map(str, key[2])))}"
    return f"{'.'.join(key[:2])}={value}"


def _overcommitted(name: str, guaranteed: float, capacity: float, unit: str) -> str:
    given, has = amount(name, guaranteed, unit), amount(name, capacity, unit)
    return f"{name} is overcommitted: its guarantees add up to {given}, and the cell has {has}"
