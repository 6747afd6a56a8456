"""Each tenant's use, against its quota and its part of the cell."""

from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cached_property
from heapq import nsmallest

import msgspec
from msgspec.structs import asdict

from allot.views.types.base import Number, Page
from allot.views.types.tenants import (
    Borrower,
    Borrowers,
    GuaranteeTotals,
    ScopedGuaranteeView,
    ScopedLimitView,
    ScopedUse,
    TenantDetail,
    TenantPage,
    TenantView,
)
from allot.views.users import Users
from allot.views.values import shown_unit
from scheduler.events.inbound import Quantity
from scheduler.events.quantities import to_number, unit_of
from scheduler.model import accounting
from scheduler.model.cell import Cell
from scheduler.model.stopping import NOBODY
from scheduler.model.tenants import NO_TENANT, Tenant
from scheduler.policy.order import tenant_of
from scheduler.policy.shares import among_siblings
from scheduler.specs.conditions import parse_conditions
from scheduler.specs.quotas import INSTANCES, Limit, Part, QuotaSpec

_CHILDREN_SHOWN = 20
_BORROWERS_SHOWN = 10


class Tenants:
    """The figures of all tenants at one moment. A tenant's figures include the tenants below it."""

    def __init__(self, cell: Cell, now: float) -> None:
        self._cell, self._now = cell, now
        self._waiting = _waiting(cell)
        # A tenant that holds nothing but waits is listed if it has a share or the default quota.
        waiting = self._waiting if cell.fair_quotas or cell.default_quota else ()
        self.names = {*cell.tenants, *waiting} - {NOBODY}
        # By tenant and resource. The tenant None stands for the cell.
        self._borrowed: Counter[tuple[str | None, str]] = Counter()
        self._idle: Counter[tuple[str | None, str]] = Counter()
        self._lent: Counter[tuple[str | None, str]] = Counter()
        tops = [name for name in cell.tenants if name != NOBODY and not cell.tree.parent(name)]
        for resource, guaranteed in cell.guaranteed.items():
            for name in tops:
                self._add_up(name, resource)
            borrowed = self._borrowed[None, resource] = _total(self._borrowed, tops, resource)
            idle = _total(self._idle, tops, resource)
            # Borrowers first use the capacity that is guaranteed to nobody.
            spare = max(cell.total(resource) - guaranteed, 0)
            lent = self._lent[None, resource] = min(max(borrowed - spare, 0), idle)
            self._share_out_lending(tops, resource, idle - lent)

    @property
    def by_path(self) -> dict[str, str]:
        """The names, by keys that sort each tenant after its parent, and siblings by name."""
        lineage = self._cell.tree.lineage
        return {"\n".join(reversed(lineage(name))): name for name in self.names}

    @cached_property
    def _users(self) -> Users:
        return Users(self._cell)

    def view(self, name: str) -> TenantView:
        view = self.figures(name)
        if name in self.names:
            view.users, view.users_total = self._users.of(name)
        return view

    def figures(self, name: str) -> TenantView:
        """Returns a tenant's view without its users, which are costly to find."""
        cell = self._cell
        each = cell.tenants.get(name, NO_TENANT) if name in self.names else NO_TENANT
        quota = cell.quota_of(name) if name in self.names else None
        guarantees = quota.guarantees if quota else ()
        return TenantView(
            tenant=name,
            parent=cell.tree.parent(name),
            instances=each.instances,
            max_instances=quota.written.max_instances if quota else None,
            used=_numbers({k: v for k, v in each.used.items() if v}),
            limits=_unscoped(quota.limits if quota else ()),
            guaranteed=_unscoped(guarantees),
            borrowed=self._of_tenant(self._borrowed, name),
            lent=self._of_tenant(self._lent, name),
            overcommitted={
                k: self._guarantee(k)
                for k in sorted({own.resource for own in guarantees})
                if cell.guaranteed[k] > cell.total(k)
            },
            weight=quota.weight if quota else 1.0,
            share=self._share(name) if cell.fair_quotas else None,
            waiting=self._waiting[name],
            max_priority=quota.max_priority if quota else None,
            scoped_limits=_scoped_limits(cell, quota) if quota else [],
            scoped_guarantees=_scoped_guarantees(cell, quota) if quota else [],
            units=self._units(each, quota),
            depth=len(cell.tree.lineage(name)) - 1,
            has_default_quota=quota is not None and quota.tenant != name,
            admit=quota.written.admit if quota and quota.tenant == name else None,
            user_limits=_numbers({p.resource: n for p, n in quota.user_limits} if quota else {}),
            defaults=dict(quota.defaults) if quota else {},
            max_run_for=quota.max_run_for if quota else None,
        )

    def detail(self, name: str) -> TenantDetail:
        cell, view = self._cell, self.view(name)
        asking = {each.requirements.tenant for each in cell.requests.values()}
        known = {*self.names, *self._waiting, *asking}
        children = list(cell.tree.children(name))
        return TenantDetail(
            **asdict(view),
            known=name in known,
            similar=[] if name in known else _similar(name, known),
            children=nsmallest(_CHILDREN_SHOWN, children),
            children_total=len(children),
            borrowers={resource: self._borrowers(name, resource) for resource in view.lent},
        )

    def _borrowers(self, lender: str, resource: str) -> Borrowers:
        """The tenants outside the lender's subtree whose own work borrows the resource."""
        tree, found = self._cell.tree, []
        for name in self.names.difference(tree.subtree(lender)):
            below = _total(self._borrowed, tree.children(name), resource)
            if (own := self._borrowed[name, resource] - below) > 0:
                found.append((name, own))
        largest = nsmallest(_BORROWERS_SHOWN, found, key=lambda each: (-each[1], each[0]))
        return Borrowers(
            largest=[Borrower(tenant=name, amount=to_number(own)) for name, own in largest],
            total=len(found),
        )

    def with_guarantees(self, page: Page[TenantView]) -> TenantPage:
        return TenantPage(**asdict(page), guarantees=self.guarantees())

    def guarantees(self) -> dict[str, GuaranteeTotals]:
        """The sums over all tenants, for each resource that any is guaranteed."""
        return {name: self._guarantee(name) for name in sorted(self._cell.guaranteed)}

    def _guarantee(self, resource: str) -> GuaranteeTotals:
        return GuaranteeTotals(
            capacity=to_number(self._cell.total(resource)),
            guaranteed=to_number(self._cell.guaranteed[resource]),
            borrowed=to_number(self._borrowed[None, resource]),
            lent=to_number(self._lent[None, resource]),
            unit=shown_unit(resource, self._cell.unit_of(resource)),
        )

    def _units(self, each: Tenant, quota: QuotaSpec | None) -> dict[str, str]:
        """The kind of unit of each resource: as it is offered, or else as the quota has it."""
        cell, given = self._cell, dict[str, Quantity]()
        if written := quota and quota.written:
            given = {scope.resource: scope.limit for scope in written.scoped_limits}
            given |= {scope.resource: scope.amount for scope in written.scoped_guarantees}
            given |= written.user_limits | written.guaranteed | written.limits
        units = {name: unit_of(value) for name, value in given.items() if not cell.total(name)}
        units = {name: cell.unit_of(name) for name in (*each.used, *given)} | units
        return {name: unit for name, unit in sorted(units.items()) if shown_unit(name, unit)}

    def _of_tenant(self, sums: Counter[tuple[str | None, str]], name: str) -> dict[str, Number]:
        return _numbers({k: sums[name, k] for k in self._cell.guaranteed if sums[name, k]})

    def _add_up(self, name: str, resource: str) -> int:
        """Returns how much a subtree holds within its guarantees, and notes what is left over."""
        cell, part = self._cell, Part(resource)
        tenant = cell.tenants[name]
        below = sum([self._add_up(child, resource) for child in cell.tree.children(name)])
        within = max(below, _within_own(cell, tenant, resource))
        promised = max(tenant.promised(part), tenant.promised_below.get(part, 0))
        self._borrowed[name, resource] = tenant.used.get(resource, 0) - within
        self._idle[name, resource] = max(promised - within, 0)
        return within

    def _share_out_lending(self, siblings: Iterable[str], resource: str, free: int) -> None:
        """Shares out what siblings lend, by their idle guarantees. `free` is the unlent part."""
        idle = _total(self._idle, siblings, resource)
        for name in siblings:
            own = self._idle[name, resource]
            lent = self._lent[name, resource] = max(idle - free, 0) * own // max(idle, 1)
            self._share_out_lending(self._cell.tree.children(name), resource, own - lent)

    def _share(self, name: str) -> float:
        # The cell's clock is that of its last step, and a leader's must stay so.
        cell = self._cell
        last_step, cell.now = cell.now, self._now
        try:
            return float(f"{among_siblings(cell, name):.4g}")
        finally:
            cell.now = last_step


