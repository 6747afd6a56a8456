"""Quotas, pools and links."""

from dataclasses import dataclass

from scheduler.actions.allocations import Allocations
from scheduler.actions.bookings import Bookings
from scheduler.events import inbound
from scheduler.handlers import item_losses
from scheduler.handlers.nodes import check_resource_names
from scheduler.handlers.resolves import Resolves
from scheduler.model import edits
from scheduler.model.cell import Cell
from scheduler.model.links import LinkKey
from scheduler.model.timers import Timer, Timers
from scheduler.model.transaction import Transaction
from scheduler.queue.queue import Queue
from scheduler.queue.wakeups import Wakeups
from scheduler.search.retry_conditions import Source
from scheduler.specs.catalog import PoolSpec
from scheduler.specs.network import Measurements
from scheduler.specs.quota_updates import merged
from scheduler.specs.quotas import QuotaSpec, parse_quota


@dataclass
class Config:
    tx: Transaction
    queue: Queue
    wakeups: Wakeups
    timers: Timers
    resolves: Resolves
    bookings: Bookings
    allocations: Allocations

    def set_quota(self, quota: QuotaSpec) -> None:
        if quota.written.update:
            tenant = self.tx.cell.tenants.get(quota.tenant)
            before = tenant.quota.written if tenant and tenant.quota else None
            quota = parse_quota(merged(before, quota.written))
        self._set_quota(quota.tenant, quota)

    def remove_quota(self, event: inbound.RemoveQuota) -> None:
        if event.tenant in self.tx.cell.tenants:
            self._set_quota(event.tenant, None)

    def set_pool(self, pool: PoolSpec) -> None:
        check_resource_names(self.tx.cell, [pool.name], "name")
        self._set_pool(pool.name, pool)

    def remove_pool(self, event: inbound.RemovePool) -> None:
        if event.name in self.tx.cell.pools.resources:
            self._set_pool(event.name, None)

    def record_links(self, command: Measurements) -> None:
        for each in command.measurements:
            key = (each.metric, each.source, each.target)
            self.timers.set(Timer.LINK_TTL, key, each.ttl)
            edits.set_link(self.tx, key, each)

    def link_expired(self, key: LinkKey) -> None:
        edits.set_link(self.tx, key, None)

    def follow_links(self) -> None:
        """Acts on all links that have changed, once for a whole batch."""
        links = self.tx.cell.links
        altered, links.altered = links.altered, {}
        if altered:
            self.wakeups.hold_news.has_new_links = True
        for key, before in altered.items():
            self.wakeups.link_changed(key, links.left_of(key), before)
            # A path uses a link only if it has both of its ends, and a node is the narrower.
            self.resolves.note_moved(min(key[1:], key=lambda end: end.kind != "node"))

    def _set_pool(self, name: str, pool: PoolSpec | None) -> None:
        pools, offers = self.tx.cell.pools, {name: pool.offer} if pool else {}
        lost = item_losses.losses("", filter(None, [pools.resources.get(name)]), offers)
        edits.set_pool(self.tx, name, pool)
        self._changed(Source("pool", name))
        item_losses.tell(self.allocations, pools.holders[name], lost)

    def _set_quota(self, name: str, quota: QuotaSpec | None) -> None:
        before = _terms(self.tx.cell, name)
        edits.set_quota(self.tx, name, quota)
        self._changed(Source("tenant", name))
        self.wakeups.shrunk.add(name)
        if before != _terms(self.tx.cell, name):
            self.queue.has_new_terms = True
            self.wakeups.hold_news.has_new_terms = True

    def _changed(self, source: Source) -> None:
        self.wakeups.limit_changed(source)
        self.bookings.recheck((source.kind, source.name))


def _terms(cell: Cell, name: str) -> object:
    """What of a tenant's quota bears on every waiter, or on which nodes its own may use."""
    quota = tenant.quota if (tenant := cell.tenants.get(name)) else None
    own = (quota.guaranteed, quota.scopes, quota.weight) if quota else ({}, (), 1)
    return bool(cell.fair_quotas), own
