"""Quotas, pools and links."""

from scheduler.engine.context import Context
from scheduler.engine.nodes import check_resource_names
from scheduler.engine.timers import Timer
from scheduler.events import inbound
from scheduler.model.entities import Tenant
from scheduler.model.links import LinkKey
from scheduler.specs.catalog import PoolSpec, QuotaSpec
from scheduler.specs.network import Readings


def set_quota(ctx: Context, quota: QuotaSpec) -> None:
    ctx.cell.tenants.setdefault(quota.tenant, Tenant()).quota = quota
    ctx.outcome.quotas.add(quota.tenant)
    ctx.rules_changed()


def remove_quota(ctx: Context, event: inbound.RemoveQuota) -> None:
    if tenant := ctx.cell.tenants.get(event.tenant):
        tenant.quota = None
        if not tenant.instances:
            del ctx.cell.tenants[event.tenant]
        ctx.outcome.quotas.add(event.tenant)
        ctx.rules_changed()


def set_pool(ctx: Context, pool: PoolSpec) -> None:
    check_resource_names(ctx.cell, [pool.name], "name")
    _change_pool(ctx, pool.name, pool)


def remove_pool(ctx: Context, event: inbound.RemovePool) -> None:
    if event.name in ctx.cell.pools:
        _change_pool(ctx, event.name, None)


def _change_pool(ctx: Context, name: str, pool: PoolSpec | None) -> None:
    ctx.cell.set_pool(name, pool)
    ctx.outcome.pools.add(name)
    ctx.rules_changed()


def record_links(ctx: Context, command: Readings) -> None:
    for reading in command.readings:
        key = (reading.metric, reading.source, reading.target)
        ctx.timers.set(Timer.LINK_TTL, key, reading.ttl)
        if ctx.cell.links.readings.get(key) != reading:
            ctx.cell.links.record(reading)
            _link_changed(ctx, key)


def link_expired(ctx: Context, key: LinkKey) -> None:
    ctx.cell.links.forget(key)
    _link_changed(ctx, key)


def _link_changed(ctx: Context, key: LinkKey) -> None:
    ctx.outcome.links.add(key)
    ctx.moved_ends.update(key[1:])