def _similar(name: str, known: Iterable[str]) -> list[str]:
    """The names that are nearly this one, in any letter case."""
    by_folded = {each.casefold(): each for each in sorted(known)}
    close = get_close_matches(name.strip().casefold()[:100], by_folded, cutoff=0.5)
    return [by_folded[each] for each in close]


def _total(sums: Counter[tuple[str | None, str]], names: Iterable[str], resource: str) -> int:
    return sum([sums[name, resource] for name in names])


def _within_own(cell: Cell, tenant: Tenant, resource: str) -> int:
    """How much of what a tenant holds of a resource is within the guarantees of its own quota."""
    own = [e for e in (tenant.quota.guarantees if tenant.quota else ()) if e.resource == resource]
    scoped = [(accounting.used(cell, each), each.amount) for each in own if each.where]
    used = tenant.used.get(resource, 0)
    if whole := [each.amount for each in own if not each.where]:
        over = sum([max(held - amount, 0) for held, amount in scoped])
        return max(min(used - over, whole[0]), 0)
    return min(sum(map(min, scoped)), used)


def _waiting(cell: Cell) -> Counter[str]:
    """How many requests and resolves each tenant has in the queue, with those below it."""
    own = Counter(
        name
        for waiters in (cell.requests, cell.resolves)
        for each in waiters.values()
        if each.since is not None and (name := tenant_of(cell, each))
    )
    found = Counter[str]()
    for tenant, count in own.items():
        found.update(dict.fromkeys(cell.tree.lineage(tenant), count))
    return found


