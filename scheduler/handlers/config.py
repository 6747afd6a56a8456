"""Quotas, pools and links."""

from scheduler.actions import bookings
from scheduler.actions.context import Context
from scheduler.events import inbound
from scheduler.handlers import item_losses, resolves
from scheduler.handlers.nodes import check_resource_names
from scheduler.model import edits
from scheduler.model.cell import Cell
from scheduler.model.change_set import LimitChanged, LinkChanged, TermsChanged
from scheduler.model.links import LinkKey
from scheduler.model.timers import Timer
from scheduler.specs.catalog import PoolSpec
from scheduler.specs.network import Measurements
from scheduler.specs.quota_updates import merged
from scheduler.specs.quotas import QuotaSpec, parse_quota


def set_quota(ctx: Context, quota: QuotaSpec) -> None:
    if quota.written.update:
        tenant = ctx.cell.tenants.get(quota.tenant)
        before = tenant.quota.written if tenant and tenant.quota else None
        quota = parse_quota(merged(before, quota.written))
    _set_quota(ctx, quota.tenant, quota)


def remove_quota(ctx: Context, event: inbound.RemoveQuota) -> None:
    if event.tenant in ctx.cell.tenants:
        _set_quota(ctx, event.tenant, None)


def set_pool(ctx: Context, pool: PoolSpec) -> None:
    check_resource_names(ctx.cell, [pool.name], "name")
    _set_pool(ctx, pool.name, pool)


def remove_pool(ctx: Context, event: inbound.RemovePool) -> None:
    if event.name in ctx.cell.pools.resources:
        _set_pool(ctx, event.name, None)


def record_links(ctx: Context, command: Measurements) -> None:
    for each in command.measurements:
        key = (each.metric, each.source, each.target)
        ctx.timers.set(Timer.LINK_TTL, key, each.ttl)
        edits.set_link(ctx.tx, key, each)


def link_expired(ctx: Context, key: LinkKey) -> None:
    edits.set_link(ctx.tx, key, None)


def follow_links(ctx: Context) -> None:
    """Acts on all links that have changed, once for a whole batch."""
    links = ctx.cell.links
    altered, links.altered = links.altered, {}
    for key, before in altered.items():
        ctx.tx.record(LinkChanged(key, links.left_of(key), before))
        # A link can serve only paths between its ends, so recheck the narrower end: a node, if any.
        resolves.note_moved(ctx, min(key[1:], key=lambda end: end.kind != "node"))


def _set_pool(ctx: Context, name: str, pool: PoolSpec | None) -> None:
    pools, offers = ctx.cell.pools, {name: pool.offer} if pool else {}
    lost = item_losses.losses("", filter(None, [pools.resources.get(name)]), offers)
    edits.set_pool(ctx.tx, name, pool)
    bookings.recheck(ctx, ("pool", name))
    item_losses.tell(ctx, pools.holders[name], lost)


def _set_quota(ctx: Context, name: str, quota: QuotaSpec | None) -> None:
    cell = ctx.cell
    before, default = _sharing_terms(cell, name), cell.default_quota
    former_parent = cell.tree.parent(name)
    edits.set_quota(ctx.tx, name, quota)
    # A subtree that has moved brings its work under the limits of its new ancestors.
    bookings.recheck_limits(ctx, name)
    for each in _tenants_with_new_default(cell, default, former_parent):
        ctx.tx.record(LimitChanged("tenant", each))
        bookings.recheck_limits(ctx, each)
    if before != _sharing_terms(cell, name):
        ctx.tx.record(TermsChanged())


def _tenants_with_new_default(
    cell: Cell, before: QuotaSpec | None, former_parent: str | None
) -> list[str]:
    """The tenants that have a different default quota from `before`.

    If the default is unchanged, a former parent comes under it when its last child leaves.
    """
    if before == cell.default_quota:
        if before and former_parent and not cell.is_known(former_parent):
            return [former_parent]
        return []
    names = {each.requirements.tenant for each in cell.requests.values()}
    return sorted([each for each in names if not cell.is_known(each)])


def _sharing_terms(cell: Cell, name: str) -> object:
    """The parts of a tenant's quota that affect all waiters, or the nodes that it may use."""
    quota = cell.quota_of(name)
    own = (quota.guarantees, quota.scoped_limits, quota.weight) if quota else ((), (), 1)
    return bool(cell.fair_quotas), cell.tree.parent(name), own