def _scoped_limits(cell: Cell, quota: QuotaSpec) -> list[ScopedLimitView]:
    return [
        ScopedLimitView(**asdict(_scoped(cell, each, written.where)), limit=to_number(each.amount))
        for each, written in zip(quota.scoped_limits, quota.written.scoped_limits, strict=True)
    ]


def _scoped_guarantees(cell: Cell, quota: QuotaSpec) -> list[ScopedGuaranteeView]:
    written = {parse_conditions(e.where, "where"): e.where for e in quota.written.scoped_guarantees}
    return [
        ScopedGuaranteeView(
            **asdict(_scoped(cell, each, written[each.where])), amount=to_number(each.amount)
        )
        for each in quota.guarantees
        if each.where
    ]


def _scoped(cell: Cell, limit: Limit, where: object) -> ScopedUse:
    return ScopedUse(
        resource=limit.resource,
        where=msgspec.to_builtins(where),
        name=str(limit.part),
        used=to_number(accounting.used(cell, limit)),
    )


def _unscoped(limits: Iterable[Limit]) -> dict[str, Number]:
    """Returns the amounts of the limits that are not scoped, by resource."""
    whole = [each for each in limits if not each.where and each.resource != INSTANCES]
    return _numbers({each.resource: each.amount for each in whole})


def _numbers(amounts: Mapping[str, int]) -> dict[str, Number]:
    return {name: to_number(amount) for name, amount in sorted(amounts.items())}
